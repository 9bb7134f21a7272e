//! A meter's level over time, in a bounded number of points that keep the peaks.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::clock;
use super::ledger::{Ledger, Owner};

const MOST_BUCKETS: usize = 512;
const MOST_HOLDERS: usize = 10;
/// Holders are read again once the level has risen by one part in this many.
const RISE_PER_READING: i64 = 50;

static WANTED: AtomicBool = AtomicBool::new(false);
/// The clock's ticks at the latest new peak of any exact meter.
static LATEST_PEAK: AtomicU64 = AtomicU64::new(0);

/// Makes every meter keep a log from now on.
pub(crate) fn start() {
    WANTED.store(true, Relaxed);
}

#[inline]
pub(crate) fn is_wanted() -> bool {
    WANTED.load(Relaxed)
}

#[inline]
pub(crate) fn latest_peak() -> u64 {
    LATEST_PEAK.load(Relaxed)
}

#[derive(Clone)]
pub(crate) struct Point {
    pub ticks: u64,
    pub level: i64,
    /// The largest families, each by one of its owners.
    pub held: Vec<(Option<Arc<dyn Owner>>, u64)>,
}

/// A stretch of time: its highest point and its last.
struct Bucket {
    number: u64,
    high: Point,
    /// The level when the high point's holders were read.
    read_at: i64,
    last: Point,
}

pub(super) struct LevelLog {
    buckets: Vec<Bucket>,
    /// A bucket is 2 to this power ticks wide.
    width: u32,
    /// The time of the change that is being made.
    now: u64,
}

fn largest_holders(ledger: &Ledger) -> Vec<(Option<Arc<dyn Owner>>, u64)> {
    let mut families = FxHashMap::default();
    for (origin, now, _) in ledger.holders().filter(|(_, now, _)| now.bytes > 0) {
        let owner = origin.owner.as_ref();
        families
            .entry(owner.map_or(0, |owner| owner.family()))
            .or_insert((owner, 0u64))
            .1 += now.bytes;
    }
    let mut largest: Vec<_> = families.into_values().collect();
    largest.sort_unstable_by_key(|(_, bytes)| Reverse(*bytes));
    largest
        .iter()
        .take(MOST_HOLDERS)
        .map(|(owner, bytes)| (owner.cloned(), *bytes))
        .collect()
}

impl LevelLog {
    pub const fn new() -> Self {
        Self {
            buckets: Vec::new(),
            width: 12,
            now: 0,
        }
    }

    /// Call it while the ledger is still as the previous change left it.
    pub fn before_change(&mut self, ledger: &Ledger) {
        self.now = clock::now().max(self.now);
        if let Some(ended) = self
            .buckets
            .last_mut()
            .filter(|bucket| bucket.number != self.now >> self.width)
        {
            ended.last.held = largest_holders(ledger);
        }
    }

    /// `high` is the highest level since the previous change.
    pub fn after_change(&mut self, level: i64, high: i64, ledger: &Ledger, is_exact_peak: bool) {
        let (ticks, number) = (self.now, self.now >> self.width);
        if is_exact_peak {
            LATEST_PEAK.fetch_max(ticks, Relaxed);
        }
        let last = Point {
            ticks,
            level,
            held: Vec::new(),
        };
        let Some(bucket) = self
            .buckets
            .last_mut()
            .filter(|bucket| bucket.number == number)
        else {
            let point = Point {
                ticks,
                level: high,
                held: largest_holders(ledger),
            };
            self.buckets.push(Bucket {
                number,
                high: point,
                read_at: high,
                last,
            });
            return self.thin();
        };
        bucket.last = last;
        if high > bucket.high.level {
            (bucket.high.ticks, bucket.high.level) = (ticks, high);
            if high - bucket.read_at > bucket.read_at / RISE_PER_READING {
                (bucket.high.held, bucket.read_at) = (largest_holders(ledger), high);
            }
        }
    }

    fn thin(&mut self) {
        while self.buckets.len() > MOST_BUCKETS {
            self.width += 1;
            self.buckets
                .iter_mut()
                .for_each(|bucket| bucket.number >>= 1);
            self.buckets.dedup_by(|later, earlier| {
                let is_same = later.number == earlier.number;
                if is_same {
                    std::mem::swap(&mut earlier.last, &mut later.last);
                    if later.high.level > earlier.high.level {
                        std::mem::swap(&mut earlier.high, &mut later.high);
                        earlier.read_at = later.read_at;
                    }
                }
                is_same
            });
        }
    }

    /// Every point, in order.
    pub fn points(&self, ledger: &Ledger) -> Vec<Point> {
        let mut points: Vec<Point> = self
            .buckets
            .iter()
            .flat_map(|bucket| [bucket.high.clone(), bucket.last.clone()])
            .collect();
        if let Some(last) = points.last_mut() {
            last.held = largest_holders(ledger);
        }
        // Where the two are one moment, the last has the fresher holders.
        points.reverse();
        points.dedup_by_key(|point| (point.ticks, point.level));
        points.reverse();
        points
    }

    pub fn highest_ticks(&self) -> Option<u64> {
        self.buckets
            .iter()
            .rev()
            .max_by_key(|bucket| bucket.high.level)
            .map(|bucket| bucket.high.ticks)
    }
}
