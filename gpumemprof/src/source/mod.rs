//! The kinds of memory, one folder or file each, and the one way in that they all use.
//!
//! docs/internals/architecture.md shows how to add one.

#[macro_use]
pub(crate) mod hooks;

#[cfg_attr(
    not(all(feature = "cuda", target_os = "linux")),
    path = "cuda/absent.rs"
)]
pub(crate) mod cuda;
pub(crate) mod custom;
#[cfg(target_os = "linux")]
pub(crate) mod dlsym;
#[cfg(test)]
mod example;
pub(crate) mod gpu;
pub(crate) mod heap;
pub(crate) mod malloc;
pub(crate) mod mmap;
pub(crate) mod rise;
pub(crate) mod rss;
mod tallied;
#[cfg(test)]
mod tests;
#[cfg_attr(not(can_interpose), path = "vulkan/absent.rs")]
pub(crate) mod vulkan;

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::{Flow, Internal, Lock, OFF, Registered, fork, keepers, register};
use crate::meter::block_log::Logged;
use crate::meter::blocks::{Addresses, Block, Entered};
use crate::meter::meters::{self, BLOCKS};
use crate::meter::probes::{Description, PROBES, Probe};
use crate::meter::{Meter, Origin, Reading, Spec, Step, scan, stacks, work};
use crate::record::Trace;
use crate::record::block_history::Action;
use crate::scope;

/// Proof that the thread has just come from the program into internal work, and so holds no lock
/// but its own source's.
#[derive(Clone, Copy)]
pub(crate) struct Hook<'a>(PhantomData<&'a Internal>);

impl<'a> Hook<'a> {
    /// `None` for a call that the profiler itself has caused, which is not counted.
    #[inline]
    pub fn of(own: &'a Internal) -> Option<Self> {
        (!OFF && !own.is_nested() && !fork::is_torn()).then_some(Self(PhantomData))
    }
}

/// Those who hear of each allocation that fails, with its size. They must allocate nothing.
pub(crate) static ON_FAILURE: Registered<fn(u64)> = Registered::new();

/// Where a source reports.
#[derive(Clone, Copy)]
pub(crate) struct Source(&'static Meter);

impl Deref for Source {
    type Target = Meter;

    #[inline]
    fn deref(&self) -> &Meter {
        self.0
    }
}

/// The sources of which their `Spec` says all there is to say.
struct Plain(Lock<Vec<Source>>);

static PLAIN: Plain = Plain(Lock::new(Vec::new()));

register!(PROBES, &PLAIN);
fork::keep!(Lists, PLAIN.0);

impl Probe for Plain {
    fn describe(&self, _: bool) -> Vec<Description> {
        let sources = self.0.lock().clone();
        sources.into_iter().map(Source::describe).collect()
    }
}

impl Source {
    /// A source that scopes record and summaries show from now on, unless there are too many.
    /// Call it as internal work.
    pub fn register(spec: Spec) -> Option<Self> {
        let source = Self::for_probe(spec)?;
        source.set_active(true);
        PLAIN.0.lock().push(source);
        Some(source)
    }

    /// A source whose own [`Probe`] makes it active and describes it.
    pub fn for_probe(spec: Spec) -> Option<Self> {
        meters::add(spec).map(Self)
    }

    pub fn meter(self) -> &'static Meter {
        self.0
    }

    pub fn describe(self) -> Description {
        Description::of(self.0)
    }

    #[inline]
    fn addresses(self) -> Addresses {
        self.spec.addresses.unwrap_or(Addresses {
            id: self.index as u8,
            region_bits: 0,
        })
    }

    /// Counts a block, after the real call. A live one at the same address has been freed.
    pub fn alloc(self, hook: Hook<'_>, address: u64, bytes: u64) {
        self.free(hook, address);
        self.alloc_noted(hook, address, bytes, 0, || None);
    }

    /// Counts a block, and keeps `note` with it. `reserved` is asked only when the answer may be a
    /// scope's highest. Returns a block that had the address, which is now counted as freed.
    #[inline]
    pub fn alloc_noted(
        self,
        hook: Hook<'_>,
        address: u64,
        bytes: u64,
        note: u64,
        reserved: impl FnOnce() -> Option<u64>,
    ) -> Option<Block> {
        let entered = self.enter(hook, bytes, stacks::trace(), reserved);
        let block = Block {
            note,
            ..Block::new(self.index, self.addresses(), address, entered)
        };
        let displaced = file(hook, block);
        if self.logs_blocks() {
            self.log_alloc(&block);
        }
        displaced
    }

    /// Counts a block that the source keeps track of itself.
    #[inline]
    pub fn enter(
        self,
        _: Hook<'_>,
        bytes: u64,
        trace: Option<Trace>,
        reserved: impl FnOnce() -> Option<u64>,
    ) -> Entered {
        let (holder, is_at_peak) = scope::charge_alloc(self.0, bytes);
        let holder = holder.as_ref();
        self.step(Step {
            by: bytes.cast_signed(),
            started: Some((bytes, Origin { holder, trace })),
            reserved: is_at_peak.then(reserved).flatten().map(Reading::of),
            ..Step::default()
        })
    }

    /// Counts such a block as freed, or a part of one of which so many pieces are left.
    #[inline]
    pub fn leave(self, _: Hook<'_>, block: Entered, pieces_left: u8) {
        let flow = Flow::of_free(block.bytes);
        scope::charge(self.0, &flow);
        self.step(Step {
            by: flow.net(),
            ended: Some(block),
            pieces_left,
            is_in_scope: scope::has_open_scopes(),
            ..Step::default()
        });
    }

    /// Counts a block as freed, before the real call. An unknown address is ignored.
    pub fn free(self, hook: Hook<'_>, address: u64) {
        let taken = match self.spec.has_pointers {
            true => Taken::at(hook, self.addresses(), address),
            false => Taken::without_scan(self.addresses(), address),
        };
        if let Some(block) = taken {
            block.freed(hook);
        }
    }

    /// Counts a request that could not be met. Allocates nothing, since there may be nothing left.
    pub fn failed(self, hook: Hook<'_>, bytes: u64) {
        self.failed_with_reserve(hook, bytes, self.reserved());
    }

    /// The same, for a source that does not tell of each change to its reserve and has just read it.
    pub fn failed_with_reserve(self, _: Hook<'_>, bytes: u64, reserved: Option<u64>) {
        let _errno = crate::base::system::KeepErrno::new();
        self.failures.fetch_add(1, Relaxed);
        self.failed_at.fetch_min(work::now(), Relaxed);
        scope::failures::record(self.0, bytes, reserved, stacks::trace());
        ON_FAILURE.iter().for_each(|listener| listener(bytes));
        // A scan lists threads with `malloc`, which may be what has mapped memory, with its lock held.
        if keepers::are_wanted() && self.spec.class != crate::record::Class::Mapped {
            scan::after_failure(self.0);
        }
    }

    /// Takes what an exact source's allocator holds now, in use or not. Call it as internal work.
    pub fn reserves(self, bytes: u64) {
        self.step(Step {
            reserved: Some(Reading::of(bytes)),
            ..Step::default()
        });
    }

    /// Notes a piece of the reserve, before any block in it. A source that tells of one must tell
    /// of all. One that had the address has been removed.
    pub fn segment_added(self, hook: Hook<'_>, address: u64, bytes: u64) {
        self.segment_removed(hook, address);
        self.add_segment(address, bytes);
        if self.logs_blocks() {
            self.log(Logged {
                holder: scope::current_holder(),
                trace: stacks::trace(),
                ..Logged::new(Action::SegmentAlloc, address, bytes)
            });
        }
    }

    /// Notes that such a piece is gone, after its blocks. An unknown address is ignored.
    pub fn segment_removed(self, _: Hook<'_>, address: u64) {
        if let Some(bytes) = self.remove_segment(address)
            && self.logs_blocks()
        {
            self.log(Logged::new(Action::SegmentFree, address, bytes));
        }
    }
}

/// Puts a block into the table. Returns one that had the address, which is now counted as freed.
#[inline]
fn file(hook: Hook<'_>, block: Block) -> Option<Block> {
    let displaced = BLOCKS.insert(block).unwrap_or_else(|unfiled| {
        meters::get(unfiled.meter.into()).inspect(|meter| meter.note_dropped());
        Some(unfiled)
    })?;
    Some(Taken::of(displaced).freed(hook))
}

/// The block's meter, if that keeps a log of blocks.
#[inline]
fn logger_of(block: &Block) -> Option<&'static Meter> {
    meters::get(block.meter.into()).filter(|meter| meter.logs_blocks())
}

/// A block that is out of the table while a call that may fail is freeing it. Once that has
/// succeeded, another thread may be given its address at once.
#[must_use]
pub(crate) struct Taken(pub Block, ());

impl Taken {
    /// The free is logged now, so that it comes before the next block at the address.
    #[inline]
    fn of(block: Block) -> Self {
        if let Some(meter) = logger_of(&block) {
            meter.log(Logged::new(Action::Free, block.address, block.bytes));
        }
        Self(block, ())
    }

    #[inline]
    pub fn at(_: Hook<'_>, addresses: Addresses, address: u64) -> Option<Self> {
        if keepers::are_wanted() {
            scan::attend(Some((addresses, address)));
        }
        Self::without_scan(addresses, address)
    }

    #[inline]
    fn without_scan(addresses: Addresses, address: u64) -> Option<Self> {
        BLOCKS.take(addresses, address).map(Self::of)
    }

    pub fn all(_: Hook<'_>, addresses: Addresses, is_wanted: impl Fn(&Block) -> bool) -> Vec<Self> {
        let blocks = BLOCKS.take_all(addresses, is_wanted);
        blocks.into_iter().map(Self::of).collect()
    }

    #[inline]
    pub fn freed(self, hook: Hook<'_>) -> Block {
        if let Some(meter) = meters::get(self.0.meter.into()) {
            Source(meter).leave(hook, self.0.entered(), 0);
        }
        self.0
    }

    /// Returns a block that had the address, which is now counted as freed.
    #[inline]
    pub fn put_back(self, hook: Hook<'_>) -> Option<Block> {
        if let Some(meter) = logger_of(&self.0) {
            meter.unlog_free(&self.0);
        }
        file(hook, self.0)
    }
}
