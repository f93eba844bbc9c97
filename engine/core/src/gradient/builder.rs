//! Walks a net backward, and joins the gradient operators of its operators into one backward pass.

use std::collections::{BTreeMap, HashMap, HashSet};

use ritornello_schemas::OperatorDef;
use ritornello_schemas::names::Names;

use super::versions::{VersionId, Versions};
use super::{Gradient, GradientMaker, derived, fills, gradient_name};
use crate::{CheckedNet, CheckedOp, Result, bail, ensure};

/// Where a gradient enters a net: at the value that a blob has when the net ends.
#[derive(Debug, Clone)]
pub struct Seed {
    /// The blob. It may be one that the net only reads, or never mentions.
    pub blob: String,
    /// The blob that holds its gradient, and that is never written. With none, the gradient is all ones.
    pub gradient: Option<String>,
}

/// A forward pass and its backward pass.
#[derive(Debug, Clone)]
pub struct Differentiated {
    /// The net's operators, with a `Copy` before each that overwrites a value that the backward pass reads.
    pub forward: Vec<OperatorDef>,
    /// What to run afterwards. It overwrites no blob of the forward pass.
    pub backward: Vec<OperatorDef>,
    /// For each blob that a gradient reaches, where that gradient is in the end. For a blob with several values
    /// it is that of the earliest. The name is `X_grad` unless that is taken, or a seed's gradient is all of it.
    pub gradients: BTreeMap<String, String>,
}

/// The backward pass of a net. An output that no seed depends on counts as having a gradient of zero.
pub fn differentiate(net: &CheckedNet, seeds: &[Seed]) -> Result<Differentiated> {
    let mut versions = Versions::new(net);
    let seeded: Vec<VersionId> = seeds.iter().map(|seed| versions.read(&seed.blob)).collect();
    let mut builder = Builder::new(net, &versions, seeds, &seeded);
    for (seed, &version) in seeds.iter().zip(&seeded) {
        let gradient = seed.gradient.clone().unwrap_or_else(|| builder.ones(version));
        builder.sums[version].parts.push(gradient);
    }
    let mut replacements = HashMap::new();
    for (index, op) in net.ops().iter().enumerate().rev() {
        let replacement = builder.pull_back(index, op).map_err(|error| op.locate(error, |_| None))?;
        replacements.extend(replacement.map(|def| (index, def)));
    }

    let mut gradients = BTreeMap::new();
    for (id, version) in versions.all.iter().enumerate() {
        if let Some(total) = builder.total(id) {
            gradients.entry(version.blob.to_owned()).or_insert(total);
        }
    }
    let mut forward = Vec::new();
    for (index, op) in net.ops().iter().enumerate() {
        forward.extend(builder.saves.remove(&index).into_iter().flat_map(BTreeMap::into_values));
        forward.push(replacements.remove(&index).unwrap_or_else(|| op.def().clone()));
    }
    Ok(Differentiated { forward, backward: builder.backward, gradients })
}

/// The gradient of one version of a blob.
#[derive(Default)]
struct Sum {
    /// How many parts there can be, which is known before any is made.
    expected: usize,
    /// The name for the total.
    name: String,
    parts: Vec<String>,
    /// The last operator that reads or writes the version. The sum is made on its device.
    neighbour: Option<usize>,
}

struct Builder<'a> {
    net: &'a CheckedNet,
    versions: &'a Versions<'a>,
    seeds: &'a [Seed],
    names: Names,
    sums: Vec<Sum>,
    /// The name that the backward pass reads each version under.
    values: Vec<String>,
    /// The copies to make before each forward operator.
    saves: HashMap<usize, BTreeMap<VersionId, OperatorDef>>,
    backward: Vec<OperatorDef>,
}

impl<'a> Builder<'a> {
    fn new(net: &'a CheckedNet, versions: &'a Versions<'a>, seeds: &'a [Seed], seeded: &[VersionId]) -> Self {
        let (names, sums, values, saves, backward) = Default::default();
        let mut builder = Self { net, versions, seeds, names, sums, values, saves, backward };
        builder.names.reserve(versions.all.iter().map(|version| version.blob));
        builder.names.reserve(seeds.iter().filter_map(|seed| seed.gradient.as_ref()));
        builder.count_parts(seeded);
        // Gradients are named first, so that no other name takes theirs.
        for (id, version) in versions.all.iter().enumerate() {
            if builder.sums[id].expected > 0 {
                builder.sums[id].name = builder.names.fresh(gradient_name(version.blob));
            }
        }
        for version in &versions.all {
            let saved = version
                .overwritten_by
                .map(|index| builder.names.fresh(format!("{}_before_{index}", version.blob)));
            builder.values.push(saved.unwrap_or_else(|| version.blob.to_owned()));
        }
        builder
    }

    fn count_parts(&mut self, seeded: &[VersionId]) {
        self.sums.resize_with(self.versions.all.len(), Sum::default);
        seeded.iter().for_each(|&version| self.sums[version].expected += 1);
        for (index, op) in self.net.ops().iter().enumerate().rev() {
            let (inputs, outputs) = (&self.versions.inputs[index], &self.versions.outputs[index]);
            if passes_gradients(op) && outputs.iter().any(|&output| self.sums[output].expected > 0) {
                inputs.iter().for_each(|&input| self.sums[input].expected += 1);
            }
            for &version in inputs.iter().chain(outputs) {
                self.sums[version].neighbour.get_or_insert(index);
            }
        }
    }

    /// The name for one more part of a version's gradient, written by the gradient of `source`.
    fn part_name(&mut self, version: VersionId, source: impl std::fmt::Display) -> String {
        let Sum { expected, name, .. } = &self.sums[version];
        if *expected == 1 { name.clone() } else { self.names.fresh(format!("{name}_from_{source}")) }
    }

    fn ones(&mut self, version: VersionId) -> String {
        let name = self.part_name(version, "loss");
        self.emit(version, OperatorDef::new(fills::ONES, [&self.values[version]], [&name]));
        name
    }

    fn emit(&mut self, version: VersionId, def: OperatorDef) {
        let neighbour = self.sums[version].neighbour.map(|index| self.net.ops()[index].def());
        let device_option = neighbour.and_then(|neighbour| neighbour.device_option.clone());
        self.backward.push(OperatorDef { device_option, is_gradient_op: Some(true), ..def });
    }

    /// Adds up the parts of a version's gradient, if it has any.
    fn total(&mut self, version: VersionId) -> Option<String> {
        let Sum { name, parts, .. } = &mut self.sums[version];
        let is_given = |part: &String| self.seeds.iter().any(|seed| seed.gradient.as_ref() == Some(part));
        let kind = match &parts[..] {
            [] => return None,
            [only] if only == name || is_given(only) => return Some(only.clone()),
            [_] => "Copy",
            _ => "Sum",
        };
        let def = OperatorDef::new(kind, std::mem::replace(parts, vec![name.clone()]), [&name]);
        self.emit(version, def);
        Some(self.sums[version].name.clone())
    }

    /// Emits the gradient operators of one operator, and returns what is to run in its place, if anything.
    fn pull_back(&mut self, index: usize, op: &CheckedOp) -> Result<Option<OperatorDef>> {
        let (inputs, outputs) = (&self.versions.inputs[index], &self.versions.outputs[index]);
        let output_gradients: Vec<_> = outputs.iter().map(|&output| self.total(output)).collect();
        if !passes_gradients(op) || output_gradients.iter().all(Option::is_none) {
            return Ok(None);
        }
        let parts: Vec<String> = inputs.iter().map(|&input| self.part_name(input, index)).collect();
        let values = |ids: &[VersionId]| ids.iter().map(|&id| self.values[id].clone()).collect();
        let mut maker =
            GradientMaker::new(op, output_gradients, parts.clone()).reading(values(inputs), values(outputs));
        match &op.schema().gradient {
            Gradient::Made(make) => make(&mut maker)?,
            Gradient::Derived => derived::make(&mut maker)?,
            _ => bail!("the operator has no gradient; put a StopGradient after it if none is needed"),
        }
        let replacement = maker.replacement().cloned();
        let mut emitted = maker.finish();
        for def in &mut emitted {
            def.input.iter_mut().for_each(|name| self.preserve(index, name));
        }
        self.check_nested_reads(index, op)?;
        let written: HashSet<&String> = emitted.iter().flat_map(|def| &def.output).collect();
        for (&input, part) in inputs.iter().zip(parts).filter(|(_, part)| written.contains(part)) {
            self.sums[input].parts.push(part);
        }
        self.backward.extend(emitted);
        Ok(replacement)
    }

    /// If `name` is an input or output of forward operator `index` that gets overwritten, has it read from a copy.
    fn preserve(&mut self, index: usize, name: &mut String) {
        let mut candidates = self.versions.outputs[index].iter().chain(&self.versions.inputs[index]).copied();
        let found = candidates.find(|&id| self.values[id] == *name || self.versions.all[id].blob == name);
        let Some((id, version)) = found.map(|id| (id, &self.versions.all[id])) else { return };
        if let Some(writer) = version.overwritten_by {
            name.clone_from(&self.values[id]);
            let device_option = self.net.ops()[writer].def().device_option.clone();
            let copy = OperatorDef { device_option, ..OperatorDef::new("Copy", [version.blob], [&name]) };
            self.saves.entry(writer).or_default().insert(id, copy);
        }
    }

    /// A net inside an operator reads blobs by name, so it would not find their copies.
    fn check_nested_reads(&self, index: usize, op: &CheckedOp) -> Result<()> {
        let nested = op.schema().args.iter().filter_map(|arg| op.net(&arg.name));
        for name in nested.flat_map(|net| net.free_inputs()) {
            let mut versions = self.versions.inputs[index].iter().map(|&id| &self.versions.all[id]);
            let is_lost = versions.any(|version| version.blob == name && version.overwritten_by.is_some());
            ensure!(
                !is_lost,
                "its gradient needs {name:?}, which the net overwrites before the backward pass"
            );
        }
        Ok(())
    }
}

fn passes_gradients(op: &CheckedOp) -> bool {
    op.input_count() > 0 && !matches!(op.schema().gradient, Gradient::Stopped)
}
