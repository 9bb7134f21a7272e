//! The terms between the heap and the resident set.

use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpumemprof::{Reconciliation, Space, Summary};
use gpumemprof_tests::{MB, isolated};

use crate::{assert_near, named};

fn terms(summary: &Summary) -> &Reconciliation {
    summary
        .space(Space::RSS)
        .unwrap()
        .reconciliation
        .as_ref()
        .unwrap()
}

#[test]
fn each_kind_of_memory_lands_in_its_term_and_the_terms_add_up() {
    isolated(|| {
        let before = gpumemprof::get_summary();
        let _heap = black_box(vec![1u8; 40 << 20]);
        let file = tempfile::tempfile().unwrap();
        file.set_len(20 * MB).unwrap();
        // SAFETY: each block is as large as what is written, and is freed at most once.
        unsafe {
            use std::os::fd::AsRawFd;
            let map = |bytes, flags, file| {
                libc::mmap(
                    std::ptr::null_mut(),
                    bytes,
                    libc::PROT_READ | libc::PROT_WRITE,
                    flags,
                    file,
                    0,
                )
                .write_bytes(1, bytes)
            };
            map(20 << 20, libc::MAP_SHARED, file.as_raw_fd());
            map(10 << 20, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
            let blocks: Vec<_> = (0..8000).map(|_| libc::malloc(32 << 10)).collect();
            blocks
                .iter()
                .for_each(|block| black_box(block).write_bytes(1, 32 << 10));
            // One in ten stays, so that the rest cannot be handed back.
            blocks
                .chunks(10)
                .flat_map(|ten| &ten[..9])
                .for_each(|block| libc::free(*block));
        }
        let after = gpumemprof::get_summary();
        for (key, megabytes) in [
            ("live", 40),
            ("native", 25),
            ("allocator_slack", 225),
            ("mapped", 20),
            ("rest", 10),
        ] {
            let rise = terms(&after).bytes(key).unwrap() - terms(&before).bytes(key).unwrap();
            assert!(rise.abs_diff(megabytes << 20) < 3 * MB, "{key}: {after}");
        }
        let mut sum = 0;
        for term in &terms(&after).terms {
            if term.is_sum {
                assert_eq!(term.bytes, Some(sum))
            } else {
                sum += term.bytes.unwrap()
            }
        }
        let pages: u64 = std::fs::read_to_string("/proc/self/statm")
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        // SAFETY: `sysconf` has no preconditions.
        assert_near(
            terms(&after).bytes("process").unwrap() as u64,
            pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64,
            3 * MB,
        );
        assert_eq!(
            after.space(Space::RSS).unwrap().capacity_bytes,
            Some(sum as u64)
        );
        assert_eq!(named(&after, "slack"), ["?"]);
    });
}

/// Runs `step` until the background readings have shown growth with no scope, and returns that.
fn until_growth(step: impl Fn()) -> gpumemprof::Finding {
    let started = Instant::now();
    gpumemprof::profile_context!("start", {});
    loop {
        for _ in 0..50 {
            step();
            std::thread::sleep(Duration::from_millis(10));
        }
        let summary = gpumemprof::get_summary();
        if let Some(finding) = summary
            .findings()
            .iter()
            .find(|finding| finding.kind == "growth")
        {
            return finding.clone();
        }
        assert!(started.elapsed() < Duration::from_secs(100), "{summary}");
    }
}

#[test]
fn a_c_librarys_leak_is_found_with_no_scope_while_the_heap_stays_flat() {
    isolated(|| {
        // SAFETY: the block is as large as what is written.
        let finding = until_growth(|| unsafe {
            black_box(libc::malloc(256 << 10)).write_bytes(1, 256 << 10)
        });
        assert!(
            finding.space == "rss"
                && finding.message.contains("native")
                && finding.seconds_left.is_some(),
            "{finding:?}"
        );
    });
}

#[test]
fn a_reserve_that_grows_under_a_flat_level_is_found() {
    static RESERVED: AtomicU64 = AtomicU64::new(MB);
    isolated(|| {
        Space::custom("pool").sample_with(|| Some((MB, RESERVED.load(Relaxed))));
        let finding = until_growth(|| RESERVED.store(RESERVED.load(Relaxed) + MB, Relaxed));
        assert!(
            finding.space == "pool" && finding.message.contains("slack"),
            "{finding:?}"
        );
    });
}
