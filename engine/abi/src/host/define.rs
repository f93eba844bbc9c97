//! Schemas and kernels whose functions call into a library.

use std::ptr;

use ritornello_core::{CheckedOp, Context, KernelDef, Operator, Result, Schema, bail};

use super::{PluginCall, Stage, call, get, misplaced, serve};
use crate::sys::{self, Rito, Status};
use crate::{convert, declaration};

/// What one library defines.
#[derive(Default)]
pub struct Definitions {
    pub schemas: Vec<Schema>,
    pub kernels: Vec<KernelDef>,
}

/// Runs a library's `load`.
///
/// # Safety
/// The library keeps to the rules of the header, and stays loaded.
pub unsafe fn definitions(load: sys::Callback) -> Result<Definitions> {
    let mut definitions = Definitions::default();
    Callback { function: load, data: Data(ptr::null_mut()) }.call(None, Stage::Load(&mut definitions))?;
    Ok(definitions)
}

/// A plugin's own pointer.
#[derive(Clone, Copy)]
pub(super) struct Data(pub sys::Data);

// SAFETY: the header tells plugins that their data is used from any thread.
unsafe impl Send for Data {}
// SAFETY: the header tells plugins that several threads may use their data at once.
unsafe impl Sync for Data {}

impl Data {
    /// A closure that used the field would capture the bare pointer.
    fn get(self) -> sys::Data {
        self.0
    }
}

/// A plugin's pointer with the function that frees it.
pub(super) struct Owned {
    pub data: Data,
    pub destroy: Option<sys::Destroy>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the plugin gave the two together, and this is the only call.
            unsafe { destroy(self.data.0) };
        }
    }
}

#[derive(Clone, Copy)]
struct Callback {
    function: sys::Callback,
    data: Data,
}

impl Callback {
    fn call<'a>(self, op: Option<&'a CheckedOp>, stage: Stage<'a, '_>) -> Result<()> {
        // SAFETY: whoever loaded the library vouched for its callbacks.
        call(op, stage, |rito| unsafe { (self.function)(rito, self.data.0) })
    }
}

impl PluginCall<'_, '_> {
    fn definitions(&mut self) -> Result<&mut Definitions> {
        match &mut self.stage {
            Stage::Load(definitions) => Ok(definitions),
            _ => misplaced("load"),
        }
    }
}

pub unsafe extern "C" fn define_operator(rito: *mut Rito, given: *const sys::Operator) -> Status {
    // SAFETY: the plugin passes its table, and null or a definition whose schema is a C string.
    unsafe {
        serve(rito, |call| {
            let given = get(given)?;
            let schema = with_callbacks(declaration::parse(convert::text(given.schema)?)?, given);
            call.definitions()?.schemas.push(schema);
            Ok(())
        })
    }
}

fn with_callbacks(mut schema: Schema, given: &sys::Operator) -> Schema {
    let callback =
        |function: Option<_>| function.map(|function| Callback { function, data: Data(given.data) });
    if let Some(validate) = callback(given.validate) {
        schema = schema.validate(move |op| validate.call(Some(op), Stage::Prepare));
    }
    if let Some(infer) = callback(given.infer) {
        schema = schema.infer(move |op, inputs| {
            let mut outputs = vec![None; op.output_count()];
            infer.call(Some(op), Stage::Infer { inputs, outputs: &mut outputs })?;
            Ok(outputs)
        });
    }
    if let Some(lower) = callback(given.lower) {
        schema = schema.lower(move |op| {
            let mut results = Vec::new();
            lower.call(Some(op.op()), Stage::Lower { op, results: &mut results })?;
            Ok(results)
        });
    }
    if let Some(gradient) = callback(given.gradient) {
        schema = schema.gradient(move |maker| gradient.call(Some(maker.op()), Stage::Gradient(maker)));
    }
    schema
}

pub unsafe extern "C" fn define_kernel(rito: *mut Rito, given: *const sys::Kernel) -> Status {
    // SAFETY: the plugin passes its table, and null or a definition whose names are C strings.
    unsafe {
        serve(rito, |call| {
            let given = get(given)?;
            let engine = if given.engine.is_null() { "" } else { convert::text(given.engine)? };
            let kernel = kernel(convert::text(given.name)?, given)?.engine(engine);
            call.definitions()?.kernels.push(kernel);
            Ok(())
        })
    }
}

fn kernel(name: &str, given: &sys::Kernel) -> Result<KernelDef> {
    let Some(run) = given.run else { bail!("the kernel for {name:?} has no `run`") };
    let (data, create, destroy) = (Data(given.data), given.create, given.destroy);
    Ok(KernelDef::new(name, convert::place(given.device, 0)?.kind(), move |op| {
        let mut state = data.get();
        if let Some(create) = create {
            // SAFETY: whoever loaded the library vouched for its callbacks.
            call(Some(op), Stage::Prepare, |rito| unsafe { create(rito, data.get(), &raw mut state) })?;
        }
        Ok(Loaded { op: op.clone(), run, state: Owned { data: Data(state), destroy: create.and(destroy) } })
    }))
}

/// One use of a library's kernel.
struct Loaded {
    op: std::sync::Arc<CheckedOp>,
    run: sys::Callback,
    state: Owned,
}

impl Operator for Loaded {
    fn run(&mut self, context: &mut dyn Context) -> Result<()> {
        Callback { function: self.run, data: self.state.data }.call(Some(&self.op), Stage::Run(context))
    }
}
