//! Slices, arrays, vectors, queues and tuples, whose items are named by position; and maps and sets.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use super::names_its_items;
use crate::api::model::dispatch::{Holds, Namer};
use crate::api::model::scale::{ANY_ITEM, HOST, UNTYPED, address};
use crate::base::Order;
use crate::{Footprint, NoteKind, Scale};

/// Weighs one sequence that lies in several slices.
fn weigh_slices<T: Footprint>(slices: &[&[T]], scale: &mut Scale) {
    let items = || slices.iter().copied().flatten();
    if let Some((dtype, are_parameters)) = items().next().and_then(T::__scalar) {
        for slice in slices {
            scale.scalars(slice, dtype, are_parameters);
        }
    } else if scale.lists(slices.iter().map(|slice| slice.len()).sum()) {
        for (index, item) in items().enumerate() {
            scale.field(&index.to_string(), item);
        }
    } else if items().next().is_some() {
        scale.group(ANY_ITEM, |scale| items().for_each(|item| item.weigh(scale)));
    }
}

fn name_items<'a, T: 'a>(
    items: impl Iterator<Item = &'a mut T>,
    namer: &mut Namer,
    mut visit: impl FnMut(&mut T, &mut Namer),
) {
    // What needs no drop has no `Profiled` of its own, and may be a billion weights.
    if std::mem::needs_drop::<T>() {
        for (index, item) in items.enumerate() {
            namer.group(&index.to_string(), |namer| visit(item, namer));
        }
    }
}

macro_rules! holds_items {
    ($([$($generics:tt)*] $ty:ty),*) => {$(
        impl<$($generics)*> Holds<0> for $ty {
            type Item = T;

            fn open(&mut self, namer: &mut Namer, visit: impl FnMut(&mut T, &mut Namer)) {
                name_items(self.iter_mut(), namer, visit);
            }
        }
    )*};
}

holds_items!([T] [T], [T, const N: usize] [T; N], [T] Vec<T>, [T] VecDeque<T>);

impl<T: Footprint> Footprint for [T] {
    fn weigh(&self, scale: &mut Scale) {
        weigh_slices(&[self], scale);
    }

    names_its_items!(0);
}

impl<T: Footprint, const N: usize> Footprint for [T; N] {
    fn weigh(&self, scale: &mut Scale) {
        weigh_slices(&[self], scale);
    }

    names_its_items!(0);
}

impl<T: Footprint> Footprint for Vec<T> {
    fn weigh(&self, scale: &mut Scale) {
        let (start, bytes) = (self.as_ptr().addr(), self.capacity() * size_of::<T>());
        scale.block(start, bytes, |scale| weigh_slices(&[self], scale));
    }

    names_its_items!(0);
}

impl<T: Footprint> Footprint for VecDeque<T> {
    fn weigh(&self, scale: &mut Scale) {
        // Where its buffer starts is private, so the spare part cannot be told by address.
        scale.own_once(self, |scale| {
            let slices = <[_; 2]>::from(self.as_slices());
            let has_tensors = scale.follow(|scale| weigh_slices(&slices, scale));
            scale.structure(has_tensors, |scale| {
                for slice in slices {
                    scale.claim(address(slice), size_of_val(slice));
                }
                let spare = (self.capacity() - self.len()) * size_of::<T>();
                scale.add(HOST, UNTYPED, spare as u64, 0);
            });
        });
    }

    names_its_items!(0);
}

macro_rules! tuples {
    ($(($($position:tt $item:ident),*))*) => {$(
        impl<$($item: Footprint),*> Footprint for ($($item,)*) {
            fn weigh(&self, scale: &mut Scale) {
                $(scale.field(stringify!($position), &self.$position);)*
            }

            fn __name_layers(&mut self, namer: &mut Namer) {
                $(Holds::<$position>::open(self, namer, Footprint::__name_layers);)*
            }
        }

        tuples!(@holds [$($item),*] $($position $item)*);
    )*};
    (@holds [$($all:ident),*]) => {};
    (@holds [$($all:ident),*] $position:tt $item:ident $($rest:tt)*) => {
        impl<$($all),*> Holds<$position> for ($($all,)*) {
            type Item = $item;

            fn open(&mut self, namer: &mut Namer, mut visit: impl FnMut(&mut $item, &mut Namer)) {
                namer.group(stringify!($position), |namer| visit(&mut self.$position, namer));
            }
        }

        tuples!(@holds [$($all),*] $($rest)*);
    };
}

tuples! {
    (0 A)
    (0 A, 1 B)
    (0 A, 1 B, 2 C)
    (0 A, 1 B, 2 C, 3 D)
    (0 A, 1 B, 2 C, 3 D, 4 E)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
}

/// The layout of a map or set is private, so only its entries are counted.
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
        named.order_by(|(a, _), (b, _)| (a.parse::<i128>().ok(), a).cmp(&(b.parse().ok(), b)));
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
