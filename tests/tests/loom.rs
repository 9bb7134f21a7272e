//! The two locks, under every order of threads and of memory that loom can tell apart.
//!
//! Their source is built here on loom's atomics. Loom's cell reports any two uses of the guarded
//! value that the lock has failed to order.
#![allow(dead_code, reason = "the models use only a part of the included files")]

#[path = "../../gpumemprof/src/base/lock.rs"]
mod lock;
#[path = "../../gpumemprof/src/base/owned.rs"]
mod owned;

use std::cell::Cell;
use std::sync::Arc;

use lock::{Lock, LockGuard};
use loom::cell::UnsafeCell;
use loom::thread;
use owned::{Gate, Owned};

mod sync {
    use std::sync::OnceLock;

    /// Loom's own cannot be made in a `const fn`, so it is made at first use.
    #[derive(Default)]
    pub struct AtomicBool(bool, OnceLock<loom::sync::atomic::AtomicBool>);

    impl AtomicBool {
        pub const fn new(value: bool) -> Self {
            Self(value, OnceLock::new())
        }
    }

    impl std::ops::Deref for AtomicBool {
        type Target = loom::sync::atomic::AtomicBool;

        fn deref(&self) -> &Self::Target {
            self.1
                .get_or_init(|| loom::sync::atomic::AtomicBool::new(self.0))
        }
    }

    pub fn back_off(_: u32) {
        loom::thread::yield_now();
    }
}

/// The kernel promises that the pair acts as two full fences.
mod barrier {
    use loom::sync::atomic::{Ordering::SeqCst, fence};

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
    builder.check(check);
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
