//! A cell as a persistent kernel sees it: elementwise stages with an exchange between each two.

use ritornello_ir::kernel::Scan;
use ritornello_ir::scan::{NodeIndex, Op};
use ritornello_ir::{DType, Reduction};

use super::variance::variance_of;

/// What does not depend on how a cell is divided over the GPU.
pub struct Analysis<'a> {
    pub scan: &'a Scan,
    /// The stage that each node is computed in. Exchange `s` leads from stage `s` to the next.
    pub stages: Vec<usize>,
    pub exchanges: usize,
    pub matrices: Vec<Matrix>,
    pub reductions: Vec<RowReduction>,
    /// The most values that are computed before an exchange and used after it.
    pub waiting_values: usize,
}

/// Products of the same vectors, which run as one.
pub struct Matrix {
    pub exchange: usize,
    pub dtype: DType,
    /// Whether it takes three products on tensor cores, to keep the accuracy of `F32`.
    pub is_split: bool,
    pub width: usize,
    pub vectors: Vec<NodeIndex>,
    pub products: Vec<NodeIndex>,
}

/// One reduction over a row, and the nodes that it fills.
pub struct RowReduction {
    pub exchange: usize,
    pub statistic: Statistic,
    pub results: Vec<NodeIndex>,
}

#[derive(PartialEq)]
pub enum Statistic {
    Plain(Reduction, NodeIndex),
    /// The sum of the squared distances of these vectors from their common mean.
    Variance(Vec<NodeIndex>),
}

impl Statistic {
    /// The words of a partial result.
    pub fn words(&self) -> usize {
        if matches!(self, Self::Variance(_)) { 2 } else { 1 }
    }
}

impl<'a> Analysis<'a> {
    /// `None` if the cell mixes columns in a type other than those computed as `F32`.
    ///
    /// With `tf32`, the factors of its `F32` products may be rounded.
    pub fn of(scan: &'a Scan, tf32: bool) -> Option<Self> {
        let inputs: Vec<_> = (scan.cell.nodes.iter().enumerate())
            .map(|(index, node)| variance_of(&scan.cell, index).unwrap_or_else(|| node.op.inputs().to_vec()))
            .collect();
        let earliest = earliest_stages(scan, &inputs);
        let exchanges = earliest.iter().copied().max().unwrap_or(0);
        let (mut matrices, mut reductions) = (Vec::<Matrix>::new(), Vec::<RowReduction>::new());
        for (index, node) in scan.cell.nodes.iter().enumerate().filter(|(_, node)| node.op.mixes_columns()) {
            if node.dtype.computed_as() != DType::F32 {
                return None;
            }
            let exchange = earliest[index] - 1;
            if let Op::Reduce(reduction, input) = node.op {
                let statistic = variance_of(&scan.cell, index)
                    .map_or(Statistic::Plain(reduction, input), Statistic::Variance);
                match reductions.iter_mut().find(|known| known.statistic == statistic) {
                    Some(known) => known.results.push(index),
                    None => reductions.push(RowReduction { exchange, statistic, results: vec![index] }),
                }
                continue;
            }
            let (dtype, width, vectors) = (node.dtype, node.width, node.op.inputs().to_vec());
            match matrices.iter_mut().find(|m| (m.dtype, m.width, &m.vectors) == (dtype, width, &vectors)) {
                Some(matrix) => matrix.products.push(index),
                None => {
                    let is_split = dtype == DType::F32 && !tf32;
                    matrices.push(Matrix {
                        exchange,
                        dtype,
                        is_split,
                        width,
                        vectors,
                        products: vec![index],
                    });
                }
            }
        }
        let stages = latest_stages(scan, &inputs, &earliest, exchanges);
        let waiting_values = waiting_values(scan, &stages, exchanges);
        Some(Self { scan, stages, exchanges, matrices, reductions, waiting_values })
    }

    pub fn width(&self, node: NodeIndex) -> usize {
        self.scan.cell.nodes[node].width
    }

    pub fn widest(&self) -> usize {
        self.scan.cell.nodes.iter().map(|node| node.width).max().unwrap_or(1)
    }

    /// The nodes that are read anew at every step, each with its operand.
    pub fn streams(&self) -> impl Iterator<Item = (NodeIndex, usize)> {
        self.scan.cell.nodes.iter().enumerate().filter_map(|(index, node)| match node.op {
            Op::Load(operand) if self.scan.operands[operand].layout.strides[0] != 0 => Some((index, operand)),
            _ => None,
        })
    }
}

fn earliest_stages(scan: &Scan, inputs: &[Vec<NodeIndex>]) -> Vec<usize> {
    let mut stages = Vec::new();
    for (node, inputs) in scan.cell.nodes.iter().zip(inputs) {
        let ready = inputs.iter().map(|&input| stages[input]).max().unwrap_or(0);
        stages.push(ready + usize::from(node.op.mixes_columns()));
    }
    stages
}

/// Puts off elementwise nodes until they are needed, so that few values wait in registers during a product.
fn latest_stages(scan: &Scan, inputs: &[Vec<NodeIndex>], earliest: &[usize], last: usize) -> Vec<usize> {
    let mut stages = vec![last; earliest.len()];
    for (index, node) in scan.cell.nodes.iter().enumerate().rev() {
        if node.op.mixes_columns() {
            stages[index] = earliest[index];
        }
        for &input in &inputs[index] {
            stages[input] = stages[input].min(stages[index] - usize::from(node.op.mixes_columns()));
        }
    }
    stages
}

fn waiting_values(scan: &Scan, stages: &[usize], exchanges: usize) -> usize {
    let nodes = &scan.cell.nodes;
    let mut last_use = stages.to_vec();
    for (index, node) in nodes.iter().enumerate().filter(|(_, node)| !node.op.mixes_columns()) {
        node.op.inputs().into_iter().for_each(|input| last_use[input] = last_use[input].max(stages[index]));
    }
    let waits = |node: usize, exchange| {
        (stages[node]..last_use[node]).contains(&exchange) && !matches!(nodes[node].op, Op::Constant(_))
    };
    (0..exchanges)
        .map(|exchange| (0..nodes.len()).filter(|&node| waits(node, exchange)).count())
        .max()
        .unwrap_or(0)
}
