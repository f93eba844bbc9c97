//! Choosing the routines for a recipe.

use foldhash::HashMap;
use ritornello_core::{Error, Result};
use ritornello_ir::kernel::View;
use ritornello_ir::{DType, Function, Layout};

use super::fusion::{Fusion, fusions};
use super::listing::{Home, Listing, Slot, SlotIndex, is_dense};
use super::recipe::Node;
use super::{Recipe, Sink, Source, Tile};
use crate::InstructionSet;
use crate::routine::{Routine, arithmetic, convert, movement, random, reduce};

pub fn lower(isa: InstructionSet, recipe: &Recipe) -> Result<Listing> {
    let uses = recipe.uses();
    let mut sinks = vec![Vec::new(); recipe.nodes.len()];
    for (node, sink) in &recipe.sinks {
        let ready = if let Sink::Check { culprit, .. } = sink { *culprit.max(node) } else { *node };
        sinks[ready].push((*node, sink));
    }
    let mut lowering = Lowering {
        isa,
        recipe,
        listing: Listing::default(),
        results: vec![None; uses.len()],
        broadcast: HashMap::default(),
        converted: HashMap::default(),
    };
    let fusions = fusions(isa, recipe, &uses);
    let mut absorbed = vec![false; uses.len()];
    fusions.values().flat_map(|fusion| &fusion.absorbed).for_each(|&inner| absorbed[inner] = true);

    for (index, node) in recipe.nodes.iter().enumerate() {
        match (&node.source, fusions.get(&index)) {
            _ if uses[index] == 0 || absorbed[index] => continue,
            (_, Some(fusion)) => lowering.results[index] = Some(lowering.fused(node, fusion)),
            (Source::Apply(function, inputs), _) => {
                lowering.results[index] = Some(lowering.function(*function, node.dtype, inputs)?);
            }
            (&Source::Reduce { reduction, input, width }, _) => {
                let input = lowering.operand(input, width.min(recipe.tile.columns));
                let Slot { dtype, extent, .. } = lowering.listing.slots[input];
                let output = lowering.listing.slot(Home::Register, dtype, Tile { columns: 1, ..extent });
                lowering.listing.line(reduce::rows(isa, reduction, dtype), &[output, input], extent, false);
                lowering.results[index] = Some(output);
            }
            (&Source::ReduceRows(reduction, input), _) => {
                let routine = reduce::columns(isa, reduction, node.dtype.computed_as());
                lowering.results[index] =
                    Some(lowering.fused(node, &Fusion::of(routine, &[], &[input], &[])));
            }
            // Leaves are fetched when first read, which keeps their registers' lives short.
            _ => {}
        }
        sinks[index].iter().for_each(|&(node, sink)| lowering.sink(node, sink));
    }
    Ok(lowering.listing.pruned())
}

struct Lowering<'a> {
    isa: InstructionSet,
    recipe: &'a Recipe,
    listing: Listing,
    /// For each node, a slot of the type that it is computed as, with columns side by side.
    results: Vec<Option<SlotIndex>>,
    /// Slots of one column that have been broadcast over more.
    broadcast: HashMap<(SlotIndex, usize), SlotIndex>,
    /// Slots whose values are at hand in another type.
    converted: HashMap<(SlotIndex, DType), SlotIndex>,
}

impl Lowering<'_> {
    fn function(&mut self, function: Function, dtype: DType, inputs: &[usize]) -> Result<SlotIndex> {
        let nodes = &self.recipe.nodes;
        match (function, inputs) {
            (Function::Cast(to), &[input]) => {
                let value = self.result(input);
                let rounded = self.convert(value, to);
                return Ok(self.convert(rounded, to.computed_as()));
            }
            (Function::Select, &[condition, a, b]) if self.extent(&[condition]).columns == 1 => {
                let extent = self.extent(inputs);
                let inputs = [
                    self.result(condition),
                    self.operand(a, extent.columns),
                    self.operand(b, extent.columns),
                ];
                let routine = movement::choose_rows(self.isa, dtype.computed_as());
                return Ok(self.listing.compute(routine, dtype.computed_as(), &inputs, extent, false));
            }
            (Function::Uniform, &[key, draw, index]) => {
                if let Source::Position(layout) = &nodes[index].source
                    && layout.strides.last() == Some(&1)
                    && self.extent(&[key, draw]).columns == 1
                {
                    let inputs = [self.result(key), self.result(draw), self.positions(layout)];
                    let extent = self.recipe.whole(layout);
                    return Ok(self.listing.compute(
                        random::consecutive(self.isa),
                        dtype,
                        &inputs,
                        extent,
                        false,
                    ));
                }
            }
            _ => {}
        }
        let of = nodes[inputs[inputs.len() - 1]].dtype;
        let routine = arithmetic::function(self.isa, function, of)
            .ok_or_else(|| Error::invalid(format_args!("{function:?} is not defined for {of} values")))?;
        Ok(self.apply(routine, dtype, inputs))
    }

    fn apply(&mut self, routine: Routine, dtype: DType, inputs: &[usize]) -> SlotIndex {
        let extent = self.extent(inputs);
        let inputs: Vec<_> = inputs.iter().map(|&input| self.operand(input, extent.columns)).collect();
        self.listing.compute(routine, dtype.computed_as(), &inputs, extent, true)
    }

    fn fused(&mut self, node: &Node, Fusion { routine, inputs, scalars, .. }: &Fusion) -> SlotIndex {
        let mut extent = self.extent(inputs);
        let columns = |input: usize| if input < *scalars { 1 } else { extent.columns };
        let inputs = inputs.iter().enumerate().map(|(place, &input)| self.operand(input, columns(place)));
        let inputs: Vec<_> = inputs.collect();
        let result = match node.source {
            Source::Reduce { .. } => Tile { columns: 1, ..extent },
            Source::ReduceRows(..) => {
                extent.rows = self.recipe.tile.rows;
                Tile { rows: 1, ..extent }
            }
            _ => {
                return self.listing.compute(
                    *routine,
                    node.dtype.computed_as(),
                    &inputs,
                    extent,
                    *scalars == 0,
                );
            }
        };
        let output = self.listing.slot(Home::Register, node.dtype.computed_as(), result);
        self.listing.line(*routine, &[&[output], &inputs[..]].concat(), extent, false);
        output
    }

    fn sink(&mut self, node: usize, sink: &Sink) {
        match sink {
            Sink::Store(view) => self.store(node, view),
            Sink::Accumulate(reduction, view) => {
                let extent = self.recipe.varying(&view.layout);
                let value = self.operand(node, extent.columns);
                let slots = [self.memory(view), self.convert(value, view.dtype)];
                self.listing.line(reduce::accumulate(self.isa, *reduction, view.dtype), &slots, extent, true);
            }
            &Sink::Check { culprit, message } => {
                let extent = self.extent(&[node, culprit]);
                let failure = self.listing.slot(Home::Failure(message), DType::I64, Tile::SINGLE);
                let slots =
                    [failure, self.operand(node, extent.columns), self.operand(culprit, extent.columns)];
                self.listing.line(movement::check(), &slots, extent, false);
            }
        }
    }

    fn store(&mut self, node: usize, view: &View) {
        let extent = self.recipe.varying(&view.layout);
        let value = match &self.recipe.nodes[node].source {
            Source::Load(from) if from.dtype == view.dtype => self.memory(from),
            _ => {
                let value = self.operand(node, extent.columns);
                self.convert(value, view.dtype)
            }
        };
        let slot = &mut self.listing.slots[value];
        if matches!(slot.home, Home::Register) && slot.extent == extent && is_dense(&view.layout) {
            slot.home = Home::Memory(view.clone());
            return;
        }
        let strided = matches!(&slot.home, Home::Memory(from) if !is_dense(&from.layout));
        let routine = match (strided || !is_dense(&view.layout), slot.extent.columns < extent.columns) {
            (true, true) if is_dense(&view.layout) => movement::broadcast(self.isa, view.dtype),
            (true, _) => movement::copy_strided(self.isa, view.dtype),
            (false, _) => movement::copy(self.isa, view.dtype),
        };
        let output = self.memory(view);
        self.listing.line(routine, &[output, value], extent, !strided);
    }

    /// The slot of a node, which is fetched now if it is a leaf.
    fn result(&mut self, node: usize) -> SlotIndex {
        if let Some(slot) = self.results[node] {
            return slot;
        }
        let dtype = self.recipe.nodes[node].dtype;
        let slot = match &self.recipe.nodes[node].source {
            Source::Constant(value) => {
                self.listing.slot(Home::Constant(*value), dtype.computed_as(), Tile::SINGLE)
            }
            Source::Position(layout) => {
                let positions = self.positions(layout);
                self.listing.compute(
                    movement::positions(),
                    dtype,
                    &[positions],
                    self.recipe.varying(layout),
                    true,
                )
            }
            Source::Load(view) => {
                let (mut slot, extent) = (self.memory(view), self.recipe.varying(&view.layout));
                if extent.columns > 1 && !is_dense(&view.layout) {
                    slot = self.listing.compute(
                        movement::copy_strided(self.isa, view.dtype),
                        view.dtype,
                        &[slot],
                        extent,
                        true,
                    );
                }
                self.convert(slot, dtype.computed_as())
            }
            _ => unreachable!("nodes come after those they read"),
        };
        *self.results[node].insert(slot)
    }

    /// The slot of a node, with at least that many columns.
    fn operand(&mut self, node: usize, columns: usize) -> SlotIndex {
        let narrow = self.result(node);
        let Slot { ref home, dtype, extent } = self.listing.slots[narrow];
        if extent.columns >= columns {
            return narrow;
        }
        let extent = Tile { columns, ..extent };
        let wide = match (self.broadcast.get(&(narrow, columns)), home) {
            (Some(&wide), _) => wide,
            (_, &Home::Constant(value)) => self.listing.slot(Home::Constant(value), dtype, extent),
            _ => self.listing.compute(movement::broadcast(self.isa, dtype), dtype, &[narrow], extent, false),
        };
        self.broadcast.insert((narrow, columns), wide);
        wide
    }

    fn convert(&mut self, slot: SlotIndex, to: DType) -> SlotIndex {
        let Slot { dtype: from, extent, .. } = self.listing.slots[slot];
        if from == to {
            return slot;
        }
        if let Some(&known) = self.converted.get(&(slot, to)) {
            return known;
        }
        if to.is_half() && !from.is_float() {
            let exact = self.convert(slot, DType::F64);
            return self.convert(exact, to);
        }
        let result = self.listing.compute(convert::cast(self.isa, from, to), to, &[slot], extent, true);
        self.converted.insert((slot, to), result);
        if from.is_half() && matches!(self.listing.slots[slot].home, Home::Register) {
            self.converted.insert((result, from), slot);
        }
        result
    }

    /// The extent of a function of these nodes.
    fn extent(&mut self, nodes: &[usize]) -> Tile {
        nodes.iter().fold(Tile::SINGLE, |extent, &node| {
            let slot = self.result(node);
            extent.union(self.listing.slots[slot].extent)
        })
    }

    fn memory(&mut self, view: &View) -> SlotIndex {
        self.listing.slot(Home::Memory(view.clone()), view.dtype, self.recipe.varying(&view.layout))
    }

    fn positions(&mut self, layout: &Layout) -> SlotIndex {
        self.listing.slot(Home::Position(layout.clone()), DType::U8, self.recipe.varying(layout))
    }
}
