//! Memory from `cuMemCreate`, which lives until every handle is released and every mapping is gone.

use std::collections::BTreeMap;

use super::blocks::{self, ADDRESSES, Kind};
use super::device::Device;
use crate::base::Lock;
use crate::source::{Hook, Taken};

/// What stands for an allocation's address, since it may have none or several. No real one is as high.
type Key = u64;

struct References {
    latest: Key,
    /// Each with the number of times that it is retained.
    handles: BTreeMap<u64, (Key, usize)>,
    /// By address.
    mappings: BTreeMap<u64, Key>,
    counts: BTreeMap<Key, usize>,
}

static REFERENCES: Lock<References> = Lock::new(References {
    latest: 1 << 63,
    handles: BTreeMap::new(),
    mappings: BTreeMap::new(),
    counts: BTreeMap::new(),
});

impl References {
    fn hold(&mut self, handle: u64, key: Key) {
        let (key, times) = self.handles.entry(handle).or_insert((key, 0));
        *times += 1;
        *self.counts.entry(*key).or_default() += 1;
    }
}

/// Drops one reference, and with the last counts the allocation as freed.
fn let_go(hook: Hook<'_>, key: Key) {
    let mut references = REFERENCES.lock();
    match references.counts.remove(&key) {
        Some(count @ 2..) => _ = references.counts.insert(key, count - 1),
        _ => {
            drop(references);
            Taken::at(hook, ADDRESSES, key)
                .into_iter()
                .for_each(|block| blocks::ended(hook, block));
        }
    }
}

pub(super) fn created(
    hook: Hook<'_>,
    place: (Kind, Option<&'static Device>),
    handle: u64,
    bytes: u64,
) {
    let mut references = REFERENCES.lock();
    references.latest += 1;
    let (key, unhooked) = (references.latest, references.handles.remove(&handle));
    references.hold(handle, key);
    drop(references);
    // The driver has given the handle out again, so something that is not hooked released it.
    unhooked.inspect(|&(old, times)| (0..times).for_each(|_| let_go(hook, old)));
    blocks::allocated(hook, place, None, key, bytes);
}

pub(super) fn retained(handle: u64, address: u64) {
    let mut references = REFERENCES.lock();
    if let Some((_, &key)) = references.mappings.range(..=address).next_back() {
        references.hold(handle, key);
    }
}

pub(super) fn mapped(hook: Hook<'_>, address: u64, handle: u64) {
    let mut references = REFERENCES.lock();
    let Some(&(key, _)) = references.handles.get(&handle) else {
        return;
    };
    *references.counts.entry(key).or_default() += 1;
    let displaced = references.mappings.insert(address, key);
    drop(references);
    displaced.inspect(|&key| let_go(hook, key));
}

/// Both of these take their records out before `call`, after which the driver may reuse the numbers.
pub(super) fn release(hook: Hook<'_>, handle: u64, call: impl FnOnce() -> bool) {
    let mut references = REFERENCES.lock();
    let held = references.handles.remove(&handle);
    if let Some((key, times @ 2..)) = held {
        references.handles.insert(handle, (key, times - 1));
    }
    drop(references);
    let is_released = call();
    if let Some((key, _)) = held {
        if !is_released {
            REFERENCES.lock().hold(handle, key);
        }
        let_go(hook, key);
    }
}

pub(super) fn unmap(hook: Hook<'_>, address: u64, bytes: u64, call: impl FnOnce() -> bool) {
    let mut references = REFERENCES.lock();
    let within = references
        .mappings
        .range(address..address.saturating_add(bytes));
    let taken: Vec<(u64, Key)> = within.map(|(address, key)| (*address, *key)).collect();
    taken
        .iter()
        .for_each(|(address, _)| _ = references.mappings.remove(address));
    drop(references);
    if call() {
        taken.into_iter().for_each(|(_, key)| let_go(hook, key));
    } else {
        REFERENCES.lock().mappings.extend(taken);
    }
}
