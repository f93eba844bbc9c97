//! Square matrices that are cheaper to apply than to make: diagonals, outer products, and sums of those.
//!
//! The gradient of such a matrix is a product of two others, so those are kept in parts too. All leading axes are
//! taken as one, so a vector here is `[groups, side]` and a matrix `[groups, rows, columns]`. Either axis of a vector
//! may have a size of 1.

use std::rc::Rc;

use foldhash::HashMap;
use ritornello_ir::graph::{NodeId, Op};
use ritornello_ir::{Function, Layout, Result, Shape, Value};

/// A smaller matrix is as fast to make.
const LEAST_SIDE: usize = 16;
const MOST_ADDENDS: usize = 16;
/// The most outer products that one matrix product is taken as.
pub const MOST_RANK: usize = 4;

/// `scale * outer(left, right)`, times the identity and a matrix product where it has those, element by element.
#[derive(Clone, Copy)]
pub struct Addend<'g> {
    /// Kept apart from the vectors, so that the step and its gradient multiply by the same ones.
    pub scale: Value<'g>,
    pub left: Value<'g>,
    pub right: Value<'g>,
    pub is_diagonal: bool,
    /// `a @ b.T`, as `[a, b]`.
    pub product: Option<[Value<'g>; 2]>,
}

impl<'g> Addend<'g> {
    /// All ones, in the type that `like` is computed as.
    pub fn ones(like: Value<'g>) -> Self {
        let one = like.graph().full(like.dtype().computed_as(), &[1, 1], 1).expect("it has one element");
        Self { scale: one, left: one, right: one, is_diagonal: false, product: None }
    }

    pub fn transposed(self) -> Self {
        Self { left: self.right, right: self.left, product: self.product.map(|[a, b]| [b, a]), ..self }
    }

    fn times(self, other: Self) -> Option<Self> {
        self.product.and(other.product).is_none().then(|| Self {
            scale: times(self.scale, other.scale),
            left: times(self.left, other.left),
            right: times(self.right, other.right),
            is_diagonal: self.is_diagonal || other.is_diagonal,
            product: self.product.or(other.product),
        })
    }

    fn map(self, change: impl Fn(Value<'g>) -> Option<Value<'g>>) -> Option<Self> {
        Some(Self {
            scale: change(self.scale)?,
            left: change(self.left)?,
            right: change(self.right)?,
            ..self
        })
    }
}

/// The same node whichever factor comes first.
pub fn times<'g>(a: Value<'g>, b: Value<'g>) -> Value<'g> {
    if a.id() < b.id() { a * b } else { b * a }
}

/// The leading axes of a value that is a stack of large square matrices, and their side.
pub fn as_squares(value: Value<'_>) -> Option<(Shape, usize)> {
    let shape = value.shape();
    let mut long = (0..shape.len()).rev().filter(|&axis| shape[axis] != 1);
    let (columns, rows) = (long.next()?, long.next()?);
    let is_square = shape[rows] == shape[columns] && shape[rows] >= LEAST_SIDE && value.count() > 0;
    is_square.then(|| (shape[..rows].into(), shape[rows]))
}

/// The value as `[groups, rows, columns]`.
pub fn as_matrices(value: Value<'_>) -> Result<Value<'_>> {
    let (rows, columns) = (value.size(-2)?, value.size(-1)?);
    value.reshape(&[value.count() / (rows * columns), rows, columns])
}

#[derive(Default)]
pub struct Structures<'g>(HashMap<NodeId, Option<Rc<[Addend<'g>]>>>);

impl<'g> Structures<'g> {
    /// What a value is the sum of, if it has a structure.
    pub fn of(&mut self, value: Value<'g>) -> Option<Rc<[Addend<'g>]>> {
        let (groups, side) = as_squares(value).filter(|_| value.dtype().is_float())?;
        if let Some(known) = self.0.get(&value.id()) {
            return known.clone();
        }
        let found = self.derive(value, &groups, side).filter(|addends| addends.len() <= MOST_ADDENDS);
        self.0.entry(value.id()).or_insert(found.map(Rc::from)).clone()
    }

    fn derive(&mut self, value: Value<'g>, groups: &[usize], side: usize) -> Option<Vec<Addend<'g>>> {
        let (node, ones) = (value.node(), Addend::ones(value));
        let source = || Layout::contiguous(&value.input(0).shape());
        let has_same_side = || as_squares(value.input(0)).is_some_and(|(_, other)| other == side);
        match node.op {
            Op::Constant(number) if !number.is_true() => Some(Vec::new()),
            Op::Constant(number) => Some(vec![Addend { scale: ones.scale.full_like(number), ..ones }]),
            Op::Reshape if has_same_side() => Some(self.of(value.input(0))?.to_vec()),
            Op::Permute(ref order) => {
                let layout = source().permute(order).reshape(&[groups.iter().product(), side, side])?;
                let addends =
                    self.of(value.input(0)).filter(|_| layout.strides[1..] == [1, side as isize])?;
                Some(addends.iter().map(|addend| addend.transposed()).collect())
            }
            Op::Broadcast => self.broadcast(value.input(0), groups, &node.ty.shape),
            Op::MatMul if node.ty.shape.ends_with(&[side, side]) => {
                let (lhs, rhs) = (as_matrices(value.input(0)).ok()?, as_matrices(value.input(1)).ok()?);
                let vector = |matrix: Value<'g>, axis: usize, index: usize| {
                    let vector = matrix.slice(axis, index..index + 1).and_then(|x| x.remove_axes(&[axis]));
                    Some(vector.ok()?.cast(ones.scale.dtype()))
                };
                let outer = |index| {
                    Some(Addend { left: vector(lhs, 2, index)?, right: vector(rhs, 1, index)?, ..ones })
                };
                match lhs.shape()[2] {
                    rank @ ..=MOST_RANK => (0..rank).map(outer).collect(),
                    _ => Some(vec![Addend { product: Some([lhs, rhs.transpose().ok()?]), ..ones }]),
                }
            }
            Op::Apply(function) => self.apply(value, function),
            _ => None,
        }
    }

    /// A number, a row or a column that is repeated, or matrices that several groups share.
    fn broadcast(&mut self, source: Value<'g>, groups: &[usize], shape: &[usize]) -> Option<Vec<Addend<'g>>> {
        let (own, ones) = (source.shape(), Addend::ones(source));
        let (own_groups, matrix) = own.split_at(groups.len());
        let shared = |vector: Value<'g>| {
            let size = vector.shape()[1];
            if vector.count() == size {
                return Some(vector);
            }
            let vector = vector.reshape(&[own_groups, &[size]].concat()).ok()?;
            let vector = vector.broadcast_to(&[groups, &[size]].concat()).ok()?;
            vector.reshape(&[groups.iter().product(), size]).ok()
        };
        if *matrix == shape[groups.len()..] {
            let addends = self.of(source).filter(|all| all.iter().all(|addend| addend.product.is_none()))?;
            return addends.iter().map(|addend| addend.map(shared)).collect();
        }
        let vector = shared(source.flatten_at(groups.len()).ok()?)?.cast(ones.scale.dtype());
        Some(vec![match (matrix[0], vector.shape()[1]) {
            (_, 1) => Addend { scale: vector, ..ones },
            (1, _) => Addend { right: vector, ..ones },
            _ => Addend { left: vector, ..ones },
        }])
    }

    fn apply(&mut self, value: Value<'g>, function: Function) -> Option<Vec<Addend<'g>>> {
        let identity = Addend { is_diagonal: true, ..Addend::ones(value) };
        let mut operand = |index: usize| self.of(value.input(index));
        let negated = |addend: &Addend<'g>| Addend { scale: -addend.scale, ..*addend };
        let product = |a: &[Addend<'g>], b: &[Addend<'g>]| {
            a.iter().flat_map(|a| b.iter().map(|&b| a.times(b))).collect::<Option<Vec<_>>>()
        };
        match function {
            Function::Cast(_) if is_identity(value.input(0)) => Some(vec![identity]),
            Function::Cast(to) => {
                operand(0)?.iter().map(|x| x.map(|x| Some(x.cast(to.computed_as())))).collect()
            }
            Function::Select if is_identity(value.input(0)) && operand(2)?.is_empty() => {
                product(&operand(1)?, &[identity])
            }
            Function::Neg => Some(operand(0)?.iter().map(negated).collect()),
            Function::Add => Some([operand(0)?, operand(1)?].concat()),
            Function::Sub => {
                Some(operand(0)?.iter().copied().chain(operand(1)?.iter().map(negated)).collect())
            }
            Function::Mul => product(&operand(0)?, &operand(1)?),
            Function::Div => match operand(1)?[..] {
                [divisor @ Addend { is_diagonal: false, product: None, .. }] => {
                    product(&operand(0)?, &[divisor.map(|factor| Some(1.0 / factor))?])
                }
                _ => None,
            },
            _ => None,
        }
    }
}

/// Whether a stack of square masks is true just where the index of the row equals that of the column.
fn is_identity(mask: Value<'_>) -> bool {
    let Some((groups, side)) = as_squares(mask) else { return false };
    let (base, shape) = (mask.base(), [&groups[..], &[side, side]].concat());
    let steps_along = |index: usize, axis: usize| {
        let layout =
            base.input(index).layout_in_base().and_then(|layout| mask.layout_in_base()?.through(&layout));
        let counting =
            Layout::new(0, (0..shape.len()).map(|other| (shape[other], isize::from(other == axis))));
        base.input(index).base().node().op == Op::Iota
            && layout.and_then(|x| x.reshape(&shape)) == Some(counting)
    };
    let (rows, columns) = (groups.len(), groups.len() + 1);
    base.node().op == Op::Apply(Function::Eq)
        && [0, 1].into_iter().any(|index| steps_along(index, rows) && steps_along(1 - index, columns))
}
