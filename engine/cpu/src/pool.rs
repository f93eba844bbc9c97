//! Threads that share out one kernel.
//!
//! A time step can be shorter than the waking of a thread, and an audio thread may not lock or allocate. So
//! a job is offered through one atomic for each worker, and the caller takes back whatever is not picked up.
//! Part `i` goes to the same thread every time, which keeps its share of the weights in that core's cache.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::memory::pointer;

/// How long an idle worker watches for a job before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);
/// More threads than this would only wait for each other.
const MAX_THREADS: usize = 256;
/// What a slot holds while its worker is on the job.
const TAKEN: *mut Job<'static> = ptr::dangling_mut();

/// The work of one part, given its number.
pub type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Threads of the host program, which take the place of a pool's own.
///
/// # Safety
/// Kernels rely on what [`Self::run`] promises to keep their parts apart.
pub unsafe trait Team: Send + Sync {
    /// Calls `job` once with each number below `parts`, and returns when all are done.
    fn run(&self, parts: usize, job: Job<'_>);
}

pub struct Pool {
    team: Option<Arc<dyn Team>>,
    /// One for each thread but the caller's, started when first wanted. `None` if the system refused it.
    workers: Vec<OnceLock<Option<Worker>>>,
    in_use: AtomicBool,
}

struct Worker {
    slot: Arc<Slot>,
    thread: Thread,
}

#[derive(Default)]
#[repr(align(128))]
struct Slot {
    /// Null, a job on offer, or [`TAKEN`].
    job: AtomicPtr<Job<'static>>,
    closed: AtomicBool,
}

/// Part number `part` of `0..count`, cut into `parts` nearly equal ranges.
pub fn share(count: usize, part: usize, parts: usize) -> Range<usize> {
    if parts == 1 { 0..count } else { count * part / parts..count * (part + 1) / parts }
}

impl Pool {
    pub fn new(threads: usize, team: Option<Arc<dyn Team>>) -> Self {
        let workers = (1..threads.min(MAX_THREADS)).map(|_| OnceLock::new()).collect();
        Self { team, workers, in_use: AtomicBool::new(false) }
    }

    /// How many parts to make of work that could be cut into `pieces`. Starts the workers for them.
    pub fn enlist(&self, pieces: usize) -> usize {
        let parts = pieces.clamp(1, self.workers.len() + 1);
        for (worker, part) in self.workers.iter().zip(1..parts).filter(|_| self.team.is_none()) {
            worker.get_or_init(|| Worker::start(part));
        }
        parts
    }

    fn started(&self) -> impl Iterator<Item = &Worker> + Clone {
        self.workers.iter().map_while(|worker| worker.get()?.as_ref())
    }

    /// Calls `work` with the index of each part and the part itself, side by side.
    #[inline]
    pub fn each<T: Send>(&self, parts: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
        if let [only] = parts {
            return work(0, only);
        }
        let first = parts.as_mut_ptr().expose_provenance();
        // SAFETY: `run` gives out each index once, and returns only when all are done.
        self.run(parts.len(), &|index| work(index, unsafe { &mut *pointer::<T>(first).add(index) }));
    }

    /// Calls `job` once with each number below `parts`, side by side.
    pub fn run(&self, parts: usize, job: Job<'_>) {
        if let Some(team) = self.team.as_ref().filter(|_| parts > 1) {
            return team.run(parts, &|part| finish(job, part));
        }
        let helpers = self.started().take(parts - 1).count();
        let workers = self.started().take(helpers);
        if helpers == 0 || self.in_use.swap(true, Acquire) {
            return (0..parts).for_each(job);
        }
        let offer = (&raw const job).cast_mut().cast();
        for worker in workers.clone() {
            worker.slot.job.store(offer, Release);
            worker.thread.unpark();
        }
        [0].into_iter().chain(helpers + 1..parts).for_each(|part| finish(job, part));
        for (index, worker) in workers.clone().enumerate() {
            if worker.slot.job.compare_exchange(offer, null_mut(), Relaxed, Relaxed).is_ok() {
                finish(job, index + 1);
            }
        }
        for worker in workers {
            while !spin_until(|| worker.slot.job.load(Acquire).is_null()) {
                thread::yield_now();
            }
        }
        self.in_use.store(false, Release);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for worker in self.started() {
            worker.slot.closed.store(true, Release);
            worker.thread.unpark();
        }
    }
}

impl Worker {
    fn start(part: usize) -> Option<Self> {
        let slot = Arc::<Slot>::default();
        let own = Arc::clone(&slot);
        let thread = thread::Builder::new().name(format!("ritornello-{part}")).spawn(move || own.serve(part));
        Some(Self { slot, thread: thread.ok()?.thread().clone() })
    }
}

impl Slot {
    fn serve(&self, part: usize) {
        let mut last_job = Instant::now();
        while !self.closed.load(Acquire) {
            spin_until(|| !self.job.load(Relaxed).is_null());
            let offer = self.job.load(Relaxed);
            if !offer.is_null()
                && let Ok(job) = self.job.compare_exchange(offer, TAKEN, Acquire, Relaxed)
            {
                // SAFETY: `run` keeps the job alive until this slot is empty again.
                finish(unsafe { *job }, part);
                self.job.store(null_mut(), Release);
                last_job = Instant::now();
            } else if last_job.elapsed() > PATIENCE {
                thread::park();
                last_job = Instant::now();
            }
        }
    }
}

/// Unwinding would free memory that other threads are still using.
fn finish(job: Job<'_>, part: usize) {
    if catch_unwind(AssertUnwindSafe(|| job(part))).is_err() {
        std::process::abort();
    }
}

/// Waits a few microseconds at most, and says whether the condition came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..256).any(|_| {
        condition() || {
            std::hint::spin_loop();
            false
        }
    })
}

#[cfg(test)]
mod tests {
    use super::Pool;

    #[test]
    fn only_the_workers_that_are_needed_start() {
        let pool = Pool::new(usize::MAX, None);
        assert_eq!((pool.enlist(0), pool.started().count()), (1, 0));
        assert_eq!((pool.enlist(3), pool.started().count()), (3, 2));
    }

    #[test]
    fn each_part_runs_once_even_when_callers_share_the_pool() {
        let pool = Pool::new(3, None);
        pool.enlist(3);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let mut totals = [0; 5];
                    (0..2000).for_each(|_| pool.each(&mut totals, |index, total| *total += index + 1));
                    assert_eq!(totals, [2000, 4000, 6000, 8000, 10000]);
                });
            }
        });
    }
}
