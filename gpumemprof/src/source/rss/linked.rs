//! The functions of allocators that the program may have, linked or preloaded.

use std::ffi::{c_char, c_int};

use crate::base::weak;

pub type Mallctl =
    unsafe extern "C" fn(*const c_char, *mut u64, *mut usize, *mut u64, usize) -> c_int;

/// One of the figures of `mi_process_info`, or null where it is not wanted.
type Figure = *mut u64;

#[repr(C)]
pub struct Mallinfo {
    _arena_and_counts: [u64; 4],
    pub mapped: u64,
    _unused_and_fast: [u64; 2],
    pub in_use: u64,
    pub free: u64,
    _trimmable: u64,
}

weak! {
    MALLINFO = "mallinfo2": extern "C" fn() -> Mallinfo;
    MALLCTL = "mallctl": Mallctl;
    PREFIXED_MALLCTL = "_rjem_mallctl": Mallctl;
    TCMALLOC_PROPERTY = "MallocExtension_GetNumericProperty":
        unsafe extern "C" fn(*const c_char, *mut u64) -> c_int;
    MIMALLOC_OWNS = "mi_is_in_heap_region": extern "C" fn(*const u8) -> bool;
    MIMALLOC_INFO = "mi_process_info":
        unsafe extern "C" fn(Figure, Figure, Figure, Figure, Figure, Figure, Figure, Figure);
}
