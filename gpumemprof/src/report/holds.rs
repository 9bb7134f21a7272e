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
pub(crate) struct Holds {
    /// Empty where the space has no record of blocks.
    rows: FxHashMap<*const Branch, Sum>,
    /// In small blocks, in all scopes and outside them.
    small_bytes: u64,
    has_sites: bool,
}

impl Holds {
    pub fn of(profile: &Profile, space: &SpaceSummary, roots: &[Branch]) -> Self {
        let holders = profile.alive.iter().filter(|it| it.space == space.name);
        let sites = profile.sites.0.iter().filter(|it| it.space == space.name);
        let small = holders.clone().find(|holder| holder.path.is_none());
        let mut holds = Self {
            rows: FxHashMap::default(),
            small_bytes: small.map_or(0, |holder| holder.bytes),
            has_sites: sites.clone().next().is_some(),
        };
        let is_recorded = holders.clone().next().is_some() || space.live_bytes == Some(0);
        if space.precision != Precision::Exact || !is_recorded {
            return holds;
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
        for sum in own.values_mut() {
            // Without small blocks, only the split between a scope's sites is estimated.
            if sum.by_sites.bytes <= sum.recorded {
                sum.by_sites = Estimate::exactly(sum.recorded);
            }
        }
        holds.share_out(roots, 0, own.into_iter().collect());
        holds
    }

    /// Gives each of the rows at this depth, which may be a family's, the paths that lie under it.
    fn share_out(&mut self, siblings: &[Branch], depth: usize, own: Vec<(&[String], Sum)>) {
        let by_name = siblings
            .iter()
            .map(|branch| (branch.row.name(), Vec::new()));
        let mut shares: FxHashMap<&str, Vec<_>> = by_name.collect();
        for (path, sum) in own.into_iter().filter(|(path, _)| path.len() > depth) {
            if let Some(share) = shares.get_mut(&*path[depth]) {
                share.push((path, sum));
            } else if let Some(share) = shares.get_mut(&*family::pattern(&path[depth])) {
                share.push((path, sum));
            }
        }
        for branch in siblings {
            let share = shares.remove(branch.row.name()).unwrap_or_default();
            let sum = share.iter().fold(Sum::default(), |sum, (_, more)| Sum {
                recorded: sum.recorded.saturating_add(more.recorded),
                by_sites: sum.by_sites.plus(more.by_sites),
            });
            self.rows.insert(branch, sum);
            self.share_out(&branch.children, depth + 1, share);
        }
    }

    /// For a branch of the tree that it was made from. `None` where it was not measured.
    pub fn by(&self, branch: &Branch) -> Option<Held> {
        let Sum { recorded, by_sites } = *self.rows.get(&std::ptr::from_ref(branch))?;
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
