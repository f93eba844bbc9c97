//! A GPU's primary context, and the kernels loaded into it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Mutex;

use cudarc::driver::sys;
use ritornello_core::{Error, Result};

use super::{Function, Limits, call};
use crate::compile::{compile, compile_ptx};
use crate::lock;

/// The context that the CUDA runtime uses too. It lasts for the process, and so does what is loaded into it.
pub struct Context {
    index: usize,
    handle: usize,
    limits: Limits,
    /// Whether the limits are those of another architecture, whose code the driver must translate.
    is_translated: bool,
    /// By source, then by name.
    functions: Mutex<BTreeMap<String, BTreeMap<String, Function>>>,
}

thread_local!(static MAY_COMPILE: Cell<bool> = const { Cell::new(true) });

/// Whether this thread is outside [`without_compiling`].
pub fn may_compile() -> bool {
    MAY_COMPILE.get()
}

/// Does work in which [`Context::function`] fails for a kernel that is not loaded yet.
pub fn without_compiling<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            MAY_COMPILE.set(self.0);
        }
    }
    let _also_on_a_panic = Restore(MAY_COMPILE.replace(false));
    work()
}

/// Keeps a context current on this thread, and then restores the one before.
pub struct Entered(PhantomData<*const ()>);

impl Context {
    /// The context of the GPU of that index.
    pub fn of_gpu(index: usize) -> Result<&'static Self> {
        static CONTEXTS: Mutex<BTreeMap<usize, &Context>> = Mutex::new(BTreeMap::new());
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = contexts.get(&index) {
            return Ok(context);
        }
        let (own, profile) = (Limits::of_gpu(index)?, Limits::test_profile()?);
        let is_translated = profile.as_ref().is_some_and(|profile| profile.architecture != own.architecture);
        let limits = profile.map(|profile| own.within(&profile)).unwrap_or(own);
        let (device, mut handle) = (super::gpu(index)?, null_mut());
        // SAFETY: the pointer is valid.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        let context =
            Self { index, handle: handle as usize, limits, is_translated, functions: Mutex::default() };
        Ok(contexts.entry(index).or_insert(Box::leak(Box::new(context))))
    }

    /// Which GPU this is.
    pub fn index(&self) -> usize {
        self.index
    }

    /// What the GPU can hold.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Makes the context current for a while, so that a host program's choice of GPU is left as it was.
    pub fn enter(&self) -> Result<Entered> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle as sys::CUcontext)) }.map(|()| Entered(PhantomData))
    }

    /// Makes the context current, and leaves it so.
    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.handle as sys::CUcontext)) }
    }

    /// Waits for the work on every stream.
    pub fn synchronize(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: a context is current.
        unsafe { call!(cuCtxSynchronize()) }
    }

    /// The `extern "C"` kernel `name` of a source, which is compiled and loaded on first use.
    pub fn function(&'static self, source: &str, name: &str) -> Result<Function> {
        if let Some(&function) = lock(&self.functions).get(source).and_then(|names| names.get(name)) {
            return Ok(function);
        }
        if !may_compile() {
            return Err(Error::device(format_args!("the kernel {name} is not loaded")));
        }
        let compile = if self.is_translated { compile_ptx } else { compile };
        let cubin = compile(source, self.limits.architecture)?;
        let mut functions = lock(&self.functions);
        let names = functions.entry(source.into()).or_default();
        if !names.contains_key(name) {
            names.insert(name.into(), Function::load(self, &cubin, name)?);
        }
        Ok(names[name])
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a context, and the pointer is valid.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) };
    }
}
