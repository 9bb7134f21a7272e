//! Positions for the spans that a model's layers keep, and enter at each forward pass.
//!
//! All of them exist before the first is entered, so a span gets its position then, for life, if
//! others of its name may be its siblings. Everything here is called as internal work.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::family::MAX_MEMBERS;
use crate::base::{Lock, fork};

/// So many of one name are remembered.
const MOST_OF_A_NAME: usize = 4096;
/// Inside one of more siblings than this, nothing has a position: rows would multiply.
const FEW: usize = 4;
/// Inside one of a few models, it takes more namesakes than a layer has projections.
const MANY: usize = 7;

/// Which span this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Key {
    pub name: &'static str,
    /// In the order in which spans were made.
    serial: u64,
}

/// Where a span was first entered.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: Option<u16>,
    /// About how many positions there are beside it, or 1.
    pub siblings: usize,
    /// The most of those for it and the spans around it.
    crowd: usize,
    parent: Option<Key>,
}

type Namesakes = BTreeMap<u64, Option<Place>>;

static BY_NAME: Lock<FxHashMap<&'static str, Namesakes>> =
    Lock::new(FxHashMap::with_hasher(FxBuildHasher));

fork::keep!(Sources, BY_NAME);

impl Key {
    pub fn new(name: &'static str) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self {
            name,
            serial: SERIALS.fetch_add(1, Relaxed),
        }
    }

    /// For a span that is never remembered, and need not touch what threads share.
    pub fn of_fresh(name: &'static str) -> Self {
        Self {
            name,
            serial: u64::MAX,
        }
    }

    pub fn remember(self) {
        let mut all = BY_NAME.lock();
        let namesakes = all.entry(self.name).or_default();
        if namesakes.len() < MOST_OF_A_NAME {
            namesakes.entry(self.serial).or_default();
        }
    }

    pub fn forget(self) {
        BY_NAME
            .lock()
            .get_mut(self.name)
            .map(|namesakes| namesakes.remove(&self.serial));
    }

    /// For its first entry, which is within the kept span `outer`.
    pub fn place(self, outer: Option<(Self, Place)>) -> Place {
        let (parent, outer_crowd) =
            outer.map_or((None, 1), |(key, place)| (Some(key), place.crowd));
        let mut place = Place {
            position: None,
            siblings: 1,
            crowd: outer_crowd,
            parent,
        };
        let mut all = BY_NAME.lock();
        let near = self.made_with(parent, &all);
        let namesakes = all.entry(self.name).or_default();
        if outer_crowd <= FEW {
            let others = namesakes.range(near).filter(|(serial, other)| {
                **serial != self.serial && other.is_none_or(|other| other.parent == parent)
            });
            let others: Vec<_> = others.map(|(_, other)| *other).take(MAX_MEMBERS).collect();
            let fewest = if outer_crowd > 1 { MANY } else { 1 };
            // More than a family has room for are no layers, but tasks perhaps.
            if (fewest..MAX_MEMBERS).contains(&others.len()) {
                let is_free = |at: &u16| others.iter().flatten().all(|it| it.position != Some(*at));
                place.position = (0..MAX_MEMBERS as u16).find(is_free);
                place.siblings = others.len() + 1;
                place.crowd = outer_crowd.max(place.siblings);
            }
        }
        if namesakes.len() < MOST_OF_A_NAME || namesakes.contains_key(&self.serial) {
            namesakes.insert(self.serial, Some(place));
        }
        place
    }

    /// The serials of the spans that may be parts of the same `parent`. A layer is built in one go,
    /// so its parts lie between its own span and that of the layer before or after it.
    fn made_with(
        self,
        parent: Option<Self>,
        all: &FxHashMap<&'static str, Namesakes>,
    ) -> (std::ops::Bound<u64>, std::ops::Bound<u64>) {
        let Some(layers) = parent.and_then(|parent| all.get(parent.name)) else {
            return (Unbounded, Unbounded);
        };
        let before = layers.range(..self.serial).next_back();
        let after = layers.range(self.serial + 1..).next();
        let bound =
            |layer: Option<(&u64, _)>| layer.map_or(Unbounded, |(serial, _)| Excluded(*serial));
        (bound(before), bound(after))
    }
}
