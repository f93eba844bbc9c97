//! Follows the axes of a state through a step.
//!
//! A *frame* is a layout of the shape `[groups.., keys, values]`, which says where each of those elements lies in some
//! value. A vector is kept in that shape too, with a size of 1 along each axis that it does not vary along.

use std::cmp::Reverse;

use foldhash::HashSet;
use ritornello_ir::graph::Op;
use ritornello_ir::{DType, Function, Layout, Result, Shape, TensorType, Value, inverse_order};

/// The two axes of a matrix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Axis {
    Keys,
    Values,
}

impl Axis {
    /// Its place in a shape of that rank.
    pub fn index(self, rank: usize) -> usize {
        rank - 2 + self as usize
    }

    pub fn varies(self, vector: Value<'_>) -> bool {
        vector.shape()[self.index(vector.rank())] > 1
    }

    /// The shape of a whole vector along this axis.
    pub fn vector_shape(self, frame: &Layout) -> Shape {
        let mut shape = frame.shape.clone();
        shape[frame.shape.len() - 1 - self as usize] = 1;
        shape
    }
}

/// The input of a view or a concatenation that has all of a frame's elements, and their frame there.
pub fn descend<'g>(value: Value<'g>, frame: &Layout) -> Option<(Value<'g>, Layout)> {
    let (node, mut input) = (value.node(), *value.inputs().first()?);
    let (shape, whole) = (&node.ty.shape, Layout::contiguous(&input.shape()));
    let view = match node.op {
        Op::Reshape => return Some((input, frame.clone())),
        Op::Permute(ref order) => whole.permute(order),
        Op::Broadcast => whole.broadcast(shape),
        Op::Slice { axis, start, step } => whole.slice(axis, start, shape[axis], step),
        Op::Concat(axis) => {
            let along = (0..shape.len()).map(|index| (shape[index], isize::from(index == axis)));
            let places = frame.through(&Layout::new(0, along))?;
            places.strides.iter().all(|&stride| stride == 0).then_some(())?;
            let mut start = 0;
            input = value.inputs().into_iter().find(|part| {
                let is_here = places.offset < start + part.shape()[axis];
                start += if is_here { 0 } else { part.shape()[axis] };
                is_here
            })?;
            let mut part = Layout::contiguous(&input.shape()).slice(axis, places.offset - start, 1, 1);
            part.shape.clone_from(shape);
            part
        }
        _ => return None,
    };
    Some((input, frame.through(&view)?))
}

/// The elements that a frame picks from a value. Equal elements give the same node, however they were reached.
pub fn vector<'g>(value: Value<'g>, frame: &Layout) -> Option<Value<'g>> {
    if let Some(constant) = value.as_constant() {
        return value.graph().full(value.dtype(), &vec![1; frame.shape.len()], constant).ok();
    }
    let deeper = match value.node().op {
        Op::Apply(Function::Cast(DType::F32)) => vector(value.input(0), frame).map(|x| x.cast(DType::F32)),
        _ => descend(value, frame).and_then(|(input, frame)| vector(input, &frame)),
    };
    deeper.or_else(|| strided(value, frame))
}

/// The same, as a view of `value` itself.
pub fn strided<'g>(value: Value<'g>, frame: &Layout) -> Option<Value<'g>> {
    let (order, sorted) = in_memory_order(frame);
    let (mut outer, mut whole, mut ranges) = (value.count(), Shape::new(), Vec::new());
    for (size, stride) in sorted.axes().filter(|&(_, stride)| stride != 0).chain([(1, 1)]) {
        let stride = usize::try_from(stride).ok().filter(|&stride| outer.is_multiple_of(stride))?;
        let start = frame.offset % outer / stride;
        whole.push(outer / stride);
        ranges.push(start..start + size);
        outer = stride;
    }
    let slice = |part: Value<'g>, (axis, range)| part.slice(axis, range);
    let part = ranges.into_iter().enumerate().try_fold(value.reshape(&whole).ok()?, slice).ok()?;
    part.reshape(&sorted.shape).ok()?.permute(&inverse_order(&order)).ok()
}

/// The value of that type of which `vector` is [`strided`]. The frame reaches all its elements.
pub fn placed<'g>(vector: Value<'g>, frame: &Layout, ty: &TensorType) -> Result<Value<'g>> {
    let (order, sorted) = in_memory_order(frame);
    vector.cast(ty.dtype).permute(&order)?.broadcast_to(&sorted.shape)?.reshape(&ty.shape)
}

/// The order of a frame's axes from the longest stride, and the frame in that order without its repeats.
fn in_memory_order(frame: &Layout) -> (Shape, Layout) {
    let mut order: Shape = (0..frame.shape.len()).collect();
    order.sort_by_key(|&axis| Reverse(frame.strides[axis]));
    let sorted = frame.permute(&order);
    let axes = sorted.axes().map(|(size, stride)| (if stride == 0 { 1 } else { size }, stride));
    (order, Layout::new(frame.offset, axes))
}

/// Whether each element of a key comes from one of its own that has one of these types.
pub fn is_made_from(key: Value<'_>, dtypes: &[DType]) -> bool {
    let (mut pending, mut seen) = (vec![(key, Layout::contiguous(&key.shape()))], HashSet::default());
    while let Some((value, frame)) = pending.pop() {
        if frame.strides[Axis::Keys.index(key.rank())] == 0 || !seen.insert(value.id()) {
            continue;
        }
        match value.node().op {
            _ if dtypes.contains(&value.dtype()) => return true,
            Op::Apply(_) => pending.extend(value.inputs().into_iter().map(|input| (input, frame.clone()))),
            _ => pending.extend(descend(value, &frame)),
        }
    }
    false
}
