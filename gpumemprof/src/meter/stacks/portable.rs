//! Walking a stack where there is no unwinder of our own: with the system's, under feature `backtraces`.

use std::mem::MaybeUninit;

use super::{Walk, mix, table};
use crate::record::stack::{Location, Module};

pub const CAN_WALK: bool = cfg!(all(feature = "backtraces", not(miri)));

pub fn walk(room: &mut [MaybeUninit<usize>]) -> Walk<'_> {
    let (mut length, mut hash, most) = (0, 0, room.len());
    #[cfg_attr(not(feature = "backtraces"), expect(unused_variables, unused_mut))]
    let mut visit = |address: usize| {
        room[length].write(address);
        (length, hash) = (length + 1, mix(hash, address));
        length < most
    };
    // SAFETY: the system's unwinder is thread-safe. The crate's own lock is avoided because its
    // holder may be what is allocating.
    #[cfg(all(feature = "backtraces", unix))]
    unsafe {
        backtrace::trace_unsynchronized(|frame| visit(frame.ip().addr()));
    }
    #[cfg(all(feature = "backtraces", not(unix)))]
    backtrace::trace(|frame| visit(frame.ip().addr()));
    Walk {
        // SAFETY: so many have been written.
        addresses: unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), length) },
        is_whole: length < most,
        hash,
    }
}

/// A module without a path is a stretch of this process's addresses, and its fingerprint their high bits.
pub fn locate(addresses: &[usize]) -> Vec<Location> {
    let locate = |&address: &usize| {
        let stretch = Module {
            path: String::new(),
            fingerprint: (address as u64 >> Location::OFFSET_BITS) as u32,
        };
        let offset = address as u64 % (1 << Location::OFFSET_BITS);
        Location::new(table::number_of(stretch), offset)
    };
    addresses.iter().map(locate).collect()
}

pub fn forget_addresses() {}
