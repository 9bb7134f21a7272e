//! Between two moments: what was made since the first and still lives.

use std::fmt;

use crate::base::{OFF, fork, internal};
use crate::meter::sampling::Census;
use crate::meter::work;
use crate::record::{Sites, Stack};
use crate::report::page::Page;
use crate::scope::Registry;
use crate::summary::{names, survivors};
use crate::{Profiler, Space};

/// A moment, from [`checkpoint`].
#[must_use]
pub struct Checkpoint {
    work: u64,
    _census: Census,
}

/// Marks a moment, to learn later what was made since and still lives.
///
/// ```
/// gpumemprof::install!();
///
/// fn main() {
///     let mut cache = Vec::with_capacity(10);
///     let checkpoint = gpumemprof::checkpoint();
///     cache.push(vec![0_u8; 5000]);
///     let survivors = checkpoint.survivors();
///     assert_eq!(survivors.bytes(gpumemprof::Space::HEAP), Some(5000));
///     println!("{survivors}");
/// }
/// ```
///
/// While it lives, small blocks are recorded one by one, at about a microsecond each, until 65,536
/// of them are alive. A thread that was running already joins in at its next sample, and so never
/// where call stacks are off.
pub fn checkpoint() -> Checkpoint {
    let _own = internal();
    Checkpoint {
        _census: Census::start(),
        work: work::mark(),
    }
}

impl Checkpoint {
    /// The blocks that any thread has made since and that are still alive, in every exact space. A
    /// block that was resized counts as new.
    #[must_use]
    pub fn survivors(&self) -> Survivors {
        self.survivors_in(Registry::global())
    }

    fn survivors_in(&self, registry: &Registry) -> Survivors {
        let _own = internal();
        let mut all = Survivors {
            spaces: Vec::new(),
            sites: Sites::default(),
        };
        if OFF || fork::is_torn() {
            return all;
        }
        for space in survivors::since(self.work, registry, &[]) {
            all.spaces.push((space.meter.spec.space, space.seen_bytes));
            all.sites.0.extend(space.sites);
        }
        if !registry.is_global {
            // The outermost scope is the assertion's own.
            all.sites
                .0
                .iter_mut()
                .for_each(|site| drop(site.path.drain(..site.path.len().min(1))));
        }
        Stack::name_later(
            all.sites.0.iter_mut().map(|site| &mut site.stack),
            names::of_own,
        );
        all
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpoint").finish_non_exhaustive()
    }
}

/// What has outlived a [`Checkpoint`]. It displays as a tree of sites for each space.
#[derive(Debug)]
pub struct Survivors {
    /// With the bytes that were seen, which no estimate is part of.
    spaces: Vec<(Space, u64)>,
    sites: Sites,
}

impl Survivors {
    /// Their size in `space`, or `None` if that is not exact. Small blocks are in it only as far as
    /// they were recorded, so it is never too high.
    #[must_use]
    pub fn bytes(&self, space: Space) -> Option<u64> {
        Some(self.spaces.iter().find(|(known, _)| *known == space)?.1)
    }
}

impl fmt::Display for Survivors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.spaces.is_empty() {
            return f.write_str("No space is measured block by block. Add `gpumemprof::install!()` or `#[gpumemprof::main]`.\n");
        }
        let colour = f.alternate();
        crate::report::survivors::write(&mut Page::new(f, colour), &self.sites, "the checkpoint")
    }
}

impl Drop for Survivors {
    fn drop(&mut self) {
        let _own = internal();
        drop((
            std::mem::take(&mut self.spaces),
            std::mem::take(&mut self.sites),
        ));
    }
}

/// Runs `work`, and panics with the sites if more than `bytes` of what it made is still alive in
/// any exact space.
///
/// ```
/// gpumemprof::install!();
///
/// fn main() {
///     let step = || drop(vec![0_u8; 5000]);
///     step(); // for whatever is made on first use
///     gpumemprof::assert_leaves_at_most(0, step);
/// }
/// ```
///
/// Like [`measure`](crate::measure), it counts this thread and those [attached](crate::current), so
/// other tests may run beside it. Unlike a budget on `net`, it is not offset by older memory that
/// `work` frees. What `work` prints is kept by the test harness, and counts.
///
/// # Panics
/// If too much is left, or if no space is exact.
#[track_caller]
pub fn assert_leaves_at_most(bytes: u64, work: impl FnOnce()) {
    let (profiler, checkpoint) = (Profiler::new(), checkpoint());
    {
        let _scope = profiler.profile_context("work");
        work();
    }
    let survivors = checkpoint.survivors_in(profiler.registry());
    drop(checkpoint);
    let most = survivors.spaces.iter().map(|(_, left)| *left).max();
    assert!(
        OFF || most.is_some_and(|most| most <= bytes),
        "at most {} may be left alive\n{survivors}",
        crate::format_bytes(bytes)
    );
}
