//! One device that the program uses, and which of its three sources stands for it.
//!
//! The hooks do, from their first allocation and for as long as the pool bears them out. Otherwise
//! the pool does, once it has been used. Otherwise NVML does.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::audit::{Audits, InFlight, Verdict};
use super::driver::{Counter, DeviceHandle, DriverError, Pool, PoolId, Result};
use super::nvml::Figure;
use super::options::options;
use super::pool::{Marks, PoolMarks, PoolReading};
use super::reconcile::{Hooked, Sample};
use super::{devices, known_pools, nvml};
use crate::base::{Lock, Once, clock};
use crate::meter::meters::Fresh;
use crate::meter::{Reading, Spec, meters};
use crate::record::Class;
use crate::source::Source;
use crate::{Precision, Space};

/// Scope edges and the background spend at most one part in this many of the time on NVML, whose
/// list of processes takes milliseconds and holds a lock that the program's own calls need.
const NVML_TIME_SHARE: u64 = 100;
/// How far ahead of that share they may run, in ticks.
const NVML_CREDIT: u64 = 10_000_000_000;

const BY_HOOKS: &str = "every allocation, by hooks on the driver's calls";
const BY_POOL: &str = "the high-water marks of the driver's memory pool";
const BY_NVML: &str = "this process's memory in NVML, context included";

pub(crate) struct Device {
    pub(super) ordinal: u32,
    pub(crate) handle: DeviceHandle,
    pub(super) name: Option<String>,
    pub(super) total_bytes: Option<u64>,
    pub(super) shares_host_memory: bool,
    uuid: Figure<String>,
    pub(super) pool: Source,
    pub(super) nvml: Source,
    pub(super) hooked: Once<Option<Source>>,
    pub(crate) audits: Lock<Audits>,
    /// What the hooks have seen that is in no pool, and the part of that which is managed.
    pub(crate) unpooled_bytes: AtomicU64,
    pub(crate) managed_bytes: AtomicU64,
    /// Allocations that were captured into graphs, and so took no memory then.
    pub(crate) captured: AtomicU64,
    /// Set by the hooks, which know of contexts that the driver does not list.
    has_hooked_context: AtomicBool,
    /// Whether the audits know which pool is the current one.
    knows_pool: AtomicBool,
    nvml_paid_until: AtomicU64,
    latest_nvml_cost: AtomicU64,
    sampled_high: AtomicU64,
    /// Held for a whole reading, since the marks are one for the process.
    pub(super) watch: Lock<Watch>,
    /// Held for a whole reading of NVML, and taken before `watch`.
    pub(super) samples: Lock<Samples>,
}

#[derive(Default)]
pub(super) struct Watch {
    marks: PoolMarks,
    pub failure: Option<DriverError>,
    /// The clock's ticks when the pool last bore the hooks out.
    pub agreed_at: u64,
    /// What the pool held that the hooks did not see, once that has happened.
    pub missed_bytes: Option<u64>,
    /// The current pool, if the program made it.
    own_pool: Option<PoolId>,
    pub has_left_own_pool: bool,
}

#[derive(Default)]
pub(super) struct Samples {
    /// `None` while the device has no context.
    pub latest: Option<Sample>,
    pub highest: Option<Sample>,
}

fn source(ordinal: u32, precision: Precision, method: &'static str) -> Option<Source> {
    let mut spec = Spec::new(Space::cuda(ordinal), Class::Device, precision, method);
    spec.addresses = Some(super::blocks::ADDRESSES);
    spec.placement = super::blocks::placement;
    Source::for_probe(spec)
}

impl Device {
    pub(super) fn new(ordinal: u32, handle: DeviceHandle) -> Option<Self> {
        let precision = if options().no_reset {
            Precision::Sampled
        } else {
            Precision::Watermark
        };
        Some(Self {
            ordinal,
            handle,
            name: handle.name().ok(),
            total_bytes: handle.total_bytes().ok(),
            shares_host_memory: handle.shares_host_memory(),
            uuid: handle.uuid(),
            pool: source(ordinal, precision, BY_POOL)?,
            nvml: source(ordinal, Precision::Sampled, BY_NVML)?,
            hooked: Once::new(),
            audits: Lock::default(),
            unpooled_bytes: AtomicU64::new(0),
            managed_bytes: AtomicU64::new(0),
            captured: AtomicU64::new(0),
            has_hooked_context: AtomicBool::new(false),
            knows_pool: AtomicBool::new(false),
            nvml_paid_until: AtomicU64::new(0),
            latest_nvml_cost: AtomicU64::new(0),
            sampled_high: AtomicU64::new(0),
            watch: Lock::default(),
            samples: Lock::default(),
        })
    }

    /// The hooks' source, for a hook that has just seen an allocation here.
    #[inline]
    pub(crate) fn source_for_hook(&self) -> Option<Source> {
        if !self.has_hooked_context.load(Relaxed) {
            self.has_hooked_context.store(true, Relaxed);
        }
        let known = self.hooked.get().copied();
        known.unwrap_or_else(|| self.start_hooked_meter())
    }

    #[cold]
    fn start_hooked_meter(&self) -> Option<Source> {
        let watch = self.watch.lock();
        self.note_current_pool();
        let start = || source(self.ordinal, Precision::Exact, BY_HOOKS);
        let meter = *self.hooked.get_or_init(start);
        meter?.set_active(watch.missed_bytes.is_none());
        self.pool.set_active(watch.missed_bytes.is_some());
        self.nvml.set_active(false);
        drop(watch);
        crate::meter::probes::refresh_edge_duty();
        meter
    }

    pub(super) fn hooked_meter(&self) -> Option<Source> {
        *self.hooked.get()?
    }

    pub(super) fn is_exact(&self) -> bool {
        self.hooked_meter().is_some_and(|hooked| hooked.is_active())
    }

    fn has_context(&self) -> bool {
        devices::driver().is_some()
            && (self.has_hooked_context.load(Relaxed) || self.handle.has_context())
    }

    /// The current pool, unless asking for it would create it.
    pub(super) fn current_pool(&self) -> Result<Option<Pool>> {
        let exists = known_pools::of(self.handle.raw()).is_some_and(|it| it.may_ask_for_current());
        exists.then(|| self.handle.pool()).transpose()
    }

    /// Call it with `watch` held.
    fn note_current_pool(&self) {
        let pool = self.handle.driver().relaxed(|| self.current_pool());
        if let Ok(pool) = pool {
            self.audits.lock().current = pool.map_or(0, Pool::id);
        }
        self.knows_pool.store(!matches!(pool, Ok(None)), Release);
    }

    /// For a hook that sees the program allocate from a pool: the current one, unless `is_named`.
    #[inline]
    pub(super) fn note_pool_used(&self, is_named: bool) {
        let Some(pools) = known_pools::of(self.handle.raw()) else {
            return;
        };
        if !self.knows_pool.load(Acquire) && (!is_named || pools.may_ask_for_current()) {
            let _watch = self.watch.lock();
            if !is_named {
                pools.note_current_used();
            }
            self.note_current_pool();
        }
    }

    /// Runs a call that may end a context, with no reading under way that could meet it half gone.
    pub(crate) fn while_ending_context<R>(call: impl FnOnce() -> R) -> R {
        for device in devices::known() {
            device.sample(&mut Fresh::default(), Marks::Keep);
        }
        let _watches: Vec<_> = devices::known().map(|device| device.watch.lock()).collect();
        devices::known().for_each(|device| device.has_hooked_context.store(false, Relaxed));
        call()
    }

    /// Runs a call that may replace or destroy a current pool, after a last reading of it.
    pub(crate) fn while_changing_pools<R>(call: impl FnOnce() -> R) -> R {
        let read = |device: &Self| device.read_pool(&mut Fresh::default(), Marks::Reset);
        let devices: Vec<_> = devices::known().filter(|one| read(one).is_some()).collect();
        let _watches: Vec<_> = devices.iter().map(|device| device.watch.lock()).collect();
        let result = call();
        devices.iter().for_each(|device| device.note_current_pool());
        result
    }

    /// Lagging frees have run, and the room that they leave under the ceiling could hide a miss.
    pub(crate) fn after_synchronising() {
        for device in devices::known().filter(|device| device.is_exact()) {
            if device.audits.lock().awaits_frees() {
                device.read_pool(&mut Fresh::default(), Marks::Reset);
            }
        }
    }

    /// One of the pool's counters, for a hook.
    pub(crate) fn pool_counter(&self, counter: Counter) -> Option<u64> {
        let read = || self.current_pool()?.map_or(Ok(0), |it| it.current(counter));
        self.handle.driver().relaxed(read).ok()
    }

    /// What the hooks have seen that is not in the current pool.
    pub(crate) fn outside_pool_bytes(&self) -> u64 {
        self.unpooled_bytes.load(Relaxed) + self.audits.lock().live_elsewhere()
    }

    /// Reads the current pool. `None` means that there is no context.
    pub(super) fn read_pool(&self, fresh: &mut Fresh, marks: Marks) -> Option<Result<PoolReading>> {
        let mut watch = self.watch.lock();
        if !self.has_context() {
            return None;
        }
        let read = || self.read_and_judge(&mut watch, marks);
        let reading = self.handle.driver().relaxed(read);
        watch.failure = reading.err();
        if reading.is_ok() {
            fresh.insert(&self.pool);
        }
        Some(reading)
    }

    fn read_and_judge(&self, watch: &mut Watch, marks: Marks) -> Result<PoolReading> {
        let started = clock::now();
        let pool = match self.current_pool()? {
            Some(current) => self.judge(current, watch, marks, started)?,
            None => {
                let empty = PoolReading::empty();
                self.pool.publish(empty.used, Some(empty.reserved));
                watch.agreed_at = started;
                empty
            }
        };
        if let Some(hooked) = self.hooked_meter().filter(|meter| meter.is_active()) {
            hooked.reserves(pool.reserved.now + self.outside_pool_bytes());
        }
        Ok(pool)
    }

    fn judge(
        &self,
        current: Pool,
        watch: &mut Watch,
        marks: Marks,
        started: u64,
    ) -> Result<PoolReading> {
        let id = current.id();
        let mut audits = self.audits.lock();
        audits.current = id;
        audits.of(id).begin_reading();
        drop(audits);
        let pool = watch.marks.read(current, marks)?;
        let in_flight = InFlight::bytes();
        let verdict = self.audits.lock().of(id).judge(pool.used, in_flight);

        let has_default =
            known_pools::of(self.handle.raw()).is_some_and(|it| it.may_ask_for_default());
        let default = has_default
            .then(|| self.handle.default_pool().ok())
            .flatten();
        let default = default.filter(|default| default.id() != id);
        let whole = default.map_or(pool, |default| pool.with_what_is_left_in(default));
        self.pool.publish(whole.used, Some(whole.reserved));
        let own = (default.is_some() || !has_default).then_some(id);
        let earlier = std::mem::replace(&mut watch.own_pool, own);
        watch.has_left_own_pool |= earlier.is_some_and(|earlier| earlier != id);

        match verdict {
            Verdict::Agrees => watch.agreed_at = started,
            Verdict::TooEarly => {}
            Verdict::Missed(bytes) => {
                watch.missed_bytes.get_or_insert(bytes);
                self.stand_on_pool();
            }
        }
        Ok(pool)
    }

    /// The pool has been used, and not only through the hooks.
    fn stand_on_pool(&self) {
        if !self.pool.is_active() {
            self.hooked_meter().inspect(|meter| meter.set_active(false));
            self.nvml.set_active(false);
            self.pool.set_active(true);
            crate::meter::probes::refresh_edge_duty();
        }
    }

    /// Reads the pool and NVML as of one moment.
    pub(super) fn sample(&self, fresh: &mut Fresh, marks: Marks) {
        let mut samples = self.samples.lock();
        samples.latest = self.steady_sample(fresh, marks);
        let Some(sample) = samples.latest.clone() else {
            return;
        };
        if let Ok(process) = sample.nvml.process {
            self.nvml.publish(Reading::of(process), None);
            fresh.insert(&self.nvml);
            let _no_other_choice_meanwhile = self.watch.lock();
            self.nvml
                .set_active(!self.pool.is_active() && self.hooked_meter().is_none());
        }
        let highest = samples.highest.as_ref().map(Sample::size);
        if sample.is_steady && Some(sample.size()) > highest {
            samples.highest = Some(sample);
        }
    }

    /// Whether live memory is a tenth above where this last said so.
    pub(super) fn is_new_high(&self, pool_used: u64) -> bool {
        let live = pool_used + self.outside_pool_bytes();
        let raise = |high| (live > high + high / 10).then_some(live);
        let raised = self.sampled_high.fetch_update(Relaxed, Relaxed, raise);
        raised.is_ok()
    }

    /// Tries a few times for a sample during which the device's reserved memory stood still.
    fn steady_sample(&self, fresh: &mut Fresh, marks: Marks) -> Option<Sample> {
        let cache = || {
            let meter = meters::cache_within(self.pool.spec.space)?;
            let live = meter.level().max(0).unsigned_abs();
            Some((meter.spec.cache?, live, meter.reserved()?))
        };
        let held = |pool: &Result<PoolReading>| {
            let in_cache = cache().map(|(.., reserved)| reserved);
            let in_pool = pool.ok().map(|pool| pool.reserved.now);
            (in_cache, in_pool, self.outside_pool_bytes())
        };
        let mut before = held(&self.read_pool(fresh, marks)?);
        for tries_left in (0..3).rev() {
            let nvml = nvml::read(&self.uuid);
            let pool = self.read_pool(fresh, marks)?;
            let is_steady =
                std::mem::replace(&mut before, held(&pool)) == before && InFlight::bytes() == 0;
            if is_steady || tries_left == 0 {
                let used = pool.map_or(0, |pool| pool.used.now);
                return Some(Sample {
                    pool,
                    hooked: self.hooked_meter().map(|_| self.hooked_now(used)),
                    cache: cache(),
                    nvml,
                    is_steady,
                });
            }
        }
        None
    }

    fn hooked_now(&self, pool_used: u64) -> Hooked {
        let (outside, managed) = (self.outside_pool_bytes(), self.managed_bytes.load(Relaxed));
        let mut audits = self.audits.lock();
        let current = audits.current;
        let audit = audits.of(current);
        Hooked {
            in_pool: audit.live_bytes,
            outside: outside.saturating_sub(managed),
            managed,
            missed: self.pool.is_active().then(|| audit.unexplained(pool_used)),
        }
    }

    pub(super) fn at_edge(&self, fresh: &mut Fresh) {
        if self.is_exact() || self.read_pool(fresh, Marks::Reset).is_none() || self.pool.is_active()
        {
            return;
        }
        // NVML is all there is. Edges read it while they can afford to, and the background does.
        if self.can_afford_nvml() && nvml::library().is_ok() {
            self.sample_on_budget(fresh, Marks::Reset);
        }
    }

    pub(super) fn can_afford_nvml(&self) -> bool {
        self.nvml_paid_until.load(Relaxed) < clock::now() + NVML_CREDIT
    }

    pub(super) fn sample_on_budget(&self, fresh: &mut Fresh, marks: Marks) {
        let started = clock::now();
        self.sample(fresh, marks);
        let cost = clock::now().saturating_sub(started);
        // One slow reading may only have loaded NVML, or waited for a processor.
        let cost = cost.min(self.latest_nvml_cost.swap(cost, Relaxed));
        let pay = |paid_until: u64| Some(paid_until.max(started) + cost * NVML_TIME_SHARE);
        let _ = self.nvml_paid_until.fetch_update(Relaxed, Relaxed, pay);
    }

    pub(super) fn wait_for_readers(&self) {
        drop((self.samples.lock(), self.watch.lock()));
    }
}
