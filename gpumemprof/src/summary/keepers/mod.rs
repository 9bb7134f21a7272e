//! From scans to keepers.

mod ranking;
mod reach;
mod retained;

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use self::ranking::Named;
use crate::base::bulge::Bulge;
use crate::base::{Order, clock, keepers, reserve};
use crate::meter::scan::{self, Scan, Scans};
use crate::meter::{Meter, meters};
use crate::record::stack::StackId;
use crate::record::{Keeper, KeeperScan, Profile, Role, RowPaths};
use crate::scope::{Registry, node_of};

/// What ranking needs for each block.
const WORKING_BYTES: usize = 48;

/// Adds the keepers to a profile whose sites have their roles. Call it as internal work.
pub(crate) fn add(profile: &mut Profile, registry: &Registry) {
    profile.limits.extend(keepers::complaint().map(Into::into));
    if !keepers::are_wanted() {
        return;
    }
    let (scans, paths) = (scan::kept(), RowPaths::new(&profile.scopes));
    let (mut all, mut bulges, mut obstacle) = (Vec::new(), Vec::new(), scans.obstacle);
    let (mut named, mut is_unsteady) = (Vec::<(&Arc<Scan>, Named<'_>)>::new(), false);
    for meter in meters::all().filter(|meter| meter.is_active()) {
        let growing = growing_stacks(profile, meter);
        let Some(scan) = choose(&scans, meter, &growing) else {
            continue;
        };
        if !reserve::has_room_for(scan.graph.len() * WORKING_BYTES) {
            obstacle = Some("there was no memory to rank what it found");
            continue;
        }
        bulges.extend((scan.graph.len() > scan::MANY_BLOCKS).then(Bulge::start));
        let known = named.iter().position(|it| Arc::ptr_eq(it.0, scan));
        let at = known.unwrap_or_else(|| {
            named.push((scan, Named::of(scan)));
            named.len() - 1
        });
        let (keepers, lost_bytes) = named[at].1.keepers(meter, &growing, |holder| {
            let node = node_of(holder, Some(registry.id));
            node.map_or_else(Vec::new, |node| paths.of(node.path()))
        });
        let first = all.len();
        all.extend(keepers.into_iter().map(|keeper| Keeper {
            within: keeper.within.map(|outer| first + outer),
            ..keeper
        }));
        let unsteady = scan.origins.iter().filter(|it| it.is_unsteady);
        let unsteady = unsteady.filter(|it| it.meter.index == meter.index);
        is_unsteady |=
            unsteady.map(|it| it.bytes).fold(0, u64::saturating_add) > scan.bytes_in(meter) / 20;
        profile.keeper_scans.push(KeeperScan {
            space: meter.spec.space.to_string(),
            bytes: scan.bytes_in(meter),
            lost_bytes,
            blocks: scan.graph.len() as u64,
            took_ns: clock::to_ns()(scan.took_ticks),
        });
    }
    profile.keepers = Some(largest_first(all));
    let refusal = obstacle.map(|it| format!("A scan for keepers was given up, because {it}."));
    profile.limits.extend(refusal.into_iter().chain(is_unsteady.then(|| {
        "A thread kept moving pointers during the scan for keepers, so their figures may be too low.".into()
    })));
}

/// Those of the sites that leak, in a space with such a finding.
fn growing_stacks(profile: &Profile, meter: &Meter) -> FxHashSet<StackId> {
    let is_here = |space: &str| meter.spec.space.is_named(space);
    let leaks = (profile.findings.iter()).any(|it| it.kind == "growth" && is_here(&it.space));
    let sites = profile.sites.0.iter();
    sites
        .filter(|site| leaks && site.role == Some(Role::Growing) && is_here(&site.space))
        .filter_map(|site| site.stack.id())
        .collect()
}

/// The scan at the highest level, unless a later one has as much of the leak.
fn choose<'a>(
    scans: &'a Scans,
    meter: &Meter,
    growing: &FxHashSet<StackId>,
) -> Option<&'a Arc<Scan>> {
    let leaked_bytes = |scan: &Scan| {
        let own = scan
            .origins
            .iter()
            .filter(|it| it.meter.index == meter.index);
        let leaked = own.filter(|it| it.stack.is_some_and(|stack| growing.contains(&stack)));
        leaked.map(|it| it.bytes).fold(0, u64::saturating_add)
    };
    let highest = scans.highest.get(meter.index)?.as_ref()?;
    // A later one may have a little less, since the newest of the leak has then reached its keeper.
    let later = scans
        .latest
        .iter()
        .flatten()
        .map(|it| (it, leaked_bytes(it)));
    let later = later
        .map(|(it, bytes)| (it, bytes + bytes / 32))
        .max_by_key(|it| it.1);
    Some(
        later
            .filter(|it| it.1 > leaked_bytes(highest))
            .map_or(highest, |it| it.0),
    )
}

/// The sort is stable, so a keeper still follows the one that it is within.
fn largest_first(keepers: Vec<Keeper>) -> Vec<Keeper> {
    let mut numbered: Vec<_> = keepers.into_iter().enumerate().collect();
    numbered.order_by_key(|(_, keeper)| Reverse(keeper.bytes));
    let numbers: Vec<usize> = numbered.iter().map(|it| it.0).collect();
    let renumber = |(_, keeper): (usize, Keeper)| Keeper {
        within: numbers.iter().position(|&it| Some(it) == keeper.within),
        ..keeper
    };
    numbered.into_iter().map(renumber).collect()
}
