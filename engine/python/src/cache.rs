//! The values that were used last, for any thread.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

type Entries<V> = LruCache<Box<[usize]>, Arc<V>>;

/// Values may hold Python objects. No Python runs under the lock, since it might come back here.
pub struct Cache<V>(Mutex<Entries<V>>);

impl<V> Cache<V> {
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self(Mutex::new(LruCache::new(capacity)))
    }

    pub fn get(&self, key: &[usize]) -> Option<Arc<V>> {
        self.entries().get(key).cloned()
    }

    pub fn insert(&self, key: &[usize], value: V) -> Arc<V> {
        let value = Arc::new(value);
        let _dropped_after_the_lock = self.entries().push(key.into(), value.clone());
        value
    }

    /// The known value, or else a new one. Threads that miss at the same time each make their own.
    pub fn get_or_make<E>(&self, key: &[usize], make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        self.get(key).map_or_else(|| Ok(self.insert(key, make()?)), Ok)
    }

    fn entries(&self) -> MutexGuard<'_, Entries<V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
