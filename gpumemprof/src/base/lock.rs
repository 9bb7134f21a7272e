//! A lock that an allocator can use.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use super::sync::{AtomicU8, back_off, must_wait_for_fork};

const FREE: u8 = 0;
const HELD: u8 = 1;
/// Free, but not to be taken while a `fork` is under way.
const KEPT_FOR_FORK: u8 = 2;

/// A mutex that never allocates or poisons, and that `fork` can keep free without holding it.
#[derive(Default)]
pub struct Lock<T> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: `state` lets one thread at a time reach the value, which may be sent between threads.
unsafe impl<T: Send> Sync for Lock<T> {}

// A panic cannot poison the lock, and the profiler runs no user code under one.
impl<T> std::panic::RefUnwindSafe for Lock<T> {}

impl<T> Lock<T> {
    /// An open lock around `value`.
    pub const fn new(value: T) -> Self {
        Self {
            state: AtomicU8::new(FREE),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    fn change(&self, from: u8, to: u8) -> bool {
        self.state
            .compare_exchange(from, to, Ordering::Acquire, Ordering::Relaxed)
            .is_ok()
    }

    fn take(&self) -> bool {
        match self.state.load(Ordering::Relaxed) {
            HELD => false,
            state => (state == FREE || !must_wait_for_fork()) && self.change(state, HELD),
        }
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> LockGuard<'_, T> {
        if !self.change(FREE, HELD) {
            self.wait();
        }
        LockGuard {
            lock: self,
            _shares_as: std::marker::PhantomData,
        }
    }

    /// The lock, unless it is held.
    pub fn try_lock(&self) -> Option<LockGuard<'_, T>> {
        self.take().then(|| LockGuard {
            lock: self,
            _shares_as: std::marker::PhantomData,
        })
    }

    #[cold]
    fn wait(&self) {
        let mut attempts = 0u32;
        while !self.take() {
            attempts = attempts.saturating_add(1);
            back_off(attempts);
        }
    }

    /// False if the lock is held.
    pub fn keep_for_fork(&self) -> bool {
        self.change(FREE, KEPT_FOR_FORK) || self.state.load(Ordering::Acquire) == KEPT_FOR_FORK
    }
}

impl Lock<()> {
    /// For a forked child, whose holder is gone. With no value to leave half changed, `fork` need
    /// not wait for such a lock, so it may be held over slow work.
    pub fn free_in_child(&self) {
        self.state.store(FREE, Ordering::Relaxed);
    }
}

impl<T> LockGuard<'_, T> {
    pub fn release_for_fork(self) {
        std::mem::ManuallyDrop::new(self)
            .lock
            .state
            .store(KEPT_FOR_FORK, Ordering::Release);
    }
}

/// Holds a [`Lock`] until it is dropped.
pub struct LockGuard<'a, T> {
    lock: &'a Lock<T>,
    _shares_as: std::marker::PhantomData<&'a mut T>,
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed uniquely.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for LockGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.state.store(FREE, Ordering::Release);
    }
}

/// A value with a pair of cache lines to itself.
#[repr(align(128))]
pub struct Padded<T>(pub T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
