//! One space of a GPU: its reserve, its limit and the names of its objects.

use std::cmp::Reverse;

use crate::base::{Lock, Order, family, fork};
use crate::meter::Spec;
use crate::record::{NamedObjects, Reconciliation, Term};
use crate::source::gpu::Fill;
use crate::source::{Hook, Source};

const MOST_NAMES: usize = 256;
const OTHER_NAMES: &str = "(other)";
/// Vulkan tells no addresses, so each allocation is given a range at the next multiple of this.
const SEGMENT_ALIGNMENT: u64 = 2 << 20;

pub(super) struct Account {
    pub source: Source,
    heap_bytes: u64,
    state: Lock<State>,
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub limit: u64,
    /// What the driver counts for the process beyond its allocations.
    pub driver_bytes: Option<u64>,
}

#[derive(Default)]
struct State {
    reserved: u64,
    next_address: u64,
    budget: Option<Budget>,
    /// The level, the reserve and the budget when the level was highest.
    at_peak: (u64, u64, Option<Budget>),
    /// Each with its pattern.
    names: Vec<(String, NamedObjects)>,
}

impl Account {
    pub fn new(spec: Spec, heap_bytes: u64) -> Option<Self> {
        let source = Source::for_probe(spec)?;
        source.set_active(true);
        source.reserves(0);
        Some(Self {
            source,
            heap_bytes,
            state: Lock::default(),
        })
    }

    pub fn keep_for_fork(&self, walk: &mut fork::Walk) {
        walk.keep(&self.state);
    }

    /// Returns the address that stands for the start of the memory.
    pub fn reserve(&self, hook: Hook<'_>, bytes: u64) -> u64 {
        let mut state = self.state.lock();
        let address = (state.next_address / SEGMENT_ALIGNMENT + 1).wrapping_mul(SEGMENT_ALIGNMENT);
        state.next_address = address.wrapping_add(bytes);
        state.reserved = state.reserved.wrapping_add(bytes);
        self.source.segment_added(hook, address, bytes);
        self.source.reserves(state.reserved);
        address
    }

    pub fn release(&self, hook: Hook<'_>, address: u64, bytes: u64) {
        let mut state = self.state.lock();
        state.reserved = state.reserved.wrapping_sub(bytes);
        self.source.segment_removed(hook, address);
        self.source.reserves(state.reserved);
    }

    pub fn alloc(&self, hook: Hook<'_>, address: u64, bytes: u64) {
        self.source
            .alloc_noted(hook, address, bytes, 0, || self.source.reserved());
        let level = self.source.level();
        if level >= self.source.peak().level {
            let mut state = self.state.lock();
            if state.at_peak.0 != level.unsigned_abs() {
                state.at_peak = (level.unsigned_abs(), state.reserved, state.budget);
            }
        }
    }

    pub fn set_budget(&self, budget: Budget) {
        let mut state = self.state.lock();
        let driver_bytes = budget
            .driver_bytes
            .or(state.budget.and_then(|it| it.driver_bytes));
        state.budget = Some(Budget {
            driver_bytes,
            ..budget
        });
    }

    /// Counts an object under its name's family, and returns the number of that.
    pub fn add_named(&self, name: &str, bytes: u64) -> usize {
        let names = &mut self.state.lock().names;
        let is_full = names.len() >= MOST_NAMES;
        let known = names
            .iter()
            .position(|(pattern, _)| family::has_pattern(name, pattern));
        let at = known.unwrap_or(names.len().min(MOST_NAMES));
        if at == names.len() {
            let name = if is_full { OTHER_NAMES } else { name };
            names.push((
                family::pattern(name),
                NamedObjects {
                    name: name.into(),
                    ..NamedObjects::default()
                },
            ));
        }
        let (pattern, objects) = &mut names[at];
        if known.is_some() && objects.name != name {
            objects.name.clone_from(pattern);
        }
        objects.alive_blocks += 1;
        objects.alive_bytes = objects.alive_bytes.wrapping_add(bytes);
        objects.peak_bytes = objects.peak_bytes.max(objects.alive_bytes);
        at
    }

    pub fn remove_named(&self, at: usize, bytes: u64) {
        if let Some((_, objects)) = self.state.lock().names.get_mut(at) {
            objects.alive_blocks -= 1;
            objects.alive_bytes = objects.alive_bytes.wrapping_sub(bytes);
        }
    }

    /// The largest first.
    pub fn named_objects(&self) -> Vec<NamedObjects> {
        let mut names: Vec<_> = self
            .state
            .lock()
            .names
            .iter()
            .map(|(_, it)| it.clone())
            .collect();
        names.order_by_key(|it| Reverse(it.peak_bytes));
        names
    }

    pub fn limit(&self) -> u64 {
        self.state
            .lock()
            .budget
            .map_or(self.heap_bytes, |it| it.limit)
    }

    pub fn fill(&self) -> Fill {
        let (total, state) = (self.limit(), self.state.lock());
        let driver_bytes = state.budget.and_then(|it| it.driver_bytes).unwrap_or(0);
        Fill {
            used: state.reserved.saturating_add(driver_bytes),
            total,
            includes_others: false,
            meter: Some(self.source.meter()),
            beyond_meter: Some(driver_bytes.cast_signed()),
        }
    }

    /// At the program's end the present terms tell only that everything has been freed.
    pub fn reconciliation(&self, is_final: bool) -> Reconciliation {
        let state = self.state.lock();
        let is_since_reset = state.at_peak.0 <= self.source.peak().level.unsigned_abs();
        let (moment, (live, reserved, budget)) = match is_final && is_since_reset {
            true => ("at its peak", state.at_peak),
            false => (
                Reconciliation::NOW,
                (
                    self.source.level().unsigned_abs(),
                    state.reserved,
                    state.budget,
                ),
            ),
        };
        drop(state);
        let (live, reserved) = (live.min(reserved).cast_signed(), reserved.cast_signed());
        let driver = budget.and_then(|it| it.driver_bytes).map(u64::cast_signed);
        let driver = driver.ok_or("the driver does not tell this process's use");
        let process = driver.map(|bytes| bytes.saturating_add(reserved));
        let mut terms = vec![
            Term::part("live", "buffers and images", Ok(live)),
            Term::part(
                "pool_slack",
                "slack: allocated, with nothing bound",
                Ok(reserved - live),
            ),
            Term::part("context", "the driver's own objects", driver),
            Term::sum("process", "this process, as the driver counts it", process),
        ];
        if let Some((process, budget)) = process.ok().zip(budget) {
            let total = budget.limit.cast_signed();
            terms.push(Term::part(
                "free",
                "free",
                Ok(total.saturating_sub(process)),
            ));
            terms.push(Term::sum("total", "the driver's budget for it", Ok(total)));
        }
        Reconciliation {
            moment: moment.into(),
            terms,
        }
    }
}
