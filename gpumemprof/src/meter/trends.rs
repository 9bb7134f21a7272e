//! The series of each reconciliation term over the run.

use super::probes::Description;
use crate::base::{Lock, clock, fork};
use crate::record::Space;

const MOST_POINTS: usize = 48;
/// The other terms are other processes' doing or the profiler's, or have a space of their own.
const WATCHED: [&str; 9] = [
    "live",
    "missed",
    "pool_slack",
    "outside_pool",
    "context",
    "native",
    "allocator_slack",
    "mapped",
    "rest",
];

static TRENDS: Lock<Vec<Trend>> = Lock::new(Vec::new());

/// One term's lowest level in each of a bounded number of equal stretches.
#[derive(Clone)]
pub(crate) struct Trend {
    pub space: String,
    pub key: String,
    pub label: String,
    /// The clock's ticks at the start of the stretch, and the level.
    pub points: Vec<(u64, i64)>,
    readings_per_point: u64,
    readings_in_last: u64,
}

impl Trend {
    fn add(&mut self, ticks: u64, bytes: i64) {
        if let Some((_, lowest)) = self
            .points
            .last_mut()
            .filter(|_| self.readings_in_last < self.readings_per_point)
        {
            *lowest = bytes.min(*lowest);
            self.readings_in_last += 1;
            return;
        }
        if self.points.len() == MOST_POINTS {
            self.points = self
                .points
                .chunks_exact(2)
                .map(|pair| (pair[0].0, pair[0].1.min(pair[1].1)))
                .collect();
            self.readings_per_point *= 2;
        }
        self.points.push((ticks, bytes));
        self.readings_in_last = 1;
    }
}

pub(super) fn record(sources: &[Description]) {
    let (ticks, mut trends) = (clock::now(), TRENDS.lock());
    for space in sources.iter().map(|source| &source.summary) {
        let terms = space
            .reconciliation
            .iter()
            .filter(|terms| terms.is_current())
            .flat_map(|reconciliation| &reconciliation.terms);
        let terms = terms
            .filter(|term| WATCHED.contains(&&*term.key))
            .map(|term| (&*term.key, &*term.label, term.bytes));
        // A space with no reconciliation still has a level, and perhaps a reserve.
        let (live, reserved) = (
            space.live_bytes.map(u64::cast_signed),
            space.reserved_bytes.map(u64::cast_signed),
        );
        let plain = [
            ("live", "the level", live),
            (
                "pool_slack",
                "slack: reserved, not in use",
                reserved.zip(live).map(|(reserved, live)| reserved - live),
            ),
        ];
        let has_plain = space.reconciliation.is_none() && !space.is(Space::HEAP);
        for (key, label, bytes) in terms.chain(plain.into_iter().filter(|_| has_plain)) {
            let Some(bytes) = bytes else { continue };
            let at = trends
                .iter()
                .position(|trend| trend.space == space.name && trend.key == key)
                .unwrap_or_else(|| {
                    trends.push(Trend {
                        space: space.name.clone(),
                        key: key.into(),
                        label: String::new(),
                        points: Vec::new(),
                        readings_per_point: 1,
                        readings_in_last: 0,
                    });
                    trends.len() - 1
                });
            label.clone_into(&mut trends[at].label);
            trends[at].add(ticks, bytes);
        }
    }
}

pub(crate) fn all() -> Vec<Trend> {
    TRENDS.lock().clone()
}

pub(crate) fn clear() {
    TRENDS.lock().clear();
}

fork::keep!(Lists, TRENDS);
