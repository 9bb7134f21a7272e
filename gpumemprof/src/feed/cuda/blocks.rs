//! The driver's live blocks, by address.

use std::sync::atomic::Ordering::Relaxed;

use gpumemprof_cpu::Lock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::feed::exact;
use crate::probe::cuda::audit::InFlight;
use crate::probe::cuda::device::Device;
use crate::probe::cuda::driver::{Counter, Driver, PoolId};
use crate::probe::cuda::{self, devices, habits};
use crate::probe::ledger::Entry;
use crate::probe::meter::Meter;

static BLOCKS: Lock<FxHashMap<u64, Block>> = Lock::new(FxHashMap::with_hasher(FxBuildHasher));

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

pub(super) struct Block {
    meter: &'static Meter,
    entry: Entry,
    kind: Kind,
    device: Option<&'static Device>,
    /// The context whose end frees it.
    context: Option<usize>,
    allowance: u64,
}

#[inline]
fn meter_of(kind: Kind, device: Option<&'static Device>) -> Option<&'static Meter> {
    if kind == Kind::Pinned {
        cuda::pinned()
    } else {
        device?.meter_for_hook()
    }
}

impl Block {
    /// Counts a block that the driver has just given out.
    #[inline]
    pub fn start(
        mut kind: Kind,
        device: Option<&'static Device>,
        context: Option<usize>,
        bytes: u64,
    ) -> Option<Self> {
        let meter = meter_of(kind, device)?;
        let on_device = device.filter(|_| kind != Kind::Pinned);
        let allowance = habits::allowance(bytes);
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
        let reserved = || {
            let device = on_device?;
            let without_pool = (!matches!(kind, Kind::Pooled(_))).then_some(0);
            let pool = device.pool_counter(Counter::Reserved).or(without_pool)?;
            Some(pool + device.outside_pool_bytes())
        };
        let entry = exact::allocated(meter, bytes, reserved);
        Some(Self {
            meter,
            entry,
            kind,
            device,
            context,
            allowance,
        })
    }

    /// Counts it as freed. `is_prompt` says that the pool no longer counts it either.
    #[inline]
    pub fn end(self, is_prompt: bool) {
        let bytes = self.entry.bytes;
        exact::freed(self.meter, self.entry);
        match (self.kind, self.device) {
            (Kind::Pooled(Some(pool)), Some(device)) => {
                device
                    .audits
                    .lock()
                    .freed(pool, bytes, self.allowance, is_prompt);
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
}

pub(super) fn failed(kind: Kind, device: Option<&'static Device>, bytes: u64) {
    if let Some(meter) = meter_of(kind, device) {
        exact::failed(meter, bytes);
    }
}

#[inline]
pub(super) fn allocated(
    driver: Driver,
    kind: Kind,
    device: Option<&'static Device>,
    address: u64,
    bytes: u64,
) {
    let context = matches!(kind, Kind::Plain | Kind::Managed | Kind::Pinned)
        .then(|| driver.current_context())
        .flatten();
    if let Some(block) = Block::start(kind, device, context, bytes) {
        put(address, block);
    }
}

#[inline]
fn put(address: u64, block: Block) {
    let displaced = BLOCKS.lock().insert(address, block);
    // The driver has given the address out again, so something that is not hooked freed it.
    if let Some(displaced) = displaced {
        displaced.end(false);
    }
}

/// Runs a call that frees `address`, and counts that if it succeeds.
#[inline]
pub(super) fn free(address: u64, call: impl FnOnce() -> bool) {
    // Taken out first: once it is freed, another thread may be given the address.
    let Some(block) = BLOCKS.lock().remove(&address) else {
        call();
        return;
    };
    let _in_flight = InFlight::start(block.entry.bytes);
    let is_in_current_pool =
        |device: &&Device| block.kind == Kind::Pooled(Some(device.audits.lock().current));
    let watched = block
        .device
        .filter(|_| habits::wants_to_watch_free())
        .filter(is_in_current_pool);
    let used = || watched?.pool_counter(Counter::Used);
    let before = used();
    if !call() {
        return put(address, block);
    }
    let is_prompt = match before.zip(used()) {
        Some((before, after)) => {
            habits::learn_from_free(block.entry.bytes, before.saturating_sub(after))
        }
        None => habits::frees_are_prompt(),
    };
    block.end(is_prompt);
}

/// Counts as freed the blocks that ended with a context. `ended` is given each one's context and
/// its device's handle.
pub(super) fn context_ended(ended: impl Fn(usize, Option<i32>) -> bool) {
    let has_ended = |block: &Block| {
        block
            .context
            .is_some_and(|context| ended(context, block.device.map(|device| device.handle.raw())))
    };
    let blocks: Vec<Block> = BLOCKS
        .lock()
        .extract_if(|_, block| has_ended(block))
        .map(|(_, block)| block)
        .collect();
    blocks.into_iter().for_each(|block| block.end(true));
}

/// The device of this thread's context.
pub(super) fn current_device(driver: Driver) -> Option<&'static Device> {
    devices::find(driver, driver.current_device()?.raw())
}
