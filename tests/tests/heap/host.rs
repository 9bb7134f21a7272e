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

/// Makes so many megabytes of a file, or of no file, resident, and returns what unmaps them.
fn map(megabytes: usize, file: Option<std::fs::File>) -> impl FnOnce() {
    use std::os::fd::AsRawFd;
    let bytes = megabytes << 20;
    file.as_ref()
        .inspect(|file| file.set_len(bytes as u64).unwrap());
    let (flags, file) = match &file {
        Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
        None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1),
    };
    // SAFETY: the mapping is as long as what is written, and is unmapped once.
    unsafe {
        let writable = libc::PROT_READ | libc::PROT_WRITE;
        let start = libc::mmap(std::ptr::null_mut(), bytes, writable, flags, file, 0);
        start.write_bytes(1, bytes);
        move || _ = libc::munmap(start, bytes)
    }
}

fn kinds_and_megabytes(summary: &Summary) -> Vec<(&str, u64)> {
    // To the 50 MB below, since code and stacks are in them too.
    let findings = summary.findings().iter();
    findings
        .map(|it| (&*it.kind, it.bytes / MB / 50 * 50))
        .collect()
}

#[test]
fn a_mapped_file_is_named_as_such_even_after_it_has_gone() {
    isolated(|| {
        let unmap = map(200, tempfile::tempfile().ok());
        assert_eq!(
            kinds_and_megabytes(&gpumemprof::get_summary()),
            [("mapped", 200)]
        );
        unmap();
        let summary = gpumemprof::get_summary();
        assert_eq!(
            kinds_and_megabytes(&summary),
            [("mapped", 200)],
            "{summary}"
        );
        assert!(terms(&summary).bytes("mapped") < Some(100 << 20));
        assert!(
            summary.to_string().contains("Where rss goes, at its peak"),
            "{summary}"
        );
    });
}

#[test]
fn only_what_is_left_after_mapped_files_is_untracked_and_malloc_is_not_blamed_for_it() {
    isolated(|| {
        let _kept = (map(200, tempfile::tempfile().ok()), map(110, None));
        let summary = gpumemprof::get_summary();
        assert_eq!(
            kinds_and_megabytes(&summary),
            [("mapped", 200), ("untracked", 100)],
            "{summary}"
        );
        assert!(
            summary.findings()[1]
                .remedy
                .starts_with("It is not from `malloc`")
        );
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
            .find(|finding| finding.kind == "growth" || finding.message.contains("keeps rising"))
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
            (&*finding.kind, &*finding.space) == ("growth", "rss")
                && finding.message.contains("native")
                && finding.seconds_left.is_some(),
            "{finding:?}"
        );
    });
}

#[test]
fn naming_stacks_leaves_no_peak_in_rss() {
    isolated(|| {
        let _kept = gpumemprof_tests::block(MB);
        let before = gpumemprof::get_summary();
        assert!(before.to_string().contains("block"));
        let [before, after] =
            [before, gpumemprof::get_summary()].map(|it| it.peak_bytes(Space::RSS).unwrap());
        assert!(after < before + 16 * MB, "{before} and then {after}");
    });
}

#[test]
fn a_reserve_that_grows_under_a_flat_level_is_found() {
    static RESERVED: AtomicU64 = AtomicU64::new(MB);
    isolated(|| {
        Space::custom("pool").sample_with(|| Some((MB, RESERVED.load(Relaxed))));
        let finding = until_growth(|| RESERVED.store(RESERVED.load(Relaxed) + MB, Relaxed));
        assert!(
            finding.space == "pool" && finding.kind == "slack",
            "{finding:?}"
        );
    });
}
