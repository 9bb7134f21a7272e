//! Scopes that also tell the process's levels at their edges.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DeviceArg, GB, UNMEASURED, levels, own_work, print_line};
use crate::base::{OFF, internal};
use crate::meter::meters::{Fresh, HEAP, RSS};
use crate::meter::{Mark, Meter, meters, probes};
use crate::report::page::printable;
use crate::source::cuda::Gpu;
use crate::{Precision, Result, ScopeGuard, Space, format_bytes, format_bytes_signed};

/// A scope that can tell the process's memory at its start, at its peak and now.
///
/// ```
/// # gpumemprof::install!();
/// # fn main() {
/// let context = gpumemprof::MemoryContext::new("load");
/// let weights = vec![1_u8; 8 << 20];
/// let summary = context.finish();
/// assert_eq!(summary.memory_diff_formatted.unwrap(), "8.00 MB");
/// # }
/// ```
///
/// Unless it is given a device, it measures the current GPU if the program uses one, and else the
/// heap, or RSS without the allocator. The levels are those of all threads. It is also a row in the
/// report, like any other scope.
///
/// On the heap, levels are within 64 KiB a thread. Where only NVML sees a device, they include its
/// context and caches.
#[must_use = "the context ends when it is dropped"]
pub struct MemoryContext {
    // Declared first, so that the scope ends before the other fields are freed.
    _scope: ScopeGuard,
    name: String,
    ordinal: Option<u32>,
    /// By meter.
    starts: Vec<Start>,
}

#[derive(Clone, Copy)]
struct Start {
    mark: Mark,
    reserved: Option<u64>,
}

/// The levels of a [`MemoryContext`], in bytes. Each has a twin as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextSummary {
    /// The context's name.
    pub name: String,
    /// The name of the space that was measured: `cuda:N`, `heap` or `rss`.
    pub space: String,
    /// How it was measured.
    pub precision: Precision,
    /// The level at the start.
    pub start_memory: Option<u64>,
    /// The level when this summary was taken.
    pub end_memory: Option<u64>,
    /// The highest level between the two.
    pub peak_memory: Option<u64>,
    /// End minus start.
    pub memory_diff: Option<i64>,
    /// Peak minus start.
    pub peak_memory_usage: Option<u64>,
    /// The change in reserved memory, on a GPU.
    pub reserved_diff: Option<i64>,
    /// `start_memory` as text.
    pub start_memory_formatted: Option<String>,
    /// `end_memory` as text.
    pub end_memory_formatted: Option<String>,
    /// `peak_memory` as text.
    pub peak_memory_formatted: Option<String>,
    /// `memory_diff` as text.
    pub memory_diff_formatted: Option<String>,
    /// `peak_memory_usage` as text.
    pub peak_memory_usage_formatted: Option<String>,
    /// What the levels include beyond allocations, or why there are none.
    pub note: Option<String>,
}

impl MemoryContext {
    /// Opens a context. It never loads or initialises the driver.
    pub fn new(name: impl Into<String>) -> Self {
        Self::open(name.into(), None)
    }

    /// Opens a context on a device.
    ///
    /// # Errors
    /// If CUDA is not available, or there is no such device.
    pub fn on_device(name: impl Into<String>, device: impl Into<DeviceArg>) -> Result<Self> {
        let device = device.into();
        let gpu = own_work(|| device.open())?;
        // Which device is current is not known before the program has a context.
        let ordinal =
            Some(gpu.ordinal()).filter(|_| !device.is_current() || Gpu::current().is_some());
        Ok(Self::open(name.into(), ordinal))
    }

    fn open(name: String, ordinal: Option<u32>) -> Self {
        let fresh = read_sources();
        let mut starts = Vec::new();
        if !OFF {
            // Ahead of the marks, so that the heap's is taken with this block in it.
            starts.reserve(meters::all().count() + 4);
        }
        let ordinal = ordinal.or_else(|| Some((!OFF).then(Gpu::current)??.ordinal()));
        let scope = crate::profile_context(&name);
        let drift = heap_drift();
        starts.extend(meters::all().filter(|_| !OFF).map(|meter| {
            let mut mark = meter.mark(meter.is_exact() || fresh.contains(meter));
            mark.level += drift(meter);
            let reserved = own_work(|| meter.reserved());
            Start { mark, reserved }
        }));
        Self {
            _scope: scope,
            name,
            ordinal,
            starts,
        }
    }

    /// The figures from the start until now. The context stays open.
    #[must_use]
    pub fn get_summary(&self) -> ContextSummary {
        let drift = heap_drift();
        own_work(|| self.summarise(drift))
    }

    /// Ends the context and gives its figures.
    #[must_use]
    pub fn finish(self) -> ContextSummary {
        self.get_summary()
    }

    fn summarise(&self, drift: impl Fn(&Meter) -> i64) -> ContextSummary {
        let fresh = read_sources();
        let (space, subject) = self.subject();
        let unmeasured = |note: String| ContextSummary {
            name: self.name.clone(),
            space: space.to_string(),
            note: Some(note),
            ..ContextSummary::default()
        };
        let (meter, mut precision, note) = match subject {
            Ok(subject) => subject,
            Err(why) => return unmeasured(why),
        };
        let start = self.start_of(meter);
        let (from, to, high) = if meter.is_exact() {
            let high = meter.highs_since(&start.mark).level;
            (start.mark.level, meter.level() + drift(meter), high)
        } else if let Some(seen) = meter.observe(&start.mark, fresh.contains(meter)) {
            precision = precision.max(seen.precision);
            (seen.start, seen.end, seen.highs.level)
        } else {
            let why = format!("{space} could not be read at the start and the end");
            return unmeasured(why);
        };
        let [first, last, peak] =
            [from, to, high.max(from).max(to)].map(|level| level.max(0).unsigned_abs());
        let reserved = own_work(|| meter.reserved()).zip(start.reserved);
        ContextSummary {
            name: self.name.clone(),
            space: space.to_string(),
            precision,
            start_memory: Some(first),
            end_memory: Some(last),
            peak_memory: Some(peak),
            memory_diff: Some(to - from),
            peak_memory_usage: Some(peak - first),
            reserved_diff: reserved.map(|(now, then)| now.cast_signed() - then.cast_signed()),
            start_memory_formatted: Some(format_bytes(first)),
            end_memory_formatted: Some(format_bytes(last)),
            peak_memory_formatted: Some(format_bytes(peak)),
            memory_diff_formatted: Some(format_bytes_signed(to - from)),
            peak_memory_usage_formatted: Some(format_bytes(peak - first)),
            note: note.map(Into::into),
        }
    }

    /// A meter that is younger than the context starts empty, but its device's pool may not have.
    fn start_of(&self, meter: &Meter) -> Start {
        self.starts.get(meter.index).copied().unwrap_or_else(|| {
            let mut older = meters::all()
                .zip(&self.starts)
                .filter(|(other, _)| other.spec.space == meter.spec.space);
            Start {
                mark: meter.mark_of_origin(),
                reserved: older.find_map(|(_, start)| start.reserved).or(Some(0)),
            }
        })
    }

    /// The space to report, and its meter or why it has none.
    fn subject(&self) -> (Space, Result<Subject, String>) {
        if OFF {
            let space = self.ordinal.map_or(Space::HEAP, Space::cuda);
            let why = "gpumemprof was built with its `off` feature";
            return (space, Err(why.into()));
        }
        let ordinal = self.ordinal.or_else(|| Gpu::current().map(Gpu::ordinal));
        if let Some(ordinal) = ordinal.or_else(|| self.gpu_used_meanwhile()) {
            return (Space::cuda(ordinal), gpu_subject(ordinal));
        }
        let (meter, note) = if meters::heap_is_counted() {
            (&HEAP, None)
        } else {
            let note = "the resident set, since the counting allocator is not installed";
            (&RSS, Some(note))
        };
        (meter.spec.space, Ok((meter, meter.spec.precision, note)))
    }

    /// A device whose context began and ended inside this one.
    fn gpu_used_meanwhile(&self) -> Option<u32> {
        meters::added()
            .filter(|meter| meter.has_changed_since(&self.start_of(meter).mark))
            .find_map(|meter| meter.spec.space.ordinal())
    }
}

/// A meter, its precision, and what its levels include beyond allocations.
type Subject = (&'static Meter, Precision, Option<&'static str>);

fn gpu_subject(ordinal: u32) -> Result<Subject, String> {
    let source = levels::source(ordinal)
        .ok_or_else(|| format!("the program has no context on cuda:{ordinal}"))?;
    let Some(&meter) = source.meters.first() else {
        return Err(source.summary.reason.unwrap_or_default());
    };
    let is_whole = Gpu::open(Some(ordinal)).is_ok_and(|gpu| gpu.is_whole_process(meter));
    let note = is_whole.then_some("the whole process in NVML, its context and caches included");
    Ok((meter, source.summary.precision, note))
}

fn read_sources() -> Fresh {
    let mut fresh = Fresh::default();
    if !OFF {
        let _own = internal();
        probes::start();
        if !meters::heap_is_counted() {
            crate::source::rss::read_now(&mut fresh);
        }
        Gpu::in_use().for_each(|gpu| gpu.refresh(&mut fresh));
    }
    fresh
}

/// What this thread has not yet added to a meter's level. Call it outside internal work.
fn heap_drift() -> impl Fn(&Meter) -> i64 {
    let drift = crate::base::tally(crate::base::TallyKind::Heap).map_or(0, |tally| tally.drift());
    move |meter| if meter.index == HEAP.index { drift } else { 0 }
}

impl Default for MemoryContext {
    /// Opens a context named `memory_context`.
    fn default() -> Self {
        Self::new("memory_context")
    }
}

impl fmt::Debug for MemoryContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryContext")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// A [`MemoryContext`] that prints its change to standard output when it is dropped:
/// `load - Memory change: Allocated: +2.34GB, Reserved: +2.50GB`.
///
/// Where the figures are not a GPU's allocations, the line ends in what they are.
#[derive(Debug)]
#[must_use = "the monitor reports when it is dropped"]
pub struct MemoryMonitor(MemoryContext);

impl MemoryMonitor {
    /// Starts to watch.
    pub fn new(name: impl Into<String>) -> Self {
        Self(MemoryContext::new(name))
    }
}

impl Drop for MemoryMonitor {
    fn drop(&mut self) {
        if OFF {
            return;
        }
        let summary = self.0.get_summary();
        let gb = |bytes: i64| format!("{:+.2}GB", bytes as f64 / GB);
        let allocated = summary.memory_diff.map_or(UNMEASURED.into(), gb);
        let reserved = summary.reserved_diff.map_or(UNMEASURED.into(), gb);
        let what = match summary.note {
            Some(note) => format!(" ({}: {note})", summary.space),
            None if !Space::HEAP.is_named(&summary.space) => String::new(),
            None => format!(" ({})", summary.space),
        };
        print_line(format_args!(
            "{} - Memory change: Allocated: {allocated}, Reserved: {reserved}{what}",
            printable(&summary.name)
        ));
    }
}
