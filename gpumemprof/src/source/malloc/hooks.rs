//! Counting the C allocator. A program defines `malloc` and its kin as these functions,
//! which forward to the next definition: glibc's, or a preloaded allocator's.
//!
//! Sizes are usable ones, since `free` is told none.
#![expect(
    clippy::missing_safety_doc,
    reason = "each has the contract of its namesake in C"
)]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::Native;
use super::next::{self, Next, bootstrap, glibc};
use crate::base::{Tally, local, marks};
use crate::source::tallied::{attend_to_new, count_free, count_new_slowly, count_realloc, publish};

/// Counts a block that has just been given out for a request of `asked` bytes.
#[inline(always)]
fn counted(next: &Next, block: *mut c_void, asked: usize) -> *mut c_void {
    if local::is_shielded() || next.obstacle.is_some() {
        return block;
    }
    let bytes = if block.is_null() {
        asked
    } else {
        // SAFETY: the block is live, and is `next`'s.
        unsafe { next.usable_size(block) }.max(1)
    };
    count_new_slowly::<Native>(block.cast(), bytes);
    if next.has_glibc_headers {
        local::allow_quick_native();
    }
    block
}

/// Counts a block that glibc has just given out.
#[inline(always)]
fn counted_quickly(block: *mut c_void, asked: usize) -> *mut c_void {
    if let Some(tally) = local::quick_native()
        && !block.is_null()
        // SAFETY: the block is live, and is glibc's.
        && let Some(bytes) = unsafe { glibc::small_size(block) }
    {
        return if tally.count_alloc(bytes as u64) {
            attend_to_new::<Native>(block.cast(), bytes, tally).cast()
        } else {
            block
        };
    }
    counted_slowly(block, asked)
}

#[cold]
#[inline(never)]
extern "C" fn counted_slowly(block: *mut c_void, asked: usize) -> *mut c_void {
    std::hint::black_box(next::get().map_or(block, |next| counted(next, block, asked)))
}

/// Defines functions that ask for a new block. The common ones name glibc's, for a fast path.
macro_rules! allocating {
    ($($name:ident $arguments:tt, $bytes:expr, $alignment:expr $(, $glibc:path)?;)*) => {$(
        allocating!(@one $name $arguments $arguments, $bytes, $alignment $(, $glibc)?);
    )*};
    (@one $name:ident($($argument:ident),*) $arguments:tt, $bytes:expr, $alignment:expr $(, $glibc:path)?) => {
        #[doc = concat!("Counts `", stringify!($name), "`.")]
        #[inline(always)]
        pub unsafe extern "C" fn $name($($argument: usize),*) -> *mut c_void {
            #[inline(never)]
            unsafe extern "C" fn slowly($($argument: usize),*) -> *mut c_void {
                let Some(next) = next::get() else { return bootstrap::allocate($bytes, $alignment) };
                // SAFETY: the caller keeps the same contract.
                counted(next, next.forward(|| unsafe { (next.$name) $arguments }), $bytes)
            }
            // SAFETY: the caller keeps the same contract.
            unsafe {
                $(if glibc::is_in_use() {
                    return counted_quickly($glibc $arguments, $bytes);
                })?
                slowly $arguments
            }
        }
    };
}

allocating! {
    malloc(bytes), bytes, 1, glibc::__libc_malloc;
    calloc(items, each), items.saturating_mul(each), 1, glibc::__libc_calloc;
    memalign(alignment, bytes), bytes, alignment;
    aligned_alloc(alignment, bytes), bytes, alignment;
    valloc(bytes), bytes, usize::MAX;
    pvalloc(bytes), bytes, usize::MAX;
}

/// Counts `posix_memalign`.
pub unsafe extern "C" fn posix_memalign(
    out: *mut *mut c_void,
    alignment: usize,
    bytes: usize,
) -> c_int {
    let Some(next) = next::get() else {
        return libc::ENOMEM;
    };
    // SAFETY: the caller keeps the same contract, and `out` has been written if the call succeeded.
    unsafe {
        let status = next.forward(|| (next.posix_memalign)(out, alignment, bytes));
        match status {
            0 if !(*out).is_null() => counted(next, *out, bytes),
            libc::ENOMEM => counted(next, null_mut(), bytes),
            _ => null_mut(),
        };
        status
    }
}

/// Counts `free`.
#[inline(always)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller keeps the same contract, and a quick thread has found glibc. A block from
    // before that has a header that is not a small one.
    unsafe {
        if let Some(tally) = local::quick_native()
            && !block.is_null()
            && let Some(bytes) = glibc::small_size(block)
            && !marks::may_have(block.addr())
        {
            if tally.count_free(bytes as u64) {
                return publish_and_free(block, tally);
            }
            return glibc::__libc_free(block);
        }
        free_slowly(block);
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn publish_and_free(block: *mut c_void, tally: &Tally) {
    publish::<Native>(tally);
    // SAFETY: the caller keeps the contract of `free`, on a thread that has found glibc.
    unsafe { glibc::__libc_free(block) }
}

#[inline(never)]
unsafe extern "C" fn free_slowly(block: *mut c_void) {
    let Some(next) = next::get().filter(|_| !block.is_null() && !bootstrap::owns(block)) else {
        return;
    };
    if !local::is_shielded() && next.obstacle.is_none() {
        // SAFETY: the block is live, and is `next`'s.
        count_free::<Native>(block.cast(), unsafe { next.usable_size(block) }.max(1));
        if next.has_glibc_headers {
            local::allow_quick_native();
        }
    }
    // SAFETY: the caller keeps the same contract.
    next.forward(|| unsafe { (next.free)(block) });
}

/// Counts `realloc`.
pub unsafe extern "C" fn realloc(old: *mut c_void, bytes: usize) -> *mut c_void {
    // SAFETY: the caller keeps the same contract, so `old` is null or live, as is what comes back.
    unsafe {
        let Some(next) = next::get().filter(|_| !old.is_null() && !bootstrap::owns(old)) else {
            let new = malloc(bytes);
            if !new.is_null() && !old.is_null() {
                new.copy_from(old, bytes.min(bootstrap::bytes_from(old)));
            }
            return new;
        };
        if local::is_shielded() || next.obstacle.is_some() {
            return (next.realloc)(old, bytes);
        }
        let call = || match next.forward(|| (next.realloc)(old, bytes)) {
            new if !new.is_null() => Ok((new.cast(), next.usable_size(new).max(1))),
            // With a size of 0, a null result means that the block was freed.
            _ if bytes == 0 => Ok((null_mut(), 0)),
            _ => Err(bytes),
        };
        count_realloc::<Native>(old.cast(), next.usable_size(old).max(1), call).cast()
    }
}

/// Counts `reallocarray`, which some allocators would not pass through `realloc`.
pub unsafe extern "C" fn reallocarray(old: *mut c_void, items: usize, each: usize) -> *mut c_void {
    // SAFETY: the caller keeps the same contract. No allocator can meet a saturated size.
    unsafe { realloc(old, items.saturating_mul(each)) }
}

#[cfg(all(test, not(miri)))]
mod tests {
    use super::*;

    #[test]
    fn a_c_block_from_before_the_allocator_was_found_can_grow() {
        let early = bootstrap::allocate(4, 1);
        // SAFETY: both blocks have at least four bytes, and the second is freed once.
        unsafe {
            early.cast::<[u8; 4]>().write(*b"kept");
            let grown = realloc(early, 16);
            assert_eq!(&grown.cast::<[u8; 4]>().read(), b"kept");
            free(grown);
        }
    }
}
