//! Which allocators serve the program, and what they say of themselves.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::ptr::null_mut;

use super::linked::{self, Mallctl};
use super::mallinfo::{self, Hints};
use crate::base::{Once, reserve, role};

/// One allocator's own figures.
#[derive(Clone, Copy, Debug)]
pub struct AllocatorStats {
    /// Handed out, with its headers and rounding.
    pub in_use_bytes: u64,
    /// Freed, and kept for reuse.
    pub slack_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allocator {
    Glibc,
    Jemalloc,
    /// That of `tikv-jemallocator`.
    PrefixedJemalloc,
    Tcmalloc,
    Mimalloc,
    Unknown,
}

const NO_STATS: &str =
    "only glibc's malloc, tcmalloc, mimalloc and jemalloc with statistics tell what they hold";

impl Allocator {
    /// `counted_bytes` is what the profiler has seen it hand out, if it sees everything.
    pub fn stats(
        self,
        hints: Hints,
        counted_bytes: Option<u64>,
    ) -> Result<AllocatorStats, &'static str> {
        if reserve::is_allocator_avoided() {
            return Err("malloc is not asked once the process is exiting");
        }
        let in_use_and_held = match self {
            Self::Glibc => {
                let info = mallinfo::read(hints)?;
                let in_use = info.in_use + info.mapped;
                Some((in_use, in_use + info.free))
            }
            Self::Jemalloc => linked::MALLCTL.and_then(jemalloc),
            Self::PrefixedJemalloc => linked::PREFIXED_MALLCTL.and_then(jemalloc),
            Self::Tcmalloc => tcmalloc(),
            Self::Mimalloc => {
                let unknown = "mimalloc does not tell what is in use; `native` counts it";
                Some(counted_bytes.ok_or(unknown)?).zip(mimalloc_committed_bytes())
            }
            Self::Unknown => None,
        };
        let (in_use_bytes, held_bytes) = in_use_and_held.ok_or(NO_STATS)?;
        Ok(AllocatorStats {
            in_use_bytes,
            slack_bytes: held_bytes.saturating_sub(in_use_bytes),
        })
    }

    /// Whether its figures follow a block from `source`.
    fn serves(self, source: &impl GlobalAlloc, hints: Hints) -> bool {
        // Below the size that glibc maps on its own, whose freeing would change that threshold.
        const PROBE: Layout = Layout::new::<[u8; 100_000]>();
        let in_use = || self.stats(hints, None).map(|stats| stats.in_use_bytes);
        // Other threads allocate too, so one reading can miss.
        (0..5).any(|_| {
            let before = in_use();
            // SAFETY: the size is not 0.
            let probe = std::hint::black_box(unsafe { source.alloc(PROBE) });
            if probe.is_null() {
                return false;
            }
            let is_served = match (self, before.and_then(|before| Ok((before, in_use()?)))) {
                (Self::Mimalloc, _) => linked::MIMALLOC_OWNS.is_some_and(|owns| owns(probe)),
                (_, Ok((before, after))) => {
                    let size = PROBE.size() as u64;
                    after.abs_diff(before + size) < size / 4
                }
                // glibc is asked last, and is the usual case.
                (_, Err(reason)) => reason == mallinfo::TOO_SLOW,
            };
            // SAFETY: `source` has just given it.
            unsafe { source.dealloc(probe, PROBE) };
            is_served
        })
    }

    fn behind(source: &impl GlobalAlloc, hints: Hints) -> Self {
        use Allocator::*;
        [Mimalloc, PrefixedJemalloc, Jemalloc, Tcmalloc, Glibc]
            .into_iter()
            .find(|allocator| allocator.serves(source, hints))
            .unwrap_or(Unknown)
    }
}

struct Global;

// SAFETY: it only forwards to the global allocator.
unsafe impl GlobalAlloc for Global {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        unsafe { std::alloc::alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { std::alloc::dealloc(block, layout) }
    }
}

/// The allocators behind `malloc` and behind Rust's heap. Call it first on one of the program's
/// threads.
///
/// They are tried rather than told by type, since any may be preloaded or inside a wrapper.
pub fn in_use(hints: Hints) -> [Allocator; 2] {
    static IN_USE: Once<[Allocator; 2]> = Once::new();
    *IN_USE.get_or_init(|| {
        let was_preferred = reserve::prefer(false);
        let malloc = Allocator::behind(&System, hints);
        let global = (!role::is_preloaded()).then(|| Allocator::behind(&Global, hints));
        let in_use = [malloc, global.unwrap_or(malloc)];
        reserve::prefer(was_preferred);
        in_use
    })
}

fn jemalloc(mallctl: Mallctl) -> Option<(u64, u64)> {
    const WORD: usize = size_of::<u64>();
    let read = |name: &CStr| {
        let (mut value, mut length) = (0, WORD);
        // SAFETY: these statistics are `size_t`, which is 64 bits wherever the function is found.
        let error = unsafe {
            mallctl(
                name.as_ptr(),
                &raw mut value,
                &raw mut length,
                null_mut(),
                0,
            )
        };
        (error == 0).then_some(value)
    };
    // SAFETY: writing the 64-bit epoch is how jemalloc is asked to refresh its statistics.
    unsafe { mallctl(c"epoch".as_ptr(), null_mut(), null_mut(), &mut 1, WORD) };
    read(c"stats.allocated").zip(read(c"stats.resident"))
}

fn tcmalloc() -> Option<(u64, u64)> {
    let read = |name: &CStr| {
        let mut value = 0;
        // SAFETY: the name is terminated, and a property is a 64-bit `size_t`.
        (unsafe { linked::TCMALLOC_PROPERTY?(name.as_ptr(), &raw mut value) } != 0).then_some(value)
    };
    let returned = read(c"tcmalloc.pageheap_unmapped_bytes")?;
    let held = read(c"generic.heap_size")?.saturating_sub(returned);
    Some((read(c"generic.current_allocated_bytes")?, held))
}

fn mimalloc_committed_bytes() -> Option<u64> {
    let (mut bytes, no) = (0, null_mut());
    // SAFETY: the sixth figure is a 64-bit `size_t`, and each may be null.
    unsafe { linked::MIMALLOC_INFO?(no, no, no, no, no, &raw mut bytes, no, no) };
    Some(bytes)
}
