//! The engine's side: the `Rito` that a plugin's callbacks are handed.
//!
//! Each member is an `extern "C"` function, safe to call as the header describes. Its `rito` is the table at
//! the start of a [`PluginCall`], and its pointers are null or valid.

mod arguments;
mod define;
mod gradient;
mod kernel;
mod lowering;
mod tensors;

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use ritornello_core::device::Place;
use ritornello_core::gradient::GradientMaker;
use ritornello_core::ir::{TensorType, Value};
use ritornello_core::{CheckedOp, Context, Error, Lowering, Result, bail};

pub use define::{Definitions, definitions};

use crate::convert;
use crate::sys::{self, Rito, Status, Text};

/// One call into a plugin.
#[repr(C)]
struct PluginCall<'a, 'g> {
    /// First, so that a pointer to the table is a pointer to the call.
    table: Rito,
    op: Option<&'a CheckedOp>,
    stage: Stage<'a, 'g>,
    failure: Option<Error>,
    /// What the plugin holds pointers to.
    texts: Vec<CString>,
    tensors: Vec<Arc<tensors::Lent>>,
}

/// Which callback is running, with what it works on.
enum Stage<'a, 'g> {
    Load(&'a mut Definitions),
    /// `validate` and `create`, which see only the arguments.
    Prepare,
    Infer {
        inputs: &'a [Option<TensorType>],
        outputs: &'a mut [Option<TensorType>],
    },
    Run(&'a mut dyn Context),
    Lower {
        op: &'a Lowering<'g>,
        results: &'a mut Vec<Value<'g>>,
    },
    Gradient(&'a mut GradientMaker<'g>),
}

/// Runs a callback, and turns its status into a result.
fn call<'a>(
    op: Option<&'a CheckedOp>,
    stage: Stage<'a, '_>,
    callback: impl FnOnce(*mut Rito) -> Status,
) -> Result<()> {
    let stream = match &stage {
        Stage::Run(context) => context.device().stream()?,
        _ => 0,
    };
    let table = table(op, stream);
    let mut call = PluginCall { table, op, stage, failure: None, texts: Vec::new(), tensors: Vec::new() };
    match (callback((&raw mut call).cast()), call.failure) {
        (sys::OK, _) => Ok(()),
        (status, Some(failure)) => Err(convert::error(status, failure)),
        (sys::DECLINED, None) => Err(Error::declined("the plugin declined")),
        (status, None) => Err(convert::error(status, format_args!("the plugin failed with status {status}"))),
    }
}

fn table(op: Option<&CheckedOp>, stream: usize) -> Rito {
    let place = op.map_or(Place::Cpu, CheckedOp::place);
    Rito {
        fail,
        last_failure,
        log,
        retain: tensors::retain,
        release: tensors::release,
        define_operator: define::define_operator,
        define_kernel: define::define_kernel,
        input_count: op.map_or(0, |op| op.input_count() as i32),
        output_count: op.map_or(0, |op| op.output_count() as i32),
        device: convert::device_code(place.kind()),
        device_index: if let Place::Cuda(index) = place { index as i32 } else { 0 },
        float_type: op.map_or(0, |op| convert::dtype_code(op.options().precision)),
        definition: arguments::definition,
        schema: arguments::schema,
        argument_length: arguments::argument_length,
        int_argument: arguments::int_argument,
        float_argument: arguments::float_argument,
        text_argument: arguments::text_argument,
        input: tensors::input,
        output: tensors::output,
        stream: ptr::with_exposed_provenance_mut(stream),
        host_input: tensors::host_input,
        scratch: tensors::scratch,
        opaque_input: kernel::opaque_input,
        opaque_output: kernel::opaque_output,
        random: kernel::random,
        copy: kernel::copy,
        launch: kernel::launch,
        synchronize: kernel::synchronize,
        apply: lowering::apply,
        number: lowering::number,
        literal: lowering::literal,
        type_of: lowering::type_of,
        evaluate: lowering::evaluate,
        require: lowering::require,
        result: lowering::result,
        has_gradient: gradient::has_gradient,
        blob: gradient::blob,
        emit: gradient::emit,
    }
}

impl<'a, 'g> PluginCall<'a, 'g> {
    fn context(&mut self) -> Result<&mut dyn Context> {
        match &mut self.stage {
            Stage::Run(context) => Ok(*context),
            _ => misplaced("run"),
        }
    }

    fn lend_text(&mut self, text: impl Into<Vec<u8>>) -> Result<Text> {
        Ok(self.texts.push_mut(convert::c_text(text)?).as_ptr())
    }

    /// The failure that the plugin is passing on, in the form of a negative value or a null name.
    fn earlier_failure(&self, otherwise: &str) -> Error {
        self.failure.clone().unwrap_or_else(|| Error::invalid(otherwise))
    }
}

fn misplaced<T>(callback: &str) -> Result<T> {
    bail!("the plugin used a member of Rito that is only for `{callback}`")
}

/// Does a member's work, and keeps its failure with the call.
///
/// # Safety
/// `rito` is the table of a call in progress.
unsafe fn attempt<T>(
    rito: *mut Rito,
    work: impl FnOnce(&mut PluginCall<'_, '_>) -> Result<T>,
) -> std::result::Result<T, Status> {
    // SAFETY: the pointer was made from the whole call, which waits for the plugin meanwhile.
    let call = unsafe { &mut *rito.cast::<PluginCall<'_, '_>>() };
    convert::catching(|| work(call)).map_err(|error| convert::status(call.failure.insert(error)))
}

/// [`attempt`] for the members that return a status.
///
/// # Safety
/// As for [`attempt`].
unsafe fn serve(rito: *mut Rito, work: impl FnOnce(&mut PluginCall<'_, '_>) -> Result<()>) -> Status {
    // SAFETY: `rito` is the table of a call in progress, which is all that `attempt` needs.
    unsafe { attempt(rito, work) }.err().unwrap_or(sys::OK)
}

/// # Safety
/// `place` is null or valid for writing.
unsafe fn put<T>(place: *mut T, value: T) -> Result<()> {
    ritornello_core::ensure!(!place.is_null(), "expected a place for the result, but got NULL");
    // SAFETY: `place` is not null, so it is valid for writing.
    unsafe { place.write(value) };
    Ok(())
}

/// # Safety
/// `pointer` is null or valid for `'a`.
unsafe fn get<'a, T>(pointer: *const T) -> Result<&'a T> {
    // SAFETY: `as_ref` handles null, and any other pointer is valid for `'a`.
    unsafe { pointer.as_ref() }.ok_or_else(|| Error::invalid("expected a pointer, but got NULL"))
}

unsafe extern "C" fn fail(rito: *mut Rito, status: Status, message: Text) -> Status {
    // SAFETY: the plugin passes its table, and a C string or null as the message.
    unsafe { serve(rito, |_| Err(convert::error(status, convert::message(message)))) };
    status
}

unsafe extern "C" fn last_failure(rito: *mut Rito, message: *mut Text) -> Status {
    // SAFETY: the plugin passes its table, and room for a pointer or null.
    let outcome = unsafe {
        attempt(rito, |call| {
            let words = call.failure.as_ref().map(convert::c_message).unwrap_or_default();
            put(message, call.lend_text(words)?)?;
            Ok(call.failure.as_ref().map_or(sys::OK, convert::status))
        })
    };
    outcome.unwrap_or_else(|status| status)
}

unsafe extern "C" fn log(level: i32, message: Text) {
    const TARGET: &str = "ritornello::plugin";
    // SAFETY: the plugin passes a C string or null.
    let message = unsafe { convert::message(message) };
    match level {
        ..=sys::ERROR => tracing::error!(target: TARGET, "{message}"),
        sys::WARN => tracing::warn!(target: TARGET, "{message}"),
        sys::INFO => tracing::info!(target: TARGET, "{message}"),
        sys::DEBUG => tracing::debug!(target: TARGET, "{message}"),
        sys::TRACE.. => tracing::trace!(target: TARGET, "{message}"),
    }
}
