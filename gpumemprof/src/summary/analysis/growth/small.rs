//! Growth in memory that has no holder. In small heap blocks or a sampled space, the scope is found
//! by its net.

use super::large::Holders;
use super::scopes::{Growing, MOST_EXAMINED, Scopes, net_rise};
use super::{NOTABLE_BYTES, size};
use crate::Space;
use crate::record::{Finding, Precision};
use crate::summary::analysis::{are_related, quote};

const REMEDY: &str = "Look for small things that it leaves behind: entries in a map or list that only grows, a cycle of `Arc`s, \
                      an `into_raw`, `leak` or `forget` that is never undone.";

const SAMPLED_REMEDY: &str = "Look for what holds on to its results: a cache that is never cleared, a list that only grows. \
                              The space is sampled, so another thread may have allocated them meanwhile.";

const UNSCOPED_REMEDY: &str = "If a library's threads work for that scope, look for results that are kept. \
                               Otherwise put a scope around the code that runs beside it.";

/// A scope that saw the process's small blocks rise.
struct Suspect<'a> {
    seen: Growing<'a>,
    /// Its own net, less its large blocks.
    net: f64,
}

impl Suspect<'_> {
    fn miss(&self) -> f64 {
        (self.net - self.seen.bytes()).abs()
    }

    fn path(&self) -> &[String] {
        &self.seen.family.path
    }

    fn explains_the_rise(&self) -> bool {
        // The process's level lags each thread's by up to 32 KiB, at both ends of the later half.
        self.miss() <= self.seen.bytes() / 10.0 + 128.0 * 1024.0
    }
}

/// The closest first.
fn suspects<'a>(scopes: &Scopes<'a>, holders: &Holders<'a>) -> Vec<Suspect<'a>> {
    let suspect = |seen: Growing<'a>| {
        let net = net_rise(seen.family)? - holders.bytes_under(seen.family);
        (net > 0.0 && !seen.is_freed && seen.bytes() >= NOTABLE_BYTES)
            .then_some(Suspect { seen, net })
    };
    let witnesses = scopes.growing(|point| point.unheld, |family| family.unheld_now);
    let mut suspects: Vec<_> = witnesses.into_iter().filter_map(suspect).collect();
    suspects.sort_by(|a, b| a.miss().total_cmp(&b.miss()));
    suspects.truncate(MOST_EXAMINED);
    suspects.retain(|Suspect { seen, .. }| {
        !scopes.is_building(scopes.loop_of(seen.family), seen.bytes())
    });
    suspects
}

pub(super) fn finding<'a>(scopes: &Scopes<'a>, holders: &Holders<'a>) -> Option<Finding> {
    let suspects = suspects(scopes, holders);
    let risen = suspects.first()?.seen.rise.bytes;
    let explaining = || suspects.iter().filter(|it| it.explains_the_rise());
    let guilty = explaining()
        .max_by_key(|suspect| suspect.path().len())
        .filter(|guilty| explaining().all(|other| are_related(other.path(), guilty.path())));
    let (subject, what, remedy) = if scopes.summary.precision == Precision::Exact {
        let subject = "Heap blocks below 4 KiB keep".to_owned();
        (subject, ", in blocks below 4 KiB", REMEDY)
    } else {
        (format!("{} keeps", scopes.summary.name), "", SAMPLED_REMEDY)
    };
    if let Some(guilty) = guilty {
        return Some(scopes.finding(guilty.seen.family, guilty.net, what, remedy));
    }
    let name =
        |suspect: &Suspect<'_>| format!("{} (net {})", quote(suspect.path()), size(suspect.net));
    let names: Vec<String> = suspects.iter().take(4).map(name).collect();
    let message = format!(
        "{subject} rising, by {} so far, and no one scope's net explains it. Suspects: {}.",
        size(risen),
        names.join(", ")
    );
    let remedy = "Put scopes around smaller parts of the suspects, and around the code that frees what they make.";
    let (space, bytes) = (scopes.summary, risen as u64);
    Some(Finding::new("growth", space, bytes, message, remedy))
}

/// Growth in what a C library's own threads allocate. They cannot be attached, so the blocks have
/// no holder, and the loop is found by the level at its exits.
pub(super) fn unscoped(scopes: &Scopes<'_>) -> Option<Finding> {
    if !scopes.summary.is(Space::NATIVE) {
        return None;
    }
    let is_leak = |seen: &Growing<'_>| {
        scopes.loop_of(seen.family).path == seen.family.path
            && !seen.is_freed
            && seen.bytes() >= NOTABLE_BYTES
            && !scopes.is_building(seen.family, seen.bytes())
    };
    let witnesses = scopes.growing(|point| point.unscoped, |family| family.unscoped_now);
    let leaks = witnesses.into_iter().filter(is_leak);
    let seen = leaks.max_by(|a, b| a.bytes().total_cmp(&b.bytes()))?;
    let message = format!(
        "Native memory that was allocated outside any scope rises by {} with each call of {}: {} so far.",
        size(seen.rise.slope),
        quote(&seen.family.path),
        size(seen.bytes())
    );
    Some(Finding {
        message,
        ..scopes.finding(seen.family, seen.bytes(), "", UNSCOPED_REMEDY)
    })
}
