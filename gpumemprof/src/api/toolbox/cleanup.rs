//! Handing memory back.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::caches::CacheCleanup;
use super::{caches, levels, own_work};
use crate::base::Lock;
use crate::source::cuda::Gpu;

const CALLS_PER_LOOK: u64 = 64;
const DEFAULT_SLACK_BYTES: u64 = 4 << 30;

type Callback = Arc<dyn Fn() + Send + Sync>;

static CALLBACKS: Lock<Vec<(u64, Callback)>> = Lock::new(Vec::new());

crate::base::fork::keep!(Sources, CALLBACKS);

/// What a cleanup brought back. A figure is negative if other threads took more meanwhile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cleanup {
    /// Each device that was to be cleared.
    pub devices: Vec<DeviceCleanup>,
    /// Each framework's cache that an adapter knows of.
    pub caches: Vec<CacheCleanup>,
    /// Registered cleanups that ran to their end.
    pub cleanups_run: usize,
    /// Registered cleanups that panicked.
    pub cleanups_panicked: usize,
    /// The fall in live heap bytes; `None` unless the host was cleaned and the heap is counted.
    pub heap_freed_bytes: Option<i64>,
    /// The fall in the resident set; `None` unless the host was cleaned.
    pub rss_released_bytes: Option<i64>,
}

/// What came back on one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceCleanup {
    /// The CUDA ordinal.
    pub device_id: u32,
    /// The fall in reserved bytes; `None` where they are not measured.
    pub released_bytes: Option<i64>,
    /// Why the pool was not trimmed, if it was not.
    pub skipped: Option<String>,
}

impl Cleanup {
    /// The bytes released on all devices that could tell; `None` if none could.
    #[must_use]
    pub fn gpu_released_bytes(&self) -> Option<i64> {
        let released = self
            .devices
            .iter()
            .filter_map(|device| device.released_bytes);
        released.reduce(|sum, bytes| sum + bytes)
    }
}

/// Names a registered cleanup. Dropping it leaves the cleanup registered.
#[derive(Debug)]
pub struct CleanupHandle(u64);

impl CleanupHandle {
    /// Removes the cleanup.
    pub fn unregister(self) {
        let mut callbacks = CALLBACKS.lock();
        let position = callbacks.iter().position(|(id, _)| *id == self.0);
        let removed = position.map(|position| callbacks.remove(position));
        // Its destructor is the program's code.
        drop(callbacks);
        drop(removed);
    }
}

/// Adds a function that [`ultra_memory_cleanup`] runs, such as one that empties a cache.
///
/// It runs on the thread that ran out of memory, which may hold your locks: use `try_lock`.
pub fn register_cleanup(cleanup: impl Fn() + Send + Sync + 'static) -> CleanupHandle {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let entry: (_, Callback) = (NEXT_ID.fetch_add(1, Relaxed), Arc::new(cleanup));
    let handle = CleanupHandle(entry.0);
    CALLBACKS.lock().push(entry);
    handle
}

fn reserved_bytes(gpu: Gpu) -> Option<u64> {
    own_work(|| levels::read(gpu).reserved)
}

fn fall(before: Option<u64>, after: Option<u64>) -> Option<i64> {
    Some(before?.cast_signed() - after?.cast_signed())
}

fn trim(gpu: Gpu, reserved_before: Option<u64>) -> DeviceCleanup {
    let skipped = gpu.trim().err();
    DeviceCleanup {
        device_id: gpu.ordinal(),
        released_bytes: fall(reserved_before, reserved_bytes(gpu)),
        skipped,
    }
}

fn reserves(gpus: impl Iterator<Item = Gpu>) -> Vec<(Gpu, Option<u64>)> {
    gpus.map(|gpu| (gpu, reserved_bytes(gpu))).collect()
}

/// Empties the caches, trims these devices, and compares with what they had reserved before.
fn clear(before: Vec<(Gpu, Option<u64>)>) -> Cleanup {
    let caches = caches::clear();
    Cleanup {
        devices: before
            .into_iter()
            .map(|(gpu, reserved)| trim(gpu, reserved))
            .collect(),
        caches,
        ..Cleanup::default()
    }
}

/// Empties the caches that the adapters know of, then synchronises and trims the driver's pool on
/// each device where the program has a context.
///
/// On an `exact` device it waits for every stream of the context, unless the hooks have seen a graph
/// capture begin. Otherwise it waits on the legacy default stream, which leaves out non-blocking
/// ones, such as burn's and those from cudarc's `new_stream`: synchronise those yourself first.
///
/// It skips a device on which a blocking stream is being captured, and never invalidates a capture
/// that has begun. Do not begin one while another thread is in this call.
pub fn clear_cuda_cache() -> Cleanup {
    clear(reserves(Gpu::in_use()))
}

/// At every 64th call, clears each device on which reserved minus allocated is over `slack_bytes`.
///
/// `None` means 4 GiB. The count is the whole process's, and starts again at each look. The result
/// is `None` unless there was something to clear.
pub fn maybe_clear_cuda_cache(slack_bytes: impl Into<Option<u64>>) -> Option<Cleanup> {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    if !CALLS.fetch_add(1, Relaxed).is_multiple_of(CALLS_PER_LOOK) {
        return None;
    }
    let allowed = slack_bytes.into().unwrap_or(DEFAULT_SLACK_BYTES);
    let slack = |gpu| {
        let stats = levels::read(gpu);
        stats.reserved?.checked_sub(stats.allocated?)
    };
    let before = reserves(Gpu::in_use().filter(|&gpu| own_work(|| slack(gpu)) > Some(allowed)));
    (!before.is_empty()).then(|| clear(before))
}

/// Runs the registered cleanups in order, does as [`clear_cuda_cache`], and trims glibc's `malloc`.
///
/// A cleanup that panics does not stop the others. The caches of jemalloc and mimalloc are their
/// own: register a cleanup that empties them.
pub fn ultra_memory_cleanup() -> Cleanup {
    let before = reserves(Gpu::in_use());
    let (heap, rss) = (heap_bytes(), rss_bytes());
    let (cleanups_run, cleanups_panicked) = run_callbacks();
    let heap_freed_bytes = fall(heap, heap_bytes());
    let cleared = clear(before);
    trim_host_allocator();
    Cleanup {
        cleanups_run,
        cleanups_panicked,
        heap_freed_bytes,
        rss_released_bytes: fall(rss, rss_bytes()),
        ..cleared
    }
}

/// How many ended, and how many panicked.
fn run_callbacks() -> (usize, usize) {
    thread_local!(static RUNNING: Cell<bool> = const { Cell::new(false) });
    // A cleanup may itself run out of memory and ask for one.
    if RUNNING.replace(true) {
        return (0, 0);
    }
    let callbacks = CALLBACKS.lock().clone();
    let ends =
        |(_, callback): &&(u64, Callback)| catch_unwind(AssertUnwindSafe(&**callback)).is_ok();
    let ended = callbacks.iter().filter(ends).count();
    RUNNING.set(false);
    (ended, callbacks.len() - ended)
}

fn heap_bytes() -> Option<u64> {
    own_work(|| {
        crate::meter::meters::heap_is_counted().then(|| {
            crate::base::tallies::totals(crate::base::TallyKind::Heap)
                .net()
                .max(0)
                .unsigned_abs()
        })
    })
}

fn rss_bytes() -> Option<u64> {
    own_work(|| Some(crate::source::rss::resident::read()?.bytes))
}

fn trim_host_allocator() {
    // SAFETY: it has no preconditions, and is thread-safe.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
