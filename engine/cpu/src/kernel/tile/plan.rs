//! The sweeps that take one patch through the loop.

use foldhash::HashMap;
use ritornello_ir::tile::Axes;
use ritornello_ir::{DType, Layout, Reduction};

use super::patch::{Analysis, Patch};
use super::places::{Cursor, Place, Places};
use super::tasks::{Kind, Task, TaskIndex, Tasks};
use crate::sweep::{Recipe, Sink, Source, Tile};

/// The most elements of a sweep that its routines work on at a time.
const STRIP_ELEMENTS: usize = if cfg!(test) { 64 } else { 4096 };

pub struct Plan {
    pub cursors: Vec<Cursor>,
    pub local_bytes: usize,
    pub touched_bytes: usize,
    pub before: Vec<Recipe>,
    /// Each runs only in the patches that come first along its axes.
    pub step: Vec<(Axes, Recipe)>,
    pub after: Vec<Recipe>,
}

impl Plan {
    /// Unless a reduction cannot be taken in such patches.
    pub fn new(analysis: &Analysis<'_>, patch: &Patch) -> Option<Self> {
        let mut tasks = Tasks::new(analysis, patch);
        let groups = tasks.groups();
        let homes = homes(&mut tasks, &groups);
        let mut step = Vec::new();
        for group in &groups {
            let space = tasks.all[group[0]].space(patch);
            let (recipe, nodes) = (empty(&tasks.places, space), HashMap::default());
            let mut builder = Builder { tasks: &tasks, homes: &homes, space, recipe, nodes };
            for &task in group {
                builder.add(task, &mut step)?;
            }
            step.push((Axes::default(), builder.recipe));
        }
        let Tasks { places: Places { cursors, local_bytes, touched_bytes, .. }, before, after, .. } = tasks;
        Some(Self { cursors, local_bytes, touched_bytes, before, step, after })
    }
}

/// Where later sweeps find each result that they read. Where possible, that is a place that it is written to anyway.
fn homes(tasks: &mut Tasks<'_>, groups: &[Vec<TaskIndex>]) -> HashMap<TaskIndex, Place> {
    let mut homes = HashMap::default();
    for (group, &reader) in groups.iter().flat_map(|group| group.iter().map(move |reader| (group, reader))) {
        for input in tasks.all[reader].inputs.clone() {
            let task = &mut tasks.all[input];
            if task.is_leaf() || group.binary_search(&input).is_ok() {
                continue;
            }
            let (dtype, space) = (task.dtype.computed_as(), task.space(tasks.places.patch));
            let found =
                task.writes.iter().find(|place| place.dtype == dtype && tasks.places.is_dense(place, space));
            let home = found
                .cloned()
                .unwrap_or_else(|| task.writes.push_mut(tasks.places.local(task.axes, dtype)).clone());
            homes.insert(input, home);
        }
    }
    homes
}

fn empty(places: &Places<'_>, space: Axes) -> Recipe {
    let extents =
        Vec::from_iter(places.patch.ordered(space).into_iter().map(|axis| places.patch.extents[axis]));
    let shape = Recipe::with_rows(&Layout::contiguous(&extents)).shape;
    let (rows, columns) = (shape[shape.len() - 2], shape[shape.len() - 1].min(STRIP_ELEMENTS));
    let tile = Tile { rows: rows.min(STRIP_ELEMENTS / columns).max(1), columns };
    Recipe { shape, tile, nodes: Vec::new(), sinks: Vec::new() }
}

/// Writes the recipe of one sweep.
struct Builder<'a> {
    tasks: &'a Tasks<'a>,
    homes: &'a HashMap<TaskIndex, Place>,
    space: Axes,
    recipe: Recipe,
    nodes: HashMap<TaskIndex, usize>,
}

impl Builder<'_> {
    /// What must be cleared beforehand goes to `earlier`.
    fn add(&mut self, index: TaskIndex, earlier: &mut Vec<(Axes, Recipe)>) -> Option<()> {
        let (task, places) = (&self.tasks.all[index], &self.tasks.places);
        let inputs = task.inputs.iter().map(|&input| self.read(input)).collect();
        let node = match task.kind {
            Kind::Apply(function) => self.recipe.push(task.dtype, Source::Apply(function, inputs)),
            Kind::Reduce(reduction, combined) => {
                return self.reduce(task, reduction, combined, inputs[0], earlier);
            }
            _ => inputs[0],
        };
        self.nodes.insert(index, node);
        self.recipe
            .sinks
            .extend(task.writes.iter().map(|place| (node, Sink::Store(places.view(place, self.space)))));
        Some(())
    }

    fn reduce(
        &mut self,
        task: &Task,
        reduction: Reduction,
        combined: Axes,
        mut node: usize,
        earlier: &mut Vec<(Axes, Recipe)>,
    ) -> Option<()> {
        let (places, dtype, strip) = (&self.tasks.places, task.dtype.computed_as(), self.recipe.tile);
        let (patch, place) = (places.patch, &task.writes[0]);
        let mut axes = patch.ordered(self.space);
        let [columns, rows] =
            [axes.pop(), axes.pop()].map(|axis| axis.filter(|&axis| combined.contains(axis)));
        if columns.is_some() {
            node = self.recipe.push(dtype, Source::Reduce { reduction, input: node, width: strip.columns });
        }
        if rows.is_some() {
            node = self.recipe.push(dtype, Source::ReduceRows(reduction, node));
        }
        let shared = combined & patch.cut;
        let in_strip = columns.map_or(1, |_| strip.columns) * rows.map_or(1, |_| strip.rows);
        let is_whole = shared == Axes::default() && in_strip == patch.elements(combined);
        let has_routines =
            matches!(dtype, DType::F32 | DType::F64 | DType::I64) || is_whole && rows.is_none();
        // Patches can share a total only in the program's buffers, and only if none repeats another's part.
        let can_share = !places.is_local(place) && patch.cut - (task.axes | combined) == Axes::default();
        if !has_routines || shared != Axes::default() && !can_share {
            return None;
        }
        let totals = places.totals(place, self.space);
        self.recipe
            .sinks
            .push((node, if is_whole { Sink::Store(totals) } else { Sink::Accumulate(reduction, totals) }));
        if !is_whole {
            let mut clear = empty(places, task.axes);
            let identity = clear.push(dtype, Source::Constant(reduction.identity(dtype)));
            clear.sinks.push((identity, Sink::Store(places.view(place, task.axes))));
            earlier.push((shared, clear));
        }
        Some(())
    }

    /// The node of a task, which is loaded unless this sweep computes it.
    fn read(&mut self, index: TaskIndex) -> usize {
        let (task, places) = (&self.tasks.all[index], &self.tasks.places);
        *self.nodes.entry(index).or_insert_with(|| {
            let source = match &task.kind {
                Kind::Constant(value) => Source::Constant(*value),
                Kind::Position(at) => Source::Position(places.layout(at, self.space)),
                Kind::Load(place) => Source::Load(places.view(place, self.space)),
                _ => Source::Load(places.view(&self.homes[&index], self.space)),
            };
            self.recipe.push(task.dtype, source)
        })
    }
}
