//! One run of NVRTC.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;
use std::thread;

use ritornello_core::{Error, Result};

use crate::codegen::PRELUDE;
use crate::libraries::nvrtc::{self as sys, nvrtcProgram, nvrtcResult};
use crate::worker;

struct Program(nvrtcProgram);

/// What a source is compiled to.
#[derive(Clone, Copy)]
pub(super) enum Output {
    Cubin,
    Ptx,
}

/// The code of a source. The library must be loaded.
pub(super) fn compile(source: &str, options: &[&str], output: Output) -> Result<Vec<u8>> {
    // The caller's stack may be too small, and a thread costs little beside a compilation.
    let work = || compile_here(source, options, output);
    thread::scope(|scope| worker::spawn(scope, work).map(worker::join))
        .map_err(|error| Error::device(format_args!("cannot start a thread to compile a kernel: {error}")))?
}

fn compile_here(source: &str, options: &[&str], output: Output) -> Result<Vec<u8>> {
    let text =
        |text: &str| CString::new(text).map_err(|_| Error::invalid("a kernel's source holds a NUL byte"));
    let (source, prelude) = (text(source)?, text(PRELUDE)?);
    let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (name, header, mut handle) = (c"kernel.cu".as_ptr(), c"prelude.cuh".as_ptr(), null_mut());
    // SAFETY: the strings outlive the calls, the counts are those of the arrays, and each getter goes with
    // its own size.
    unsafe {
        check(sys::nvrtcCreateProgram(&mut handle, source.as_ptr(), name, 1, &prelude.as_ptr(), &header))?;
        let program = Program(handle);
        if let Err(error) = check(sys::nvrtcCompileProgram(handle, options.len() as i32, options.as_ptr())) {
            let log = program.read(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            return Err(Error::device(format_args!("{error}\n{}", log.trim_end_matches(['\0', '\n']))));
        }
        match output {
            Output::Cubin => program.read(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
            Output::Ptx => program.read(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
        }
    }
}

fn check(status: nvrtcResult) -> Result<()> {
    status.result().map_err(|_| Error::device(format_args!("cannot compile a kernel ({status:?})")))
}

impl Program {
    /// # Safety
    /// `get` writes as many bytes as `size` says.
    unsafe fn read(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        get: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the program is alive, and the pointer is valid.
        check(unsafe { size(self.0, &mut length) })?;
        let mut bytes = vec![0u8; length];
        // SAFETY: the buffer has the length that `size` gave, which is all that `get` writes.
        check(unsafe { get(self.0, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::has_nvrtc;

    #[test]
    fn a_deep_formula_compiles_from_a_thread_with_a_small_stack() {
        if !has_nvrtc() {
            return;
        }
        let formula = format!("{}*x{}", "(1 + ".repeat(200), ")".repeat(200));
        let source = format!("extern \"C\" __global__ void deep(int* x) {{ *x = {formula}; }}");
        let work = move || compile(&source, &["--gpu-architecture=sm_80"], Output::Cubin);
        let cubin = thread::Builder::new().stack_size(64 << 10).spawn(work).unwrap().join().unwrap();
        assert!(cubin.unwrap().starts_with(b"\x7fELF"));
    }
}
