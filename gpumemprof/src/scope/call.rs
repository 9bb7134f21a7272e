//! One call of a scope, from its entry to its figures.

use std::sync::Arc;

use gpumemprof_cpu::{Flow, MAX_DRIFT_BYTES};

use super::book::BookRow;
use super::shared::SharedCall;
use super::stats::{Figures, Label, Stats};
use crate::probe::meter::{Highs, Mark, Meter};
use crate::probe::meters::{self, BUILT_IN, HEAP, RSS};
use crate::probe::poll::Edge;
use crate::record::{Memory, Precision};

/// What a call has seen of one meter.
#[derive(Clone, Copy)]
struct Track {
    /// What has happened since the call was last put on a stack. Exact meters only.
    running: Flow,
    /// Its earlier stretches. Only an async call has more than one.
    settled: Flow,
    /// The call's entry for an exact meter; the start of the current stretch for a polled one.
    mark: Mark,
    /// How a polled meter has measured the call, once it has.
    polled: Option<(Precision, Highs)>,
}

impl Track {
    #[inline]
    fn from(mark: Mark) -> Self {
        Self {
            running: Flow::default(),
            settled: Flow::default(),
            mark,
            polled: None,
        }
    }

    #[inline]
    fn flow(&self) -> Flow {
        let mut flow = self.settled;
        flow.extend(&self.running);
        flow
    }

    /// Ends a stretch of a polled meter.
    #[inline]
    fn observe(&mut self, meter: &Meter, edge: &Edge) {
        let Some(seen) = meter.observe(&self.mark, edge.fresh.contains(meter)) else {
            return;
        };
        self.settled.extend(&Flow::of_levels(
            seen.end - seen.start,
            seen.highs.level - seen.start,
        ));
        let (precision, highs) = self.polled.get_or_insert((seen.precision, seen.highs));
        *precision = seen.precision.max(*precision);
        *highs = Highs {
            level: highs.level.max(seen.highs.level),
            reserved: highs.reserved.max(seen.highs.reserved),
            peak_sequence: highs.peak_sequence.max(seen.highs.peak_sequence),
        };
    }

    #[inline]
    fn polled_figures(&self, edge: &Edge) -> Option<Figures> {
        let (precision, highs) = self.polled?;
        let peak = self.settled.peak.unsigned_abs();
        let memory = Memory {
            precision,
            peak_bytes: peak,
            net_bytes: self.settled.net(),
            allocated_bytes: None,
            freed_bytes: None,
            allocations: None,
            process_peak_bytes: highs.level.max(0).unsigned_abs(),
            process_rise_bytes: peak,
            reserved_peak_bytes: highs.reserved,
        };
        Some(Figures {
            memory,
            last_exit: edge.ticks,
            peak_sequence: highs.peak_sequence,
        })
    }

    #[inline]
    fn exact_figures(&self, meter: &Meter, flow: &Flow, edge: &Edge) -> Figures {
        let unchanged = Highs {
            level: self.mark.level,
            ..Highs::default()
        };
        let highs = if meter.has_changed_since(&self.mark) {
            meter.highs_since(&self.mark)
        } else {
            unchanged
        };
        let mut rise = highs.level - self.mark.level;
        // The process's heap level lags by a thread's drift, and the call's own peak does not.
        if meter.lane().is_some() && (rise..=rise + 2 * MAX_DRIFT_BYTES).contains(&flow.peak) {
            rise = flow.peak;
        }
        let memory = Memory {
            process_peak_bytes: (self.mark.level + rise).max(rise).unsigned_abs(),
            process_rise_bytes: rise.unsigned_abs(),
            reserved_peak_bytes: highs.reserved,
            ..memory_of(flow)
        };
        Figures {
            memory,
            last_exit: edge.ticks,
            peak_sequence: highs.peak_sequence,
        }
    }
}

/// A flow's figures, without those of the process.
#[inline]
pub(super) fn memory_of(flow: &Flow) -> Memory {
    Memory {
        precision: Precision::Exact,
        peak_bytes: flow.peak.unsigned_abs(),
        net_bytes: flow.net(),
        allocated_bytes: Some(flow.allocated),
        freed_bytes: Some(flow.freed),
        allocations: Some(flow.allocations),
        process_peak_bytes: 0,
        process_rise_bytes: 0,
        reserved_peak_bytes: None,
    }
}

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

/// An open call. Frames reuse theirs, so that entering a scope allocates nothing.
pub(super) struct Call {
    started: u64,
    /// Whether its parent is a call of the same row.
    pub is_recursive: bool,
    /// What it did while it was recursive, by meter, if it is no longer.
    in_outer_call: Vec<Flow>,
    heap: Track,
    rss: Track,
    /// The tracks of the added meters.
    others: Vec<Track>,
    /// Present once other threads may attach.
    pub shared: Option<Arc<SharedCall>>,
    pub label: Label,
}

impl Default for Call {
    fn default() -> Self {
        Self {
            started: 0,
            is_recursive: false,
            in_outer_call: Vec::new(),
            heap: Track::from(HEAP.mark_of_origin()),
            rss: Track::from(RSS.mark_of_origin()),
            others: Vec::new(),
            shared: None,
            label: Label::default(),
        }
    }
}

impl Call {
    /// Starts the call. `drift` is what this thread has not yet added to the heap's level.
    #[inline]
    pub fn start(&mut self, edge: &Edge, drift: i64, is_recursive: bool) {
        self.started = edge.ticks;
        self.is_recursive = is_recursive;
        self.in_outer_call.clear();
        self.heap = Track::from(HEAP.mark(true));
        self.heap.mark.level += drift;
        self.rss = Track::from(RSS.mark(edge.fresh.contains(&RSS)));
        self.others.clear();
        self.label.clear();
        if meters::any_added() {
            self.start_others(edge);
        }
    }

    #[inline(never)]
    fn start_others(&mut self, edge: &Edge) {
        self.others.extend(meters::added().map(|meter| {
            let mut mark = meter.mark(edge.fresh.contains(meter));
            mark.level += meter
                .lane()
                .and_then(gpumemprof_cpu::tally)
                .map_or(0, gpumemprof_cpu::Tally::drift);
            Track::from(mark)
        }));
    }

    /// Makes a suspended call count its own time and sums from now on, because no outer call of
    /// its row does any longer.
    pub fn outlive_recursion(&mut self, edge: &Edge) {
        self.in_outer_call = self.own_flows();
        (self.started, self.is_recursive) = (edge.ticks, false);
    }

    /// Gives the call tracks for meters that are younger than it.
    fn catch_up(&mut self) {
        let younger = meters::added().skip(self.others.len());
        self.others
            .extend(younger.map(|meter| Track::from(meter.mark_of_origin())));
    }

    fn tracks(&mut self) -> impl Iterator<Item = (&'static Meter, &mut Track)> {
        self.catch_up();
        meters::all().zip(
            [&mut self.heap, &mut self.rss]
                .into_iter()
                .chain(&mut self.others),
        )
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
        self.tracks().map(|(_, track)| track.flow()).collect()
    }

    /// The current stretch, by meter.
    pub fn running_flows(&mut self) -> Vec<Flow> {
        self.tracks().map(|(_, track)| track.running).collect()
    }

    /// Adds the current stretch to the call that this one ran inside.
    #[inline]
    pub fn pass_to(&self, outer: &mut Self) {
        outer.heap.running.extend(&self.heap.running);
        for (other, track) in self.others.iter().enumerate() {
            if !track.running.is_empty() {
                outer.running(BUILT_IN + other).extend(&track.running);
            }
        }
    }

    /// Ends a stretch of an async call.
    pub fn suspend(&mut self, edge: &Edge) {
        for (meter, track) in self.tracks() {
            if meter.is_exact() {
                track.settled.extend(&std::mem::take(&mut track.running));
            } else {
                track.observe(meter, edge);
            }
        }
    }

    pub fn resume(&mut self, edge: &Edge) {
        for (meter, track) in self.tracks().filter(|(meter, _)| !meter.is_exact()) {
            track.mark = meter.mark(edge.fresh.contains(meter));
        }
    }

    /// Adds the call to its row.
    #[inline]
    pub fn finish(&mut self, edge: &Edge, row: &mut BookRow) {
        row.stats.calls += 1;
        if !self.is_recursive {
            row.stats.ticks += edge.ticks.saturating_sub(self.started);
        }
        let is_plain = !self.is_recursive
            && self.in_outer_call.is_empty()
            && self.shared.is_none()
            && self.label.is_empty();
        let is_heap_only = !meters::any_added()
            && !RSS.has_changed_since(&self.rss.mark)
            && self.rss.polled.is_none();
        if !is_plain || !is_heap_only {
            self.finish_fully(edge, row);
        } else if HEAP.is_active() {
            row.stats.add_call(
                &HEAP,
                &self.heap.exact_figures(&HEAP, &self.heap.flow(), edge),
                None,
                &row.node.holding,
            );
        }
    }

    #[inline(never)]
    fn finish_fully(&mut self, edge: &Edge, row: &mut BookRow) {
        let with_attached = self.shared.take().map(|shared| shared.close());
        self.each_figures(
            edge,
            with_attached.as_deref(),
            |_| Flow::default(),
            |meter, figures, label| row.stats.add_call(meter, figures, label, &row.node.holding),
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
        let tracks = meters::all().zip([&self.heap, &self.rss].into_iter().chain(&self.others));
        for (meter, track) in tracks.filter(|(meter, _)| meter.is_active()) {
            let figures = if meter.is_exact() {
                let mut flow = with_attached.map_or_else(
                    || track.flow(),
                    |flows| flows.get(meter.index).copied().unwrap_or_default(),
                );
                flow.extend(&inner(meter.index));
                Some(track.exact_figures(meter, &flow, edge))
            } else {
                let mut track = *track;
                track.observe(meter, edge);
                track.polled_figures(edge)
            };
            if let Some(mut figures) = figures {
                if self.is_recursive {
                    figures.memory = without_sums(figures.memory);
                } else if let Some(counted) = self.in_outer_call.get(meter.index) {
                    figures.memory = without(figures.memory, counted);
                }
                take(
                    meter,
                    &figures,
                    Some(&self.label).filter(|label| !label.is_empty()),
                );
            }
        }
    }
}
