//! Memory that a program could do without: spikes, churn and slack.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{are_related, quote};
use crate::base::units::{MB, format_bytes, format_count, format_ns};
use crate::record::{Finding, Idle, Memory, Precision, Profile, ScopeSummary, SpaceSummary};

const NOTABLE_SPIKE: u64 = 16 * MB;
/// Each is compared with every row.
const MOST_SPIKES_EXAMINED: usize = 32;
const NOTABLE_CHURN: u64 = 256 * MB;
/// How many times its peak one call must allocate.
const CHURN_RATIO: u64 = 100;
/// Memory that is unused for less time may be between two steps, or have gone with `main`.
pub(super) const LASTING_NS: u64 = 250_000_000;
const POOL_REMEDY: &str = "Other processes cannot have that memory. Once it is freed, call `clear_cuda_cache()` or the allocator's like, or lower the pool's release threshold.";

type Row<'a> = (&'a ScopeSummary, Memory);

pub(super) fn findings(profile: &Profile, is_final: bool) -> Vec<Finding> {
    let in_space = |space: &SpaceSummary| {
        let rows = profile.scopes.iter();
        let rows: Vec<Row<'_>> = rows
            .filter_map(|row| Some((row, **row.memory.get(&space.name)?)))
            .collect();
        let slack = pool_slack(space, &rows, is_final)
            .or_else(|| idle_pool(profile, space, &rows, is_final));
        [spike(space, &rows), churn(space, &rows), slack]
    };
    profile.spaces.iter().flat_map(in_space).flatten().collect()
}

/// The rows that were open at the space's peak and made most of their rise themselves, outermost first.
fn peak_makers<'a>(
    space: &'a SpaceSummary,
    rows: &'a [Row<'a>],
) -> impl DoubleEndedIterator<Item = &'a Row<'a>> {
    let mut open = FxHashSet::default();
    for path in &space.open_at_peak {
        open.extend((1..=path.len()).map(|depth| &path[..depth]));
    }
    rows.iter().filter(move |(row, memory)| {
        open.contains(&row.path[..]) && memory.peak_bytes >= memory.process_rise_bytes / 2
    })
}

/// One call that set the peak far above what it kept and above all that the rest of the run needed.
fn spike(space: &SpaceSummary, rows: &[Row<'_>]) -> Option<Finding> {
    let spiking = |(row, memory): &Row<'_>| {
        let top = memory.process_peak_bytes;
        let at_entry = top.saturating_sub(memory.process_rise_bytes);
        let kept = at_entry.saturating_add_signed(memory.net_bytes);
        let elsewhere = rows.iter().filter(|(other, _)| {
            !other.path.starts_with(&row.path) && !row.path.starts_with(&other.path)
        });
        let needed = elsewhere.fold(kept, |most, (_, other)| most.max(other.process_peak_bytes));
        let bytes = top.saturating_sub(needed);
        if bytes < NOTABLE_SPIKE.max(needed / 2) || recurs_inside(row, memory, bytes, rows) {
            return None;
        }
        let (scope, name) = (quote(&row.path), &space.name);
        let [top, kept, needed] = [top, kept, needed].map(format_bytes);
        let message = format!(
            "{scope} took {name} to {top} for a moment and left it at {kept}; nothing else needed more than {needed}."
        );
        let remedy = "That one call sets how much memory the program needs. Work piece by piece: map a weights file \
                      instead of reading it whole, or split a long input.";
        Some(Finding::new("spike", space, bytes, message, remedy).at(&row.path))
    };
    // RSS falls late, and counts what the heap has counted already.
    peak_makers(space, rows)
        .rev()
        .filter(|_| space.precision != Precision::Sampled)
        .filter(|(row, memory)| row.calls == 1 && memory.process_rise_bytes >= NOTABLE_SPIKE)
        .take(MOST_SPIKES_EXAMINED)
        .find_map(spiking)
}

/// Whether scopes inside this one rose to its peak again and again, which makes that no spike.
fn recurs_inside(outer: &ScopeSummary, memory: &Memory, bytes: u64, rows: &[Row<'_>]) -> bool {
    let mut calls_by_depth: FxHashMap<usize, u64> = FxHashMap::default();
    let rising = rows.iter().filter(|(row, inner)| {
        row.path.starts_with(&outer.path)
            && inner.peak_bytes >= bytes / 2
            && inner.process_peak_bytes >= memory.process_peak_bytes - bytes / 4
    });
    rising.for_each(|(row, _)| *calls_by_depth.entry(row.path.len()).or_default() += row.calls);
    calls_by_depth.values().any(|&calls| calls > 1)
}

/// The scope whose own code allocates the most, if that is many times what it ever holds.
fn churn(space: &SpaceSummary, rows: &[Row<'_>]) -> Option<Finding> {
    let mut in_children: FxHashMap<&[String], u64> = FxHashMap::default();
    for (row, memory) in rows {
        let parent = &row.path[..row.path.len().saturating_sub(1)];
        let sum = in_children.entry(parent).or_default();
        *sum = sum.saturating_add(memory.allocated_bytes.unwrap_or(0));
    }
    let own = rows.iter().filter_map(|(row, memory)| {
        let below = in_children.get(&row.path[..]).copied().unwrap_or(0);
        let bytes = memory.allocated_bytes?.saturating_sub(below);
        (bytes >= NOTABLE_CHURN && bytes / row.calls.max(1) / CHURN_RATIO >= memory.peak_bytes)
            .then_some((row, memory, bytes))
    });
    let (row, memory, bytes) = own.max_by_key(|(.., bytes)| *bytes)?;
    let message = format!(
        "{} allocated {} in {} over {} call(s), and never held more than {}.",
        quote(&row.path),
        format_bytes(bytes),
        space.name,
        format_count(row.calls),
        format_bytes(memory.peak_bytes)
    );
    let remedy = "That costs time rather than memory. Reuse buffers, or work in place.";
    Some(Finding::new("churn", space, bytes, message, remedy).at(&row.path))
}

/// A pool that stays far larger than what is done with it.
fn pool_slack(space: &SpaceSummary, rows: &[Row<'_>], is_final: bool) -> Option<Finding> {
    let guilty = peak_makers(space, rows).next_back();
    let guilty = guilty.map(|(row, _)| &row.path);
    // Rows are in the order of their first calls, so these began after the one that made the peak.
    let after = rows.iter().skip_while(|(row, _)| Some(&row.path) != guilty);
    let later = after
        .filter(|(row, _)| guilty.is_some_and(|it| !are_related(&row.path, it)))
        .map(|(_, memory)| memory);
    let needed_later = later.clone().map(|memory| memory.process_peak_bytes).max();
    let reserved_later = later.filter_map(|memory| memory.reserved_peak_bytes).last();
    // At the end everything has been freed, so only the scopes' own readings say anything.
    let (reserved, needed) = match is_final {
        true => (reserved_later?, needed_later?),
        false => (space.reserved_bytes?, needed_later.max(space.live_bytes)?),
    };
    let bytes = reserved
        .checked_sub(needed)
        .filter(|&bytes| Idle::is_notable(bytes, needed))?;
    let since = guilty.map(|path| format!(", since {} made the peak", quote(path)));
    let message = format!(
        "The pool of {} keeps {} reserved where {} is needed{}.",
        space.name,
        format_bytes(reserved),
        format_bytes(needed),
        since.unwrap_or_default()
    );
    Some(Finding {
        path: guilty.cloned(),
        ..Finding::new("slack", space, bytes, message, POOL_REMEDY)
    })
}

/// A pool that has kept what was freed into it, and has not been asked for it since.
fn idle_pool(
    profile: &Profile,
    space: &SpaceSummary,
    rows: &[Row<'_>],
    is_final: bool,
) -> Option<Finding> {
    let reserved = space.reserved_bytes?;
    let lasting = space.idle.filter(|idle| idle.ns >= LASTING_NS);
    let (bytes, used) = match lasting {
        Some(idle) => (idle.bytes, idle.used_bytes),
        None if is_final => return None,
        None => (reserved.checked_sub(space.live_bytes?)?, space.live_bytes?),
    };
    let freed_it = |(row, memory): &&Row<'_>| {
        let freed = memory.net_bytes.min(0).unsigned_abs() / row.calls.max(1);
        // A step that frees what the next one takes again leaves nothing idle.
        freed >= bytes / 2 && (lasting.is_some() || row.calls == 1)
    };
    let freeing = rows.iter().rfind(freed_it).map(|(row, _)| &row.path);
    let elapsed_ns = profile.process.as_ref().map_or(0, |it| it.elapsed_ns);
    let is_no_pause = freeing.is_some() || lasting.is_some_and(|idle| idle.ns >= elapsed_ns / 4);
    if !is_no_pause || !Idle::is_notable(bytes, used) {
        return None;
    }
    let time = lasting.map(|idle| format!(" for {}", format_ns(idle.ns)));
    let since = freeing.map(|path| format!(", since {} freed it", quote(path)));
    let message = format!(
        "The pool of {} has kept {} reserved and idle{}{}, beside {} in use.",
        space.name,
        format_bytes(bytes),
        time.unwrap_or_default(),
        since.unwrap_or_default(),
        format_bytes(used)
    );
    Some(Finding {
        path: freeing.cloned(),
        ..Finding::new("slack", space, bytes, message, POOL_REMEDY)
    })
}
