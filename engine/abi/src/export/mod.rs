//! The plugin's side: operators written in Rust, offered through the C interface.
//!
//! The library has its own copy of the engine's types, and none of them crosses. Each callback rebuilds what
//! the operator expects to see from the `Rito` that it is handed, and reports the outcome the same way.

mod context;
mod engine;
mod kernel;
mod logs;
mod replay;
mod schema;

use std::sync::Arc;

use ritornello_core::{Registration, Result, ensure, inventory};

use crate::{convert, sys};
use engine::Engine;

/// The `load` of a library: defines every operator that these crates register.
///
/// # Safety
/// `rito` is the argument of a `load` in progress.
pub unsafe fn load(rito: *mut sys::Rito, crates: &[&str]) -> sys::Status {
    // SAFETY: `rito` is the table of a `load` that lasts until this returns.
    unsafe {
        Engine::answer(rito, |engine| {
            logs::forward(engine.log());
            for registration in
                crates.iter().map(|name| registrations_of(name)).collect::<Result<Vec<_>>>()?.concat()
            {
                (registration.schemas)()
                    .into_iter()
                    .try_for_each(|schema| schema::define(engine, Arc::new(schema)))?;
                (registration.kernels)().into_iter().try_for_each(|kernel| kernel::define(engine, kernel))?;
            }
            Ok(())
        })
    }
}

/// The inventory also lists every other crate that the library links, the engine's own among them.
fn registrations_of(name: &str) -> Result<Vec<&'static Registration>> {
    let is_named =
        |registration: &&Registration| registration.origin.replace('-', "_") == name.replace('-', "_");
    let registrations: Vec<_> = inventory::iter::<Registration>().filter(is_named).collect();
    ensure!(!registrations.is_empty(), "it exports the package {name:?}, which registers nothing");
    Ok(registrations)
}

/// Hands a value to the engine for as long as the library is loaded, which is for good.
fn leak<T>(value: T) -> sys::Data {
    Box::into_raw(Box::new(value)).cast()
}

/// Frees what [`leak`] made of a `T`.
///
/// # Safety
/// Nothing uses `data` afterwards.
unsafe extern "C" fn destroy<T>(data: sys::Data) {
    // SAFETY: the engine passes back the pointer that it was given with this function, once.
    let value = unsafe { Box::from_raw(data.cast::<T>()) };
    // The panic hook has logged a failure, and there is nobody else to tell.
    let _ = convert::catching(|| {
        drop(value);
        Ok(())
    });
}
