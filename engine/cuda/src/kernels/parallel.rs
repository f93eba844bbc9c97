//! Compiling on all cores.

use std::num::NonZero;
use std::sync::{Mutex, OnceLock};
use std::thread;

use ritornello_core::Result;

use crate::driver::{may_compile, without_compiling};
use crate::{lock, worker};

/// Maps items that may need kernels. The results, and the first error, are in their order.
///
/// A thread takes longer to start than a loaded kernel takes to find. So this thread goes on alone until an item needs
/// the compiler, which at a new length none does.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    if !may_compile() {
        return items.iter().map(map).collect();
    }
    let mut results: Vec<R> = without_compiling(|| items.iter().map_while(|item| map(item).ok()).collect());
    results.extend(on_threads(&items[results.len()..], map)?);
    Ok(results)
}

/// The threads end with the call.
fn on_threads<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    static CORES: OnceLock<usize> = OnceLock::new();
    let cores = *CORES.get_or_init(|| thread::available_parallelism().map_or(1, NonZero::get));
    let mut results: Vec<Option<Result<R>>> = items.iter().map(|_| None).collect();
    let waiting = Mutex::new(items.iter().zip(&mut results));
    let next = || lock(&waiting).next();
    let work = || {
        while let Some((item, result)) = next() {
            *result = Some(map(item));
        }
    };
    thread::scope(|scope| {
        // If no thread can be started, this one does its share too.
        let workers = Vec::from_iter((1..items.len().min(cores)).flat_map(|_| worker::spawn(scope, work)));
        work();
        workers.into_iter().for_each(worker::join);
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::time::Duration;

    use super::*;

    #[test]
    fn only_items_from_the_first_that_compiles_are_shared_out() {
        let leaf = |&compiles: &bool| match (compiles, may_compile()) {
            (true, false) => Err(ritornello_core::Error::device("not loaded")),
            (_, is_shared_out) => Ok(is_shared_out),
        };
        let items = [[false, false], [false, true], [false, false]];
        let found = in_parallel(&items, |inner| Ok((may_compile(), in_parallel(inner, leaf)?))).unwrap();
        let inner = |second| vec![false, second];
        assert_eq!(found, [(false, inner(false)), (true, inner(true)), (true, inner(false))]);
    }

    /// A scope alone waits for its threads' closures, but not for their thread-local destructors.
    #[test]
    fn every_thread_has_ended_on_return() {
        static ALIVE: AtomicUsize = AtomicUsize::new(0);
        struct Alive;
        impl Drop for Alive {
            fn drop(&mut self) {
                thread::sleep(Duration::from_millis(50));
                ALIVE.fetch_sub(1, SeqCst);
            }
        }
        thread_local!(static MARK: Alive = (ALIVE.fetch_add(1, SeqCst), Alive).1);

        MARK.with(|_| ());
        let double = |item: &i32| {
            MARK.with(|_| thread::sleep(Duration::from_millis(10)));
            Ok(2 * item)
        };
        assert_eq!(on_threads(&[1, 2, 3, 4], double).unwrap(), [2, 4, 6, 8]);
        assert_eq!(ALIVE.load(SeqCst), 1);
    }
}
