//! Keeping the Rust heap out of the count of the C allocator.

use std::alloc::{GlobalAlloc, Layout};

use crate::local;

/// An allocator whose own calls of `malloc` are not counted as C allocations.
pub struct Shielded<A>(pub A);

macro_rules! forward {
    ($($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller keeps the same contract.
            local::shielded(|| unsafe { self.0.$method($($argument),*) })
        }
    )*};
}

// SAFETY: every call goes to the inner allocator unchanged.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Shielded<A> {
    forward! {
        alloc(layout: Layout) -> *mut u8;
        alloc_zeroed(layout: Layout) -> *mut u8;
        dealloc(block: *mut u8, layout: Layout);
        realloc(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8;
    }
}
