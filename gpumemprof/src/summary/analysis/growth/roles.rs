//! What each owner's memory does over the run.

use rustc_hash::FxHashMap;

use super::Verdict;
use super::fate::{Fate, Setting};
use super::owner::Owner;
use crate::base::family;
use crate::record::evidence::Family;
use crate::record::life::{Fall, Life, STEPS_OF_A_CLIMB};
use crate::record::stack::StackId;
use crate::record::{Estimate, Moment, Profile, Role, Site};

/// An owner, and what its site held at the peak and holds now.
pub(super) struct Cast<'a> {
    pub owner: &'a Owner,
    pub role: Role,
    pub at_peak_bytes: u64,
    pub alive: Estimate,
}

pub(super) type Roles<'a> = FxHashMap<(&'a [String], Option<StackId>), Cast<'a>>;

pub(super) fn of_owners<'a>(
    setting: &Setting<'a>,
    verdicts: &[Verdict<'a>],
    profile: &Profile,
) -> Roles<'a> {
    let mut held: FxHashMap<_, (u64, Estimate)> = FxHashMap::default();
    for site in profile
        .sites
        .0
        .iter()
        .filter(|site| site.space == setting.space)
    {
        let (at_peak, alive) = held
            .entry((family::patterns(&site.path), site.stack.id()))
            .or_default();
        *at_peak = at_peak.saturating_add(site.at_peak_bytes);
        *alive = alive.plus(site.held(Moment::Now));
    }
    let mut roles = Roles::default();
    for owner in setting.owners {
        for stack in owner.stacks() {
            if let Some(&(at_peak_bytes, alive)) = held.get(&(owner.path.clone(), stack)) {
                let role = by_habit(owner, setting);
                roles.insert(
                    (&owner.path, stack),
                    Cast {
                        owner,
                        role,
                        at_peak_bytes,
                        alive,
                    },
                );
            }
        }
    }
    // The first verdict on an owner stands.
    for (risen, fate) in verdicts.iter().rev() {
        let partners = setting.partners(risen).into_iter();
        let partners = partners.flat_map(|it| it.stacks().map(|stack| (&it.path[..], stack)));
        for site in risen.sites().chain(partners) {
            if let Some(cast) = roles.get_mut(&site) {
                cast.role = match fate {
                    Fate::Leaked => Role::Growing,
                    Fate::Kept => Role::Kept,
                    Fate::Used | Fate::Unknown => Role::Accumulating,
                };
            }
        }
    }
    roles
}

/// Of an owner that was not rising when the work ended.
fn by_habit(owner: &Owner, setting: &Setting<'_>) -> Role {
    let end = setting.course.end().work;
    let (most, births) = (
        owner.sum(|life| life.highest_climb.bytes),
        owner.sum(|life| life.births),
    );
    let steps = owner.estimate(|life| life.highest_climb.steps);
    let has_climbed = steps
        >= (2.0 * STEPS_OF_A_CLIMB as f64)
            .max(owner.estimate(|life| life.highest_climb.births) / 2.0)
        && owner.most(|life| life.highest_climb.steps) > 1
        || owner.held.blocks >= 2 * STEPS_OF_A_CLIMB;
    let freed_at = owner.falls.iter().map(|fall| fall.since).min();
    let until = freed_at
        .filter(|_| owner.fallen_bytes() > owner.held.bytes / 2)
        .unwrap_or(end);
    // Made once, and held through much of the run or to its end.
    let is_lasting = births <= owner.held.blocks + owner.held.blocks / 2
        && (until.saturating_sub(owner.latest_birth) >= end / 8
            || until + Life::instant(end) >= end
                && owner.falls.iter().all(|fall| fall.bytes_in_scopes == 0));
    // Its blocks may be replaced, but it does not run empty.
    let is_steady = owner.low(&(until - until / 4..until + 1)) >= (most / 4).max(1);
    let has_cycles = owner.most(|life| life.cycles) > 0 && !owner.is_sampled();
    if (is_lasting || is_steady && !has_cycles) && !went_with_its_call(owner, setting) {
        Role::Kept
    } else if has_climbed {
        Role::Accumulating
    } else {
        Role::Transient
    }
}

/// As a loader's buffer does, however much of the work the loading was.
fn went_with_its_call(owner: &Owner, setting: &Setting<'_>) -> bool {
    let outermost = setting.lineage(&owner.path).next();
    let Some(scope) = outermost.filter(|it| it.calls == 1 && it.open_calls == 0) else {
        return false;
    };
    let freed = scope
        .memory
        .get(setting.space)
        .and_then(|it| it.freed_bytes);
    let is_later = |other: &Family| other.path.len() == 1 && other.first_entry > scope.latest_entry;
    let was_freed = |fall: &Fall| {
        fall.bytes_in_scopes > owner.held.bytes / 2 && Some(fall.bytes_in_scopes) <= freed
    };
    owner.falls.iter().any(was_freed) && setting.families.values().any(is_later)
}

pub(super) fn give(sites: &mut [Site], space: &str, roles: &Roles<'_>) {
    let holds =
        |site: &&mut Site| site.space == space && site.at_peak_bytes.max(site.alive_bytes) > 0;
    for site in sites
        .iter_mut()
        .filter(holds)
        .filter(|site| site.stack.id().is_some())
    {
        let path = family::patterns(&site.path);
        site.role = roles
            .get(&(&path[..], site.stack.id()))
            .map(|cast| cast.role);
    }
}
