//! Call stacks: walking this thread's, and the table in which each is a number.

mod table;
#[cfg_attr(has_unwinder, path = "elf/mod.rs")]
#[cfg_attr(not(has_unwinder), path = "portable.rs")]
mod unwinder;

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

pub(crate) use table::{copy_of, inner_frames, show_in};

use crate::base::system::{KeepErrno, Switch, switch};
use crate::record::stack::{INNER_LOST, MAX_DEPTH, MAX_NODES, StackId};
use crate::record::{Tier, Trace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Off = 1,
    On,
    /// `GPUMEMPROF_BACKTRACES`: every block that has a holder has a stack, and holders list them.
    Backtraces,
}

static MODE: AtomicU8 = AtomicU8::new(0);

/// Stacks that were seen lately, by the hash of their addresses: part of that, and the stack.
static RECENT: [AtomicU64; 1 << 13] = [const { AtomicU64::new(0) }; _];

#[inline]
pub(crate) fn mode() -> Mode {
    match MODE.load(Relaxed) {
        1 => Mode::Off,
        2 => Mode::On,
        3 => Mode::Backtraces,
        _ => read_mode(),
    }
}

fn asks_for_backtraces() -> bool {
    matches!(switch(c"GPUMEMPROF_BACKTRACES"), Switch::On | Switch::Other)
}

#[cold]
fn read_mode() -> Mode {
    let is_off = switch(c"GPUMEMPROF_STACKS") == Switch::Off && !crate::base::keepers::are_wanted();
    let mode = if !unwinder::CAN_WALK || is_off {
        Mode::Off
    } else if asks_for_backtraces() {
        Mode::Backtraces
    } else {
        Mode::On
    };
    MODE.store(mode as u8, Relaxed);
    mode
}

// Before the program has threads, which might change the environment.
crate::base::at_load!(mode());

/// The caller's stack, for a block of a kind of which every one gets it. Call it as internal work.
#[inline(always)]
pub(crate) fn trace() -> Option<Trace> {
    (mode() != Mode::Off).then(|| capture(Tier::Large, 0))?
}

/// The caller's stack, which is empty if stacks are off. Call it as internal work.
#[inline(never)]
pub(super) fn capture(tier: Tier, interval_bits: u8) -> Option<Trace> {
    const STACK_BITS: u32 = INNER_LOST.ilog2();
    if mode() == Mode::Off {
        return Trace::new(0, tier, interval_bits);
    }
    let mut room = [MaybeUninit::uninit(); MAX_DEPTH];
    let walk = unwinder::walk(&mut room);
    let recent = &RECENT[walk.hash as usize % RECENT.len()];
    let (tag, known) = (walk.hash >> STACK_BITS | 1, recent.load(Relaxed));
    let stack = if known >> STACK_BITS == tag {
        (known % MAX_NODES as u64) as StackId
    } else {
        let _errno = KeepErrno::new();
        let stack = table::intern(&walk, tier == Tier::Large);
        if stack & INNER_LOST == 0 {
            recent.store(tag << STACK_BITS | u64::from(stack), Relaxed);
        }
        stack
    };
    Trace::new(stack, tier, interval_bits)
}

/// Whether the library with this file name is among the callers. It is for rare events: it takes
/// the loader's lock. Call it as internal work, with no lock held.
#[cfg(all(feature = "cuda", target_os = "linux"))]
pub(crate) fn has_caller_in(library: &str) -> bool {
    let mut room = [MaybeUninit::uninit(); MAX_DEPTH];
    let callers = unwinder::walk(&mut room).addresses.iter();
    let object = |&address| crate::base::system::object_of(std::ptr::without_provenance(address));
    callers.filter_map(object).any(|object| {
        // SAFETY: the name is terminated, and an object stays loaded while its code is running.
        let path = unsafe { std::ffi::CStr::from_ptr(object.dli_fname) };
        path.to_bytes().ends_with(library.as_bytes())
    })
}

/// The addresses of the calls on a stack, innermost first.
struct Walk<'a> {
    addresses: &'a [usize],
    /// Whether it reached the thread's first function.
    is_whole: bool,
    hash: u64,
}

#[inline(always)]
fn mix(hash: u64, address: usize) -> u64 {
    let product = u128::from(hash ^ address as u64) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Forgets what addresses meant, since a library may have been unloaded. Call it as internal work.
pub(crate) fn forget_addresses() {
    unwinder::forget_addresses();
    clear(&RECENT);
}

/// Leaves alone the pages that were never written.
fn clear(words: &[AtomicU64]) {
    let used = words.iter().filter(|word| word.load(Relaxed) != 0);
    used.for_each(|word| word.store(0, Relaxed));
}

pub(crate) fn limit() -> Option<String> {
    if !unwinder::CAN_WALK && asks_for_backtraces() {
        return Some("On this system, call stacks need gpumemprof's feature `backtraces`.".into());
    }
    table::has_overflowed().then(|| {
        let most = crate::base::units::format_count(MAX_NODES as u64);
        format!("The stack table is full, at up to {most} frames: later stacks have only some of theirs.")
    })
}
