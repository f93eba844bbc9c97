//! Writing operators, with blob names that never clash.

use std::cell::RefCell;
use std::collections::HashSet;

use ritornello_schemas::names::{Names, required};
use ritornello_schemas::{NetDef, OperatorDef};

use super::Result;

/// An operator that has no outputs yet.
pub fn op(kind: &str, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> OperatorDef {
    OperatorDef::new(kind, inputs, [""; 0])
}

/// The blobs that a net reads without having written them, other than `parameters`.
pub fn captures(net: &NetDef, parameters: &[String]) -> Vec<String> {
    let parameters = HashSet::<&String>::from_iter(parameters);
    required(net).into_iter().map(String::from).filter(|name| !parameters.contains(name)).collect()
}

/// The nets being written. Its methods take `&self`, so that calls nest as formulas do.
#[derive(Default)]
pub struct Builder {
    ops: RefCell<Vec<OperatorDef>>,
    taken: RefCell<Names>,
    /// What the names of intermediate blobs start with.
    stem: RefCell<String>,
}

impl Builder {
    /// A name that no blob has yet: the wanted one, or that with a number.
    pub fn reserve(&self, wanted: &str) -> String {
        self.taken.borrow_mut().fresh(wanted.into())
    }

    /// A name for an intermediate blob.
    pub fn fresh(&self, role: &str) -> String {
        self.reserve(&format!("{}/{role}", self.stem.borrow()))
    }

    /// Does some work whose intermediate blobs are named after `stem`.
    pub fn named_after<T>(&self, stem: &str, work: impl FnOnce() -> T) -> T {
        let outer = self.stem.replace(stem.into());
        let result = work();
        self.stem.replace(outer);
        result
    }

    /// Adds an operator with these outputs.
    pub fn write(&self, def: OperatorDef, outputs: impl IntoIterator<Item = impl Into<String>>) {
        self.add(OperatorDef { output: outputs.into_iter().map(Into::into).collect(), ..def });
    }

    /// Adds an operator that has its outputs.
    pub fn add(&self, mut def: OperatorDef) {
        // An argument is large, and a model may have thousands of operators with one each.
        def.arg.shrink_to_fit();
        self.ops.borrow_mut().push(def);
    }

    /// Adds an operator, and returns a new blob for each of the `roles` of its outputs.
    pub fn results<const N: usize>(&self, def: OperatorDef, roles: [&str; N]) -> [String; N] {
        let outputs = roles.map(|role| self.fresh(role));
        self.write(def, &outputs);
        outputs
    }

    /// Adds an operator with one output, and returns that.
    pub fn result(&self, def: OperatorDef) -> String {
        let output = self.fresh(def.r#type());
        self.write(def, [&output]);
        output
    }

    /// [`Self::result`] for an operator with no arguments.
    pub fn apply<const N: usize>(&self, kind: &str, inputs: [&str; N]) -> String {
        self.result(op(kind, inputs))
    }

    /// A net of the operators that some work adds.
    pub fn net<T>(&self, name: &str, work: impl FnOnce() -> Result<T>) -> Result<(NetDef, T)> {
        let outer = self.ops.take();
        let result = work();
        Ok((NetDef::new(name, self.ops.replace(outer)), result?))
    }
}
