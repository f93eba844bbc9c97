//! Opening a plugin's file, and adding what it defines to a registry.

use std::error::Error as _;
use std::fs::File;
use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::Path;

use libloading::Library;
use ritornello_core::{Error, Registry, Result, bail, ensure};

use crate::host::{Definitions, definitions};
use crate::sys;

const ENTRY_POINT: &str = "ritornello_plugin";

/// A registry that also has what these libraries define. One may hold a kernel for another's operator,
/// whatever their order. Libraries are never unloaded, since blobs may outlive any registry.
///
/// # Safety
/// Loading runs a library's code, which must keep to the rules of `ritornello.h`.
pub unsafe fn load(registry: &Registry, libraries: &[impl AsRef<Path>]) -> Result<Registry> {
    let (mut registry, mut later) = (registry.clone(), Vec::new());
    for path in libraries.iter().map(AsRef::as_ref) {
        let origin = path.display().to_string();
        // SAFETY: the caller trusts the code of each library.
        let Definitions { schemas, kernels } = unsafe { read(path) }
            .map_err(|error| error.within(format_args!("cannot load the plugin {origin}")))?;
        registry = registry.extended(&origin, schemas, Vec::new())?;
        later.push((origin, kernels));
    }
    later
        .into_iter()
        .try_fold(registry, |registry, (origin, kernels)| registry.extended(&origin, Vec::new(), kernels))
}

/// # Safety
/// As for [`load`].
unsafe fn read(path: &Path) -> Result<Definitions> {
    // Given a bare name, the system would search its own folders for some other file.
    let path = path.canonicalize().map_err(Error::invalid)?;
    check_length(&path)?;
    // SAFETY: opening runs the library's initialisers, which the caller trusts.
    let library = unsafe { open(&path) }.map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        Error::invalid(format_args!("it is not a shared library that can be loaded here ({cause})"))
    })?;
    let library = ManuallyDrop::new(library);
    // SAFETY: the header gives the symbol this type.
    let Ok(entry) = (unsafe { library.get::<*const sys::Plugin>(ENTRY_POINT) }) else {
        bail!("it has no entry point {ENTRY_POINT:?}, which RITO_PLUGIN makes in C, and export! in Rust");
    };
    // SAFETY: the symbol is a `RitoPlugin`, in a library that stays loaded.
    let &sys::Plugin { version, load } = unsafe { &**entry };
    ensure!(
        version <= sys::VERSION,
        "it needs version {version} of the plugin interface, which is newer than this engine's version {}",
        sys::VERSION
    );
    let Some(load) = load.filter(|_| version >= 1) else { bail!("its entry point {ENTRY_POINT:?} is empty") };
    // SAFETY: `load` is the entry point of a trusted library, of a version that this engine has.
    unsafe { definitions(load) }
}

/// Binds every symbol now, so that a missing one is an error here and not a crash in some later run.
///
/// # Safety
/// As for [`load`].
#[cfg(unix)]
unsafe fn open(path: &Path) -> std::result::Result<Library, libloading::Error> {
    use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: the caller trusts the library's initialisers, which this runs.
    unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Library::from)
}

/// # Safety
/// As for [`load`].
#[cfg(not(unix))]
unsafe fn open(path: &Path) -> std::result::Result<Library, libloading::Error> {
    // SAFETY: the caller trusts the library's initialisers, which this runs.
    unsafe { Library::new(path) }
}

/// Refuses an ELF file that was cut short, which the system's loader would map and then crash on.
fn check_length(path: &Path) -> Result<()> {
    const LITTLE_ENDIAN_ELF64: &[u8] = b"\x7fELF\x02\x01";
    const SECTION_TABLE_OFFSET: usize = 0x28;
    let mut file = File::open(path).map_err(Error::invalid)?;
    let mut header = [0; SECTION_TABLE_OFFSET + size_of::<u64>()];
    if file.read_exact(&mut header).is_ok() && header.starts_with(LITTLE_ENDIAN_ELF64) {
        let sections = header.last_chunk().copied().map_or(0, u64::from_le_bytes);
        let length = file.metadata().map_err(Error::invalid)?.len();
        ensure!(sections <= length, "it is cut short: expected over {sections} bytes, but got {length}");
    }
    Ok(())
}
