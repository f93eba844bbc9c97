//! What the forward call keeps for its gradient, as members of the scratch blob.
//!
//! The blob itself is the text of the [`StackCall`], in a type that keeps it on the host.

use std::fmt::Display;

use ritornello_core::ir::{Array, DType, Value};
use ritornello_core::net::member_name;
use ritornello_core::{Error, Lowering, Result, ensure};

use crate::StackCall;

/// The members of one scratch blob.
pub struct ScratchBlob<'a, 'g> {
    op: &'a Lowering<'g>,
    /// The blob that members are loaded from.
    source: Option<&'a str>,
    /// The blob that members are saved under.
    target: Option<&'a str>,
}

impl<'a, 'g> ScratchBlob<'a, 'g> {
    /// The tape of a forward call. Without a `target` it keeps nothing.
    pub fn recording(op: &'a Lowering<'g>, target: Option<&'a str>) -> Self {
        Self { op, source: None, target }
    }

    /// The tape that a forward call like `call` left in `source`. What is loaded is passed on to `target`.
    pub fn replaying(
        op: &'a Lowering<'g>,
        call: &StackCall,
        source: &'a str,
        target: Option<&'a str>,
    ) -> Result<Self> {
        let label = op.blobs().read(source)?;
        ensure!(label.dtype() == DType::I64 && label.count() > 0, "{}", not_a_tape(source));
        let bytes: Vec<u8> = op.known_ints(label)?.into_iter().flat_map(i64::to_le_bytes).collect();
        let forward = str::from_utf8(&bytes).map_err(|_| not_a_tape(source))?;
        call.check_scratch(forward.trim_end_matches('\0'))?;
        Ok(Self { op, source: Some(source), target: target.filter(|&target| target != source) })
    }

    /// The value of a scratch blob.
    pub fn label(op: &Lowering<'g>, call: &StackCall) -> Value<'g> {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | i64::from(byte));
        let words: Vec<i64> = call.to_string().as_bytes().chunks(8).map(word).collect();
        op.graph().literal(Array::vector(&words))
    }

    pub fn is_kept(&self) -> bool {
        self.target.is_some()
    }

    pub fn save(&self, key: impl Display, value: Value<'g>) {
        if let Some(target) = self.target {
            self.op.write(&member_name(target, &key.to_string()), value);
        }
    }

    pub fn load(&self, key: impl Display) -> Result<Value<'g>> {
        let source = self.source.unwrap_or_default();
        let value = self.op.blobs().find(&member_name(source, &key.to_string()))?;
        value.inspect(|&value| self.save(key, value)).ok_or_else(|| not_a_tape(source))
    }
}

fn not_a_tape(name: &str) -> Error {
    Error::invalid(format_args!("expected {name:?} to be the scratch blob of a Recurrent with is_test = 0"))
}
