//! The spaces that the program or an adapter feeds.

mod feed;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Source;
use crate::base::{Lock, Once, fork, register};
use crate::meter::meters::{self, Fresh};
use crate::meter::probes::{Description, Occasion, PROBES, Probe};
use crate::meter::{Reading, Spec};
use crate::record::space::MAX_CUSTOM_SPACES;
use crate::record::{Class, Precision, Space, SpaceSummary};

/// Takes the used and the reserved bytes.
pub(crate) type Publish<'a> = &'a mut dyn FnMut(Reading, Reading);
pub(crate) type Sampler = Arc<dyn Fn(Publish<'_>) + Send + Sync>;

static SPACES: [Once<Custom>; MAX_CUSTOM_SPACES] = [const { Once::new() }; _];
static ANY_SAMPLED: AtomicBool = AtomicBool::new(false);
static REFUSED_BLOCK: AtomicBool = AtomicBool::new(false);
static FED_BUILT_IN: AtomicBool = AtomicBool::new(false);

/// An adapter's amendments to what the summary says of its space.
pub(crate) type Account = Box<dyn Fn(&mut SpaceSummary) + Send>;

/// More than any memory holds, and far enough below `i64::MAX` for sums of levels to fit.
const MOST_BYTES: u64 = 1 << 52;

pub(crate) struct Custom {
    space: Space,
    counted: Once<Option<Source>>,
    sampled: Once<Option<Source>>,
    pub settings: Lock<Settings>,
}

#[derive(Default)]
pub(crate) struct Settings {
    pub sampler: Option<Sampler>,
    pub within: Option<Space>,
    pub method: Option<&'static str>,
    sampler_panicked: bool,
    pub account: Option<Account>,
}

fn all() -> impl Iterator<Item = &'static Custom> {
    SPACES.iter().map_while(Once::get)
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
        counted: Once::new(),
        sampled: Once::new(),
        settings: Lock::default(),
    };
    SPACES
        .iter()
        .map(|slot| slot.get_or_init(new))
        .find(|custom| custom.space == space)
}

impl Custom {
    fn add_source(&self, precision: Precision, method: &'static str) -> Option<Source> {
        Source::for_probe(Spec {
            starts_empty: precision == Precision::Exact,
            ..Spec::new(self.space, Class::Custom, precision, method)
        })
    }

    fn counted(&self) -> Option<Source> {
        *self.counted.get_or_init(|| {
            let source = self.add_source(Precision::Exact, "every block given to record_alloc");
            source.inspect(|source| source.set_active(true))
        })
    }

    /// The source, unless the size can only be a mistake, such as a subtraction that wrapped.
    fn with_room_for(&self, bytes: u64) -> Option<Source> {
        let source = self.counted()?;
        if bytes.saturating_add_signed(source.level()) > MOST_BYTES {
            REFUSED_BLOCK.store(true, Relaxed);
            return None;
        }
        Some(source)
    }

    fn start_sampling(&self) {
        let method = "its own function, at scope edges and in the background";
        self.sampled
            .get_or_init(|| self.add_source(Precision::Sampled, method));
        ANY_SAMPLED.store(true, Relaxed);
        self.sample(&mut Fresh::default());
    }

    /// Takes a reading that an adapter's own thread has made, once sampling has started.
    pub fn publish(&self, used: u64, reserved: u64) {
        if let Some(Some(source)) = self.sampled.get() {
            source.publish(Reading::of(used), Some(Reading::of(reserved)));
            source.set_active(true);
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
            fresh.insert(&meter);
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| sampler(&mut publish)));
        IS_SAMPLING.set(false);
        if outcome.is_err() {
            let mut settings = self.settings.lock();
            (settings.sampler, settings.sampler_panicked) = (None, true);
        }
        outcome.ok()
    }

    fn describe(&self) -> Description {
        let sampled = self
            .sampled
            .get()
            .copied()
            .flatten()
            .filter(|meter| meter.is_active());
        let unfed = || {
            let (name, remedy) = (self.space.to_string(), "call record_alloc or sample_with");
            Description::unavailable(&name, Class::Custom, "nothing has fed it", remedy)
        };
        let best = self.counted.get().copied().flatten().or(sampled);
        let mut source = best.map_or_else(unfed, Source::describe);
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

struct Customs;

register!(PROBES, &Customs);
fork::keep!(Sources, |walk| all()
    .for_each(|custom| _ = walk.keep(&custom.settings)));

impl Probe for Customs {
    fn needs_edges(&self) -> bool {
        ANY_SAMPLED.load(Relaxed)
    }

    fn read(&self, occasion: Occasion, fresh: &mut Fresh) {
        for custom in all().filter(|_| occasion != Occasion::Trend) {
            custom.sample(fresh);
        }
    }

    fn describe(&self, _: bool) -> Vec<Description> {
        all().map(Custom::describe).collect()
    }

    fn limits(&self) -> Vec<&'static str> {
        let limits = [
            (
                &REFUSED_BLOCK,
                "Blocks that would take a custom space beyond 4 PB were ignored.",
            ),
            (
                &FED_BUILT_IN,
                "A built-in space was fed as if it were a custom one; that was ignored.",
            ),
        ];
        let reached = limits
            .into_iter()
            .filter(|(reached, _)| reached.load(Relaxed));
        reached.map(|(_, text)| text).collect()
    }
}
