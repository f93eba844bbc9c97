//! Runs a loop's tile by its definition.

use ritornello_ir::kernel::{View, Window};
use ritornello_ir::tile::{Access, Axes, Op, Strides, Tile};
use ritornello_ir::{DType, Layout, Scalar};

use super::machine::Machine;

impl Machine<'_> {
    pub(super) fn tile(&mut self, tile: &Tile, windows: &[Window], steps: usize) {
        let view = |Access { window, at }: &Access, dtype: DType| {
            let stride = |axis| at.strides.iter().find(|&&(own, _)| own == axis).unwrap().1;
            let axes = at.axes().iter().map(|axis| (tile.sizes[axis], stride(axis)));
            View { buffer: *window, dtype, layout: Layout::new(at.offset, axes) }
        };
        self.look_through(windows, 0);
        let initial =
            tile.states.iter().map(|state| self.load(&view(&state.initial, tile.nodes[state.next].dtype)));
        let mut states: Vec<_> = initial.collect();
        for step in 0..steps {
            self.look_through(windows, step);
            let mut values = Values { tile, all: Vec::new() };
            for node in &tile.nodes {
                let elements = match &node.op {
                    Op::Load(access) => self.load(&view(access, node.dtype)),
                    Op::State(state) => states[*state].clone(),
                    op => values.indices(node.axes, &[]).iter().map(|at| values.compute(op, at)).collect(),
                };
                values.all.push(elements.iter().map(|x| x.cast(node.dtype.computed_as())).collect());
            }
            let broadcast = |node: usize, access: &Access| -> Vec<Scalar> {
                assert_eq!(tile.nodes[node].axes - access.at.axes(), Axes::default());
                values.indices(access.at.axes(), &[]).iter().map(|at| values.get(node, at)).collect()
            };
            for (node, access) in &tile.stores {
                if step + 1 == steps || !windows[access.window].alternates {
                    self.store(&view(access, tile.nodes[*node].dtype), &broadcast(*node, access));
                }
            }
            states = tile.states.iter().map(|state| broadcast(state.next, &state.initial)).collect();
        }
    }
}

/// The elements of each node so far, in row-major order of its axes.
struct Values<'a> {
    tile: &'a Tile,
    all: Vec<Vec<Scalar>>,
}

impl Values<'_> {
    /// Every way to set the indices of some axes, with the others as given.
    fn indices(&self, axes: Axes, others: &[usize]) -> Vec<Vec<usize>> {
        let mut first = others.to_vec();
        first.resize(self.tile.sizes.len(), 0);
        axes.iter().fold(vec![first], |outer, axis| {
            let with = |at: &[usize], index| [&at[..axis], &[index], &at[axis + 1..]].concat();
            outer.iter().flat_map(|at| (0..self.tile.sizes[axis]).map(move |index| with(at, index))).collect()
        })
    }

    fn get(&self, node: usize, at: &[usize]) -> Scalar {
        self.all[node]
            [self.tile.nodes[node].axes.iter().fold(0, |flat, axis| flat * self.tile.sizes[axis] + at[axis])]
    }

    fn compute(&self, op: &Op, at: &[usize]) -> Scalar {
        let position = |Strides { offset, strides }: &Strides, at: &[usize]| {
            strides.iter().fold(*offset as i64, |sum, &(axis, stride)| sum + at[axis] as i64 * stride as i64)
        };
        match op {
            Op::Constant(value) => *value,
            Op::Position(strides) => Scalar::Int(position(strides, at)),
            Op::Apply(function, inputs) => {
                function.evaluate(&inputs.iter().map(|&input| self.get(input, at)).collect::<Vec<_>>())
            }
            Op::Reduce(reduction, input, combined) => {
                let terms = self.indices(*combined, at).into_iter().map(|at| self.get(*input, &at));
                terms.reduce(|a, b| reduction.function().evaluate(&[a, b])).unwrap()
            }
            Op::Exchange(exchange) => {
                let mut buffer = vec![None; exchange.size];
                for (input, strides) in &exchange.writes {
                    for at in self.indices(strides.axes(), at) {
                        assert!(
                            buffer[position(strides, &at) as usize].replace(self.get(*input, &at)).is_none()
                        );
                    }
                }
                buffer[position(&exchange.read, at) as usize].unwrap()
            }
            Op::Load(_) | Op::State(_) => unreachable!(),
        }
    }
}
