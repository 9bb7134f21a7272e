//! The way in for host allocators, which tally small blocks on their thread and record large ones.

use super::{Hook, Source};
use crate::base::local::{self, LARGE_BLOCK_BYTES};
use crate::base::{Tally, TallyKind, internal};
use crate::meter::blocks::Block;
use crate::meter::meters::BLOCKS;
use crate::meter::{Origin, Step, stacks};
use crate::scope;

/// A host allocator. It is a type, so that its fast paths carry no argument for it.
pub(super) trait Tallied {
    const KIND: TallyKind;

    /// Called as internal work.
    fn source() -> Option<Source>;
}

#[inline(always)]
fn with_source<A: Tallied, R>(work: impl FnOnce(Source, Hook<'_>) -> Option<R>) -> Option<R> {
    let own = internal();
    let hook = Hook::of(&own)?;
    work(A::source()?, hook)
}

impl Source {
    /// After a `drift`, the level moves `by` so much, as one large block ends or starts or both.
    #[inline(always)]
    fn moved(self, drift: i64, by: i64, ended: Option<&Block>, started: Option<(u64, u64)>) {
        let stack = started.and_then(|_| stacks::capture());
        let entered = scope::tally_moved(started.is_some(), |holder| {
            let started = started.map(|(_, bytes)| (bytes, Origin { holder, stack }));
            self.step(Step {
                drift,
                by,
                ended,
                started,
                reserved: None,
            })
        });
        if let Some((address, bytes)) = started {
            self.keep(self.block(address, bytes, 0, entered));
        }
    }

    /// With no memory left to file it, a block joins the small ones.
    #[inline]
    fn keep(self, block: Block) {
        BLOCKS.insert(block).inspect(|unfiled| self.disown(unfiled));
    }
}

#[cold]
#[inline(never)]
pub(super) fn publish<A: Tallied>(tally: &Tally) {
    let _own = internal();
    A::source().inspect(|source| source.moved(tally.take_drift(), 0, None, None));
}

fn publish_last<A: Tallied>(drift: i64) {
    if let Some(source) = A::source() {
        source.moved(drift, 0, None, None);
        source.give_up_credit();
    }
}

/// Runs `count` on this thread's tally, unless the move is the profiler's own.
#[inline(always)]
fn with_tally<A: Tallied>(by: i64, count: impl FnOnce(&Tally)) {
    if local::is_internal() {
        return local::count_own(by);
    }
    let (tally, keep) = local::tally(A::KIND).map_or_else(acquire::<A>, |tally| (tally, true));
    count(tally);
    if !keep {
        local::release(A::KIND);
    }
}

#[cold]
fn acquire<A: Tallied>() -> (&'static Tally, bool) {
    let _own = internal();
    A::source();
    local::acquire(A::KIND, publish_last::<A>)
}

/// Counts a new block. Allocators are never asked for an empty one.
#[inline(always)]
fn count_alloc<A: Tallied>(block: *mut u8, bytes: usize) {
    count_move::<A>(0, || None, block, bytes);
}

/// Counts a block of any size that is about to be freed.
#[inline(never)]
pub(super) fn count_free<A: Tallied>(block: *mut u8, bytes: usize) {
    count_move::<A>(bytes, || take::<A>(block), block, 0);
}

/// A size of 0 stands for no block. `ended` gives the record of a large old one, as internal work.
#[inline(always)]
fn count_move<A: Tallied>(
    old_bytes: usize,
    ended: impl FnOnce() -> Option<Block>,
    new: *mut u8,
    new_bytes: usize,
) {
    let by = (new_bytes as i64).wrapping_sub(old_bytes as i64);
    with_tally::<A>(by, |tally| {
        let is_due = (old_bytes != 0 && tally.count_free(old_bytes as u64))
            | (new_bytes != 0 && tally.count_alloc(new_bytes as u64));
        if old_bytes.max(new_bytes) >= LARGE_BLOCK_BYTES {
            let _own = internal();
            let ended = (old_bytes >= LARGE_BLOCK_BYTES).then(ended).flatten();
            let started =
                (new_bytes >= LARGE_BLOCK_BYTES).then_some((new.addr() as u64, new_bytes as u64));
            if let Some(source) = A::source() {
                source.moved(
                    tally.take_drift().wrapping_sub(by),
                    by,
                    ended.as_ref(),
                    started,
                );
            }
        } else if is_due {
            publish::<A>(tally);
        }
    });
}

#[inline(always)]
fn take<A: Tallied>(block: *mut u8) -> Option<Block> {
    BLOCKS.take(A::source()?.addresses(), block.addr() as u64)
}

/// Counts a call that moves a block. It gives the new block and its size, or else the size that
/// could not be had.
#[inline]
pub(super) fn count_realloc<A: Tallied>(
    old: *mut u8,
    old_bytes: usize,
    call: impl FnOnce() -> Result<(*mut u8, usize), usize>,
) -> *mut u8 {
    // Once the block has moved, another thread may be given its address.
    let ended = (old_bytes >= LARGE_BLOCK_BYTES)
        .then(|| with_source::<A, _>(|_, _| take::<A>(old)))
        .flatten();
    match call() {
        Ok((new, new_bytes)) => {
            count_move::<A>(old_bytes, || ended, new, new_bytes);
            new
        }
        Err(bytes) => {
            with_source::<A, _>(|source, _| ended.map(|block| source.keep(block)));
            failed::<A>(bytes);
            std::ptr::null_mut()
        }
    }
}

#[cold]
#[inline(never)]
pub(super) fn failed<A: Tallied>(bytes: usize) {
    with_source::<A, _>(|source, hook| {
        source.failed(hook, bytes as u64);
        Some(())
    });
}

/// These two return the block, so that the fast path ends in tail calls and saves no register for it.
#[cold]
#[inline(never)]
pub(super) extern "C" fn count_new_slowly<A: Tallied>(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null() {
        failed::<A>(bytes);
    } else {
        count_alloc::<A>(block, bytes);
    }
    std::hint::black_box(block)
}

#[cold]
#[inline(never)]
pub(super) extern "C" fn publish_new<A: Tallied>(block: *mut u8, tally: &Tally) -> *mut u8 {
    publish::<A>(tally);
    std::hint::black_box(block)
}
