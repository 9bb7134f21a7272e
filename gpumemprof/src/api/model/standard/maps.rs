//! Maps and sets. Their layout is private, so only their entries are counted.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::names_its_items;
use crate::api::model::dispatch::{Holds, Namer};
use crate::api::model::scale::{ANY_ITEM, HOST, UNTYPED, address};
use crate::{Footprint, NoteKind, Scale};

fn weigh_entries<'a, K: Footprint + 'a, V: Footprint + 'a>(
    entries: impl ExactSizeIterator<Item = (&'a K, &'a V)> + Clone,
    capacity: usize,
    scale: &mut Scale,
) {
    let has_tensors = scale.follow(|scale| weigh_values(entries.clone(), scale));
    scale.structure(has_tensors, |scale| {
        let spare = capacity.saturating_sub(entries.len()) * size_of::<(K, V)>();
        scale.add(HOST, UNTYPED, spare as u64, 0);
        for (key, value) in entries {
            match key.__key() {
                Some(_) => key.weigh(scale),
                // Its fields would otherwise make new rows for each entry.
                None => scale.group(ANY_ITEM, |scale| key.weigh(scale)),
            }
            scale.claim(address(key), size_of::<K>());
            scale.claim(address(value), size_of::<V>());
        }
        if capacity > 0 {
            let message = "its entries are counted, but not the index that finds them";
            scale.note(NoteKind::LowerBound, message);
        }
    });
}

fn weigh_values<'a, K: Footprint + 'a, V: Footprint + 'a>(
    entries: impl ExactSizeIterator<Item = (&'a K, &'a V)> + Clone,
    scale: &mut Scale,
) {
    if size_of::<V>() == 0 {
        return;
    }
    let is_listed = scale.lists(entries.len());
    let named = entries
        .clone()
        .map(|(key, value)| Some((is_listed.then(|| key.__key())??, value)));
    if let Some(mut named) = named.collect::<Option<Vec<_>>>() {
        // A hash map's order would change, from run to run, which field bears shared memory.
        named.sort_by(|(a, _), (b, _)| (a.parse::<i128>().ok(), a).cmp(&(b.parse().ok(), b)));
        for (name, value) in named {
            scale.field(&name, value);
        }
    } else {
        let weigh_all = |scale: &mut Scale| entries.for_each(|(_, value)| value.weigh(scale));
        scale.group(ANY_ITEM, weigh_all);
    }
}

macro_rules! maps {
    ($($map:ident, $set:ident, [$($hasher:ident)?], $capacity:ident;)*) => {$(
        impl<K: Footprint, V: Footprint, $($hasher)?> Footprint for $map<K, V, $($hasher)?> {
            fn weigh(&self, scale: &mut Scale) {
                scale.own_once(self, |scale| weigh_entries(self.iter(), self.$capacity(), scale));
            }

            names_its_items!(1);
        }

        impl<K: Footprint, V, $($hasher)?> Holds<1> for $map<K, V, $($hasher)?> {
            type Item = V;

            fn open(&mut self, namer: &mut Namer, mut visit: impl FnMut(&mut V, &mut Namer)) {
                for (key, value) in self {
                    let name = key.__key();
                    namer.group(name.as_deref().unwrap_or(ANY_ITEM), |namer| visit(value, namer));
                }
            }
        }

        impl<K: Footprint, $($hasher)?> Footprint for $set<K, $($hasher)?> {
            fn weigh(&self, scale: &mut Scale) {
                let entries = self.iter().map(|key| (key, &()));
                scale.own_once(self, |scale| weigh_entries(entries, self.$capacity(), scale));
            }
        }
    )*};
}

maps! {
    HashMap, HashSet, [S], capacity;
    BTreeMap, BTreeSet, [], len;
}
