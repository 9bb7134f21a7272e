//! Values that one thread uses all the time and others visit now and then.
//!
//! While the [`Gate`] is open an owner needs no lock: it raises a flag of its own with a plain
//! store. A visitor shuts the gate, makes every thread see that, and waits for the flag to fall.
//! From then on both take an ordinary lock. Without a [heavy fence](barrier) the gate never opens.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicBool, back_off};
use super::{Lock, LockGuard, barrier};

/// Tells the owners of some values whether anyone is visiting. It has cache lines of its own, since
/// they all read it.
#[repr(align(128))]
pub struct Gate {
    is_open: AtomicBool,
}

/// Keeps a gate shut.
pub struct Visit<'a>(&'a Gate);

impl Gate {
    /// A gate that opens at the end of its first visit.
    pub const fn shut() -> Self {
        Self {
            is_open: AtomicBool::new(false),
        }
    }

    /// Whether owners go without the lock just now.
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Shuts the gate until the result is dropped.
    ///
    /// # Safety
    /// Visits to one gate must follow one another, as under a lock.
    pub unsafe fn visit(&self) -> Visit<'_> {
        if self.is_open() {
            self.is_open.store(false, Relaxed);
            barrier::heavy();
        }
        Visit(self)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.is_open.store(barrier::is_usable(), Release);
    }
}

/// A value with one owner, which must always be used with the same [`Gate`].
pub struct Owned<T> {
    is_owner_inside: AtomicBool,
    lock: Lock<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the flag and the lock let one thread at a time reach the value, which may be sent.
unsafe impl<T: Send> Sync for Owned<T> {}

/// Gives one thread an [`Owned`] value until it is dropped.
pub struct OwnedGuard<'a, T> {
    owned: &'a Owned<T>,
    /// `None` for an owner that went through the open gate.
    lock: Option<LockGuard<'a, ()>>,
    _shares_as: std::marker::PhantomData<&'a mut T>,
}

impl<T> Owned<T> {
    /// Wraps `value`.
    pub fn new(value: T) -> Self {
        Self {
            is_owner_inside: AtomicBool::new(false),
            lock: Lock::new(()),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    fn guard<'a>(&'a self, lock: Option<LockGuard<'a, ()>>) -> OwnedGuard<'a, T> {
        OwnedGuard {
            owned: self,
            lock,
            _shares_as: std::marker::PhantomData,
        }
    }

    /// The value, for its owner.
    ///
    /// # Safety
    /// Only one thread may ever call this, and not while it has a guard. `gate` is this value's.
    #[inline(always)]
    pub unsafe fn enter(&self, gate: &Gate) -> OwnedGuard<'_, T> {
        self.is_owner_inside.store(true, Relaxed);
        barrier::light();
        self.guard((!gate.is_open.load(Acquire)).then(|| self.lock_instead()))
    }

    #[cold]
    #[inline(never)]
    fn lock_instead(&self) -> LockGuard<'_, ()> {
        self.is_owner_inside.store(false, Release);
        self.lock.lock()
    }

    /// The value, for anyone.
    ///
    /// # Safety
    /// The visit is to this value's gate.
    pub unsafe fn visit<'a>(&'a self, _: &'a Visit<'_>) -> OwnedGuard<'a, T> {
        let mut attempts = 0u32;
        while self.is_owner_inside.load(Acquire) {
            attempts = attempts.saturating_add(1);
            back_off(attempts);
        }
        self.guard(Some(self.lock.lock()))
    }

    /// Keeps the value free for `fork`. False if someone is inside.
    pub fn keep_for_fork(&self) -> bool {
        !self.is_owner_inside.load(Acquire) && self.lock.keep_for_fork()
    }

    /// Stops waiting for an owner that `fork` has left behind on its way to the lock.
    ///
    /// # Safety
    /// The owner is gone, and the gate has been shut since the value was last found free.
    pub unsafe fn forget_owner(&self) {
        self.is_owner_inside.store(false, Relaxed);
    }
}

impl<T> Deref for OwnedGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: there is one guard at a time.
        unsafe { &*self.owned.value.get() }
    }
}

impl<T> DerefMut for OwnedGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: there is one guard at a time, and it is borrowed uniquely.
        unsafe { &mut *self.owned.value.get() }
    }
}

impl<T> Drop for OwnedGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.lock.is_none() {
            self.owned.is_owner_inside.store(false, Release);
        }
    }
}
