//! What one call has seen of one meter.

use super::stats::{ExactCall, Figures};
use crate::base::{Flow, MAX_DRIFT_BYTES, Tally};
use crate::meter::probes::Edge;
use crate::meter::{Highs, Mark, Meter};
use crate::record::{Memory, Precision};

#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub meter: &'static Meter,
    /// What has happened since the call was last put on a stack. Exact meters only.
    pub running: Flow,
    /// Its earlier stretches. Only an async call has more than one.
    settled: Flow,
    /// The call's entry for an exact meter; the start of the current stretch for a polled one.
    mark: Mark,
    /// How a polled meter has measured the call, once it has.
    polled: Option<(Precision, Highs)>,
}

impl Usage {
    /// The usage of a call that is older than the meter.
    pub fn from_origin(meter: &'static Meter) -> Self {
        Self {
            meter,
            running: Flow::default(),
            settled: Flow::default(),
            mark: meter.mark_of_origin(),
            polled: None,
        }
    }

    /// Starts a call, on a usage that has no earlier stretches.
    #[inline(always)]
    pub fn start(&mut self, edge: &Edge) {
        let meter = self.meter;
        if meter.is_exact() {
            self.start_exact(meter, meter.spec.tally.and_then(crate::base::tally));
        } else {
            self.start_polled(meter, edge);
        }
    }

    /// These two are told the meter again, so that the built-in ones are constants.
    #[inline(always)]
    pub fn start_exact(&mut self, meter: &Meter, tally: Option<&Tally>) {
        self.running = Flow::default();
        self.mark = meter.mark(true);
        // What this thread has not yet added to the process's level.
        self.mark.level += tally.map_or(0, Tally::drift);
    }

    #[inline(always)]
    pub fn start_polled(&mut self, meter: &Meter, edge: &Edge) {
        self.mark = meter.mark_polled(edge.fresh.contains(meter));
    }

    #[inline]
    pub fn flow(&self) -> Flow {
        let mut flow = self.settled;
        flow.extend(&self.running);
        flow
    }

    /// Ends a stretch.
    #[inline]
    pub fn suspend(&mut self, edge: &Edge) {
        if self.meter.is_exact() {
            if !self.running.is_empty() {
                self.settled.extend(&std::mem::take(&mut self.running));
            }
        } else if self.has_news(self.meter) {
            self.observe(edge);
        }
    }

    /// Whether the meter has changed since the mark.
    #[inline(always)]
    pub fn has_news(&self, meter: &Meter) -> bool {
        meter.has_changed_since(&self.mark)
    }

    /// The level of an exact meter, if neither the call nor anyone else has moved it.
    #[inline(always)]
    pub fn idle_level(&self, meter: &Meter) -> Option<i64> {
        (self.running.is_empty() && !self.has_news(meter)).then_some(self.mark.level)
    }

    /// Ends a stretch of a polled meter.
    fn observe(&mut self, edge: &Edge) {
        let meter = self.meter;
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

    /// The figures of a polled meter up to `edge`, if it has measured the call.
    pub fn polled_figures(mut self, edge: &Edge) -> Option<Figures> {
        self.observe(edge);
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

    /// The call's figures in an exact meter, where it did `flow`.
    #[inline(always)]
    pub fn exact_call(&self, meter: &Meter, flow: Flow, edge: &Edge) -> ExactCall {
        let highs = if self.has_news(meter) {
            meter.highs_since(&self.mark)
        } else {
            Highs {
                level: self.mark.level,
                ..Highs::default()
            }
        };
        let mut rise = highs.level - self.mark.level;
        // The process's heap level lags by a thread's drift and credit, and the call's own peak does not.
        let lag = 2 * MAX_DRIFT_BYTES + i64::from(self.mark.credit);
        if meter.spec.tally.is_some() && (rise..=rise + lag).contains(&flow.peak) {
            rise = flow.peak;
        }
        ExactCall {
            flow,
            highs: Highs {
                level: (self.mark.level + rise).max(rise),
                ..highs
            },
            process_rise_bytes: rise.unsigned_abs(),
            exit: edge.ticks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Reading;
    use crate::meter::meters::Fresh;
    use crate::meter::tests::{meter, shift, tallied};

    fn edge(just_read: Option<&Meter>) -> Edge {
        let mut fresh = Fresh::default();
        just_read.inspect(|meter| fresh.insert(meter));
        Edge {
            ticks: 0,
            fresh,
            ..Edge::now()
        }
    }

    #[test]
    fn polls_add_up_to_their_highest_levels_and_their_weakest_precision() {
        let meter = &*Box::leak(Box::new(meter(Precision::Watermark)));
        let mut usage = Usage::from_origin(meter);
        for (start, high, end, is_fresh) in
            [(0, 20, 10, true), (500, 600, 530, false), (5, 9, 6, true)]
        {
            meter.publish(Reading::of(start), None);
            usage.start(&edge(Some(meter)));
            meter.publish(Reading { now: end, high }, Some(Reading::of(2 * high)));
            usage.suspend(&edge(is_fresh.then_some(meter)));
        }
        usage.start(&edge(Some(meter)));
        let figures = usage.polled_figures(&edge(Some(meter))).unwrap();
        let memory = figures.memory;
        assert_eq!(
            (memory.precision, memory.peak_bytes, memory.net_bytes),
            (Precision::Sampled, 110, 41)
        );
        assert_eq!(
            (memory.process_peak_bytes, memory.reserved_peak_bytes),
            (600, Some(1200))
        );
        assert_eq!(figures.peak_sequence, 4, "the fourth reading had the peak");
    }

    #[test]
    fn a_calls_own_peak_stands_for_the_process_only_within_the_drift() {
        let meter = &*Box::leak(Box::new(tallied()));
        shift(meter, 0, 1000);
        let mut usage = Usage::from_origin(meter);
        usage.start_exact(meter, None);
        let process = |own_peak| {
            let call = usage.exact_call(meter, Flow::of_alloc(own_peak), &edge(None));
            (call.process_rise_bytes, call.highs.level)
        };
        assert_eq!(process(10), (10, 1010));
        shift(meter, 0, 5000);
        assert_eq!(process(10), (5000, 6000));
        assert_eq!(process(5000 + 65_536), (70_536, 71_536));
        assert_eq!(process(5000 + 65_537), (5000, 6000));
    }
}
