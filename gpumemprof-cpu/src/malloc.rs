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

use crate::allocator::{claim, count, count_free, count_new_slowly, failed, publish, publish_new};
pub use crate::next_malloc::is_process_wide;
use crate::next_malloc::{self, Next, bootstrap, glibc};
use crate::{Observer, Tally, local, untracked};

/// Counts a block that has just been given out for a request of `asked` bytes.
#[inline(always)]
fn counted<O: Observer>(next: &Next, block: *mut c_void, asked: usize) -> *mut c_void {
    if local::is_shielded() || !next.is_process_wide {
        return block;
    }
    let bytes = if block.is_null() {
        asked
    } else {
        // SAFETY: the block is live, and is `next`'s.
        unsafe { next.usable_size(block) }.max(1)
    };
    count_new_slowly::<O>(block.cast(), bytes);
    if next.has_glibc_headers {
        local::allow_quick_native();
    }
    block
}

/// Counts a block that glibc has just given out.
#[inline(always)]
fn counted_quickly<O: Observer>(block: *mut c_void, asked: usize) -> *mut c_void {
    if let Some(tally) = local::quick_native()
        && !block.is_null()
        // SAFETY: the block is live, and is glibc's.
        && let Some(bytes) = unsafe { glibc::small_size(block) }
    {
        return if tally.count_alloc(bytes as u64) {
            publish_new::<O>(block.cast(), tally).cast()
        } else {
            block
        };
    }
    counted_slowly::<O>(block, asked)
}

#[cold]
#[inline(never)]
extern "C" fn counted_slowly<O: Observer>(block: *mut c_void, asked: usize) -> *mut c_void {
    std::hint::black_box(next_malloc::get().map_or(block, |next| counted::<O>(next, block, asked)))
}

/// Defines functions that ask for a new block. The common ones name glibc's, for a fast path.
macro_rules! allocating {
    ($($name:ident $arguments:tt, $bytes:expr, $alignment:expr $(, $glibc:path)?;)*) => {$(
        allocating!(@one $name $arguments $arguments, $bytes, $alignment $(, $glibc)?);
    )*};
    (@one $name:ident($($argument:ident),*) $arguments:tt, $bytes:expr, $alignment:expr $(, $glibc:path)?) => {
        #[doc = concat!("Counts `", stringify!($name), "`.")]
        #[inline(always)]
        pub unsafe extern "C" fn $name<O: Observer>($($argument: usize),*) -> *mut c_void {
            #[inline(never)]
            unsafe extern "C" fn slowly<O: Observer>($($argument: usize),*) -> *mut c_void {
                let Some(next) = next_malloc::get() else { return bootstrap::allocate($bytes, $alignment) };
                // SAFETY: the caller keeps the same contract.
                counted::<O>(next, next.forward(|| unsafe { (next.$name) $arguments }), $bytes)
            }
            // SAFETY: the caller keeps the same contract.
            unsafe {
                $(if glibc::is_in_use() {
                    return counted_quickly::<O>($glibc $arguments, $bytes);
                })?
                slowly::<O> $arguments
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
#[inline(always)]
pub unsafe extern "C" fn free<O: Observer>(block: *mut c_void) {
    // SAFETY: the caller keeps the same contract, and a quick thread has found glibc. A block from
    // before that has a header that is not a small one.
    unsafe {
        if let Some(tally) = local::quick_native()
            && !block.is_null()
            && let Some(bytes) = glibc::small_size(block)
        {
            if tally.count_free(bytes as u64) {
                return publish_and_free::<O>(block, tally);
            }
            return glibc::__libc_free(block);
        }
        free_slowly::<O>(block);
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn publish_and_free<O: Observer>(block: *mut c_void, tally: &Tally) {
    publish::<O>(tally);
    // SAFETY: the caller keeps the contract of `free`, on a thread that has found glibc.
    unsafe { glibc::__libc_free(block) }
}

#[inline(never)]
unsafe extern "C" fn free_slowly<O: Observer>(block: *mut c_void) {
    let Some(next) = next_malloc::get().filter(|_| !block.is_null() && !bootstrap::owns(block))
    else {
        return;
    };
    if !local::is_shielded() && next.is_process_wide {
        // SAFETY: the block is live, and is `next`'s.
        count_free::<O>(block.cast(), unsafe { next.usable_size(block) }.max(1));
        if next.has_glibc_headers {
            local::allow_quick_native();
        }
    }
    // SAFETY: the caller keeps the same contract.
    next.forward(|| unsafe { (next.free)(block) });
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
