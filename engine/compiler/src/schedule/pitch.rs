//! Lets a loop read a batch-major sequence where it lies.
//!
//! The rows of one step are then a whole sequence apart, while a step's arguments are contiguous. So the step is given
//! rows as long as that pitch, and looks only at the start of each.

use std::cmp::Reverse;
use std::sync::Arc;

use ritornello_ir::graph::{Arguments, Step};
use ritornello_ir::{Graph, Layout, Result, Shape, TensorType, Value, inverse_order};

/// A step's part of a sequence, as dense rows with gaps between them.
pub struct Pitched {
    /// The step's axes from the outermost in memory, which numbers the rows.
    order: Shape,
    pitch: usize,
}

impl Pitched {
    /// `None` unless the other steps of this sequence lie in the gaps.
    pub fn of(sequence: &Layout) -> Option<Self> {
        let step = Layout::new(0, sequence.axes().skip(1));
        let mut order: Shape = (0..step.shape.len()).collect();
        order.sort_by_key(|&axis| Reverse(step.strides[axis]));
        let sorted = step.permute(&order);
        let (row, pitch) = (Layout::new(0, sorted.axes().skip(1)), *sorted.strides.first()?);
        let is_interleaved = (row.count() as isize..pitch).contains(&sequence.strides[0].abs());
        (row.is_contiguous() && is_interleaved).then_some(Self { order, pitch: pitch as usize })
    }

    fn rows(&self, slice: &TensorType) -> TensorType {
        TensorType::new(slice.dtype, &[slice.shape[self.order[0]], self.pitch])
    }

    fn slice<'g>(&self, rows: Value<'g>, slice: &TensorType) -> Result<Value<'g>> {
        let sorted: Shape = self.order.iter().map(|&axis| slice.shape[axis]).collect();
        rows.slice(1, 0..slice.count() / sorted[0])?.reshape(&sorted)?.permute(&inverse_order(&self.order))
    }
}

/// The step, with whole rows in place of each of its slices that is pitched.
pub fn over_rows(step: &Arc<Step>, slices: &[Option<Pitched>]) -> Result<Arc<Step>> {
    if slices.iter().all(Option::is_none) {
        return Ok(step.clone());
    }
    let (graph, body) = (Graph::default(), step.body());
    let mut arguments: Arguments<_> = step.placeholders(&graph);
    let mut values = arguments.all();
    for (index, pitched) in slices.iter().enumerate() {
        if let Some(pitched) = pitched {
            let slice = &body.node(index).ty;
            arguments.slices[index] = graph.input(index, pitched.rows(slice));
            values[index] = pitched.slice(arguments.slices[index], slice)?;
        }
    }
    let [results, requirements] = body.call(&graph, &values)?;
    let (outputs, next) = results.split_at(step.outputs().len());
    Step::new(&arguments, outputs, next, &requirements).map(Arc::new)
}
