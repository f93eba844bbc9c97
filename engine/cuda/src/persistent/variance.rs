//! Finds the variance of a row in a cell.
//!
//! As written, a variance waits for the mean, which costs an exchange. Partial variances can be merged about any
//! point, so both can travel together.

use ritornello_ir::scan::{Cell, NodeIndex, Op};
use ritornello_ir::{Function, Reduction};

/// If `node` sums the squared distances of some vectors from their common mean, those vectors.
pub fn variance_of(cell: &Cell, node: NodeIndex) -> Option<Vec<NodeIndex>> {
    let operands = |node: NodeIndex, wanted| match &cell.nodes[node].op {
        Op::Apply(function, inputs) if *function == wanted => Some((inputs[0], inputs[1])),
        _ => None,
    };
    let summed = |node: NodeIndex| match cell.nodes[node].op {
        Op::Reduce(Reduction::Sum, input) => Some(input),
        _ => None,
    };
    let distance = |square| {
        let (left, _) = operands(square, Function::Mul).filter(|(left, right)| left == right)?;
        operands(left, Function::Sub)
    };
    let (vectors, centres): (Vec<_>, Vec<_>) =
        terms(cell, summed(node)?, &[]).into_iter().map(distance).collect::<Option<_>>()?;
    let (total, count) = operands(centres[0], Function::Div)?;
    let elements = (vectors.len() * cell.nodes[vectors[0]].width) as f64;
    let is_mean = centres.iter().all(|&centre| centre == centres[0])
        && matches!(cell.nodes[count].op, Op::Constant(count) if count.to_f64() == elements)
        && terms(cell, summed(total)?, &vectors) == vectors;
    is_mean.then_some(vectors)
}

/// What a chain of additions adds up, from the left. It does not look inside the `whole` nodes.
fn terms(cell: &Cell, mut sum: NodeIndex, whole: &[NodeIndex]) -> Vec<NodeIndex> {
    let mut later = Vec::new();
    while let Op::Apply(Function::Add, inputs) = &cell.nodes[sum].op
        && !whole.contains(&sum)
    {
        later.push(inputs[1]);
        sum = inputs[0];
    }
    [sum].into_iter().chain(later.into_iter().rev()).collect()
}
