//! Rust's global allocator.

mod counting;

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt;

use self::counting::Counting;
use super::Source;
use super::tallied::Tallied;
use crate::base::{OFF, TallyKind, local, register};
use crate::meter::meters::{HEAP, heap_is_counted};
use crate::meter::probes::{Description, PROBES, Probe};

struct Heap;

register!(PROBES, &Heap);

impl Tallied for Heap {
    const KIND: TallyKind = TallyKind::Heap;

    #[inline]
    fn source() -> Option<Source> {
        Some(Source(&HEAP))
    }
}

impl Probe for Heap {
    fn describe(&self, _: bool) -> Vec<Description> {
        if heap_is_counted() {
            return vec![Description::of(&HEAP)];
        }
        let (reason, remedy) = if crate::base::role::is_preloaded() {
            (
                "a Rust program's heap is a part of native here",
                "#[gpumemprof::main] tells them apart",
            )
        } else {
            (
                "the counting allocator is not installed",
                "for exact figures, put #[gpumemprof::main] on main, or gpumemprof::install!(); beside it",
            )
        };
        vec![Description::unavailable(
            "heap",
            HEAP.spec.class,
            reason,
            remedy,
        )]
    }
}

/// Counts every allocation and passes it on to another allocator.
///
/// [`install!`](crate::install) and [`main`](macro@crate::main) declare one. By hand:
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: gpumemprof::Allocator = gpumemprof::Allocator::system();
/// ```
pub struct Allocator<A = System>(Counting<A, Heap>);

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
        &self.0.inner
    }
}

impl<A> fmt::Debug for Allocator<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Allocator").finish_non_exhaustive()
    }
}

/// An allocator whose own calls of `malloc` are not counted as C allocations.
pub struct Shielded<A>(pub A);

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        // SAFETY: every call goes to one and the same allocator, unchanged.
        unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {$(
            #[inline]
            unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller keeps the same contract.
                unsafe { if OFF { self.inner().$method($($argument),*) } else { self.0.$method($($argument),*) } }
            }
        )*}

        // SAFETY: every call goes to the inner allocator unchanged.
        unsafe impl<A: GlobalAlloc> GlobalAlloc for Shielded<A> {$(
            #[inline]
            unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
                // SAFETY: the caller keeps the same contract.
                local::shielded(|| unsafe { self.0.$method($($argument),*) })
            }
        )*}
    };
}

forward! {
    alloc(layout: Layout) -> *mut u8;
    alloc_zeroed(layout: Layout) -> *mut u8;
    dealloc(block: *mut u8, layout: Layout);
    realloc(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8;
}
