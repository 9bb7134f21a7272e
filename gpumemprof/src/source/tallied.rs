//! The way in for host allocators, which tally small blocks on their thread and record large ones.

use super::{Hook, Source, rise};
use crate::base::local::{self, LARGE_BLOCK_BYTES};
use crate::base::system::KeepErrno;
use crate::base::{Tally, TallyKind, fork, internal, keepers, marks};
use crate::meter::blocks::{Addresses, Entered};
use crate::meter::meters::BLOCKS;
use crate::meter::{Origin, OriginKey, Step, host_blocks, sampling, scan};
use crate::record::Trace;
use crate::scope;

/// A host allocator. It is a type, so that its fast paths carry no argument for it.
pub(super) trait Tallied {
    const KIND: TallyKind;
    const ADDRESSES: Addresses = host_blocks::addresses_of(Self::KIND);

    /// Called as internal work.
    fn source() -> Option<Source>;
}

#[inline(always)]
fn with_source<A: Tallied, R>(work: impl FnOnce(Source, Hook<'_>) -> Option<R>) -> Option<R> {
    let own = internal();
    let hook = Hook::of(&own)?;
    work(A::source()?, hook)
}

/// After a `drift`, the level moves `by` so much, as one large block ends or starts or both.
#[inline(never)]
fn moved<A: Tallied>(
    drift: i64,
    by: i64,
    ended: Option<Entered>,
    started: Option<(u64, u64, Option<Trace>)>,
) {
    let Some(source) = A::source() else { return };
    let _errno = KeepErrno::new();
    let entered = scope::tally_moved(started.is_some(), |holder| {
        let started = started.map(|(_, bytes, trace)| (bytes, Origin { holder, trace }));
        source.step(Step {
            drift,
            by,
            ended,
            started,
            is_in_scope: scope::has_open_scopes(),
            ..Step::default()
        })
    });
    local::tally(A::KIND).inspect(|tally| sampling::refresh(tally));
    started.inspect(|&(address, ..)| source.keep(address, entered));
    rise::note(drift.wrapping_add(by));
}

#[cold]
#[inline(never)]
pub(super) fn publish<A: Tallied>(tally: &Tally) {
    let _own = internal();
    moved::<A>(tally.take_drift(), 0, None, None);
}

fn publish_last<A: Tallied>(drift: i64) {
    moved::<A>(drift, 0, None, None);
    A::source().inspect(|source| source.give_up_credit());
}

#[cold]
fn acquire<A: Tallied>() -> (&'static Tally, bool) {
    A::source();
    let tally = local::acquire(A::KIND, publish_last::<A>);
    scope::tally_moved(false, |_| ());
    sampling::start(tally.0);
    tally
}

/// Whether keepers are wanted and the call is the program's. If so, scans have had their turn.
#[inline(always)]
fn is_for_scans<A: Tallied>(freeing: Option<*mut u8>) -> bool {
    #[cold]
    fn attend(freeing: Option<(Addresses, u64)>) -> bool {
        Hook::of(&internal())
            .inspect(|_| scan::attend(freeing))
            .is_some()
    }
    keepers::are_wanted() && attend(freeing.map(|block| (A::ADDRESSES, block.addr() as u64)))
}

/// Counts a new block. Allocators are never asked for an empty one.
#[inline(always)]
fn count_alloc<A: Tallied>(block: *mut u8, bytes: usize) {
    let Some((source, tally)) = ready_for_large::<A>(bytes) else {
        return count_move::<A>(0, None, block, bytes);
    };
    let (_own, address, bytes) = (internal(), block.addr() as u64, bytes as u64);
    tally.count_alloc(bytes);
    let (drift, trace) = (
        tally.take_drift().wrapping_sub_unsigned(bytes),
        sampling::trace(tally, bytes),
    );
    if let Some(holder) = scope::lone_holder()
        && let Some(()) =
            source.alloc_on_credit(drift, address, bytes, OriginKey::new(holder, trace))
    {
        return;
    }
    moved::<A>(
        drift,
        bytes.cast_signed(),
        None,
        Some((address, bytes, trace)),
    );
}

/// Counts a block of any size that is about to be freed.
#[inline(never)]
pub(super) fn count_free<A: Tallied>(block: *mut u8, bytes: usize) {
    if is_for_scans::<A>(Some(block)) {
        count_move::<A>(bytes, claim::<A>(block, bytes), block, 0);
        return scan::clear_dead_stack();
    }
    let Some((source, tally)) = ready_for_large::<A>(bytes) else {
        return count_move::<A>(bytes, claim::<A>(block, bytes), block, 0);
    };
    let (_own, address, bytes) = (internal(), block.addr() as u64, bytes as u64);
    tally.count_free(bytes);
    let drift = tally.take_drift().wrapping_add_unsigned(bytes);
    let on_credit = match scope::lone_holder() {
        Some(holder) => source.free_on_credit(drift, address, bytes, holder != 0),
        None => Err(source.take_large(address)),
    };
    if let Err(ended) = on_credit {
        moved::<A>(drift, bytes.cast_signed().wrapping_neg(), ended, None);
    }
}

/// What the quick way for a large block needs, unless the block or the thread is not for it.
#[inline(always)]
fn ready_for_large<A: Tallied>(bytes: usize) -> Option<(Source, &'static Tally)> {
    let tally =
        local::tally(A::KIND).filter(|_| bytes >= LARGE_BLOCK_BYTES && !local::is_internal())?;
    // A thread is given its tally once the source is there, so this only looks it up.
    Some((A::source()?, tally))
}

/// Takes a block's record before the block goes, and another thread can get its address.
fn claim<A: Tallied>(block: *mut u8, bytes: usize) -> Option<Entered> {
    let (is_large, address) = (bytes >= LARGE_BLOCK_BYTES, block.addr() as u64);
    let take = |source: Source, _: Hook<'_>| match is_large {
        true => source.take_large(address),
        false => source.take_filed(address),
    };
    let entered =
        (is_large || marks::may_have(block.addr())).then(|| with_source::<A, _>(take))??;
    if is_sample(entered) {
        sampling::unmark(block.addr());
    }
    Some(entered)
}

fn is_sample(block: Entered) -> bool {
    block.bytes < LARGE_BLOCK_BYTES as u64
}

/// Records a small block that has been sampled.
fn keep_sample<A: Tallied>(block: *mut u8, bytes: usize, trace: Option<Trace>) {
    if let Some(source) = A::source().filter(|_| trace.is_some()) {
        let open = |holder: Option<&_>| source.open_sample(bytes as u64, Origin { holder, trace });
        let entered = scope::tally_moved(true, open);
        sampling::mark(block.addr());
        source.keep(block.addr() as u64, entered);
    }
}

/// Counts a move of any kind, on any thread. A size of 0 stands for no block.
#[inline(never)]
fn count_move<A: Tallied>(
    old_bytes: usize,
    mut ended: Option<Entered>,
    new: *mut u8,
    bytes: usize,
) {
    let by = (bytes as i64).wrapping_sub(old_bytes as i64);
    if local::is_internal() || fork::is_torn() {
        return local::count_own(by);
    }
    let (_own, _errno) = (internal(), KeepErrno::new());
    let (tally, keeps_it) = local::tally(A::KIND).map_or_else(acquire::<A>, |tally| (tally, true));
    tally.count_free(old_bytes as u64);
    let trace = (bytes != 0).then(|| {
        tally.count_alloc(bytes as u64);
        sampling::trace(tally, bytes as u64)
    });
    if let Some((source, sample)) = A::source().zip(ended.take_if(|block| is_sample(*block))) {
        source.close_sample(sample, scope::has_open_scopes());
    }
    let started =
        (bytes >= LARGE_BLOCK_BYTES).then(|| (new.addr() as u64, bytes as u64, trace.flatten()));
    if started.is_none() {
        keep_sample::<A>(new, bytes, trace.flatten());
    }
    if old_bytes >= LARGE_BLOCK_BYTES || started.is_some() || ended.is_some() {
        moved::<A>(tally.take_drift().wrapping_sub(by), by, ended, started);
    } else if tally.is_drift_due() {
        publish::<A>(tally);
    }
    if !keeps_it {
        local::release(A::KIND);
    }
}

/// Counts a call that moves a block. It gives the new block and its size, or else the size that
/// could not be had.
#[inline]
pub(super) fn count_realloc<A: Tallied>(
    old: *mut u8,
    old_bytes: usize,
    call: impl FnOnce() -> Result<(*mut u8, usize), usize>,
) -> *mut u8 {
    let moving = is_for_scans::<A>(None).then(scan::Moving::start);
    let ended = claim::<A>(old, old_bytes);
    match call() {
        Ok((new, new_bytes)) => {
            if let Some(added) = new_bytes
                .checked_sub(old_bytes)
                .filter(|_| moving.is_some())
            {
                // SAFETY: the block has just grown by these bytes.
                unsafe { scan::clear_new(new.wrapping_add(old_bytes), added) };
            }
            count_move::<A>(old_bytes, ended, new, new_bytes);
            moving.inspect(|_| scan::clear_dead_stack());
            new
        }
        Err(bytes) => {
            with_source::<A, _>(|source, _| {
                if is_sample(ended?) {
                    sampling::mark(old.addr());
                }
                ended.map(|block| source.keep(old.addr() as u64, block))
            });
            drop(moving);
            failed::<A>(bytes);
            std::ptr::null_mut()
        }
    }
}

/// Spares scans a block whose alignment shows that it has no pointers. Bytes may be anything.
#[cold]
pub(super) fn note_alignment<A: Tallied>(block: *mut u8, bytes: usize, align: usize) -> *mut u8 {
    if bytes >= LARGE_BLOCK_BYTES && matches!(align, 2 | 4) {
        let note = |_, _: Hook<'_>| {
            BLOCKS.visit(A::ADDRESSES, block.addr() as u64, |it| {
                it.note = scan::HOLDS_NUMBERS
            })
        };
        with_source::<A, _>(note);
    }
    block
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
    } else if is_for_scans::<A>(None) {
        // SAFETY: the allocator has just given it out, with this size.
        unsafe { scan::clear_new(block, bytes) };
        count_move::<A>(0, None, block, bytes);
        scan::clear_dead_stack();
    } else {
        count_alloc::<A>(block, bytes);
    }
    std::hint::black_box(block)
}

/// For a small block that the tally has counted, and found something due.
#[cold]
#[inline(never)]
pub(super) extern "C" fn attend_to_new<A: Tallied>(
    block: *mut u8,
    bytes: usize,
    tally: &Tally,
) -> *mut u8 {
    let (_own, _errno) = (internal(), KeepErrno::new());
    keep_sample::<A>(block, bytes, sampling::trace(tally, bytes as u64));
    if tally.is_drift_due() {
        publish::<A>(tally);
    }
    std::hint::black_box(block)
}
