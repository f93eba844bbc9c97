//! Runs generated kernels on the host, so that their logic is checked without a GPU.

use std::process::Command;

use libloading::Library;

use crate::codegen::PRELUDE;
use crate::driver::Launch;

/// Kernels that a C++ compiler has built together.
pub struct HostKernels(Library);

impl HostKernels {
    /// From the name and the source of each.
    pub fn new(kernels: &[(&str, String)]) -> Self {
        let mut all = include_str!("host.hpp").to_owned();
        for (index, (name, source)) in kernels.iter().enumerate() {
            let source = source.replace("extern \"C\" ", "").replace("extern __shared__", "extern");
            all += &format!(
                "namespace kernel{index} {{\nuint4 shared[16 << 10];\n{source}\n\
                 extern \"C\" void launch{index}(const u64* words, const u32* shape) {{\n\
                 launch([](const u64* words) {{ {name}(*(const Parameters*)words); }}, shared, words, shape);\n}}\n}}\n"
            );
        }
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [("prelude.cuh", PRELUDE), ("all.cpp", &all)] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let options = ["-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "all.cpp", "-o", "all.so"];
        assert!(Command::new("c++").args(options).current_dir(&folder).status().unwrap().success());
        // SAFETY: the library is the one just built, and has no constructors.
        Self(unsafe { Library::new(folder.path().join("all.so")) }.unwrap())
    }

    /// # Safety
    /// The words are the kernel's parameters, and point to the memory that it accesses.
    pub unsafe fn launch(&self, index: usize, launch: &Launch, words: &[u64]) {
        let shape = [launch.grid[0], launch.grid[1], launch.block[0], launch.shared_bytes as u32];
        // SAFETY: that is how the function was declared, and the caller vouches for the words.
        unsafe {
            let function = self
                .0
                .get::<unsafe extern "C" fn(*const u64, *const u32)>(format!("launch{index}").as_bytes());
            function.unwrap()(words.as_ptr(), shape.as_ptr());
        }
    }
}
