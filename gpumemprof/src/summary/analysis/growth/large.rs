//! Growth in the blocks that the ledger follows, each of which has a holder.

use std::collections::BTreeMap;

use super::NOTABLE_BYTES;
use super::scopes::{Growing, MOST_EXAMINED, Scopes, net_rise};
use crate::record::Finding;
use crate::record::evidence::FamilySeries;
use crate::summary::analysis::quote;

const REMEDY: &str = "Look for what holds on to its results: a tensor kept with its autograd graph (keep a number, or detach it), \
                      a cache that is never cleared, a list that only grows.";

/// The rising holders whose memory is still there, if only in a block by which another scope of the
/// same loop has replaced theirs.
fn surviving<'a>(scopes: &Scopes<'a>) -> Vec<Growing<'a>> {
    let mut growing = scopes.growing(|point| point.held, |family| family.held_now);
    let mut loops: BTreeMap<&[String], (f64, bool)> = BTreeMap::new();
    for holder in &growing {
        let repeated = scopes.loop_of(holder.family);
        let (bytes, any_survives) = loops.entry(&repeated.path).or_default();
        *bytes += holder.bytes();
        *any_survives |= !holder.is_freed;
    }
    let was_replaced = |holder: &Growing<'a>| {
        let repeated = scopes.loop_of(holder.family);
        let (bytes, any_survives) = loops[&repeated.path[..]];
        // One that makes a new block each call, and leaves the freeing to others, has a far larger net.
        any_survives
            && net_rise(repeated).is_some_and(|net| net < 0.9 * bytes)
            && net_rise(holder.family).is_some_and(|net| net < 1.1 * holder.bytes())
    };
    growing.retain(|holder| !holder.is_freed || was_replaced(holder));
    growing
}

/// The holders whose large blocks keep rising.
pub(super) struct Holders<'a> {
    growing: Vec<Growing<'a>>,
    /// Their rise under each path.
    sums: BTreeMap<&'a [String], f64>,
}

impl<'a> Holders<'a> {
    pub fn new(scopes: &Scopes<'a>) -> Self {
        let growing = surviving(scopes);
        let mut sums = BTreeMap::new();
        for holder in &growing {
            for outer in scopes.lineage(holder.family) {
                *sums.entry(&outer.path[..]).or_default() += holder.bytes();
            }
        }
        Self { growing, sums }
    }

    pub fn bytes_under(&self, outer: &FamilySeries) -> f64 {
        self.sums.get(&outer.path[..]).copied().unwrap_or(0.0)
    }

    /// One finding for each loop.
    pub fn findings(&self, scopes: &Scopes<'a>) -> Vec<Finding> {
        let loop_of = |holder: &Growing<'a>| scopes.loop_of(holder.family);
        let mut loops: Vec<_> = self.growing.iter().map(loop_of).collect();
        loops.dedup_by(|a, b| a.path == b.path);
        loops.sort_by(|a, b| self.bytes_under(b).total_cmp(&self.bytes_under(a)));
        let examined = loops.into_iter().take(MOST_EXAMINED);
        examined.filter_map(|it| self.finding(scopes, it)).collect()
    }

    /// Names the innermost scope that covers most of the loop's growth.
    fn finding(&self, scopes: &Scopes<'a>, repeated: &'a FamilySeries) -> Option<Finding> {
        let in_loop = self.bytes_under(repeated);
        let is_inside = |holder: &&Growing<'a>| holder.family.path.starts_with(&repeated.path);
        let inside = self.growing.iter().filter(is_inside);
        let largest = inside.max_by(|a, b| a.bytes().total_cmp(&b.bytes()))?;
        let covers_most = |outer: &&FamilySeries| self.bytes_under(outer) >= 0.8 * in_loop;
        let guilty = scopes.lineage(largest.family).filter(covers_most).last()?;
        // Scopes that take turns to replace one buffer, as with a concatenated cache, each hold all
        // of it when they end. The net of the scope around them counts it once.
        let sum = self.bytes_under(guilty);
        let counted_once = net_rise(guilty)
            .map(|net| net.max(largest.bytes()))
            .filter(|&net| net < 0.9 * sum);
        let bytes = counted_once.unwrap_or(sum);
        if in_loop - sum + bytes < NOTABLE_BYTES || scopes.is_building(repeated, in_loop) {
            return None;
        }
        let mut finding = scopes.finding(guilty, bytes, "", REMEDY);
        if largest.family.path != guilty.path && counted_once.is_none() {
            finding.message +=
                &format!(" The largest part is from {}.", quote(&largest.family.path));
        }
        Some(finding)
    }
}
