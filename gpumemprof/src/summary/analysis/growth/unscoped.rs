//! Growth in what a C library's own threads allocate. They cannot be attached, so the blocks have
//! no holder, and the loop is found by the level at its exits.

use super::scopes::{Growing, Scopes};
use super::{NOTABLE_BYTES, size};
use crate::Space;
use crate::record::Finding;
use crate::summary::analysis::quote;

const REMEDY: &str = "If a library's threads work for that scope, look for results that are kept. \
                      Otherwise put a scope around the code that runs beside it.";

pub(super) fn finding(scopes: &Scopes<'_>) -> Option<Finding> {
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
        ..scopes.finding(seen.family, seen.bytes(), "", REMEDY)
    })
}
