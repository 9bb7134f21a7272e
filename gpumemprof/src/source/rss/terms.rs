//! The terms between the live heap and the resident set.

use super::cgroup::{self, HostLimit};
use super::mallinfo::Hints;
use super::malloc_stats::{self, Allocator, AllocatorStats};
use super::resident::Resident;
use crate::base::{TallyKind, reserve, tallies};
use crate::meter::meters;
use crate::record::Term;

/// The host's sources at one moment.
#[derive(Clone, Copy)]
pub(super) struct HostSample {
    pub resident: Resident,
    pub limit: Option<HostLimit>,
    /// The program's live heap and the profiler's own, if the allocator is installed.
    heap: Option<(u64, u64)>,
    /// What the two have from the global allocator.
    counted_bytes: u64,
    c_library: Result<AllocatorStats, &'static str>,
    /// The global allocator's figures, unless it is the C library's.
    other_allocator: Option<Result<AllocatorStats, &'static str>>,
}

fn live_bytes(kind: TallyKind) -> u64 {
    tallies::totals(kind).net().max(0).unsigned_abs()
}

/// The bytes in small blocks of the host's allocators, as far as threads have reported them.
pub(super) fn small_live_bytes() -> u64 {
    let tallied = meters::all().filter(|meter| meter.spec.tally.is_some());
    tallied
        .map(|meter| meter.unheld_bytes().max(0).unsigned_abs())
        .sum()
}

pub(super) fn hints(resident: Resident, serves_heap: bool) -> Hints {
    let mut hints = Hints {
        small_live_bytes: small_live_bytes(),
        small_freed_bytes: 0,
        unexplained_bytes: resident
            .bytes
            .saturating_sub(resident.mapped_bytes.unwrap_or(0)),
    };
    for (meter, kind) in meters::all().filter_map(|meter| Some((meter, meter.spec.tally?))) {
        if serves_heap || !matches!(kind, TallyKind::Heap) {
            let freed = tallies::totals(kind).freed;
            hints.small_freed_bytes += freed.saturating_sub(meter.large_freed_bytes());
        }
        hints.unexplained_bytes = hints.unexplained_bytes.saturating_sub(live_bytes(kind));
    }
    hints
}

impl HostSample {
    pub fn take(resident: Resident, heap_is_counted: bool) -> Self {
        let heap = heap_is_counted.then(|| (live_bytes(TallyKind::Heap), crate::base::own_bytes()));
        let counted = heap.map(|(live, own)| live + own.saturating_sub(reserve::used_bytes()));
        let native = meters::of_tally(TallyKind::Native).map(|_| live_bytes(TallyKind::Native));
        let [malloc, global] = malloc_stats::in_use(hints(resident, true));
        let is_one = malloc == global;
        let hints = hints(resident, global == Allocator::Glibc);
        let from_malloc = native
            .zip(if is_one { counted } else { Some(0) })
            .map(|(native, heap)| native + heap);
        Self {
            resident,
            limit: cgroup::read(),
            heap,
            counted_bytes: counted.unwrap_or(0),
            c_library: malloc.stats(hints, from_malloc),
            other_allocator: (!is_one).then(|| global.stats(hints, counted)),
        }
    }

    /// What the allocators have handed out, as far as it is known.
    pub fn allocated_bytes(&self) -> u64 {
        self.counted_bytes + self.native_and_slack().0.unwrap_or(0)
    }

    pub fn slack_bytes(&self) -> Option<u64> {
        self.native_and_slack().1.ok()
    }

    /// How well it tells what made the peak. RSS stays up after the frees where the allocator keeps
    /// the memory, so a sample of memory in use outweighs a slightly higher one.
    pub fn weight(&self) -> u64 {
        let in_use = self.allocated_bytes() + self.resident.mapped_bytes.unwrap_or(0);
        5 * self.resident.bytes + in_use.min(self.resident.bytes)
    }

    fn native_and_slack(&self) -> (Result<u64, &'static str>, Result<u64, &'static str>) {
        let (c_library, counted) = (self.c_library, self.counted_bytes);
        let (native, slack) = match self.other_allocator {
            None => (
                c_library.map(|c| c.in_use_bytes.saturating_sub(counted)),
                c_library.map(|c| c.slack_bytes),
            ),
            Some(other) => (
                c_library.map(|c| {
                    c.in_use_bytes
                        + other.map_or(0, |other| other.in_use_bytes.saturating_sub(counted))
                }),
                other.map(|other| other.slack_bytes + c_library.map_or(0, |c| c.slack_bytes)),
            ),
        };
        // Allocators go on counting free pages that they have given back, as after `malloc_trim`.
        let anonymous = self
            .resident
            .bytes
            .saturating_sub(self.resident.mapped_bytes.unwrap_or(0));
        let slack =
            slack.map(|slack| slack.min(anonymous.saturating_sub(counted + native.unwrap_or(0))));
        (native, slack)
    }

    pub fn terms(&self) -> Vec<Term> {
        let heap = self.heap.ok_or("the counting allocator is not installed");
        let (native, slack) = self.native_and_slack();
        let native_label = if heap.is_ok() {
            "native: C malloc, and block headers"
        } else {
            "in use from malloc"
        };
        let mut terms: Vec<Term> = [
            ("live", "live heap", heap.map(|(live, _)| live)),
            (
                "profiler",
                "the profiler's own heap",
                heap.map(|(_, own)| own),
            ),
            ("native", native_label, native),
            ("allocator_slack", "allocator slack: freed, and kept", slack),
            (
                "mapped",
                "mapped files: code, libraries, weights",
                self.resident
                    .mapped_bytes
                    .ok_or("only Linux tells what is mapped"),
            ),
        ]
        .map(|(key, label, bytes)| Term::part(key, label, bytes.map(u64::cast_signed)))
        .into();
        if crate::base::role::is_preloaded() {
            // There is no heap apart from `malloc`'s, and the profiler has its own.
            let own = Ok(crate::base::own_bytes().cast_signed());
            terms.splice(
                ..2,
                [Term::part("profiler", "the profiler's own heap", own)],
            );
        }
        let rss = self.resident.bytes.cast_signed();
        let rest = rss - terms.iter().filter_map(|term| term.bytes).sum::<i64>();
        let label = if rest < 0 {
            "the rest: less what is allocated and not resident"
        } else if native.is_err() || slack.is_err() {
            "the rest: the unmeasured above, stacks, and memory mapped directly"
        } else {
            "the rest: stacks, and memory mapped directly"
        };
        terms.push(Term::part("rest", label, Ok(rest)));
        terms.push(Term::sum(
            "process",
            "this process, as top shows it",
            Ok(rss),
        ));
        if let Some(limit) = self.limit {
            let (used, total) = (
                limit.used_bytes.cast_signed(),
                limit.limit_bytes.cast_signed(),
            );
            terms.push(Term::part(
                "others",
                "other processes, less shared and droppable pages",
                Ok(used - rss),
            ));
            terms.push(Term::part("free", "available", Ok(total - used)));
            terms.push(Term::sum(
                "total",
                if limit.is_cgroup {
                    "the cgroup's limit"
                } else {
                    "the machine's memory"
                },
                Ok(total),
            ));
        }
        terms
    }
}
