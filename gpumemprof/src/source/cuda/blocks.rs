//! The driver's live blocks, and what each means to its device's pool.

use std::sync::atomic::Ordering::Relaxed;

use super::audit::InFlight;
use super::device::Device;
use super::driver::{Counter, Driver, PoolId};
use super::{calibration, devices};
use crate::base::Once;
use crate::meter::blocks::{Addresses, Block};
use crate::meter::meters::{self, MAX_METERS};
use crate::meter::{Spec, stacks};
use crate::record::block_history::Placement;
use crate::record::{Class, Precision, Space};
use crate::source::{Hook, Source, Taken};

/// All devices and pinned memory share them, and a free does not say whose its address is.
pub(super) const ADDRESSES: Addresses = Addresses {
    id: MAX_METERS as u8,
    region_bits: 0,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// In this pool, or else in its device's current one.
    Pooled(Option<PoolId>),
    /// Like the above, it outlives contexts.
    Virtual,
    Plain,
    Managed,
    Pinned,
}

/// A block's kind, and its device if that is known.
pub(super) type Place = (Kind, Option<&'static Device>);

/// What is kept with a block.
#[derive(Clone, Copy)]
struct Note {
    kind: Kind,
    device: Option<&'static Device>,
    /// The context whose end frees it. A block in a pool has none.
    context: Option<usize>,
    allowance: u64,
}

impl Note {
    /// A handle is an address, and so has at most 48 bits. The lowest bit of an allowance is a step
    /// that rounds the block to it.
    #[inline]
    fn pack(self) -> u64 {
        let (handle, kind) = match self.kind {
            Kind::Pooled(pool) => (pool, 0),
            Kind::Virtual => (None, 1),
            Kind::Plain => (self.context, 2),
            Kind::Managed => (self.context, 3),
            Kind::Pinned => (self.context, 4),
        };
        let device = self.device.map_or(63, |device| u64::from(device.ordinal));
        let step = u64::from(self.allowance.trailing_zeros() % 64);
        (handle.unwrap_or(0) as u64) << 16 | kind << 12 | device << 6 | step
    }

    #[inline]
    fn of(block: &Block) -> Self {
        let field = |shift: u32, size| (block.note >> shift) as usize % size;
        let (handle, kind) = ((block.note >> 16) as usize, field(12, 16));
        let kinds = [
            Kind::Pooled(Some(handle)),
            Kind::Virtual,
            Kind::Plain,
            Kind::Managed,
            Kind::Pinned,
        ];
        Self {
            kind: kinds[kind],
            device: devices::at(field(6, 64)),
            context: (handle != 0 && kind != 0).then_some(handle),
            allowance: calibration::rounded(block.bytes, 1 << field(0, 64)),
        }
    }
}

static PINNED: Once<Option<Source>> = Once::new();

/// The source of page-locked memory, once there has been some.
pub(super) fn pinned() -> Option<Source> {
    *PINNED.get()?
}

#[inline]
fn source_of(kind: Kind, device: Option<&'static Device>) -> Option<Source> {
    const METHOD: &str = "page-locked host memory, by hooks on the driver's calls";
    if kind != Kind::Pinned {
        return device?.source_for_hook();
    }
    *PINNED.get_or_init(|| {
        let mut spec = Spec::new(Space::PINNED, Class::Pinned, Precision::Exact, METHOD);
        spec.addresses = Some(ADDRESSES);
        Source::for_probe(spec).inspect(|source| source.set_active(true))
    })
}

/// Counts a block that the driver has just given out. It ends with `context`, if it has one.
#[inline]
pub(super) fn allocated(
    hook: Hook<'_>,
    (mut kind, device): Place,
    context: Option<usize>,
    address: u64,
    bytes: u64,
) {
    let Some(source) = source_of(kind, device) else {
        return;
    };
    let on_device = device.filter(|_| kind != Kind::Pinned);
    let allowance = calibration::allowance(bytes);
    match (&mut kind, on_device) {
        (Kind::Pooled(pool), Some(device)) => {
            *pool = Some(device.audits.lock().allocated(*pool, bytes, allowance));
        }
        (kind, Some(device)) => {
            device.unpooled_bytes.fetch_add(bytes, Relaxed);
            if *kind == Kind::Managed {
                device.managed_bytes.fetch_add(bytes, Relaxed);
            }
        }
        (_, None) => {}
    }
    let reserved = || reserved_bytes(kind, on_device?);
    let note = Note {
        kind,
        device,
        context,
        allowance,
    };
    // The driver has given the address out again, so something that is not hooked freed it.
    if let Some(displaced) = source.alloc_noted(hook, address, bytes, note.pack(), reserved) {
        leave_device(&displaced, false);
    }
}

/// For a block that is counted as freed. `is_prompt` says that the pool no longer counts it either.
#[inline]
fn leave_device(block: &Block, is_prompt: bool) {
    let (note, bytes) = (Note::of(block), block.bytes);
    match (note.kind, note.device) {
        (Kind::Pooled(Some(pool)), Some(device)) => {
            let mut audits = device.audits.lock();
            audits.freed(pool, bytes, note.allowance, is_prompt);
        }
        (Kind::Pinned, _) | (_, None) => {}
        (kind, Some(device)) => {
            device.unpooled_bytes.fetch_sub(bytes, Relaxed);
            if kind == Kind::Managed {
                device.managed_bytes.fetch_sub(bytes, Relaxed);
            }
        }
    }
}

pub(super) fn failed(hook: Hook<'_>, kind: Kind, device: Option<&'static Device>, bytes: u64) {
    let on_device = device.filter(|_| kind != Kind::Pinned);
    let cache = on_device.and_then(|it| meters::cache_within(it.pool.spec.space)?.spec.cache);
    if cache.is_some_and(|cache| stacks::has_caller_in(cache.library)) {
        return;
    }
    // The driver trims its pools before it gives up, so the latest reading will not do.
    let reserved = device.and_then(|device| {
        let current = device.audits.lock().current;
        let is_unread = matches!(kind, Kind::Pooled(Some(pool)) if pool != current);
        reserved_bytes(kind, device).filter(|_| !is_unread)
    });
    source_of(kind, device).inspect(|source| source.failed_with_reserve(hook, bytes, reserved));
}

#[inline]
fn reserved_bytes(kind: Kind, device: &Device) -> Option<u64> {
    let without_pool = (!matches!(kind, Kind::Pooled(_))).then_some(0);
    let pool = device.pool_counter(Counter::Reserved).or(without_pool)?;
    Some(pool + device.outside_pool_bytes())
}

pub(super) fn placement(block: &Block) -> Placement {
    match Note::of(block).kind {
        Kind::Pooled(_) => Placement::InReserve,
        Kind::Virtual => Placement::NoAddress,
        _ => Placement::OwnSegment,
    }
}

/// Runs a call that frees `address`, and counts that if it succeeds.
#[inline]
pub(super) fn free(hook: Hook<'_>, address: u64, call: impl FnOnce() -> bool) {
    let Some(block) = Taken::at(hook, ADDRESSES, address) else {
        call();
        return;
    };
    let (note, bytes) = (Note::of(&block.0), block.0.bytes);
    let _in_flight = InFlight::start(bytes);
    let is_in_current_pool =
        |device: &&Device| note.kind == Kind::Pooled(Some(device.audits.lock().current));
    let watched = note.device.filter(|_| calibration::wants_to_watch_free());
    let watched = watched.filter(is_in_current_pool);
    let used = || watched?.pool_counter(Counter::Used);
    let before = used();
    if !call() {
        if let Some(displaced) = block.put_back(hook) {
            leave_device(&displaced, false);
        }
        return;
    }
    let is_prompt = match before.zip(used()) {
        Some((before, after)) => calibration::learn_from_free(bytes, before.saturating_sub(after)),
        None => calibration::frees_are_prompt(),
    };
    leave_device(&block.freed(hook), is_prompt);
}

/// Counts a block as freed that went with no call of its own.
pub(super) fn ended(hook: Hook<'_>, block: Taken) {
    leave_device(&block.freed(hook), true);
}

/// Counts as freed the blocks that ended with a context. `is_it` is given each one's context and
/// its device's handle.
pub(super) fn context_ended(hook: Hook<'_>, is_it: impl Fn(usize, Option<i32>) -> bool) {
    let has_ended = |block: &Block| {
        let note = Note::of(block);
        let device = note.device.map(|device| device.handle.raw());
        note.context.is_some_and(|context| is_it(context, device))
    };
    for block in Taken::all(hook, ADDRESSES, has_ended) {
        ended(hook, block);
    }
}

/// The device of this thread's context.
pub(super) fn current_device(driver: Driver) -> Option<&'static Device> {
    devices::find(driver, driver.current_device()?.raw())
}
