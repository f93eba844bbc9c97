//! One packed copy of each matrix, for all streams of a model and all its input shapes, or for all lengths of a loop.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use foldhash::HashMap;
use ritornello_core::Result;
use ritornello_core::device::{Binding, Memory};

use super::Piece;

/// Packed matrices that some kernel still uses. Clones share them.
#[derive(Clone, Default)]
pub struct SharedWeights {
    constants: Arc<Mutex<HashMap<Key, Weak<Memory>>>>,
    /// What the last run packed into, for the next to use.
    spare: Arc<Mutex<Vec<Memory>>>,
    /// What the current run has packed into. Absent where each kernel keeps its own.
    lent: Option<Arc<Mutex<Vec<Arc<Memory>>>>>,
}

/// All that decides what packing gives.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub panel_width: usize,
    /// Each with buffer 0, since programs number their buffers differently.
    pub pieces: Vec<(Piece, Binding)>,
}

impl SharedWeights {
    /// For a device whose weights change with every run. Its kernels borrow the memory that they pack into, so that all
    /// devices that are made this way from one value need it only once.
    #[must_use]
    pub fn lending(&self) -> Self {
        Self { lent: Some(Arc::default()), ..self.clone() }
    }

    /// Takes back what a [lending](Self::lending) device has borrowed.
    ///
    /// # Safety
    /// None of its kernels is running.
    pub unsafe fn take_back(&self) {
        if let Some(lent) = &self.lent {
            let returned = lock(lent).drain(..).filter_map(Arc::into_inner).collect();
            let _freed_after_the_lock = std::mem::replace(&mut *lock(&self.spare), returned);
        }
    }

    /// At least that many bytes until they are taken back, if this lends any.
    pub(super) fn lend(
        &self,
        bytes: usize,
        allocate: impl FnOnce() -> Result<Memory>,
    ) -> Result<Option<Arc<Memory>>> {
        let Some(lent) = &self.lent else { return Ok(None) };
        let smallest_fit = |spare: &mut Vec<Memory>| {
            let fits = (0..spare.len()).filter(|&index| spare[index].bytes() >= bytes);
            fits.min_by_key(|&index| spare[index].bytes()).map(|index| spare.swap_remove(index))
        };
        let spare = smallest_fit(&mut lock(&self.spare));
        let memory = Arc::new(spare.map_or_else(allocate, Ok)?);
        lock(lent).push(memory.clone());
        Ok(Some(memory))
    }

    pub(super) fn find(&self, key: &Key) -> Option<Arc<Memory>> {
        lock(&self.constants).get(key)?.upgrade()
    }

    pub(super) fn offer(&self, key: Key, packed: &Arc<Memory>) {
        let mut entries = lock(&self.constants);
        if entries.len() == entries.capacity() {
            entries.retain(|_, packed| packed.strong_count() > 0);
        }
        entries.insert(key, Arc::downgrade(packed));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
