//! A space's keepers, for the page.

use serde::Serialize;

use crate::record::{Keeper, Profile};
use crate::report::keepers::chains::Forest;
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
            tree: rows(&Forest { all, space }, None, MOST_DEPTH),
        })
    }
}

/// A scan gives no deeper tree, but a file may.
const MOST_DEPTH: usize = 64;

fn rows(forest: &Forest<'_>, outer: Option<usize>, depth: usize) -> Vec<Row> {
    let row = |(at, keeper): (usize, &Keeper)| Row {
        name: sentences::subject(keeper).replace('`', ""),
        bytes: keeper.bytes,
        own_bytes: keeper.own_bytes,
        growing_bytes: keeper.growing_bytes,
        children: rows(forest, Some(at), depth - 1),
    };
    let inner = forest.within(outer).filter(|_| depth > 0);
    inner.map(|at| row((at, &forest.all[at]))).collect()
}
