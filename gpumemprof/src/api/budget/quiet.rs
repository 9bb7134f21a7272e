//! Waiting for other threads to come to rest.
//!
//! The harness and a runtime's workers are still starting when a test begins, and a thread frees
//! its own handle after its work is seen to be done. Neither is the test's doing.

use std::time::{Duration, Instant};

/// A thread that never rests holds the test up for this long.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

pub(super) fn wait() {
    let _own = crate::base::internal();
    let heap = || {
        let totals = crate::base::tallies::totals(crate::base::TallyKind::Heap);
        (totals.allocated, totals.freed)
    };
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        let before = heap();
        std::thread::sleep(PAUSE);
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
