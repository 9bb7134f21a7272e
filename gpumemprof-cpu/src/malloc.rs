//! Counting the C allocator. A program defines `malloc` and its kin as jumps to these functions,
//! which forward to the next definition: glibc's, or a preloaded allocator's.
//!
//! Sizes are usable ones, since `free` is told none.
#![expect(
    clippy::missing_safety_doc,
    reason = "each has the contract of its namesake in C"
)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use crate::allocator::{claim, count, count_new, failed, publish};
pub use crate::next_malloc::is_process_wide;
use crate::next_malloc::{self, Next, bootstrap};
use crate::{LARGE_BLOCK_BYTES, Observer, local, untracked};

/// Counts a block that has just been given out for a request of `asked` bytes.
#[inline(always)]
fn counted<O: Observer>(next: &Next, block: *mut c_void, asked: usize) -> *mut c_void {
    if local::is_shielded() || !next.is_process_wide {
        return block;
    }
    if block.is_null() {
        failed::<O>(asked);
        return block;
    }
    // SAFETY: the block is live, and is `next`'s.
    let bytes = unsafe { next.usable_size(block) };
    count_new::<O>(block.cast(), bytes.max(1)).cast()
}

/// Defines functions that ask for a new block.
macro_rules! allocating {
    ($($name:ident($($argument:ident),*), $bytes:expr, $alignment:expr;)*) => {$(
        #[doc = concat!("Counts `", stringify!($name), "`.")]
        pub unsafe extern "C" fn $name<O: Observer>($($argument: usize),*) -> *mut c_void {
            let Some(next) = next_malloc::get() else { return bootstrap::allocate($bytes, $alignment) };
            // SAFETY: the caller keeps the same contract.
            counted::<O>(next, next.forward(|| unsafe { (next.$name)($($argument),*) }), $bytes)
        }
    )*};
}

allocating! {
    malloc(bytes), bytes, 1;
    calloc(items, each), items.saturating_mul(each), 1;
    memalign(alignment, bytes), bytes, alignment;
    aligned_alloc(alignment, bytes), bytes, alignment;
    valloc(bytes), bytes, usize::MAX;
    pvalloc(bytes), bytes, usize::MAX;
}

/// Counts `posix_memalign`.
pub unsafe extern "C" fn posix_memalign<O: Observer>(
    out: *mut *mut c_void,
    alignment: usize,
    bytes: usize,
) -> c_int {
    let Some(next) = next_malloc::get() else {
        return libc::ENOMEM;
    };
    // SAFETY: the caller keeps the same contract, and `out` has been written if the call succeeded.
    unsafe {
        let status = next.forward(|| (next.posix_memalign)(out, alignment, bytes));
        match status {
            0 if !(*out).is_null() => counted::<O>(next, *out, bytes),
            libc::ENOMEM => counted::<O>(next, null_mut(), bytes),
            _ => null_mut(),
        };
        status
    }
}

/// Counts `free`.
pub unsafe extern "C" fn free<O: Observer>(block: *mut c_void) {
    let Some(next) = next_malloc::get().filter(|_| !block.is_null() && !bootstrap::owns(block))
    else {
        return;
    };
    if !local::is_shielded() && next.is_process_wide {
        // SAFETY: the block is live, and is `next`'s.
        let bytes = unsafe { next.usable_size(block) }.max(1);
        match local::counting(O::LANE).filter(|_| bytes < LARGE_BLOCK_BYTES) {
            Some(tally) if !tally.count_free(bytes as u64) => {}
            due => count_free_slowly::<O>(block, bytes, due),
        }
    }
    // SAFETY: the caller keeps the same contract.
    next.forward(|| unsafe { (next.free)(block) });
}

#[cold]
#[inline(never)]
fn count_free_slowly<O: Observer>(block: *mut c_void, bytes: usize, due: Option<&crate::Tally>) {
    match due {
        Some(tally) => publish::<O>(tally),
        None => count::<O>(bytes, claim::<O>(block.cast(), bytes), block.cast(), 0),
    }
}

/// Counts `realloc`.
pub unsafe extern "C" fn realloc<O: Observer>(old: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: the caller keeps the same contract, so `old` is null or live, as is what comes back.
    unsafe {
        let Some(next) = next_malloc::get().filter(|_| !old.is_null() && !bootstrap::owns(old))
        else {
            let new = malloc::<O>(bytes);
            if !new.is_null() && !old.is_null() {
                new.copy_from(old, bytes.min(bootstrap::bytes_from(old)));
            }
            return new;
        };
        if local::is_shielded() || !next.is_process_wide {
            return (next.realloc)(old, bytes);
        }
        let old_bytes = next.usable_size(old).max(1);
        let ended = claim::<O>(old.cast(), old_bytes);
        let new = next.forward(|| (next.realloc)(old, bytes));
        if new.is_null() && bytes != 0 {
            if let Some(ended) = ended {
                let _own = untracked();
                O::unclaim(old.addr() as u64, ended);
            }
            failed::<O>(bytes);
        } else {
            // With a size of 0, a null result means that the block was freed.
            count::<O>(
                old_bytes,
                ended,
                new.cast(),
                if new.is_null() {
                    0
                } else {
                    next.usable_size(new).max(1)
                },
            );
        }
        new
    }
}

/// Counts `reallocarray`, which some allocators would not pass through `realloc`.
pub unsafe extern "C" fn reallocarray<O: Observer>(
    old: *mut c_void,
    items: usize,
    each: usize,
) -> *mut c_void {
    // SAFETY: the caller keeps the same contract. No allocator can meet a saturated size.
    unsafe { realloc::<O>(old, items.saturating_mul(each)) }
}
