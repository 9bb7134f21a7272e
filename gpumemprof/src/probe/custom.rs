//! The state of the spaces that the program feeds itself.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpumemprof_cpu::Lock;
use rustc_hash::FxHashMap;

use super::Source;
use super::ledger::Entry;
use super::meter::{Meter, Reading};
use super::meters::{self, Fresh};
use crate::record::SpaceSummary;
use crate::space::MAX_CUSTOM_SPACES;
use crate::{Precision, Space};

/// Takes the used and the reserved bytes.
pub(crate) type Publish<'a> = &'a mut dyn FnMut(Reading, Reading);
pub(crate) type Sampler = Arc<dyn Fn(Publish<'_>) + Send + Sync>;

static SPACES: [OnceLock<Custom>; MAX_CUSTOM_SPACES] = [const { OnceLock::new() }; _];
static ANY_SAMPLED: AtomicBool = AtomicBool::new(false);
static FED_BUILT_IN: AtomicBool = AtomicBool::new(false);

/// An adapter's amendments to what the summary says of its space.
pub(crate) type Account = Box<dyn Fn(&mut SpaceSummary) + Send>;

/// More than any memory holds, and far enough below `i64::MAX` for sums of levels to fit.
const MOST_BYTES: u64 = 1 << 52;

pub(crate) struct Custom {
    space: Space,
    counted: OnceLock<Option<&'static Meter>>,
    sampled: OnceLock<Option<&'static Meter>>,
    pub blocks: Lock<FxHashMap<u64, Entry>>,
    pub settings: Lock<Settings>,
}

#[derive(Default)]
pub(crate) struct Settings {
    pub sampler: Option<Sampler>,
    pub within: Option<Space>,
    pub method: Option<&'static str>,
    sampler_panicked: bool,
    has_refused_block: bool,
    pub account: Option<Account>,
}

fn all() -> impl Iterator<Item = &'static Custom> {
    SPACES.iter().map_while(OnceLock::get)
}

pub(crate) fn find_or_add(space: Space) -> Option<&'static Custom> {
    if !space.is_custom() {
        if space == Space::EXCESS {
            meters::note_refused()
        } else {
            FED_BUILT_IN.store(true, Relaxed)
        }
        return None;
    }
    let new = || Custom {
        space,
        counted: OnceLock::new(),
        sampled: OnceLock::new(),
        blocks: Lock::default(),
        settings: Lock::default(),
    };
    SPACES
        .iter()
        .map(|slot| slot.get_or_init(new))
        .find(|custom| custom.space == space)
}

impl Custom {
    pub fn counted(&self) -> Option<&'static Meter> {
        *self.counted.get_or_init(|| {
            meters::add(self.space, Precision::Exact, true).inspect(|meter| meter.set_active(true))
        })
    }

    /// The meter, unless the size can only be a mistake, such as a subtraction that wrapped.
    pub fn with_room_for(&self, bytes: u64) -> Option<&'static Meter> {
        let meter = self.counted()?;
        if bytes.saturating_add_signed(meter.level()) > MOST_BYTES {
            self.settings.lock().has_refused_block = true;
            return None;
        }
        Some(meter)
    }

    pub fn start_sampling(&self) {
        self.sampled
            .get_or_init(|| meters::add(self.space, Precision::Sampled, false));
        ANY_SAMPLED.store(true, Relaxed);
        self.sample(&mut Fresh::default());
    }

    /// Takes a reading that an adapter's own thread has made, once sampling has started.
    #[cfg(feature = "burn")]
    pub fn publish(&self, used: u64, reserved: u64) {
        if let Some(Some(meter)) = self.sampled.get() {
            meter.publish(Reading::of(used), Some(Reading::of(reserved)));
            meter.set_active(true);
        }
    }

    fn sample(&self, fresh: &mut Fresh) -> Option<()> {
        let meter = (*self.sampled.get()?)?;
        // The function runs with no lock held, since it is the program's.
        let sampler = self.settings.lock().sampler.clone()?;
        // A function that takes a summary would be called again for it, without end.
        thread_local!(static IS_SAMPLING: Cell<bool> = const { Cell::new(false) });
        if IS_SAMPLING.replace(true) {
            return None;
        }
        let mut publish = |used, reserved| {
            meter.publish(used, Some(reserved));
            meter.set_active(true);
            fresh.insert(meter);
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| sampler(&mut publish)));
        IS_SAMPLING.set(false);
        if outcome.is_err() {
            let mut settings = self.settings.lock();
            (settings.sampler, settings.sampler_panicked) = (None, true);
        }
        outcome.ok()
    }

    fn describe(&self) -> Source {
        let sampled = self
            .sampled
            .get()
            .copied()
            .flatten()
            .filter(|meter| meter.is_active());
        let mut source = match (self.counted.get().copied().flatten(), sampled) {
            (Some(meter), _) => {
                Source::new(meter.describe("every block given to record_alloc"), meter)
            }
            (None, Some(meter)) => Source::new(
                meter.describe("its own function, at scope edges and in the background"),
                meter,
            ),
            (None, None) => Source::without_meter(SpaceSummary::unavailable(
                &self.space.to_string(),
                "nothing has fed it",
                "call record_alloc or sample_with",
            )),
        };
        let settings = self.settings.lock();
        if let Some(meter) = sampled {
            source.summary.reserved_bytes = meter.reserved();
        }
        source.summary.within = settings.within.map(|outer| outer.to_string());
        if let Some((method, words)) = source.summary.method.as_mut().zip(settings.method) {
            *method = words.into();
        }
        if settings.sampler_panicked && settings.sampler.is_none() {
            source.summary.reason = Some("its function panicked, and is no longer called".into());
            source.summary.reserved_bytes = None;
            source
                .summary
                .live_bytes
                .take_if(|_| source.summary.precision != Precision::Exact);
        }
        if let Some(account) = &settings.account {
            account(&mut source.summary);
        }
        source
    }
}

pub(super) fn needs_edges() -> bool {
    ANY_SAMPLED.load(Relaxed)
}

pub(super) fn sample(fresh: &mut Fresh) {
    for custom in all() {
        custom.sample(fresh);
    }
}

pub(super) fn describe() -> impl Iterator<Item = Source> {
    all().map(Custom::describe)
}

/// libtorch's caching allocator on a device, once it has been used. Call it untracked.
pub(crate) fn torch_meter(ordinal: u32) -> Option<&'static Meter> {
    let name = cfg!(feature = "tch").then(|| format!("torch:{ordinal}"))?;
    *all()
        .find(|custom| custom.space.is_named(&name))?
        .counted
        .get()?
}

/// Whether a block was too large to be believed.
pub(crate) fn refused_block() -> bool {
    all().any(|custom| custom.settings.lock().has_refused_block)
}

/// Whether the program tried to feed a space that is not its own.
pub(crate) fn fed_built_in() -> bool {
    FED_BUILT_IN.load(Relaxed)
}

pub(crate) fn freeze() -> impl Sized {
    all()
        .map(|custom| (custom.blocks.lock(), custom.settings.lock()))
        .collect::<Vec<_>>()
}
