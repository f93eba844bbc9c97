//! Checking a net before it runs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ritornello_schemas::{Argument, DeviceOption, NetDef, OperatorDef, text};

use super::arguments::utf8;
use super::{CheckedNet, CheckedOp, Settings};
use crate::device::Place;
use crate::schema::{ArgKind, Port};
use crate::{Error, Result, Schema, bail, ensure};

/// What operators inherit from the nets and operators around them.
#[derive(Clone)]
pub(super) struct Surroundings {
    pub settings: Arc<Settings>,
    pub place: Place,
    pub seed: Option<u32>,
    pub identity: i64,
    label_prefix: String,
    depth: usize,
}

impl Surroundings {
    pub fn outermost(settings: Arc<Settings>) -> Self {
        let place = settings.options.device.unwrap_or(Place::Cpu);
        Self { settings, place, seed: None, identity: 0, label_prefix: String::new(), depth: 0 }
    }

    pub fn nested(&self, label: &str, argument: &str) -> Self {
        Self { label_prefix: format!("{label}, {argument} "), depth: self.depth + 1, ..self.clone() }
    }

    /// Checks a net, and reports all its unknown operators at once.
    pub fn check_whole(&self, net: &NetDef) -> Result<CheckedNet> {
        let mut unknown = BTreeMap::new();
        let checked = self.check_net(net, &mut unknown);
        let line =
            |(kind, label): (String, String)| format!("{label}: {}", self.settings.registry.unknown(&kind));
        let lines: Vec<String> = unknown.into_iter().map(line).collect();
        ensure!(lines.is_empty(), "{}", lines.join("\n"));
        checked
    }

    /// Goes on after an error, so that `unknown` gets the first place of every unknown kind of operator.
    fn check_net(&self, net: &NetDef, unknown: &mut BTreeMap<String, String>) -> Result<CheckedNet> {
        let limit = self.settings.options.max_nesting;
        ensure!(self.depth <= limit, "nets are nested deeper than the limit of {limit}");
        let around = self.under(net.device_option.as_ref())?;
        let mut seen: HashMap<String, usize> = HashMap::new();
        let mut ops = Vec::new();
        for (index, (def, readers)) in net.op.iter().zip(readers(net)).enumerate() {
            let label = format!("{}operator {index} ({})", self.label_prefix, def.r#type().escape_debug());
            let Some(schema) = self.settings.registry.schema(def.r#type()) else {
                unknown.entry(def.r#type().to_owned()).or_insert(label);
                continue;
            };
            // Unlike its index, this survives adding other operators, so random numbers do too.
            let description = format!("{} {}", schema.name, def.output.join(" "));
            let repeat = seen.entry(description.clone()).and_modify(|count| *count += 1).or_default();
            let identity = identity(self.identity, &format!("{description} {repeat}"));
            let op = Self { identity, ..around.clone() }.check_op(def, schema, &label, readers, unknown);
            ops.push(op.map(Arc::new).map_err(|error| {
                if error.to_string().starts_with(&label) { error } else { error.within(&label) }
            }));
        }
        Ok(CheckedNet {
            ops: ops.into_iter().collect::<Result<_>>()?,
            device_option: net.device_option.clone(),
        })
    }

    fn check_op(
        &self,
        def: &OperatorDef,
        schema: &Arc<Schema>,
        label: &str,
        readers: Vec<Vec<String>>,
        unknown: &mut BTreeMap<String, String>,
    ) -> Result<CheckedOp> {
        let inside = self.under(def.device_option.as_ref())?;
        check_arity(&schema.inputs, def.input.len(), "inputs")?;
        check_arity(&schema.outputs, def.output.len(), "outputs")?;
        let mut nets = BTreeMap::new();
        for arg in &schema.args {
            let given = def.argument(&arg.name);
            arg.check(given)?;
            if let Some(given) = given.filter(|_| arg.kind == ArgKind::Net)
                && let Some(net) = net_in(given)?
            {
                nets.insert(
                    arg.name.clone(),
                    Arc::new(inside.nested(label, &arg.name).check_net(&net, unknown)?),
                );
            }
        }
        let op = CheckedOp {
            def: def.clone(),
            schema: schema.clone(),
            label: label.into(),
            nets,
            readers,
            inside,
        };
        ensure!(!op.methods().is_empty(), "the operator has no kernel for {}", op.place().kind());
        if let Some(validate) = &schema.validate {
            validate(&op)?;
        }
        Ok(op)
    }

    /// These surroundings after a device option.
    fn under(&self, option: Option<&DeviceOption>) -> Result<Self> {
        let Some(option) = option else { return Ok(self.clone()) };
        let place = match (self.settings.options.device, option.device_type, option.device_id()) {
            (Some(forced), ..) => forced,
            // An option that only carries a seed or a note does not move the operator.
            (None, None, _) => self.place,
            (None, Some(0), _) => Place::Cpu,
            (None, Some(1), index @ 0..) => Place::Cuda(index as usize),
            (None, Some(kind), index) => {
                bail!("expected device type 0 (CPU) or 1 (CUDA), but got type {kind} with index {index}")
            }
        };
        Ok(Self { place, seed: option.random_seed.or(self.seed), ..self.clone() })
    }
}

fn check_arity(ports: &[Port], given: usize, role: &str) -> Result<()> {
    let arity = Port::arity(ports);
    if arity.contains(&given) {
        return Ok(());
    }
    let expected = match arity.into_inner() {
        (least, usize::MAX) => format!("at least {least}"),
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    };
    let names: Vec<&str> = ports.iter().map(|port| port.name.as_str()).collect();
    bail!("expected {expected} {role} ({}), but got {given}", names.join(", "))
}

/// The net that an argument holds. Older files have it as text, where an empty string means none.
fn net_in(argument: &Argument) -> Result<Option<NetDef>> {
    match (&argument.n, utf8(argument.name(), argument.s())?) {
        (Some(net), _) => Ok(Some(net.clone())),
        (None, "") => Ok(None),
        (None, source) => {
            text::parse(source).map(Some).map_err(|e| Error::invalid(e).within(argument.name()))
        }
    }
}

/// For each operator and output, the distinct kinds of operator that read what it wrote.
fn readers(net: &NetDef) -> Vec<Vec<Vec<String>>> {
    let mut later: HashMap<&str, Vec<String>> = HashMap::new();
    let mut readers = Vec::new();
    for def in net.op.iter().rev() {
        readers.push(def.output.iter().map(|name| later.remove(name.as_str()).unwrap_or_default()).collect());
        for name in &def.input {
            let kinds = later.entry(name).or_default();
            if !kinds.iter().any(|kind| kind == def.r#type()) {
                kinds.push(def.r#type().to_owned());
            }
        }
    }
    readers.reverse();
    readers
}

/// Tells operators apart by a description that stays the same from release to release (FNV-1a).
fn identity(outer: i64, description: &str) -> i64 {
    let start = outer as u64 ^ 0xCBF2_9CE4_8422_2325;
    description.bytes().fold(start, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01B3))
        as i64
}
