//! The metrics, and the way from successive summaries to a bounded set of their series.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use metrics::Label;

use crate::base::family;
use crate::record::{Branch, Precision, Profile, ScopeSummary, SpaceSummary};
use crate::report::export::joined;

/// A span is one series, though it gets its positions only after its first passes.
fn scope_label(path: &[String]) -> String {
    let stem = |name: &String| family::without_position(name).to_owned();
    match family::has_given_positions() {
        true => joined(&path.iter().map(stem).collect::<Vec<_>>()),
        false => joined(path),
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Metric {
    name: &'static str,
    help: &'static str,
}

macro_rules! catalogue {
    ($($constant:ident $name:literal $help:literal)*) => {$(
        const $constant: &Metric = &Metric { name: concat!("gpumemprof_", $name), help: $help };
    )*};
}

catalogue! {
    LIVE "live_bytes" "The space's level."
    PEAK "peak_bytes" "The space's highest level since the last reset."
    RESERVED "reserved_bytes" "What the space's allocator has reserved, used or not."
    CAPACITY "capacity_bytes" "The most that the space can hold."
    FAILURES "failed_allocations_total" "Requests that failed for want of memory."
    PRECISION "precision" "1 for the weakest way in which the space's figures were measured."
    OMITTED "omitted_scopes" "Scopes beyond the cap, which share the label (other)."
    CALLS "scope_calls_total" "Finished calls."
    OPEN_CALLS "scope_open_calls" "Calls that are open."
    SCOPE_PEAK "scope_peak_bytes" "The most that one call held above its entry level, since the last reset."
    RISE "scope_process_rise_bytes" "The most that the process rose during one call, since the last reset."
    NET "scope_net_bytes" "Allocated minus freed since the last reset, children included."
    ALLOCATED "scope_allocated_bytes_total" "Allocated by finished calls, children included."
    ALLOCATIONS "scope_allocations_total" "Blocks allocated by finished calls, children included."
    HELD "scope_held_bytes" "Live blocks that the scope allocated itself; on the heap, those of 4 KiB or more."
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    metric: &'static Metric,
    labels: Vec<(&'static str, String)>,
}

#[derive(Default)]
struct Counter {
    /// The profiler's total, as far as it has been sent.
    sent: u64,
    increase: u64,
}

#[derive(Default)]
pub struct Series {
    /// The scopes that have a label. A recorder cannot forget a series, so none is ever removed.
    admitted: BTreeSet<String>,
    counters: BTreeMap<Key, Counter>,
    gauges: BTreeMap<Key, f64>,
    resets: u64,
}

type Labels<'a> = &'a [(&'static str, &'a str)];
/// By label.
type Rows = BTreeMap<String, ScopeSummary>;

impl Key {
    fn new(metric: &'static Metric, labels: Labels<'_>) -> Self {
        let labels = labels.iter().map(|&(key, value)| (key, value.to_owned()));
        let labels = labels.collect();
        Self { metric, labels }
    }

    fn labels(&self) -> Vec<Label> {
        let label = |(key, value): &(&'static str, String)| Label::new(*key, value.clone());
        self.labels.iter().map(label).collect()
    }
}

impl Series {
    /// Tells the recorder what [`update`](Self::update) found, each metric's series together.
    pub fn send(&self) {
        let mut described = None;
        for (key, counter) in &self.counters {
            if described.replace(key.metric) != Some(key.metric) {
                metrics::describe_counter!(key.metric.name, key.metric.help);
            }
            metrics::counter!(key.metric.name, key.labels()).increment(counter.increase);
        }
        for (key, value) in &self.gauges {
            if described.replace(key.metric) != Some(key.metric) {
                metrics::describe_gauge!(key.metric.name, key.metric.help);
            }
            metrics::gauge!(key.metric.name, key.labels()).set(*value);
        }
    }

    pub fn update(&mut self, profile: &Profile, resets: u64, max_scopes: usize) {
        let was_reset = std::mem::replace(&mut self.resets, resets) != resets;
        for (key, counter) in &mut self.counters {
            counter.increase = 0;
            if was_reset && key.metric != FAILURES {
                counter.sent = 0;
            }
        }
        // What is no longer measured must not keep its old value.
        for (key, value) in &mut self.gauges {
            let is_count = [OPEN_CALLS, PRECISION].contains(&key.metric);
            *value = if is_count { 0.0 } else { f64::NAN };
        }
        let (rows, omitted) = self.labelled_rows(profile, max_scopes);
        self.set(OMITTED, &[], Some(omitted));
        for (scope, row) in &rows {
            self.count(CALLS, &[("scope", scope)], Some(row.calls));
            self.set(OPEN_CALLS, &[("scope", scope)], Some(row.open_calls));
        }
        for space in profile.spaces.iter().filter(|space| space.is_measured()) {
            let label = joined(std::slice::from_ref(&space.name));
            self.add_space(space, &label, &rows);
            for (scope, row) in &rows {
                self.add_scope(&[("scope", scope), ("space", &label)], row, &space.name);
            }
            if space.precision == Precision::Exact {
                self.add_holders(profile, &space.name, &label, &rows);
            }
        }
    }

    /// The rows by label, outer scopes admitted first, and how many were not.
    fn labelled_rows(&mut self, profile: &Profile, max_scopes: usize) -> (Rows, u64) {
        let (mut rows, mut omitted) = (Rows::new(), 0);
        let mut waiting = VecDeque::from(Branch::grow(&profile.scopes, &|_| true));
        while let Some(branch) = waiting.pop_front() {
            let label = scope_label(&branch.row.path);
            if self.admitted.len() < max_scopes {
                self.admitted.insert(label.clone());
            }
            if self.admitted.contains(&label) {
                rows.entry(label).or_default().merge(&branch.row);
                waiting.extend(branch.children);
            } else {
                // Its figures include its children's, which must not be added again.
                let other = rows.entry(family::OTHER.into()).or_default();
                other.merge(&branch.row);
                omitted += Branch::flatten(vec![branch]).len() as u64;
            }
        }
        (rows, omitted)
    }

    fn add_space(&mut self, space: &SpaceSummary, label: &str, rows: &Rows) {
        let labels = &[("space", label)];
        self.set(LIVE, labels, space.live_bytes);
        self.set(PEAK, labels, space.peak_bytes);
        self.set(RESERVED, labels, space.reserved_bytes);
        self.set(CAPACITY, labels, space.capacity_bytes);
        self.count(FAILURES, labels, space.failed_allocations);
        let weakest = rows
            .values()
            .filter_map(|row| Some(row.memory_so_far(&space.name)?.precision))
            .fold(space.precision, Precision::max);
        let precision = ("precision", &*weakest.to_string());
        self.set(PRECISION, &[labels[0], precision], Some(1));
    }

    fn add_scope(&mut self, labels: Labels<'_>, row: &ScopeSummary, space: &str) {
        if let Some(memory) = row.memory_so_far(space) {
            self.set(SCOPE_PEAK, labels, Some(memory.peak_bytes));
            self.set(RISE, labels, Some(memory.process_rise_bytes));
            self.gauges
                .insert(Key::new(NET, labels), memory.net_bytes as f64);
        }
        // Finished calls only: an open one survives a reset, and would be counted twice.
        if let Some(memory) = row.memory.get(space) {
            self.count(ALLOCATED, labels, memory.allocated_bytes);
            self.count(ALLOCATIONS, labels, memory.allocations);
        }
    }

    fn add_holders(&mut self, profile: &Profile, space: &str, label: &str, rows: &Rows) {
        let known = rows.keys().chain(&self.admitted);
        let mut held: BTreeMap<String, u64> = known.map(|scope| (scope.clone(), 0)).collect();
        for holder in profile.alive.iter().filter(|holder| holder.space == space) {
            let Some(path) = holder.path.as_ref().filter(|path| !path.is_empty()) else {
                continue;
            };
            let patterns: Vec<_> = path.iter().map(|name| family::pattern(name)).collect();
            let known = Some(scope_label(&patterns)).filter(|scope| held.contains_key(scope));
            let scope = known.unwrap_or_else(|| family::OTHER.into());
            *held.entry(scope).or_default() += holder.bytes;
        }
        for (scope, bytes) in held {
            self.set(HELD, &[("scope", &scope), ("space", label)], Some(bytes));
        }
    }

    fn set(&mut self, metric: &'static Metric, labels: Labels<'_>, value: Option<u64>) {
        if let Some(value) = value {
            self.gauges.insert(Key::new(metric, labels), value as f64);
        }
    }

    fn count(&mut self, metric: &'static Metric, labels: Labels<'_>, total: Option<u64>) {
        if let Some(total) = total {
            let counter = self.counters.entry(Key::new(metric, labels)).or_default();
            counter.increase = total.saturating_sub(counter.sent);
            counter.sent += counter.increase;
        }
    }
}
