//! Compiles the loops of a graph once for all their lengths.
//!
//! No pass decides anything by the length, so the compiled graphs differ only in sizes, which are linear in it.
//! Two of them therefore give all others.

use std::sync::{Arc, OnceLock};

use ritornello_ir::graph::{Loop, Node, Op, Scan, ancestors};
use ritornello_ir::kernel::chunked::Chunking;
use ritornello_ir::{Graph, Result, TensorType, Value};

use super::lower;

/// This length and the next are compiled. No other size is likely to equal them and simplify by chance.
const SAMPLE: usize = 1_000_003;

/// Remembers the compiled form of one family of graphs.
pub struct AnyLength {
    chunking: Option<Chunking>,
    samples: OnceLock<Option<[Listing; 2]>>,
}

/// Nodes that are numbered from zero.
struct Listing {
    nodes: Vec<(Node, Arc<str>)>,
    outputs: Vec<usize>,
    requirements: Vec<usize>,
}

impl AnyLength {
    /// For a device that has this chunking.
    pub fn new(chunking: Option<Chunking>) -> Self {
        Self { chunking, samples: OnceLock::new() }
    }

    /// Equals of the outputs that `make` builds for that many steps. It must be the same function every time.
    pub fn build<'g>(
        &self,
        graph: &'g Graph,
        steps: usize,
        make: impl for<'any> Fn(&'any Graph, usize) -> Result<Vec<Value<'any>>>,
    ) -> Result<Vec<Value<'g>>> {
        let samples = || {
            let listing = |steps| Listing::new(steps, self.chunking, &make).ok();
            let (short, long) = (listing(SAMPLE)?, listing(SAMPLE + 1)?);
            long.is_like(&short).then_some([short, long])
        };
        // With fewer steps, some values are empty or lack an axis.
        let Some([short, long]) = (steps > 1).then(|| self.samples.get_or_init(samples).as_ref()).flatten()
        else {
            return make(graph, steps);
        };
        let mut values: Vec<Value<'g>> = Vec::with_capacity(short.nodes.len());
        for ((short, origin), (long, _)) in short.nodes.iter().zip(&long.nodes) {
            let (op, ty) = at_length(short, long, steps);
            let inputs: Vec<_> = short.inputs.iter().map(|&input| values[input]).collect();
            graph.set_origin(origin.clone());
            values.push(graph.add(op, &inputs, TensorType::checked(ty.dtype, &ty.shape)?));
        }
        short.requirements.iter().for_each(|&index| graph.add_requirement(values[index]));
        Ok(short.outputs.iter().map(|&index| values[index]).collect())
    }
}

impl Listing {
    fn new(
        steps: usize,
        chunking: Option<Chunking>,
        make: impl for<'g> Fn(&'g Graph, usize) -> Result<Vec<Value<'g>>>,
    ) -> Result<Self> {
        let graph = Graph::default();
        let [outputs, requirements] = lower(&graph, &make(&graph, steps)?, chunking)?;
        let values = ancestors(&[&outputs[..], &requirements].concat(), |_| false);
        let index = |id| values.partition_point(|value| value.id() < id);
        let numbered = |value: &Value<'_>| {
            let inputs = value.node().inputs.iter().map(|&input| index(input)).collect();
            (Node { inputs, ..Node::clone(&value.node()) }, graph.origin(value.id()))
        };
        let [outputs, requirements] =
            [outputs, requirements].map(|roots| roots.iter().map(|x| index(x.id())).collect());
        Ok(Self { nodes: values.iter().map(numbered).collect(), outputs, requirements })
    }

    /// Whether this differs from the listing for one step less in nothing but sizes.
    fn is_like(&self, short: &Self) -> bool {
        let is_alike = |((short, _), (long, _)): (&(Node, _), &(Node, _))| {
            short.inputs == long.inputs
                && at_length(short, long, SAMPLE + 1) == (long.op.clone(), long.ty.clone())
        };
        (self.nodes.len(), &self.outputs, &self.requirements)
            == (short.nodes.len(), &short.outputs, &short.requirements)
            && short.nodes.iter().zip(&self.nodes).all(is_alike)
    }
}

/// A node for any number of steps, from the same node of the two samples.
fn at_length(short: &Node, long: &Node, steps: usize) -> (Op, TensorType) {
    let size = |short: usize, long: usize| {
        short.wrapping_add(long.wrapping_sub(short).wrapping_mul(steps.wrapping_sub(SAMPLE)))
    };
    let op = match (&short.op, &long.op) {
        (&Op::Slice { axis, start, step }, &Op::Slice { start: later, .. }) => {
            Op::Slice { axis, start: size(start, later), step }
        }
        (Op::Scan(scan), Op::Scan(longer)) => {
            Op::Scan(Arc::new(Scan { steps: size(scan.steps, longer.steps), ..Scan::clone(scan) }))
        }
        (Op::Loop(looped), Op::Loop(longer)) => {
            Op::Loop(Arc::new(Loop { steps: size(looped.steps, longer.steps), ..Loop::clone(looped) }))
        }
        (op, _) => op.clone(),
    };
    let shape = short.ty.shape.iter().zip(&long.ty.shape).map(|(&short, &long)| size(short, long));
    (op, TensorType { dtype: short.ty.dtype, shape: shape.collect() })
}
