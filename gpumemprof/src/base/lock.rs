//! A lock that an allocator can use.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use super::sync::{AtomicBool, back_off};

/// A mutex that never allocates or poisons, and that can be held across `fork` without a guard.
///
/// The standard mutex allocates on some systems and offers no way to do the last.
#[derive(Default)]
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `held` lets one thread at a time reach the value, which may be sent between threads.
unsafe impl<T: Send> Sync for Lock<T> {}

// A panic cannot poison the lock, and the profiler runs no user code under one.
impl<T> std::panic::RefUnwindSafe for Lock<T> {}

impl<T> Lock<T> {
    /// An open lock around `value`.
    pub const fn new(value: T) -> Self {
        Self {
            held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    fn take(&self) -> bool {
        self.held
            .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
            .is_ok()
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> LockGuard<'_, T> {
        if !self.take() {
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
        while self.held.load(Ordering::Relaxed) || !self.take() {
            attempts = attempts.saturating_add(1);
            back_off(attempts);
        }
    }

    /// The guard of a lock whose earlier guard was forgotten.
    ///
    /// # Safety
    /// This thread took the lock, forgot the guard and has not made another since.
    pub unsafe fn reclaim(&self) -> LockGuard<'_, T> {
        LockGuard {
            lock: self,
            _shares_as: std::marker::PhantomData,
        }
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
        self.lock.held.store(false, Ordering::Release);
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
