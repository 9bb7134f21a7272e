//! Walking a stack on x86-64 Linux, by the tables that exceptions use.
//!
//! libgcc's unwinder is many times slower, and allocates under the lock that a second walk would
//! need. This one keeps a word for each return address, and reads only memory known to be readable.

mod modules;
mod readable;
mod rules;

use std::mem::MaybeUninit;

pub use modules::locate;

use self::readable::Readable;
use self::rules::Rule;
use super::{Walk, mix};

pub const CAN_WALK: bool = true;

const WORD: usize = size_of::<usize>();

/// Starts in the function that it is inlined into.
#[inline(always)]
pub fn walk(room: &mut [MaybeUninit<usize>]) -> Walk<'_> {
    let (mut address, mut sp, mut bp): (usize, usize, usize);
    // SAFETY: it only reads registers. `bp` comes first, since an output may be given that register.
    unsafe {
        std::arch::asm!(
            "mov {bp}, rbp", "mov {sp}, rsp", "lea {address}, [rip]",
            bp = out(reg) bp, sp = out(reg) sp, address = out(reg) address,
            options(nomem, nostack, preserves_flags),
        );
    }
    let (mut stack, mut length, mut hash) = (Readable::from(sp), 0, 0);
    let mut step = |address: usize| {
        let (frame, saved_bp) = match rules::at(address) {
            Rule::FromSp { size, bp_below } => (sp.wrapping_add(size), bp_below),
            Rule::FromBp { size, bp_below } => (bp.wrapping_add(size), bp_below),
            Rule::Realigned { below_bp } => {
                let frame = stack.word(bp.wrapping_sub(below_bp)).ok_or(false)?;
                (frame, frame.wrapping_sub(bp))
            }
            Rule::Outermost => return Err(true),
            Rule::Unknown => return Err(false),
        };
        // Frames rise, which also ends any loop.
        if frame <= sp {
            return Err(false);
        }
        if saved_bp != 0 {
            bp = stack.word(frame.wrapping_sub(saved_bp)).ok_or(false)?;
        }
        sp = frame;
        match stack.word(frame.wrapping_sub(WORD)).ok_or(false)? {
            0 => Err(true),
            // Within the call, since what follows one that never returns is another function.
            return_address => Ok(return_address - 1),
        }
    };
    let is_whole = loop {
        address = match step(address) {
            Ok(_) if length == room.len() => break false,
            Ok(caller) => caller,
            Err(is_whole) => break is_whole,
        };
        room[length].write(address);
        (length, hash) = (length + 1, mix(hash, address));
    };
    Walk {
        // SAFETY: so many have been written.
        addresses: unsafe { std::slice::from_raw_parts(room.as_ptr().cast(), length) },
        is_whole,
        hash,
    }
}

pub fn forget_addresses() {
    rules::forget();
    modules::forget_addresses();
}
