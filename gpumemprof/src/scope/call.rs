//! One call of a scope, from its entry to its figures.

use std::sync::Arc;

use super::rows::LocalRow;
use super::shared::SharedCall;
use super::stats::{Figures, Label, Stats};
use super::usage::Usage;
use crate::base::{Flow, TallyKind};
use crate::meter::meters::{BUILT_IN, HEAP, RSS};
use crate::meter::probes::Edge;
use crate::meter::{Meter, Revision, meters};
use crate::record::Memory;

/// Clears the sums, which the outer call of a recursion has already.
fn without_sums(memory: Memory) -> Memory {
    let zero = |sum: Option<u64>| sum.map(|_| 0);
    Memory {
        net_bytes: 0,
        allocated_bytes: zero(memory.allocated_bytes),
        freed_bytes: zero(memory.freed_bytes),
        allocations: zero(memory.allocations),
        ..memory
    }
}

/// Takes from the sums what another call of the row has counted.
fn without(memory: Memory, counted: &Flow) -> Memory {
    let less = |sum: Option<u64>, part| sum.map(|sum| sum.saturating_sub(part));
    Memory {
        net_bytes: memory.net_bytes.wrapping_sub(counted.net()),
        allocated_bytes: less(memory.allocated_bytes, counted.allocated),
        freed_bytes: less(memory.freed_bytes, counted.freed),
        allocations: less(memory.allocations, counted.allocations),
        ..memory
    }
}

/// While this stays the same, only the heap changes. Most calls leave the other meters alone, and
/// then have nothing to do for them, however many there are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Lull {
    pub revision: Revision,
    /// How often the thread has been charged in them.
    pub charges: u64,
}

/// An open call. Frames reuse theirs, so that entering a scope allocates nothing.
pub(super) struct Call {
    started: u64,
    /// Whether it runs inside a call of the same row.
    pub is_recursive: bool,
    /// 0, unless it is or runs inside a call that went back to a row around its parent's. Any row may
    /// then have an open call, and this has a bit for each that does, modulo 64.
    pub cycle_rows: u64,
    /// Whether it has been suspended, so that its usages have earlier stretches.
    pub has_past: bool,
    /// What it did while it was recursive, by meter, if it is no longer.
    in_outer_call: Vec<Flow>,
    heap: Usage,
    rss: Usage,
    /// The usages of the added meters.
    others: Vec<Usage>,
    /// That in which these and `rss` began their current stretch.
    lull: Lull,
    /// Present once other threads may attach.
    pub shared: Option<Arc<SharedCall>>,
    pub label: Label,
}

impl Default for Call {
    fn default() -> Self {
        Self {
            started: 0,
            is_recursive: false,
            cycle_rows: 0,
            has_past: false,
            in_outer_call: Vec::new(),
            heap: Usage::from_origin(&HEAP),
            rss: Usage::from_origin(&RSS),
            others: Vec::new(),
            lull: Lull::default(),
            shared: None,
            label: Label::default(),
        }
    }
}

impl Call {
    #[inline(always)]
    pub fn start(&mut self, edge: &Edge, lull: Lull, is_recursive: bool) {
        if self.has_past {
            self.forget_past();
        }
        self.started = edge.ticks;
        self.is_recursive = is_recursive;
        self.heap
            .start_exact(&HEAP, crate::base::tally(TallyKind::Heap));
        self.label.clear();
        if self.lull != lull {
            self.start_others(edge, lull);
        }
    }

    #[inline(never)]
    fn start_others(&mut self, edge: &Edge, lull: Lull) {
        self.lull = lull;
        self.rss.start_polled(&RSS, edge);
        self.catch_up();
        self.others.iter_mut().for_each(|usage| usage.start(edge));
    }

    #[inline(never)]
    fn forget_past(&mut self) {
        (self.has_past, self.lull) = (false, Lull::default());
        self.in_outer_call.clear();
        self.usages()
            .for_each(|usage| *usage = Usage::from_origin(usage.meter));
    }

    /// Makes a suspended call count its own time and sums from now on, because no outer call of
    /// its row does any longer.
    pub fn outlive_recursion(&mut self, edge: &Edge) {
        self.in_outer_call = self.own_flows();
        (self.started, self.is_recursive) = (edge.ticks, false);
    }

    /// Gives the call usages for meters that are younger than it.
    #[inline(always)]
    fn catch_up(&mut self) {
        #[cold]
        fn add_usages(others: &mut Vec<Usage>) {
            others.extend(meters::added().skip(others.len()).map(Usage::from_origin));
        }
        if self.others.len() != meters::added_count() {
            add_usages(&mut self.others);
        }
    }

    /// By meter.
    #[inline]
    fn usages(&mut self) -> impl Iterator<Item = &mut Usage> {
        self.catch_up();
        [&mut self.heap, &mut self.rss]
            .into_iter()
            .chain(&mut self.others)
    }

    /// The current stretch of an exact meter.
    #[inline]
    pub fn running(&mut self, meter: usize) -> &mut Flow {
        let Some(other) = meter.checked_sub(BUILT_IN) else {
            return &mut self.heap.running;
        };
        if other >= self.others.len() {
            self.catch_up();
        }
        &mut self.others[other].running
    }

    /// Everything that the call's own thread or task has done, by meter.
    pub fn own_flows(&mut self) -> Vec<Flow> {
        self.usages().map(|usage| usage.flow()).collect()
    }

    /// The current stretch, by meter.
    pub fn running_flows(&mut self) -> Vec<Flow> {
        self.usages().map(|usage| usage.running).collect()
    }

    /// Adds the current stretch to the call that this one ran inside.
    #[inline(always)]
    pub fn pass_to(&self, outer: &mut Self, charges: u64) {
        if !self.heap.running.is_empty() {
            outer.heap.running.extend(&self.heap.running);
        }
        if self.lull.charges != charges {
            self.pass_others_to(outer);
        }
    }

    #[inline(never)]
    fn pass_others_to(&self, outer: &mut Self) {
        for (other, usage) in self.others.iter().enumerate() {
            if !usage.running.is_empty() {
                outer.running(BUILT_IN + other).extend(&usage.running);
            }
        }
    }

    /// Ends a stretch of an async call.
    pub fn suspend(&mut self, edge: &Edge, lull: Lull) {
        self.has_past = true;
        self.heap.suspend(edge);
        if self.lull != lull {
            self.lull = Lull::default();
            self.rss.suspend(edge);
            self.catch_up();
            self.others.iter_mut().for_each(|usage| usage.suspend(edge));
        }
    }

    pub fn resume(&mut self, edge: &Edge, lull: Lull) {
        if std::mem::replace(&mut self.lull, lull).revision != lull.revision {
            self.rss.start_polled(&RSS, edge);
            self.catch_up();
            let polled = self.others.iter_mut().filter(|it| !it.meter.is_exact());
            polled.for_each(|usage| usage.start(edge));
        }
    }

    /// Adds the call to its row.
    #[inline(always)]
    pub fn finish(&mut self, edge: &Edge, lull: Lull, row: &mut LocalRow) {
        row.stats.calls += 1;
        if !self.is_recursive {
            row.stats.ticks += edge.ticks.saturating_sub(self.started);
        }
        if self.is_recursive | self.has_past | self.shared.is_some() {
            return self.finish_fully(edge, row);
        }
        if !self.finish_idle(&HEAP, &self.heap, edge, row) {
            self.finish_exact(&HEAP, &self.heap, edge, row);
        }
        if self.lull == lull && row.lull == lull && self.label.tags.is_empty() {
            row.stats.repeat_idle_call(edge.ticks);
        } else {
            self.finish_others(edge, lull, row);
        }
    }

    #[inline(never)]
    fn finish_others(&mut self, edge: &Edge, lull: Lull, row: &mut LocalRow) {
        if self.lull == lull {
            row.lull = lull;
            row.stats.start_idle_calls(edge.ticks);
        }
        if self.rss.has_news(&RSS) {
            self.finish_polled(&self.rss, edge, row);
        }
        self.catch_up();
        for usage in &self.others {
            let meter = usage.meter;
            if !meter.is_exact() {
                if usage.has_news(meter) {
                    self.finish_polled(usage, edge, row);
                }
            } else if meter.is_active() && !self.finish_idle(meter, usage, edge, row) {
                self.finish_exact(meter, usage, edge, row);
            }
        }
    }

    /// Most calls leave most spaces alone. False if this one has not.
    #[inline(always)]
    fn finish_idle(&self, meter: &Meter, usage: &Usage, edge: &Edge, row: &mut LocalRow) -> bool {
        let level = usage
            .idle_level(meter)
            .filter(|_| self.label.tags.is_empty());
        level.is_some_and(|level| row.stats.add_idle_call(meter, level, edge.ticks))
    }

    #[inline(always)]
    fn finish_exact(&self, meter: &Meter, usage: &Usage, edge: &Edge, row: &mut LocalRow) {
        if meter.is_active() {
            let call = usage.exact_call(meter, usage.running, edge);
            row.stats.add_exact_call(meter, &call, &self.label);
        }
    }

    #[inline(never)]
    fn finish_polled(&self, usage: &Usage, edge: &Edge, row: &mut LocalRow) {
        if let Some(figures) = usage
            .meter
            .is_active()
            .then(|| usage.polled_figures(edge))
            .flatten()
        {
            row.stats
                .add_call(usage.meter, &figures, self.label.if_any());
        }
    }

    #[inline(never)]
    fn finish_fully(&mut self, edge: &Edge, row: &mut LocalRow) {
        let with_attached = self.shared.take().map(|shared| shared.close());
        self.each_figures(
            edge,
            with_attached.as_deref(),
            |_| Flow::default(),
            |meter, figures, label| row.stats.add_call(meter, figures, label),
        );
    }

    /// Adds the figures so far to `stats`, and leaves the call open. `inner` is what the scopes
    /// still open inside it have done.
    pub fn peek(&mut self, edge: &Edge, inner: impl Fn(usize) -> Flow, stats: &mut Stats) {
        let with_attached = self.shared.as_ref().map(|shared| shared.flows());
        self.each_figures(
            edge,
            with_attached.as_deref(),
            inner,
            |meter, figures, label| {
                stats.add(meter.index, figures, label);
            },
        );
    }

    fn each_figures(
        &mut self,
        edge: &Edge,
        with_attached: Option<&[Flow]>,
        inner: impl Fn(usize) -> Flow,
        mut take: impl FnMut(&Meter, &Figures, Option<&Label>),
    ) {
        self.catch_up();
        let usages = [&self.heap, &self.rss].into_iter().chain(&self.others);
        for usage in usages.filter(|usage| usage.meter.is_active()) {
            let meter = usage.meter;
            let figures = if meter.is_exact() {
                let mut flow = with_attached.map_or_else(
                    || usage.flow(),
                    |flows| flows.get(meter.index).copied().unwrap_or_default(),
                );
                flow.extend(&inner(meter.index));
                Some(usage.exact_call(meter, flow, edge).figures())
            } else {
                usage.polled_figures(edge)
            };
            if let Some(mut figures) = figures {
                if self.is_recursive {
                    figures.memory = without_sums(figures.memory);
                } else if let Some(counted) = self.in_outer_call.get(meter.index) {
                    figures.memory = without(figures.memory, counted);
                }
                take(meter, &figures, self.label.if_any());
            }
        }
    }
}
