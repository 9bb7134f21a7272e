//! The locks, the block table and the level, under every order of threads and of memory that loom
//! can tell apart.
//!
//! Their source is built here on loom's atomics. Loom's cell reports any two uses of a guarded
//! value that a lock has failed to order.
#![allow(dead_code, reason = "the models use only a part of the included files")]

#[path = "../../../gpumemprof/src/meter/blocks.rs"]
mod blocks;
#[path = "../../../gpumemprof/src/meter/history.rs"]
mod history;
#[path = "../../../gpumemprof/src/meter/level.rs"]
mod level;
#[path = "../../../gpumemprof/src/base/lock.rs"]
mod lock;
mod meter;
#[path = "../../../gpumemprof/src/base/owned.rs"]
mod owned;
mod sync;

mod base {
    pub(crate) use crate::lock::{Lock, LockGuard, Padded};
    pub(crate) use crate::sync;
}

use std::cell::Cell;
use std::sync::Arc;

use lock::{Lock, LockGuard};
use loom::cell::UnsafeCell;
use loom::thread;
use owned::{Gate, Owned};

/// The kernel promises that the pair acts as two full fences.
mod barrier {
    use loom::sync::atomic::Ordering::SeqCst;
    use loom::sync::atomic::fence;

    pub fn is_usable() -> bool {
        super::KERNEL.get() != super::Kernel::Refuses
    }

    pub fn light() {
        fence(SeqCst);
    }

    pub fn heavy() {
        if super::KERNEL.get() == super::Kernel::Fences {
            fence(SeqCst);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Fences,
    Refuses,
    OnlyPretends,
}

// Loom's threads all run on the test's own.
thread_local!(static KERNEL: Cell<Kernel> = const { Cell::new(Kernel::Fences) });

struct Counter(UnsafeCell<u32>);

impl Counter {
    fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    fn add_one(&mut self) -> u32 {
        // SAFETY: loom checks that nothing else uses the cell, and fails the test if it may.
        self.0.with_mut(|count| unsafe {
            *count += 1;
            *count
        })
    }
}

fn model(check: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(4);
    let check = Arc::new(check);
    builder.check(move || {
        sync::make_atomics();
        // A level is too large for the stack of loom's first thread.
        let (roomy, check) = (thread::Builder::new().stack_size(1 << 17), check.clone());
        roomy.spawn(move || check()).unwrap().join().unwrap();
    });
}

#[test]
fn a_lock_admits_one_thread_at_a_time() {
    model(|| {
        let lock = Arc::new(Lock::new(Counter::new()));
        lock.lock().add_one();
        let other = thread::spawn({
            let lock = lock.clone();
            move || {
                lock.lock().add_one();
                u32::from(
                    lock.try_lock()
                        .map(|mut counter| counter.add_one())
                        .is_some(),
                )
            }
        });
        lock.lock().add_one();
        let tried = other.join().unwrap();
        assert_eq!(lock.lock().add_one(), 4 + tried);
    });
}

fn owner_beside_visitor(kernel: Kernel) {
    KERNEL.set(kernel);
    model(move || {
        let shared = Arc::new((Gate::shut(), Owned::new(Counter::new())));
        // SAFETY: only the first thread visits, and only the second owns.
        let visit = || unsafe { shared.1.visit(&shared.0.visit()).add_one() };
        visit();
        assert_eq!(shared.0.is_open(), kernel != Kernel::Refuses);
        let owner = thread::spawn({
            let shared = shared.clone();
            // SAFETY: as above.
            move || (0..2).for_each(|_| _ = unsafe { shared.1.enter(&shared.0) }.add_one())
        });
        visit();
        visit();
        owner.join().unwrap();
        assert_eq!(visit(), 6);
    });
}

#[test]
fn an_owner_and_a_visitor_never_meet() {
    owner_beside_visitor(Kernel::Fences);
}

#[test]
fn nor_do_they_where_the_kernel_has_no_heavy_fence() {
    owner_beside_visitor(Kernel::Refuses);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_notices_a_missing_fence() {
    owner_beside_visitor(Kernel::OnlyPretends);
}
