//! The members for a running kernel, other than its tensors.

use std::ffi::c_void;
use std::sync::Arc;

use ritornello_core::device::SourceLaunch;
use ritornello_core::{Result, bail, ensure};

use super::define::{Data, Owned};
use super::{get, put, serve};
use crate::convert;
use crate::sys::{self, Rito, Status, Text};

/// An opaque blob that a plugin wrote.
struct Foreign {
    type_name: String,
    value: Owned,
}

pub unsafe extern "C" fn opaque_input(
    rito: *mut Rito,
    index: i32,
    type_name: Text,
    value: *mut *const c_void,
) -> Status {
    // SAFETY: the plugin passes its table, a C string, and room for a pointer.
    // The workspace holds the blob until the kernel has returned.
    unsafe {
        serve(rito, |call| {
            let (wanted, blob) =
                (convert::text(type_name)?, call.context()?.opaque_input(convert::size(index)?)?);
            let Some(Foreign { type_name, value: found }) = blob.downcast_ref() else {
                bail!("expected input {index} to be {wanted:?}, but a built-in operator wrote it");
            };
            ensure!(type_name == wanted, "expected input {index} to be {wanted:?}, but got {type_name:?}");
            put(value, found.data.0.cast_const())
        })
    }
}

pub unsafe extern "C" fn opaque_output(
    rito: *mut Rito,
    index: i32,
    type_name: Text,
    value: sys::Data,
    destroy: Option<sys::Destroy>,
) -> Status {
    let value = Owned { data: Data(value), destroy };
    // SAFETY: the plugin passes its table, and a C string or null as the type's name.
    unsafe {
        serve(rito, |call| {
            let blob = Foreign { type_name: convert::text(type_name)?.into(), value };
            call.context()?.opaque_output(convert::size(index)?, Arc::new(blob))
        })
    }
}

pub unsafe extern "C" fn random(rito: *mut Rito, key: *mut u64, draw: *mut u64) -> Status {
    // SAFETY: the plugin passes its table, and room or null for each number.
    unsafe {
        serve(rito, |call| {
            let numbers = call.context()?.random()?;
            put(key, numbers.0).and(put(draw, numbers.1))
        })
    }
}

pub unsafe extern "C" fn copy(
    rito: *mut Rito,
    direction: i32,
    to: sys::Data,
    from: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the plugin passes its table, and pointers to `bytes` bytes on the sides that the direction gives.
    unsafe {
        serve(rito, |call| {
            let device = call.context()?.device();
            if bytes == 0 {
                return Ok(());
            }
            ensure!(!to.is_null() && !from.is_null(), "cannot copy to or from NULL");
            match direction {
                sys::TO_DEVICE => device.upload(convert::slice(from.cast(), bytes)?, to.expose_provenance()),
                sys::TO_HOST => {
                    // A slice may not cover uninitialised memory.
                    to.cast::<u8>().write_bytes(0, bytes);
                    device
                        .download(from.expose_provenance(), std::slice::from_raw_parts_mut(to.cast(), bytes))
                }
                sys::WITHIN_DEVICE => device.copy(from.expose_provenance(), to.expose_provenance(), bytes),
                _ => bail!("{direction} is not a direction to copy in"),
            }
        })
    }
}

pub unsafe extern "C" fn launch(rito: *mut Rito, launch: *const sys::Launch) -> Status {
    // SAFETY: the plugin passes its table, and a launch with true lengths. It answers for its kernel.
    unsafe {
        serve(rito, |call| {
            let launch = get(launch)?;
            let starts = convert::slice(launch.arguments, launch.argument_count)?;
            let sizes = convert::slice(launch.argument_sizes, launch.argument_count)?;
            let arguments = starts.iter().zip(sizes).map(|(start, &size)| convert::slice(start.cast(), size));
            call.context()?.device().launch_source(&SourceLaunch {
                source: convert::text(launch.source)?,
                name: convert::text(launch.name)?,
                grid: launch.grid,
                block: launch.block,
                arguments: &arguments.collect::<Result<Vec<&[u8]>>>()?,
            })
        })
    }
}

pub unsafe extern "C" fn synchronize(rito: *mut Rito) -> Status {
    // SAFETY: the plugin passes back the table of the call in progress.
    unsafe { serve(rito, |call| call.context()?.device().synchronize()) }
}
