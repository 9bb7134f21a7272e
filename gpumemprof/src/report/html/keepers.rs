//! A space's keepers, for the page.

use serde::Serialize;

use crate::record::{Keeper, Profile};
use crate::report::keepers::sentences::{self, Chain};
use crate::report::keepers::{CAVEAT, level};

#[derive(Serialize)]
pub(super) struct Keepers {
    level: String,
    caveat: &'static str,
    chains: Vec<Chain>,
    tree: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    bytes: u64,
    own_bytes: u64,
    growing_bytes: u64,
    children: Vec<Row>,
}

impl Keepers {
    pub fn of(profile: &Profile, space: &str) -> Option<Self> {
        let scan = profile.keeper_scans.iter().find(|it| it.space == space)?;
        let all = profile.keepers.as_deref()?;
        Some(Self {
            level: level(scan),
            caveat: CAVEAT,
            chains: sentences::chains(all, scan),
            tree: rows(all, space, None, MOST_DEPTH),
        })
    }
}

/// A scan gives no deeper tree, but a file may.
const MOST_DEPTH: usize = 64;

fn rows(all: &[Keeper], space: &str, outer: Option<usize>, depth: usize) -> Vec<Row> {
    let is_within = |(at, it): &(usize, &Keeper)| {
        depth > 0 && it.space == space && it.within.filter(|outer| outer < at) == outer
    };
    let row = |(at, keeper): (usize, &Keeper)| Row {
        name: sentences::subject(keeper).replace('`', ""),
        bytes: keeper.bytes,
        own_bytes: keeper.own_bytes,
        growing_bytes: keeper.growing_bytes,
        children: rows(all, space, Some(at), depth - 1),
    };
    all.iter().enumerate().filter(is_within).map(row).collect()
}
