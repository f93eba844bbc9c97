//! The work of a step on one patch, as tasks that read and write places, and their grouping into sweeps.

use ritornello_ir::tile::{Axes, Exchange, NodeIndex, Op, Strides};
use ritornello_ir::{DType, Function, Reduction, Scalar};
use smallvec::SmallVec;

use super::patch::{Analysis, Patch};
use super::places::{Place, Places};
use crate::sweep::Recipe;

pub type TaskIndex = usize;

pub struct Task {
    pub kind: Kind,
    pub dtype: DType,
    /// Those of the result.
    pub axes: Axes,
    /// For a load, the tasks that write what it reads.
    pub inputs: SmallVec<[TaskIndex; 3]>,
    pub writes: Vec<Place>,
}

pub enum Kind {
    Constant(Scalar),
    Position(Strides),
    Load(Place),
    Apply(Function),
    Reduce(Reduction, Axes),
    /// Only writes its input.
    Copy,
}

pub struct Tasks<'a> {
    /// Each comes after its inputs.
    pub all: Vec<Task>,
    pub places: Places<'a>,
    /// Copies into the thread's own memory before the first step, and out of it after the last.
    pub before: Vec<Recipe>,
    pub after: Vec<Recipe>,
}

impl Task {
    /// Whether it is no work of its own, but is read by any sweep that needs it.
    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Constant(_) | Kind::Position(_) | Kind::Load(_))
    }

    /// The axes that its work runs over.
    pub fn space(&self, patch: &Patch) -> Axes {
        patch.within(if let Kind::Reduce(_, combined) = self.kind { self.axes | combined } else { self.axes })
    }
}

impl<'a> Tasks<'a> {
    pub fn new(analysis: &Analysis<'_>, patch: &'a Patch) -> Self {
        let Analysis { tile, windows, .. } = *analysis;
        let mut this =
            Self { all: Vec::new(), places: Places::new(patch), before: Vec::new(), after: Vec::new() };
        // A state whose every value is kept is read from there. The others are the thread's own.
        let (mut states, mut writes) = (Vec::new(), Vec::new());
        for state in &tile.states {
            let (window, dtype) = (windows[state.initial.window], tile.nodes[state.next].dtype);
            let mut place = this.places.through(window, &state.initial, dtype);
            if window.alternates {
                let [current, next] = this.places.alternating(place.at.axes(), dtype.computed_as());
                this.before.push(this.places.copy(&place, &current));
                this.after.push(this.places.copy(&current, &place));
                writes.push((state.next, next));
                place = current;
            }
            states.push(place);
        }
        for (node, access) in analysis.stores() {
            writes.push((node, this.places.through(windows[access.window], access, tile.nodes[node].dtype)));
        }

        let mut tasks = vec![TaskIndex::MAX; tile.nodes.len()];
        for (index, node) in tile.nodes.iter().enumerate().filter(|&(index, _)| analysis.uses[index] > 0) {
            let mut inputs = node.op.inputs().iter().map(|&input| tasks[input]).collect();
            let kind = match node.op {
                Op::Constant(value) => Kind::Constant(value),
                Op::Position(ref at) => Kind::Position(at.clone()),
                Op::State(state) => Kind::Load(states[state].clone()),
                Op::Apply(function, _) => Kind::Apply(function),
                Op::Reduce(reduction, _, combined) => Kind::Reduce(reduction, combined),
                Op::Load(ref access) => {
                    let place = this.places.through(windows[access.window], access, node.dtype);
                    Kind::Load(if windows[access.window].is_constant { this.dense(place) } else { place })
                }
                Op::Exchange(ref exchange) => {
                    Kind::Load(this.exchange(analysis, index, exchange, &mut inputs))
                }
            };
            tasks[index] =
                this.push(Task { kind, dtype: node.dtype, axes: node.axes, inputs, writes: Vec::new() });
        }
        for (node, place) in writes {
            this.write(tasks[node], place);
        }
        this
    }

    /// A constant, transposed once if its columns do not lie side by side.
    fn dense(&mut self, place: Place) -> Place {
        if self.places.is_dense(&place, place.at.axes()) {
            return place;
        }
        let own = self.places.local(place.at.axes(), place.dtype.computed_as());
        self.before.push(self.places.copy(&place, &own));
        own
    }

    /// Where to read the result. Each of the inputs becomes the task that writes it.
    fn exchange(
        &mut self,
        analysis: &Analysis<'_>,
        node: NodeIndex,
        Exchange { writes, read, size }: &Exchange,
        inputs: &mut SmallVec<[TaskIndex; 3]>,
    ) -> Place {
        let node = &analysis.tile.nodes[node];
        let buffers = self.places.local_blocks(node.axes - read.axes(), *size, node.dtype.computed_as());
        let within = |at: &Strides| Place {
            at: Strides { offset: at.offset, strides: [&buffers.at.strides[..], &at.strides].concat() },
            ..buffers
        };
        for (input, (_, at)) in inputs.iter_mut().zip(writes) {
            *input = self.write(*input, within(at));
        }
        within(read)
    }

    /// Has a task write its result to a place if it can, and else adds a copy. Returns the one that does.
    fn write(&mut self, index: TaskIndex, place: Place) -> TaskIndex {
        let (task, patch) = (&mut self.all[index], self.places.patch);
        let can_write = match task.kind {
            Kind::Apply(_) => true,
            // It may have to add to what it has written.
            Kind::Reduce(..) => {
                let is_dense = self.places.is_dense(&place, task.space(patch));
                is_dense && task.writes.is_empty() && !place.dtype.is_half()
            }
            _ => false,
        };
        if can_write && patch.within(task.axes) == patch.within(place.at.axes()) {
            task.writes.push(place);
            return index;
        }
        let (dtype, axes) = (task.dtype, place.at.axes());
        self.push(Task { kind: Kind::Copy, dtype, axes, inputs: [index][..].into(), writes: vec![place] })
    }

    fn push(&mut self, task: Task) -> TaskIndex {
        self.all.push(task);
        self.all.len() - 1
    }

    /// The tasks of each sweep, all in order. Those of one sweep have one space.
    ///
    /// Each task runs as late as it can, and so in the sweep that reads it. Small spaces are taken first, which lets
    /// the work on large ones gather.
    pub fn groups(&self) -> Vec<Vec<TaskIndex>> {
        let (tasks, patch) = (&self.all, self.places.patch);
        let spaces: Vec<Axes> = tasks.iter().map(|task| task.space(patch)).collect();
        let mut readers = vec![Vec::new(); tasks.len()];
        for (reader, task) in tasks.iter().enumerate() {
            task.inputs.iter().for_each(|&input| readers[input].push(reader));
        }
        // Counted from the last sweep. A leaf is in the first that reads it.
        let (mut group_of, mut groups) = (vec![None; tasks.len()], Vec::new());
        loop {
            let is_ready = |&task: &TaskIndex| {
                group_of[task].is_none() && readers[task].iter().all(|&reader| group_of[reader].is_some())
            };
            let ready = (0..tasks.len()).filter(is_ready).map(|task| spaces[task]);
            let Some(space) = ready.min_by_key(|&space| patch.elements(space)) else { break };
            let (current, mut group) = (groups.len(), Vec::new());
            for (index, task) in tasks.iter().enumerate().rev() {
                let is_in_time = |&reader: &TaskIndex| {
                    let is_passed_on = matches!(task.kind, Kind::Apply(_)) && !tasks[reader].is_leaf();
                    group_of[reader].is_some_and(|group| group < current || is_passed_on || task.is_leaf())
                };
                let fits = task.is_leaf() || spaces[index] == space;
                if fits && group_of[index].is_none() && readers[index].iter().all(is_in_time) {
                    group_of[index] = Some(current);
                    group.extend((!task.is_leaf()).then_some(index));
                }
            }
            group.reverse();
            groups.push(group);
        }
        groups.reverse();
        groups
    }
}
