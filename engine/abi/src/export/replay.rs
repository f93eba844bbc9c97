//! Runs a lowering on a graph of the library's own, and builds the nodes that matter again in the engine's.

use std::cell::RefCell;
use std::collections::HashMap;

use ritornello_core::ir::graph::{NodeId, Op, ancestors, rewrite};
use ritornello_core::ir::{Array, Graph, Scalar, Value};
use ritornello_core::lowering::{Blobs, Source};
use ritornello_core::{CheckedOp, Error, Result, ensure};

use super::engine::{Engine, member};
use crate::{convert, primitive, sys};

pub fn lower(engine: Engine<'_>, op: &CheckedOp) -> Result<()> {
    let replay = Replay { engine, op, graph: Graph::default(), twins: RefCell::default() };
    let blobs = Blobs::new(&replay);
    blobs.lower(op)?;
    for (name, _) in blobs.locals() {
        ensure!(
            op.def().output.contains(&name),
            "a loaded operator writes only its outputs, and not {name:?}"
        );
    }
    for requirement in replay.graph.requirements() {
        replay.require(requirement)?;
    }
    for output in op.def().output.iter().map_while(|name| blobs.local(name)) {
        let twin = replay.twin(output)?;
        // SAFETY: the member takes no pointer.
        engine.check(unsafe { member!(engine, result(twin)) })?;
    }
    Ok(())
}

struct Replay<'a> {
    engine: Engine<'a>,
    op: &'a CheckedOp,
    graph: Graph,
    /// The engine's value for each node that has one.
    twins: RefCell<HashMap<NodeId, sys::Value>>,
}

impl Replay<'_> {
    /// A value that only the engine can compute, as an input of this graph.
    fn import(&self, name: &str, integers: &[i64]) -> Result<NodeId> {
        let (engine, twin) = (self.engine, self.apply(name, &[], integers)?);
        // SAFETY: the engine fills in a valid tensor.
        let ty = unsafe {
            convert::tensor_type(&engine.filled(sys::Tensor::NONE, |ty| member!(engine, type_of(twin, ty)))?)?
        };
        let id = self.graph.input(twin as usize, ty).id();
        self.twins.borrow_mut().insert(id, twin);
        Ok(id)
    }

    /// The engine's value for a node, after those of all that it depends on.
    fn twin(&self, value: Value<'_>) -> Result<sys::Value> {
        // The interface has only the simple primitives.
        let value = rewrite(&[value], Value::expansion)?[0];
        let twins = &mut *self.twins.borrow_mut();
        let mut missing = ancestors(&[value], |value| twins.contains_key(&value.id()));
        missing.retain(|value| !twins.contains_key(&value.id()));
        for value in missing {
            let operands: Vec<sys::Value> = value.node().inputs.iter().map(|id| twins[id]).collect();
            twins.insert(value.id(), self.rebuild(value, &operands)?);
        }
        Ok(twins[&value.id()])
    }

    fn rebuild(&self, value: Value<'_>, operands: &[sys::Value]) -> Result<sys::Value> {
        match &value.node().op {
            Op::Literal(array) => self.literal(array),
            &Op::Constant(number) => {
                let single = match number {
                    Scalar::Int(wide) if wide.unsigned_abs() >> f64::MANTISSA_DIGITS != 0 => {
                        self.literal(&Array::new(&[], &[wide])?)?
                    }
                    // SAFETY: the member takes no pointer.
                    _ => self.checked(unsafe {
                        member!(self.engine, number(convert::dtype_code(value.dtype()), number.to_f64()))
                    })?,
                };
                self.apply("broadcast", &[single], &convert::integers(&value.shape()))
            }
            _ => {
                let no_name = || Error::declined("a loaded operator cannot lower to a loop");
                let (name, integers) = primitive::spell(value).ok_or_else(no_name)?;
                self.apply(name, operands, &integers)
            }
        }
    }

    fn require(&self, requirement: Value<'_>) -> Result<()> {
        let Op::Require(message) = &requirement.node().op else { return Ok(()) };
        // It starts with the operator's label, which is empty here and which the engine adds again.
        let message = convert::c_message(message.trim_start_matches(": "));
        let (condition, culprit) = (self.twin(requirement.input(0))?, self.twin(requirement.input(1))?);
        // SAFETY: the message is a C string.
        self.engine.check(unsafe { member!(self.engine, require(condition, culprit, message.as_ptr())) })
    }

    fn apply(&self, name: &str, operands: &[sys::Value], integers: &[i64]) -> Result<sys::Value> {
        let name = convert::c_text(name)?;
        // SAFETY: the string and the lists outlive the call.
        self.checked(unsafe {
            member!(
                self.engine,
                apply(name.as_ptr(), operands.as_ptr(), operands.len(), integers.as_ptr(), integers.len())
            )
        })
    }

    fn literal(&self, array: &Array) -> Result<sys::Value> {
        let (shape, data) = (convert::integers(array.shape()), array.bytes().as_ptr().cast_mut().cast());
        let tensor = sys::Tensor { data, ..convert::describe(array.dtype(), &shape) };
        // SAFETY: the shape and the data outlive the call, which only reads them.
        self.checked(unsafe { member!(self.engine, literal(&raw const tensor)) })
    }

    fn checked(&self, value: sys::Value) -> Result<sys::Value> {
        if value < 0 { Err(self.engine.failure()) } else { Ok(value) }
    }
}

impl Source for Replay<'_> {
    fn graph(&self) -> &Graph {
        &self.graph
    }

    fn load(&self, name: &str) -> Result<Option<NodeId>> {
        let index = self.op.def().input.iter().position(|input| input == name);
        index.map(|index| self.import("input", &[index as i64])).transpose()
    }

    fn evaluate(&self, value: NodeId) -> Result<Array> {
        let (engine, twin) = (self.engine, self.twin(self.graph.value(value))?);
        // SAFETY: the engine fills in a valid tensor on the host.
        unsafe {
            convert::array(&engine.filled(sys::Tensor::NONE, |known| member!(engine, evaluate(twin, known)))?)
        }
    }

    fn uniform(&self, shape: &[usize], for_all_steps: bool) -> Option<Result<NodeId>> {
        Some(self.import(
            if for_all_steps { "uniform_for_all_steps" } else { "uniform" },
            &convert::integers(shape),
        ))
    }

    fn missing(&self, name: &str) -> Error {
        Error::invalid(format_args!("a loaded operator reads only its inputs, and not {name:?}"))
    }
}
