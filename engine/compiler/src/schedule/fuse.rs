//! Gathers elementwise nodes into formulas.
//!
//! Each node gets a height: the number of kernel boundaries on the longest path from it to an output.
//! Elementwise neighbours of one height can share a kernel, since any path between them that left the kernel
//! would have added to the height.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ritornello_ir::graph::{NodeId, Op};
use smallvec::{SmallVec, smallvec};

use super::Aim;
use super::live::Live;
use super::place::STORES_PER_NODE;

/// The most loads and stores in a formula. Each takes room among a CUDA kernel's parameters.
pub const MAX_VIEWS: usize = 100;
/// The most nodes in a formula, which bounds the time that a device spends compiling it.
pub const MAX_NODES: usize = 512;

/// Nodes in ascending order that are computed together: one node, elementwise nodes of one shape, or such
/// nodes and a reduction of one of them.
pub type Task = SmallVec<[NodeId; 4]>;

fn is_elementwise(live: &Live, id: NodeId) -> bool {
    matches!(live[id].op, Op::Apply(_) | Op::Require(_)) && !live.rematerialised.contains_key(&id)
}

/// All live nodes, as tasks that do not depend on each other in a circle.
pub fn tasks(live: &Live, aim: Aim) -> Vec<Task> {
    let heights = heights(live);
    let mut seen = vec![false; live.size()];
    let mut tasks: Vec<Task> = Vec::new();
    // The index of the task of each node that is not elementwise.
    let mut others = vec![None; live.size()];
    let mut task_of = |tasks: &mut Vec<Task>, id: NodeId| {
        *others[id].get_or_insert_with(|| {
            tasks.push(smallvec![id]);
            tasks.len() - 1
        })
    };
    for (id, _) in live.iter().rev() {
        if !is_elementwise(live, id) {
            task_of(&mut tasks, id);
        } else if !seen[id] {
            let (mut shared, operands) = by_reduction(live, component(live, &heights, &mut seen, id));
            let has_checks = shared.iter().any(|&id| matches!(live[id].op, Op::Require(_)));
            for (reduction, own) in operands {
                // The reduction may store on its way what others read too.
                let mut both: Task = shared.iter().chain(&own).copied().collect();
                both.sort_unstable();
                let mut parts = cut_to_size(live, both);
                if aim == Aim::FewLaunches && !has_checks && parts.len() == 1 {
                    shared.clear();
                } else {
                    parts = cut_to_size(live, own);
                }
                let index = task_of(&mut tasks, reduction);
                let task = &mut tasks[index];
                task.extend(parts.pop().unwrap_or_default());
                task.sort_unstable();
                tasks.extend(parts);
            }
            tasks.extend(cut_to_size(live, shared));
        }
    }
    tasks
}

/// The members that are needed apart from any one reduction, and for each reduction of a member those that it alone needs.
fn by_reduction(live: &Live, members: Task) -> (Task, BTreeMap<NodeId, Task>) {
    let is_reduction = |id: &NodeId| matches!(live[*id].op, Op::Reduce(_));
    let mut owners: HashMap<NodeId, NodeId> = HashMap::default();
    for &id in members.iter().rev() {
        let owner = |reader: &NodeId| Some(*reader).filter(is_reduction).or(owners.get(reader).copied());
        let readers = live.readers(id);
        if let Some(first) = readers.first().and_then(owner)
            && readers.iter().all(|reader| owner(reader) == Some(first))
            && live.uses(id) == readers.len()
        {
            owners.insert(id, first);
        }
    }
    let reductions = members.iter().flat_map(|&id| live.readers(id)).copied().filter(is_reduction);
    let (mut shared, mut own): (Task, BTreeMap<_, _>) =
        (Task::new(), reductions.map(|id| (id, Task::new())).collect());
    for id in members {
        owners.get(&id).and_then(|owner| own.get_mut(owner)).unwrap_or(&mut shared).push(id);
    }
    (shared, own)
}

fn heights(live: &Live) -> Vec<usize> {
    let mut heights = vec![0; live.size()];
    for (id, node) in live.iter().rev() {
        for &input in &node.inputs {
            let fusable = is_elementwise(live, id) && is_elementwise(live, input);
            heights[input] = heights[input].max(heights[id] + usize::from(!fusable));
        }
    }
    heights
}

/// The elementwise nodes that are connected to `start` at its height.
fn component(live: &Live, heights: &[usize], seen: &mut [bool], start: NodeId) -> Task {
    let mut members = Task::new();
    let mut pending = vec![start];
    while let Some(id) = pending.pop() {
        if is_elementwise(live, id) && heights[id] == heights[start] && !seen[id] {
            seen[id] = true;
            members.push(id);
            pending.extend(live[id].inputs.iter().chain(live.readers(id)));
        }
    }
    members.sort_unstable();
    members
}

/// Consecutive runs of `members` that each fit one formula.
fn cut_to_size(live: &Live, members: Task) -> Vec<Task> {
    let mut tasks = Vec::new();
    let mut task = Task::new();
    let mut loads = HashSet::default();
    // The task's nodes that have uses outside it so far, and how many.
    let mut stored: HashMap<NodeId, usize> = HashMap::default();
    for id in members {
        let loaded =
            |input| live.rematerialised.get(input).map_or(std::slice::from_ref(input), Vec::as_slice);
        let inputs: SmallVec<[_; 3]> = live[id].inputs.iter().flat_map(loaded).collect();
        let views = loads.len() + inputs.len() + (stored.len() + 1) * STORES_PER_NODE;
        if views > MAX_VIEWS || task.len() == MAX_NODES {
            tasks.push(std::mem::take(&mut task));
            loads.clear();
            stored.clear();
        }
        for input in inputs {
            match stored.get_mut(input) {
                Some(1) => drop(stored.remove(input)),
                Some(uses) => *uses -= 1,
                None if matches!(live[*input].op, Op::Constant(_)) => {}
                None => drop(loads.insert(*input)),
            }
        }
        stored.extend(Some((id, live.uses(id))).filter(|&(_, uses)| uses > 0));
        task.push(id);
    }
    tasks.extend((!task.is_empty()).then_some(task));
    tasks
}
