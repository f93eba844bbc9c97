//! What an operator needs to run nets of its own, on any device.

use ritornello_ir::{Graph, TensorType, Value};

use super::compiled::Compiled;
use super::{Runner, Runtime};
use crate::device::Place;
use crate::{Blob, Error, Frame, Result, Tensor, Workspace, random};

/// The workspace and devices around a running operator.
#[allow(missing_docs)]
pub struct Scope<'a> {
    pub workspace: &'a mut Workspace,
    pub runtime: &'a Runtime,
    /// The operator's device.
    pub place: Place,
}

impl Scope<'_> {
    /// Runs a net in the workspace as it is.
    pub fn run(&mut self, runner: &mut Runner) -> Result<()> {
        let queued = runner.enqueue(self.workspace, self.runtime);
        runner.check().and(queued)
    }

    /// Does some work with `frame` as the innermost frame of the workspace.
    pub fn within<T>(&mut self, frame: &mut Frame, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.workspace.push(std::mem::take(frame));
        let result = work(self);
        *frame = self.workspace.pop();
        result
    }

    /// Makes a blob a link on the operator's device, so that views of the result stay views of the blob.
    pub fn link(&mut self, name: &str) -> Result<Tensor> {
        let tensor = self.workspace.tensor(name)?;
        let is_link = matches!(self.workspace.get(name), Some(Blob::Link(_)));
        let own = is_link || (tensor.is_exclusive() && tensor.place() == self.place);
        let tensor = if own { tensor.clone() } else { self.runtime.duplicate(tensor, self.place)? };
        self.workspace.set(name, Blob::Link(tensor.clone()));
        Ok(tensor)
    }

    /// The seed and draw in force here. A loop gives each step [`random::at_step`] of it.
    pub fn random_state(&self) -> Result<[i64; 2]> {
        let state = self.runtime.download(self.workspace.tensor(random::STATE)?)?;
        state.values()?.try_into().map_err(|_| Error::invalid("the random state is not two integers"))
    }
}

/// A fixed formula that a kernel applies to tensors, compiled again when their types change.
#[derive(Default)]
pub struct Routine(Option<Prepared>);

struct Prepared {
    inputs: Vec<TensorType>,
    output: TensorType,
    compiled: Compiled,
}

impl Routine {
    /// Computes `formula` of `inputs` on the operator's device. The formula must depend only on their types.
    pub fn call<const N: usize>(
        &mut self,
        scope: &Scope<'_>,
        inputs: [&Tensor; N],
        formula: impl for<'g> FnOnce(&'g Graph, [Value<'g>; N]) -> Result<Value<'g>>,
    ) -> Result<Tensor> {
        let types = || inputs.iter().map(|input| input.ty());
        let fits = |old: &Prepared| old.inputs.iter().eq(types()) && old.compiled.place() == scope.place;
        let prepared = match self.0.take().filter(fits) {
            Some(prepared) => prepared,
            None => {
                let graph = Graph::default();
                let input = |index: usize| graph.input(index, inputs[index].ty().clone());
                let output = formula(&graph, std::array::from_fn(input));
                graph.take_error()?;
                let output = output?;
                let compiled = Compiled::new(&graph, &[output], scope.place, scope.runtime)?;
                Prepared { inputs: types().cloned().collect(), output: output.ty(), compiled }
            }
        };
        let Prepared { output, compiled, .. } = self.0.insert(prepared);
        let output = scope.runtime.allocate(scope.place, output.clone())?;
        // SAFETY: the inputs have the types compiled for, and the output is new.
        unsafe { compiled.launch(|index| Ok(inputs[index]), std::slice::from_ref(&output), scope.runtime)? };
        compiled.check()?;
        Ok(output)
    }
}
