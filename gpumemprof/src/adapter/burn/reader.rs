//! Reads a source that answers late, or never, on a thread of its own.
//!
//! Only CubeCL's server thread can read its pools. It may be compiling a kernel, or running a
//! closure of the program's that waits for the very thread that asks. So no other thread of the
//! profiler or the program ever calls it, and they wait for an answer only so long.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::base::{Lock, internal};

static READERS: Lock<Vec<Arc<Reader>>> = Lock::new(Vec::new());

pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// Used and reserved bytes.
pub(super) type Reading = (u64, u64);

#[derive(Default)]
pub(super) struct Reader {
    process: u32,
    state: Mutex<State>,
    asked: Condvar,
    answered: Condvar,
    misses: AtomicU64,
    has_failed: AtomicBool,
}

#[derive(Default)]
struct State {
    last_asked: u64,
    last_answered: u64,
    reading: Option<Reading>,
    /// Someone gave up on the reading that is under way, so nobody else waits for it.
    is_overdue: bool,
    /// The process is ending, and the last reading stands.
    is_retired: bool,
}

impl Reader {
    /// The thread runs `read` as the program's code: the server thread allocates the answer, which
    /// would seem to leak if it were freed as internal work.
    pub fn start(read: impl Fn() -> Option<Reading> + Send + 'static) -> io::Result<Arc<Self>> {
        let reader = Arc::new(Self {
            process: std::process::id(),
            ..Self::default()
        });
        let served = Arc::clone(&reader);
        std::thread::Builder::new()
            .name("gpumemprof-burn".into())
            .spawn(move || served.serve(read))?;
        let _own = internal();
        READERS.lock().push(Arc::clone(&reader));
        // SAFETY: the handler is a plain function that lives as long as the program.
        #[cfg(unix)]
        unsafe {
            libc::atexit(Self::retire_all)
        };
        Ok(reader)
    }

    /// CubeCL panics if it is read once the CUDA driver has shut down. The driver's own exit handler
    /// is older than this one, and so runs after it.
    #[cfg(unix)]
    extern "C" fn retire_all() {
        // In a forked child, a thread that is gone may hold the lock.
        let Some(readers) = READERS.try_lock() else {
            return;
        };
        for reader in readers.iter() {
            if let Some(mut state) = reader.ask() {
                state.is_retired = true;
                reader.wait(state);
            }
        }
    }

    fn serve(&self, read: impl Fn() -> Option<Reading>) {
        while !self.has_failed() {
            let is_idle = |state: &mut State| state.last_answered == state.last_asked;
            let waited = self.asked.wait_while(self.lock(), is_idle);
            let ticket = waited.unwrap_or_else(PoisonError::into_inner).last_asked;
            let reading = catch_unwind(AssertUnwindSafe(&read)).ok().flatten();
            let mut state = self.lock();
            self.has_failed.store(reading.is_none(), Relaxed);
            (state.last_answered, state.reading, state.is_overdue) = (ticket, reading, false);
            self.answered.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A forked child has no such thread, and may have its lock held for ever.
    pub fn is_serving(&self) -> bool {
        self.process == std::process::id() && !self.has_failed()
    }

    fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    fn ask(&self) -> Option<MutexGuard<'_, State>> {
        let state = self.is_serving().then(|| self.lock());
        let mut state = state.filter(|state| !state.is_retired)?;
        state.last_asked += 1;
        self.asked.notify_one();
        Some(state)
    }

    /// Has a reading taken, and does not wait for it.
    pub fn nudge(&self) {
        drop(self.ask());
    }

    /// A reading that began after this call did.
    pub fn read(&self) -> Option<Reading> {
        self.wait(self.ask()?)
    }

    fn wait(&self, state: MutexGuard<'_, State>) -> Option<Reading> {
        if state.is_overdue {
            return self.miss();
        }
        let ticket = state.last_asked;
        let is_pending = |state: &mut State| state.last_answered < ticket && !self.has_failed();
        let (mut state, wait) = self
            .answered
            .wait_timeout_while(state, PATIENCE, is_pending)
            .unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            state.is_overdue = true;
            return self.miss();
        }
        state.reading
    }

    /// Counts a reading that was wanted and not had.
    pub fn miss(&self) -> Option<Reading> {
        self.misses.fetch_add(1, Relaxed);
        None
    }

    pub fn misses(&self) -> u64 {
        self.misses.load(Relaxed)
    }
}
