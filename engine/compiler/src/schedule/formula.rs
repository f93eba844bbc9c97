//! Builds formulas, and brings their index spaces into the simplest form.

use std::cmp::Reverse;

use foldhash::HashMap;
use ritornello_ir::kernel::{Formula, Instruction, Map, Reduce, Register, View};
use ritornello_ir::{DType, Layout, Reduction, Shape};

use super::source::Source;

/// A map in the making, whose layouts still have the shape of its nodes.
pub struct Builder {
    pub map: Map,
    known: HashMap<(DType, Instruction), Register>,
}

impl Builder {
    pub fn new(shape: &[usize]) -> Self {
        let formula = Formula { shape: shape.into(), instructions: Vec::new() };
        Self { map: Map { formula, ..Map::default() }, known: HashMap::default() }
    }

    pub fn push(&mut self, dtype: DType, instruction: Instruction) -> Register {
        self.map.formula.instructions.push((dtype, instruction));
        self.map.formula.instructions.len() - 1
    }

    /// As [`Self::push`], unless an equal instruction came this way before.
    pub fn share(&mut self, dtype: DType, instruction: Instruction) -> Register {
        let instructions = &mut self.map.formula.instructions;
        *self.known.entry((dtype, instruction)).or_insert_with_key(|new| {
            instructions.push(new.clone());
            instructions.len() - 1
        })
    }

    pub fn load(&mut self, source: &Source) -> Register {
        self.share(source.dtype, source.instruction())
    }

    /// The map, walking its index space in the order in which its first store lies in memory.
    pub fn into_map(mut self) -> Map {
        let mut order: Shape = (0..self.map.formula.shape.len()).collect();
        if let Some((_, view)) = self.map.stores.first() {
            order.sort_by_key(|&axis| Reverse(view.layout.strides[axis].abs()));
        }
        let shape = self.merged(&order);
        self.rearrange(&order, shape);
        self.map
    }

    /// The reduction of a register over the axes that have size 1 in `output`.
    pub fn into_reduce(mut self, reduction: Reduction, operand: Register, output: &View) -> Reduce {
        let (kept, combined): (Shape, Shape) =
            (0..output.layout.shape.len()).partition(|&axis| output.layout.shape[axis] != 1);
        let (outer, inner) = (self.merged(&kept), self.merged(&combined));
        self.rearrange(&[&kept[..], &combined].concat(), outer.iter().chain(&inner).copied().collect());
        let (Map { formula, stores, .. }, output) = (self.map, reshaped(output, &outer));
        Reduce { formula, operand, kept: outer.len(), reduction, output, stores, epilogue: None }
    }

    /// The sizes of `axes`, with neighbours merged where every layout steps evenly through both.
    fn merged(&mut self, axes: &[usize]) -> Shape {
        let sizes = self.map.formula.shape.clone();
        let mut shape = Shape::from_elem(1, 1);
        let mut previous = None;
        for &axis in axes.iter().filter(|&&axis| sizes[axis] != 1) {
            let size = sizes[axis];
            let continues = |outer: usize| {
                layouts(&mut self.map)
                    .all(|layout| layout.strides[outer] == layout.strides[axis] * size as isize)
            };
            match shape.last_mut() {
                Some(last) if previous.is_none_or(continues) => *last *= size,
                _ => shape.push(size),
            }
            previous = Some(axis);
        }
        shape
    }

    fn rearrange(&mut self, order: &[usize], shape: Shape) {
        for layout in layouts(&mut self.map) {
            *layout = layout.permute(order).reshape(&shape).expect("only evenly spaced axes are merged");
        }
        self.map.formula.shape = shape;
    }
}

/// Those of a map's loads, positions and stores.
pub fn layouts(map: &mut Map) -> impl Iterator<Item = &mut Layout> {
    let read = map.formula.instructions.iter_mut().filter_map(|(_, instruction)| match instruction {
        Instruction::Load(View { layout, .. }) | Instruction::Position(layout) => Some(layout),
        _ => None,
    });
    read.chain(map.stores.iter_mut().map(|(_, view)| &mut view.layout))
}

/// A contiguous view under another shape.
pub fn reshaped(view: &View, shape: &[usize]) -> View {
    view.with(Layout { offset: view.layout.offset, ..Layout::contiguous(shape) })
}
