//! Growth in small heap blocks, or in a sampled space. Neither has holders, so the scope is found
//! by its net.

use super::large::Holders;
use super::scopes::{Growing, MOST_EXAMINED, Scopes, net_rise};
use super::{NOTABLE_BYTES, size};
use crate::record::{Finding, Precision};
use crate::summary::analysis::{are_related, quote};

const REMEDY: &str = "Look for small things that it leaves behind: entries in a map or list that only grows, a cycle of `Arc`s, \
                      an `into_raw`, `leak` or `forget` that is never undone.";

const SAMPLED_REMEDY: &str = "Look for what holds on to its results: a cache that is never cleared, a list that only grows. \
                              The space is sampled, so another thread may have allocated them meanwhile.";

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
    let explaining = || {
        suspects
            .iter()
            .filter(|suspect| suspect.explains_the_rise())
    };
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
    let names: Vec<String> = suspects
        .iter()
        .take(4)
        .map(|suspect| format!("{} (net {})", quote(suspect.path()), size(suspect.net)))
        .collect();
    Some(Finding {
        kind: "growth".into(),
        space: scopes.summary.name.clone(),
        path: None,
        message: format!(
            "{subject} rising, by {} so far, and no one scope's net explains it. Suspects: {}.",
            size(risen),
            names.join(", ")
        ),
        remedy: "Put scopes around smaller parts of the suspects, and around the code that frees what they make.".into(),
        bytes: risen as u64,
        ..Finding::default()
    })
}
