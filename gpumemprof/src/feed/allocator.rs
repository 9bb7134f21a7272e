//! The global allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;

use gpumemprof_cpu::Counting;

use super::host::Host;
use crate::OFF;

/// Counts every allocation and passes it on to another allocator.
///
/// [`install!`](crate::install) and [`main`](macro@crate::main) declare one. By hand:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: gpumemprof::Allocator = gpumemprof::Allocator::system();
/// ```
pub struct Allocator<A = System>(Counting<A, Host<false>>);

impl Allocator {
    /// Wraps the system's allocator.
    #[must_use]
    pub const fn system() -> Self {
        Self::new(System)
    }
}

impl<A> Allocator<A> {
    /// Wraps `inner`.
    #[must_use]
    pub const fn new(inner: A) -> Self {
        Self(Counting::new(inner))
    }

    /// The wrapped allocator.
    #[must_use]
    pub const fn inner(&self) -> &A {
        self.0.inner()
    }
}

impl<A> fmt::Debug for Allocator<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator").finish_non_exhaustive()
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller keeps the same contract.
            unsafe { if OFF { self.inner().$method($($argument),*) } else { self.0.$method($($argument),*) } }
        }
    )*};
}

// SAFETY: every call goes to one and the same allocator, unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        dealloc(block: *mut u8, layout: Layout);
        realloc(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8;
    }
}
