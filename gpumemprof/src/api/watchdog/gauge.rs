//! Reading a watchdog's target: its use now, its highest since the last look, and its limit.

use crate::base::internal;
use crate::meter::{Mark, Meter, meters, probes};
use crate::source::rss::cgroup;
use crate::source::rss::cgroup::HostLimit;
use crate::source::{cuda, vulkan};
use crate::{Profiler, Space};

const NO_HOST_LIMIT: &str = "the system does not tell the host's limit; \
                             give one with `Watchdog::on_space(Space::RSS, limit)`";

#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    /// One ordinal, or all.
    Devices(Option<u32>),
    Host,
    Space(Space, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Use {
    pub now: u64,
    pub peak: u64,
    pub limit: u64,
    pub includes_others: bool,
}

/// One device or space, or the host, at one look.
#[derive(Clone, Copy)]
pub(super) struct Look {
    pub space: Option<Space>,
    pub seen: Result<Use, &'static str>,
}

/// A meter between two looks.
#[derive(Clone, Copy)]
struct Watch {
    mark: Mark,
    level: i64,
    high: i64,
    reserved: i64,
    reserved_high: i64,
    /// What was in use beyond this meter's part, at the last look that could tell.
    rest: Option<i64>,
}

impl Watch {
    fn from(mark: Mark) -> Self {
        Self {
            mark,
            level: 0,
            high: 0,
            reserved: 0,
            reserved_high: 0,
            rest: None,
        }
    }

    /// The rest is known only at looks, so the lower of the two on either side is taken.
    fn rest_between_looks(&mut self, rest_now: Option<i64>) -> i64 {
        let rest = self.rest.into_iter().chain(rest_now).min();
        self.rest = rest_now.or(self.rest);
        rest.unwrap_or(0)
    }
}

fn bytes(level: i64) -> u64 {
    level.max(0).unsigned_abs()
}

/// Its vectors are the profiler's own memory.
pub(super) struct Gauge {
    target: Target,
    /// By meter.
    watches: Vec<Watch>,
    looks: Vec<Look>,
}

impl Gauge {
    /// A gauge that sees all that happens from now on, or why the target can never be read.
    pub fn open(target: Target) -> Result<Self, String> {
        if let Target::Space(space, _) = target {
            can_watch(space)?;
        }
        let mut gauge = Self {
            target,
            watches: Vec::new(),
            looks: Vec::new(),
        };
        {
            let _own = internal();
            probes::start();
        }
        // This first look moves the marks past all that came before.
        match gauge.look() {
            [Look { seen: Err(why), .. }, ..] => Err((*why).into()),
            _ => Ok(gauge),
        }
    }

    pub fn look(&mut self) -> &[Look] {
        let _own = internal();
        crate::base::apart::serve_this_thread();
        probes::everything();
        self.advance();
        self.looks.clear();
        let (space, can_watch) = match self.target {
            Target::Devices(ordinal) => (ordinal.map(Space::cuda), can_watch_gpu(ordinal)),
            Target::Space(space, _) if space.ordinal().is_some() || space == Space::PINNED => {
                (Some(space), can_watch_gpu(space.ordinal()))
            }
            _ => (None, Ok(())),
        };
        if let Err(why) = can_watch {
            self.looks.push(Look {
                space,
                seen: Err(why),
            });
            return &self.looks;
        }
        match self.target {
            Target::Devices(ordinal) => self.look_at_devices(ordinal.map(Space::cuda)),
            Target::Host => self.look_at_host(),
            Target::Space(space, limit) => self.look_at_space(space, limit),
        }
        &self.looks
    }

    fn advance(&mut self) {
        for meter in meters::all() {
            if meter.index == self.watches.len() {
                self.watches.push(Watch::from(meter.mark_of_origin()));
            }
            let watch = &mut self.watches[meter.index];
            let highs = meter.advance(&mut watch.mark);
            (watch.level, watch.high) = (watch.mark.level, highs.level);
            watch.reserved = meter.reserved().unwrap_or(0).cast_signed();
            watch.reserved_high = highs.reserved.map_or(watch.reserved, u64::cast_signed);
        }
    }

    /// The watch of the meter that stands for `space`, once there is one.
    fn watch(&self, space: Space) -> Option<Watch> {
        let stands = |meter: &&Meter| meter.spec.space == space && meter.is_active();
        let meter = meters::all()
            .filter(stands)
            .min_by_key(|meter| meter.spec.precision)?;
        self.watches.get(meter.index).copied()
    }

    fn look_at_space(&mut self, space: Space, limit: u64) {
        let look = self.watch(space).map(|watch| Look {
            space: Some(space),
            seen: Ok(Use {
                now: bytes(watch.level),
                peak: bytes(watch.high),
                limit,
                includes_others: false,
            }),
        });
        self.looks.extend(look);
    }

    fn look_at_host(&mut self) {
        let fall = |space| {
            self.watch(space)
                .map_or(0, |watch| watch.high - watch.level)
        };
        let freed = fall(Space::HEAP).saturating_add(fall(Space::NATIVE));
        let rss = &mut self.watches[meters::RSS.index];
        let seen = cgroup::read()
            .ok_or(NO_HOST_LIMIT)
            .map(|host| host_use(host, rss, freed));
        self.looks.push(Look { space: None, seen });
    }

    fn look_at_devices(&mut self, only: Option<Space>) {
        for (space, fill) in cuda::fills().chain(vulkan::fills()) {
            if only.is_some_and(|only| only != space) {
                continue;
            }
            let seen = fill.map(|fill| {
                let watch = fill
                    .meter
                    .and_then(|meter| self.watches.get_mut(meter.index));
                // The meter may be newer than the sample, and a rise that only it has seen is no
                // spike that has passed.
                let [now, peak] = watch.map_or([0; 2], |watch| {
                    let rest = watch.rest_between_looks(fill.beyond_meter);
                    [
                        watch.level.max(watch.reserved),
                        watch.high.max(watch.reserved_high),
                    ]
                    .map(|part| bytes(part.saturating_add(rest)))
                });
                Use {
                    now: now.min(fill.total).max(fill.used),
                    peak: peak.min(fill.total).max(fill.used),
                    limit: fill.total,
                    includes_others: fill.includes_others,
                }
            });
            self.looks.push(Look {
                space: Some(space),
                seen,
            });
        }
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        let _own = internal();
        (self.watches, self.looks) = (Vec::new(), Vec::new());
    }
}

/// `freed` is how far the allocators' levels are below their highest since the last look.
fn host_use(host: HostLimit, rss: &mut Watch, freed: i64) -> Use {
    // Only memory that was both allocated and resident is a spike: RSS alone also rises with mapped
    // files, which the kernel can drop.
    let highest = rss.high.min(rss.level.saturating_add(freed));
    let rest = rss.rest_between_looks(Some(host.used_bytes.cast_signed() - rss.level));
    Use {
        now: host.used_bytes,
        peak: bytes(rest + highest)
            .min(host.limit_bytes)
            .max(host.used_bytes),
        limit: host.limit_bytes,
        includes_others: true,
    }
}

/// Whether the GPU exists is known only once the program has initialised CUDA.
fn can_watch_gpu(ordinal: Option<u32>) -> Result<(), &'static str> {
    match (cuda::visible_devices()?, ordinal) {
        (Some(count), Some(ordinal)) if ordinal as usize >= count => Err("no GPU has that ordinal"),
        _ => Ok(()),
    }
}

/// A GPU, pinned memory or a custom space may come into use later. The others cannot.
fn can_watch(space: Space) -> Result<(), String> {
    if space.is_custom() || space.ordinal().is_some() || space == Space::PINNED {
        return Ok(());
    }
    let summary = Profiler::new().get_summary();
    let entry = summary.space(space);
    if entry.is_some_and(|entry| entry.is_measured()) {
        return Ok(());
    }
    let notes = entry
        .into_iter()
        .flat_map(|entry| [&entry.reason, &entry.remedy])
        .flatten();
    Err(
        notes.fold(format!("{space} is not measured"), |text, note| {
            format!("{text}; {note}")
        }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The peak between a look at which the host had 300 in use, and one at which it has `used`.
    fn peak(used: u64, rss_high: i64, freed: i64) -> u64 {
        let host = |used_bytes| HostLimit {
            limit_bytes: 1000,
            used_bytes,
            is_cgroup: true,
        };
        let mut rss = Watch {
            level: 100,
            high: 100,
            ..Watch::from(meters::RSS.mark_of_origin())
        };
        assert_eq!(host_use(host(300), &mut rss, 0).peak, 300);
        rss.high = rss_high;
        host_use(host(used), &mut rss, freed).peak
    }

    #[test]
    fn a_host_spike_is_memory_that_was_allocated_and_resident() {
        assert_eq!(peak(300, 600, 500), 800);
        assert_eq!(peak(300, 600, 0), 300, "a mapped file");
        assert_eq!(peak(300, 100, 500), 300, "pages that were never touched");
        assert_eq!(
            peak(450, 600, 500),
            800,
            "others may have grown after the spike"
        );
    }
}
