//! A meter's level over time, in a bounded number of points that keep the peaks.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::level::State;
use super::{Holder, Meter, Step, live, meters};
use crate::base::{Lock, Padded, clock};
use crate::record::stack::StackId;

const MOST_BUCKETS: usize = 512;
const MOST_HOLDERS: usize = 10;
const MOST_SITES: usize = 24;
/// Up to this many rows are read whenever a point wants them. More may take one part in
/// `TIME_SHARE` of the time, once `FREE_TICKS` are spent, except for a new peak.
const FEW_ROWS: usize = 16;
const TIME_SHARE: u64 = 200;
const FREE_TICKS: u64 = 1 << 20;
/// Holders are read again once the level has risen by one part in this many.
const RISE_PER_READING: i64 = 50;

static WANTED: AtomicBool = AtomicBool::new(false);
/// The clock's ticks at the latest new peak of any exact meter.
static LATEST_PEAK: AtomicU64 = AtomicU64::new(0);

/// Makes every meter keep a log from now on. Call it as internal work.
pub(crate) fn start() {
    let is_first = !WANTED.swap(true, Relaxed);
    // Each log begins with the level as it stands.
    for meter in meters::all().filter(|meter| meter.is_exact()) {
        meter.call_in_credit();
        meter.step(Step::default());
        if is_first && meter.logs_blocks() {
            meter.start_block_log();
        }
    }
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
    pub owners: Arc<Owners>,
}

type SiteKey = (Option<Arc<Holder>>, StackId);

/// Who held the most at one level. Later points may share it, and scale it to theirs.
#[derive(Default)]
pub(crate) struct Owners {
    pub level: i64,
    /// The largest holdings, each by one of its holders.
    pub held: Vec<(Option<Arc<Holder>>, u64)>,
    pub sites: Vec<(SiteKey, u64)>,
}

/// A stretch of time: its highest point and its last.
struct Bucket {
    number: u64,
    high: Point,
    /// The level when the high point's holders were read.
    read_at: i64,
    last: Point,
}

pub(super) struct Log {
    buckets: Vec<Bucket>,
    /// A bucket is 2 to this power ticks wide.
    width: u32,
    /// The latest reading of the owners.
    owners: Option<Arc<Owners>>,
    /// The ticks by which the readings so far are within their share of the time.
    paid_at: u64,
    highest_read: i64,
}

/// The log, and enough of its last bucket that a change which adds nothing needs no lock.
pub(super) struct Series {
    pub log: Lock<Log>,
    bucket_end: AtomicU64,
    bucket_high: AtomicI64,
    changed_at: Padded<AtomicU64>,
}

impl Series {
    pub const fn new() -> Self {
        Self {
            log: Lock::new(Log::EMPTY),
            bucket_end: AtomicU64::new(0),
            bucket_high: AtomicI64::new(0),
            changed_at: Padded(AtomicU64::new(0)),
        }
    }

    pub fn clear(&self) {
        let mut log = self.log.lock();
        *log = Log::EMPTY;
        self.bucket_end.store(0, Relaxed);
    }
}

impl Meter {
    /// The time of the change that is about to be made, if a log is kept.
    #[inline]
    pub(super) fn before_change(&self) -> Option<u64> {
        let (series, ticks) = (&self.series, is_wanted().then(clock::now)?);
        if ticks >= series.bucket_end.load(Relaxed) {
            let mut log = series.log.lock();
            if ticks >= series.bucket_end.load(Relaxed) {
                self.note_last_point(&mut log);
            }
        }
        Some(ticks)
    }

    fn note_last_point(&self, log: &mut Log) {
        if let Some(at) = log.buckets.len().checked_sub(1) {
            let ticks = self.series.changed_at.load(Relaxed);
            let end = self.series.bucket_end.load(Relaxed);
            let ticks = ticks.min(end - 1).max(log.buckets[at].high.ticks);
            log.buckets[at].last = self.point(log, ticks, self.level());
        }
    }

    /// `high` is the highest level since the previous change.
    #[inline(never)]
    pub(super) fn after_change(&self, ticks: u64, to: State, high: i64) {
        let series = &self.series;
        series.changed_at.store(ticks, Relaxed);
        if self.is_exact() && self.peak().sequence == to.sequence {
            LATEST_PEAK.fetch_max(ticks, Relaxed);
        }
        if ticks >= series.bucket_end.load(Relaxed) || high > series.bucket_high.load(Relaxed) {
            self.log_high(ticks, high);
        }
        live::get().inspect(|&section| self.show_level_in(section));
    }

    fn log_high(&self, ticks: u64, high: i64) {
        let mut log = self.series.log.lock();
        let number = ticks >> log.width;
        match log
            .buckets
            .last_mut()
            .filter(|bucket| bucket.number >= number)
        {
            Some(bucket) if high > bucket.high.level => {
                (bucket.high.ticks, bucket.high.level) = (ticks.max(bucket.high.ticks), high);
                if high - bucket.read_at > bucket.read_at / RISE_PER_READING {
                    bucket.read_at = high;
                    let (ticks, at) = (bucket.high.ticks, log.buckets.len() - 1);
                    log.buckets[at].high = self.point(&mut log, ticks, high);
                }
            }
            Some(_) => {}
            None => {
                let point = self.point(&mut log, ticks, high);
                log.buckets.push(Bucket {
                    number,
                    last: point.clone(),
                    high: point,
                    read_at: high,
                });
                log.thin();
            }
        }
        if let Some(bucket) = log.buckets.last() {
            self.series
                .bucket_end
                .store((bucket.number + 1) << log.width, Relaxed);
            self.series.bucket_high.store(bucket.high.level, Relaxed);
        }
    }

    /// A point with the owners as they stand, or as they lately stood.
    fn point(&self, log: &mut Log, ticks: u64, level: i64) -> Point {
        let (started, highest) = (clock::now(), log.highest_read);
        let is_new_peak = level - highest > highest / RISE_PER_READING;
        let may_read = is_new_peak || log.paid_at <= started + FREE_TICKS * TIME_SHARE;
        let owners = log.owners.take().filter(|_| !may_read).unwrap_or_else(|| {
            let (owners, rows) = self.owners(level);
            let cost =
                clock::now().saturating_sub(started) * u64::from(rows > FEW_ROWS && !is_new_peak);
            log.paid_at = log.paid_at.max(started) + cost * TIME_SHARE;
            log.highest_read = highest.max(level);
            Arc::new(owners)
        });
        log.owners = Some(owners.clone());
        Point {
            ticks,
            level,
            owners,
        }
    }

    /// And the number of rows that it took.
    fn owners(&self, level: i64) -> (Owners, usize) {
        let mut by_holdings = FxHashMap::with_capacity_and_hasher(MOST_HOLDERS, FxBuildHasher);
        let mut by_site = FxHashMap::with_capacity_and_hasher(4 * MOST_SITES, FxBuildHasher);
        let mut rows = 0;
        self.each_row(|row| {
            rows += 1;
            let holdings = row.holder.iter().flat_map(|holder| &holder.holdings);
            let key = holdings.fold(0usize, |key, holding| {
                key.rotate_left(17) ^ Arc::as_ptr(holding).addr()
            });
            if row.is_exact() {
                let holder = by_holdings.entry(key);
                holder.or_insert_with(|| (row.holder.clone(), 0)).1 += row.now.bytes;
            }
            if let Some(stack) = row.trace.map(|trace| trace.stack()) {
                let site = by_site.entry((key, stack));
                site.or_insert_with(|| ((row.holder.clone(), stack), 0)).1 +=
                    row.now.weighted_bytes;
            }
        });
        let held = largest(by_holdings.into_values(), MOST_HOLDERS);
        let sites = largest(by_site.into_values(), MOST_SITES);
        (Owners { level, held, sites }, rows)
    }

    /// Every point, in order.
    pub fn logged_points(&self) -> Vec<Point> {
        let mut log = self.series.log.lock();
        log.owners = None;
        self.note_last_point(&mut log);
        let buckets = log.buckets.iter().rev();
        let mut points: Vec<Point> = buckets
            .flat_map(|bucket| [bucket.last.clone(), bucket.high.clone()])
            .collect();
        // Where the two are one moment, the last has the fresher holders.
        points.dedup_by_key(|point| (point.ticks, point.level));
        points.reverse();
        points
    }

    /// The clock's ticks at the highest point of its log.
    pub fn highest_logged_ticks(&self) -> Option<u64> {
        let log = self.series.log.lock();
        let highest = log
            .buckets
            .iter()
            .rev()
            .max_by_key(|bucket| bucket.high.level);
        highest.map(|bucket| bucket.high.ticks)
    }
}

fn largest<T>(sizes: impl Iterator<Item = (T, u64)>, most: usize) -> Vec<(T, u64)> {
    let mut sizes: Vec<_> = sizes.collect();
    if sizes.len() > most {
        sizes.select_nth_unstable_by_key(most, |(_, bytes)| Reverse(*bytes));
        sizes.truncate(most);
    }
    sizes.shrink_to_fit();
    sizes
}

impl Log {
    const EMPTY: Self = Self {
        buckets: Vec::new(),
        width: 12,
        owners: None,
        paid_at: 0,
        highest_read: 0,
    };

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
}
