//! Waiting for a test's future, and for other threads to come to rest.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A thread that never rests holds the test up for this long.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs a future on this thread. It sets no thread-local, so the test may start any executor.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}

/// Makes a future and awaits it, giving its panic as an error.
pub(super) async fn catching<F: Future>(make: impl FnOnce() -> F) -> thread::Result<F::Output> {
    let mut future = pin!(make());
    poll_fn(|context| {
        catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(context)))
            .map_or_else(|payload| Poll::Ready(Err(payload)), |poll| poll.map(Ok))
    })
    .await
}

/// The harness and a runtime's workers are still starting when a test begins, and a thread frees
/// its own handle after its work is seen to be done. Neither is the test's doing.
pub(super) fn wait_for_quiet() {
    let _own = crate::base::internal();
    let heap = || {
        let totals = crate::base::tallies::totals(crate::base::TallyKind::Heap);
        (totals.allocated, totals.freed)
    };
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        let before = heap();
        thread::sleep(PAUSE);
        if busy_threads() <= 1 && heap() == before {
            return;
        }
    }
}

/// The threads that are running or wait for a core, this one included; 0 where that is not known.
fn busy_threads() -> usize {
    let threads = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    threads
        .filter_map(|thread| std::fs::read(thread.ok()?.path().join("stat")).ok())
        .filter(|stat| {
            let after_name = stat.rsplit(|&byte| byte == b')').next();
            matches!(after_name, Some([_, b'R' | b'D', ..]))
        })
        .count()
}
