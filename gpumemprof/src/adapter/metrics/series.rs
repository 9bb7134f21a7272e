//! From successive summaries to a bounded set of series.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::catalogue;
use super::catalogue::Metric;
use crate::base::family;
use crate::record::{Branch, Precision, Profile, ScopeSummary, SpaceSummary};
use crate::report::export::joined;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub metric: &'static Metric,
    pub labels: Vec<(&'static str, String)>,
}

pub enum Update {
    Add(u64),
    Set(f64),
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

impl Key {
    fn new(metric: &'static Metric, labels: Labels<'_>) -> Self {
        Self {
            metric,
            labels: labels
                .iter()
                .map(|&(key, value)| (key, value.to_owned()))
                .collect(),
        }
    }
}

impl Series {
    /// What to send after [`update`](Self::update), each metric's series together.
    pub fn updates(&self) -> impl Iterator<Item = (&Key, Update)> {
        let counters = self
            .counters
            .iter()
            .map(|(key, counter)| (key, Update::Add(counter.increase)));
        counters.chain(
            self.gauges
                .iter()
                .map(|(key, value)| (key, Update::Set(*value))),
        )
    }

    pub fn update(&mut self, profile: &Profile, resets: u64, max_scopes: usize) {
        let was_reset = std::mem::replace(&mut self.resets, resets) != resets;
        for (key, counter) in &mut self.counters {
            counter.increase = 0;
            if was_reset && key.metric != catalogue::FAILURES {
                counter.sent = 0;
            }
        }
        // What is no longer measured must not keep its old value.
        for (key, value) in &mut self.gauges {
            let is_count = [catalogue::OPEN_CALLS, catalogue::PRECISION].contains(&key.metric);
            *value = if is_count { 0.0 } else { f64::NAN };
        }
        let (rows, omitted) = self.labelled_rows(profile, max_scopes);
        self.set(catalogue::OMITTED, &[], Some(omitted));
        for (scope, row) in &rows {
            self.count(catalogue::CALLS, &[("scope", scope)], Some(row.calls));
            self.set(
                catalogue::OPEN_CALLS,
                &[("scope", scope)],
                Some(row.open_calls),
            );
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
    fn labelled_rows(
        &mut self,
        profile: &Profile,
        max_scopes: usize,
    ) -> (BTreeMap<String, ScopeSummary>, u64) {
        let (mut rows, mut omitted) = (BTreeMap::<_, ScopeSummary>::new(), 0);
        let mut waiting = VecDeque::from(Branch::grow(&profile.scopes, &|_| true));
        while let Some(branch) = waiting.pop_front() {
            let label = joined(&branch.row.path);
            if self.admitted.len() < max_scopes {
                self.admitted.insert(label.clone());
            }
            if self.admitted.contains(&label) {
                rows.entry(label).or_default().merge(&branch.row);
                waiting.extend(branch.children);
            } else {
                // Its figures include its children's, which must not be added again.
                rows.entry(family::OTHER.into())
                    .or_default()
                    .merge(&branch.row);
                omitted += Branch::flatten(vec![branch]).len() as u64;
            }
        }
        (rows, omitted)
    }

    fn add_space(
        &mut self,
        space: &SpaceSummary,
        label: &str,
        rows: &BTreeMap<String, ScopeSummary>,
    ) {
        let labels = &[("space", label)];
        self.set(catalogue::LIVE, labels, space.live_bytes);
        self.set(catalogue::PEAK, labels, space.peak_bytes);
        self.set(catalogue::RESERVED, labels, space.reserved_bytes);
        self.set(catalogue::CAPACITY, labels, space.capacity_bytes);
        self.count(catalogue::FAILURES, labels, space.failed_allocations);
        let weakest = rows
            .values()
            .filter_map(|row| Some(row.memory_so_far(&space.name)?.precision))
            .fold(space.precision, Precision::max);
        self.set(
            catalogue::PRECISION,
            &[labels[0], ("precision", &weakest.to_string())],
            Some(1),
        );
    }

    fn add_scope(&mut self, labels: Labels<'_>, row: &ScopeSummary, space: &str) {
        if let Some(memory) = row.memory_so_far(space) {
            self.set(catalogue::SCOPE_PEAK, labels, Some(memory.peak_bytes));
            self.set(catalogue::RISE, labels, Some(memory.process_rise_bytes));
            self.gauges
                .insert(Key::new(catalogue::NET, labels), memory.net_bytes as f64);
        }
        // Finished calls only: an open one survives a reset, and would be counted twice.
        if let Some(memory) = row.memory.get(space) {
            self.count(catalogue::ALLOCATED, labels, memory.allocated_bytes);
            self.count(catalogue::ALLOCATIONS, labels, memory.allocations);
        }
    }

    fn add_holders(
        &mut self,
        profile: &Profile,
        space: &str,
        label: &str,
        rows: &BTreeMap<String, ScopeSummary>,
    ) {
        let known = rows.keys().chain(&self.admitted);
        let mut held: BTreeMap<String, u64> = known.map(|scope| (scope.clone(), 0)).collect();
        for holder in profile.alive.iter().filter(|holder| holder.space == space) {
            let Some(path) = holder.path.as_ref().filter(|path| !path.is_empty()) else {
                continue;
            };
            let scope = joined(
                &path
                    .iter()
                    .map(|name| family::pattern(name))
                    .collect::<Vec<_>>(),
            );
            let scope = if held.contains_key(&scope) {
                scope
            } else {
                family::OTHER.into()
            };
            *held.entry(scope).or_default() += holder.bytes;
        }
        for (scope, bytes) in held {
            self.set(
                catalogue::HELD,
                &[("scope", &scope), ("space", label)],
                Some(bytes),
            );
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
