//! What each scope holds now: the live blocks that were allocated in it and in those under it.

use rustc_hash::FxHashMap;

use crate::base::family;
use crate::base::units::format_bytes;
use crate::record::{Branch, Estimate, Moment, Precision, Profile, SpaceSummary};

/// So much in small blocks is any program's buffers.
const USUAL_SMALL_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Default, serde::Serialize)]
pub(crate) struct Held {
    pub bytes: u64,
    /// Not 0 where small blocks, which are known from a sample, are enough of it to show.
    pub error_bytes: u64,
    /// Small blocks are left out, since no sample of them was taken.
    pub is_lower_bound: bool,
}

impl Held {
    pub fn text(self) -> String {
        let mark = match self {
            Self {
                is_lower_bound: true,
                ..
            } => "≥",
            Self {
                error_bytes: 1.., ..
            } => "~",
            _ => "",
        };
        format!("{mark}{}", format_bytes(self.bytes))
    }
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// In the blocks that are all recorded.
    recorded: u64,
    /// In those and the small ones.
    by_sites: Estimate,
}

/// The figures of one tree in one space.
pub(crate) struct Holds<'a> {
    /// Empty where the space has no record of blocks.
    sums: FxHashMap<&'a [String], Sum>,
    /// In small blocks, in all scopes and outside them.
    small_bytes: u64,
    has_sites: bool,
}

impl<'a> Holds<'a> {
    pub fn of(profile: &Profile, space: &SpaceSummary, roots: &'a [Branch]) -> Self {
        let holders = profile.alive.iter().filter(|it| it.space == space.name);
        let sites = profile.sites.0.iter().filter(|it| it.space == space.name);
        let small = holders.clone().find(|holder| holder.path.is_none());
        let mut holds = Self {
            sums: FxHashMap::default(),
            small_bytes: small.map_or(0, |holder| holder.bytes),
            has_sites: sites.clone().next().is_some(),
        };
        let is_recorded = holders.clone().next().is_some() || space.live_bytes == Some(0);
        if space.precision != Precision::Exact || !is_recorded {
            return holds;
        }
        let mut waiting: Vec<&Branch> = roots.iter().collect();
        while let Some(branch) = waiting.pop() {
            holds.sums.insert(&branch.row.path, Sum::default());
            waiting.extend(&branch.children);
        }
        let mut own: FxHashMap<&[String], Sum> = FxHashMap::default();
        for holder in holders {
            let sum = own
                .entry(holder.path.as_deref().unwrap_or_default())
                .or_default();
            sum.recorded = sum.recorded.saturating_add(holder.bytes);
        }
        for site in sites {
            let sum = own.entry(&site.path).or_default();
            sum.by_sites = sum.by_sites.plus(site.held(Moment::Now));
        }
        for (path, mut sum) in own {
            // Without small blocks, only the split between a scope's sites is estimated.
            if sum.by_sites.bytes <= sum.recorded {
                sum.by_sites = Estimate::exactly(sum.recorded);
            }
            holds.add(path, sum);
        }
        holds
    }

    /// Adds to the row of `path` and those around it, any of which may be a family's.
    fn add(&mut self, path: &[String], more: Sum) {
        let mut shown = Vec::new();
        for name in path {
            shown.push(name.clone());
            if !self.sums.contains_key(&shown[..]) {
                shown.pop();
                shown.push(family::pattern(name));
            }
            let Some((&known, sum)) = self.sums.get_key_value(&shown[..]) else {
                break;
            };
            let sum = Sum {
                recorded: sum.recorded.saturating_add(more.recorded),
                by_sites: sum.by_sites.plus(more.by_sites),
            };
            self.sums.insert(known, sum);
        }
    }

    /// `None` where it was not measured.
    pub fn by(&self, path: &[String]) -> Option<Held> {
        let Sum { recorded, by_sites } = *self.sums.get(path)?;
        // Less than this does not change the digits that are shown.
        let unseen = by_sites.bytes / 1000;
        let sampled = by_sites.bytes.saturating_sub(recorded);
        Some(Held {
            bytes: by_sites.bytes,
            error_bytes: match sampled > unseen {
                true => by_sites.error_bytes.min(self.small_bytes).max(1),
                false => 0,
            },
            is_lower_bound: !self.has_sites && self.small_bytes > unseen.max(USUAL_SMALL_BYTES),
        })
    }
}
