//! Scans while other threads work, sleep and fork.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, mpsc};

use gpumemprof_tests::{KB, block};

use super::{LEAKED, MOST, ROUNDS, keepers, payload, remember, with_keepers};

/// Runs `scan` while so many threads repeat their work.
fn beside<W: FnMut()>(threads: u64, start: impl Fn(u64) -> W + Sync, scan: impl FnOnce()) {
    let (is_done, all_started) = (AtomicBool::new(false), Barrier::new(threads as usize + 1));
    std::thread::scope(|scope| {
        for seed in 0..threads {
            let (start, is_done, all_started) = (&start, &is_done, &all_started);
            scope.spawn(move || {
                let mut work = start(seed);
                all_started.wait();
                while !is_done.load(Relaxed) {
                    work();
                }
            });
        }
        all_started.wait();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scan));
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn threads_that_allocate_move_and_free_hide_no_keeper_and_lose_nothing() {
    let churn = |seed| {
        let (mut random, mut boxes) = (fastrand::Rng::with_seed(seed), Vec::new());
        move || {
            boxes.extend((0..random.usize(..400)).map(|_| Box::new([0u8; 200])));
            drop(block(random.u64(1..600 * KB)));
            boxes.truncate(random.usize(100..400));
            boxes.shrink_to_fit();
        }
    };
    with_keepers(|| {
        let mut list = Vec::new();
        (0..ROUNDS).for_each(|_| _ = remember(&mut list, payload()));
        beside(8, churn, || {
            for _ in 0..4 {
                gpumemprof::global().reset();
                let keepers = keepers();
                keepers.assert_keeps("::remember", LEAKED, MOST);
                assert_eq!(keepers.lost_bytes(), 0, "{}", keepers.text);
            }
        });
    });
}

#[test]
fn a_thread_that_shuffles_pointers_makes_none_seem_lost() {
    let shuffle = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut boxes = Vec::from_iter((0..30_000).map(|_| Box::new([0u8; 24])));
        move || random.shuffle(black_box(&mut boxes))
    };
    with_keepers(|| {
        beside(1, shuffle, || {
            for _ in 0..3 {
                gpumemprof::global().reset();
                assert_eq!(keepers().lost_bytes(), 0);
            }
        });
    });
}

#[test]
fn a_sleeping_thread_is_not_woken_and_its_stack_is_read() {
    with_keepers(|| {
        let (sender, receiver) = mpsc::channel();
        let (reader, mut writer) = std::io::pipe().unwrap();
        let sleeper = std::thread::spawn(move || {
            let mut list = Vec::new();
            (0..ROUNDS).for_each(|_| _ = remember(&mut list, payload()));
            let mut wanted = libc::pollfd {
                fd: std::os::fd::AsRawFd::as_raw_fd(&reader),
                events: libc::POLLIN,
                revents: 0,
            };
            sender.send(()).unwrap();
            // SAFETY: the record is valid for the call.
            let ready = unsafe { libc::poll(&raw mut wanted, 1, -1) };
            black_box(&list);
            ready
        });
        receiver.recv().unwrap();
        for _ in 0..3 {
            gpumemprof::global().reset();
            assert_eq!(
                keepers().assert_keeps("::remember", LEAKED, MOST)["held_by"],
                "stack"
            );
        }
        std::io::Write::write_all(&mut writer, b"!").unwrap();
        assert_eq!(sleeper.join().unwrap(), 1);
    });
}

#[test]
fn a_child_that_is_forked_during_a_scan_can_allocate() {
    with_keepers(|| {
        let _boxes = Vec::from_iter((0..5_000).map(Box::new));
        beside(
            1,
            |_| || drop(gpumemprof::get_summary()),
            || {
                for _ in 0..8 {
                    // SAFETY: the child only allocates, and ends without returning.
                    unsafe {
                        let (child, mut status) = (libc::fork(), -1);
                        if child == 0 {
                            let list = Vec::from_iter((0..ROUNDS).map(|_| payload()));
                            libc::_exit((black_box(list).len() != ROUNDS as usize).into());
                        }
                        libc::waitpid(child, &raw mut status, 0);
                        assert_eq!(status, 0);
                    }
                }
            },
        );
    });
}
