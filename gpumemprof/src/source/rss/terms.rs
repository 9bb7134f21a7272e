//! The terms between the live heap and the resident set.

use once_cell::race::OnceBool;

use super::cgroup::HostLimit;
use super::malloc_stats::AllocatorStats;
use super::resident::Resident;
use super::{cgroup, malloc_stats};
use crate::record::Term;

/// The host's sources at one moment.
#[derive(Clone, Copy)]
pub(super) struct HostSample {
    pub resident: Resident,
    pub limit: Option<HostLimit>,
    /// The program's live heap and the profiler's own, if the allocator is installed.
    heap: Option<(u64, u64)>,
    c_library: Option<AllocatorStats>,
    /// The global allocator's figures; `Some(None)` for one that gives none, and `None` where it is
    /// the C library's.
    other_allocator: Option<Option<AllocatorStats>>,
}

impl HostSample {
    pub fn take(resident: Resident, heap_is_counted: bool) -> Self {
        static HEAP_IS_IN_C_LIBRARY: OnceBool = OnceBool::new();
        let in_c_library = HEAP_IS_IN_C_LIBRARY.get_or_init(malloc_stats::heap_is_in_c_library);
        let live = || {
            crate::base::tallies::totals(crate::base::TallyKind::Heap)
                .net()
                .max(0)
                .unsigned_abs()
        };
        Self {
            resident,
            limit: cgroup::read(),
            heap: heap_is_counted.then(|| (live(), crate::base::own_bytes())),
            c_library: malloc_stats::c_library(),
            other_allocator: (!in_c_library).then(malloc_stats::jemalloc),
        }
    }

    pub fn terms(&self) -> Vec<Term> {
        const NO_HEAP: &str = "the counting allocator is not installed";
        const NO_C_STATS: &str = "only glibc 2.33 and later tell what malloc holds";
        const NO_STATS: &str =
            "only glibc's malloc, and jemalloc with its `stats` feature, tell their slack";
        let heap = self.heap.ok_or(NO_HEAP);
        let c_library = self.c_library.ok_or(NO_C_STATS);
        let counted = heap.map_or(0, |(live, own)| live + own);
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
                other
                    .ok_or(NO_STATS)
                    .map(|other| other.slack_bytes + c_library.map_or(0, |c| c.slack_bytes)),
            ),
        };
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
        let rss = self.resident.bytes.cast_signed();
        let rest = rss - terms.iter().filter_map(|term| term.bytes).sum::<i64>();
        let label = if rest < 0 {
            "the rest: less what is allocated and not resident"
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
