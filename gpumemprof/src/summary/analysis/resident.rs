//! Why RSS is above what was counted. What the allocator and the kernel name comes first, and only
//! the remainder is untracked.

use crate::Space;
use crate::base::units::{MB, format_bytes};
use crate::record::{Finding, Idle, Profile, Reconciliation, SpaceSummary};

/// Code, stacks and the C library take this much of any program.
const USUAL_OVERHEAD: u64 = 64 * MB;

/// RSS's peak, and what is known of it.
struct Peak<'a> {
    rss: &'a SpaceSummary,
    bytes: u64,
    /// The peaks of the spaces within it.
    counted: u64,
    terms: Option<&'a Reconciliation>,
}

pub(super) fn findings(profile: &Profile, is_final: bool) -> Vec<Finding> {
    let Some(rss) = profile.space(Space::RSS) else {
        return Vec::new();
    };
    let peak = Peak::of(profile, rss);
    let slack = peak.as_ref().and_then(Peak::slack);
    let mut findings = Vec::from_iter(slack.or_else(|| slack_left(rss, is_final)));
    findings.extend(peak.iter().filter_map(Peak::mapped));
    findings.extend(peak.and_then(|peak| peak.untracked(profile)));
    findings
}

/// Whether it goes before all others: what is named before what is not, and slack before a smaller leak.
pub(super) fn leads(finding: &Finding, all: &[Finding]) -> bool {
    let is_of_rss = |finding: &Finding| Space::RSS.is_named(&finding.space);
    let is_larger_leak = |other: &Finding| {
        other.kind == "growth" && !is_of_rss(other) && other.bytes > finding.bytes
    };
    let has_untracked = || all.iter().any(|it| it.kind == "untracked" && is_of_rss(it));
    is_of_rss(finding)
        && match &*finding.kind {
            "slack" => has_untracked() || !all.iter().any(is_larger_leak),
            "mapped" => has_untracked(),
            _ => false,
        }
}

fn highest(space: &SpaceSummary) -> Option<u64> {
    space.peak_bytes.max(space.live_bytes)
}

fn size(terms: &Reconciliation, key: &str) -> u64 {
    terms
        .bytes(key)
        .map_or(0, |bytes| bytes.max(0).unsigned_abs())
}

/// What the allocator has handed back to the kernel, it may still count as its own.
fn resident_slack(terms: &Reconciliation) -> u64 {
    size(terms, "allocator_slack").saturating_add_signed(terms.bytes("rest").unwrap_or(0).min(0))
}

fn slack(rss: &SpaceSummary, bytes: u64, message: String) -> Finding {
    let remedy = "`ultra_memory_cleanup()` hands back what it can. Or try MALLOC_ARENA_MAX=2, or another allocator.";
    Finding::new("slack", rss, bytes, message, remedy)
}

/// Slack that came after the peak.
fn slack_left(rss: &SpaceSummary, is_final: bool) -> Option<Finding> {
    let (bytes, used) = if is_final {
        let idle = rss
            .idle
            .filter(|idle| idle.ns >= super::waste::LASTING_NS)?;
        (idle.bytes, idle.used_bytes)
    } else {
        let terms = rss.reconciliation.as_ref()?;
        (
            resident_slack(terms),
            size(terms, "live").saturating_add(size(terms, "native")),
        )
    };
    let [kept, in_use] = [bytes, used].map(format_bytes);
    let message = format!("The allocator keeps {kept} that was freed, beside {in_use} in use.");
    Idle::is_notable(bytes, used).then(|| slack(rss, bytes, message))
}

impl<'a> Peak<'a> {
    fn of(profile: &'a Profile, rss: &'a SpaceSummary) -> Option<Self> {
        let bytes = highest(rss)?;
        let peak = |space| highest(profile.space(space)?);
        peak(Space::HEAP).or(peak(Space::NATIVE))?;
        let within = profile.spaces.iter().filter(|space| space.is_on_host());
        // A profiler of the program's own has a peak of its own, which may be lower than the process's.
        let is_within_peak = |terms: &&Reconciliation| size(terms, "process") / 11 * 10 <= bytes;
        let mut terms = rss.reconciliation_at_peak.iter().chain(&rss.reconciliation);
        Some(Self {
            rss,
            bytes,
            counted: within.filter_map(highest).fold(0, u64::saturating_add),
            terms: terms.find(is_within_peak),
        })
    }

    fn term(&self, key: &str) -> u64 {
        self.terms.map_or(0, |terms| size(terms, key))
    }

    fn slack_bytes(&self) -> u64 {
        self.terms.map_or(0, resident_slack)
    }

    fn is_notable(&self, bytes: u64) -> bool {
        bytes > self.counted.max(USUAL_OVERHEAD)
    }

    fn slack(&self) -> Option<Finding> {
        let bytes = self.slack_bytes();
        // Slack that the counted peaks cover is what was in use a moment before.
        let beyond_counted = self
            .bytes
            .saturating_sub(self.counted)
            .saturating_sub(self.term("mapped"));
        let used = self.term("live").saturating_add(self.term("native"));
        let [kept, used, rss, counted] = [bytes, used, self.bytes, self.counted].map(format_bytes);
        let message = format!(
            "{kept} is freed memory that the allocator keeps, beside {used} in use: RSS reached {rss}, though the counted allocations never passed {counted}."
        );
        self.is_notable(bytes.min(beyond_counted))
            .then(|| slack(self.rss, bytes, message))
    }

    fn mapped(&self) -> Option<Finding> {
        let bytes = self.term("mapped");
        let [mapped, rss, counted] = [bytes, self.bytes, self.counted].map(format_bytes);
        let message = format!(
            "{mapped} is pages of mapped files, such as weights and code: RSS reached {rss}, and the counted allocations only {counted}."
        );
        let remedy = "Processes share such pages, and the kernel drops a file's when memory is short and reads them again, which is slow: leave room for those in use.";
        // Weights that are mapped and then copied into tensors have been counted once already.
        self.is_notable(bytes.saturating_sub(self.counted))
            .then(|| Finding::new("mapped", self.rss, bytes, message, remedy))
    }

    fn untracked(&self, profile: &Profile) -> Option<Finding> {
        let named = [self.counted, self.slack_bytes(), self.term("mapped")];
        let bytes = named.into_iter().fold(self.bytes, u64::saturating_sub);
        if !self.is_notable(bytes) {
            return None;
        }
        let [untracked, rss, counted] = [bytes, self.bytes, self.counted].map(format_bytes);
        let mut message = format!(
            "{untracked} of host memory is untracked: RSS reached {rss}, and the counted allocations only {counted}"
        );
        for (part, what) in [(named[1], "allocator slack"), (named[2], "mapped files")] {
            if part > self.bytes / 20 {
                message += &format!(", {what} {}", format_bytes(part));
            }
        }
        message.push('.');
        let is_hooked = profile
            .space(Space::NATIVE)
            .is_some_and(SpaceSummary::is_measured);
        let knows_slack = self
            .terms
            .is_some_and(|terms| terms.bytes("allocator_slack").is_some());
        let cause = if self.bytes.saturating_sub(self.term("process")) > bytes / 2 {
            "That peak fell between two samples, so nothing tells what it was: a file that was mapped for a moment, or a library's memory."
        } else if !knows_slack {
            "The allocator did not tell what it keeps of freed memory, so it may be that, or a library's memory."
        } else if !is_hooked && self.term("native") > bytes / 2 {
            "It is in use from C's `malloc`."
        } else {
            "It is not from `malloc`: it is threads' stacks, written pages of private mappings, or memory mapped directly."
        };
        let remedy = match is_hooked {
            true => cause.into(),
            false => format!(
                "{cause} Turn on `#[gpumemprof::main(native)]` or `install!(native)` to count what libraries allocate and map."
            ),
        };
        Some(Finding::new("untracked", self.rss, bytes, message, &remedy))
    }
}
