//! Memory from `cuMemCreate`, which lives until every handle is released and every mapping is gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::blocks::{self, ADDRESSES, Place};
use crate::base::Lock;
use crate::source::{Hook, Taken};

/// What stands for an allocation's address, since it may have none or several. No real one is as high.
type Key = u64;

struct References {
    latest: Key,
    /// Each with a reference for every time that it is retained.
    handles: FxHashMap<u64, Vec<Arc<Key>>>,
    /// By address.
    mappings: BTreeMap<u64, Arc<Key>>,
}

static REFERENCES: Lock<References> = Lock::new(References {
    latest: 1 << 63,
    handles: FxHashMap::with_hasher(FxBuildHasher),
    mappings: BTreeMap::new(),
});

impl References {
    fn hold(&mut self, handle: u64, key: &Arc<Key>) {
        let held = self.handles.entry(handle).or_default();
        held.push(Arc::clone(held.first().unwrap_or(key)));
    }
}

/// Drops references, and with an allocation's last counts it as freed.
fn let_go(hook: Hook<'_>, references: impl IntoIterator<Item = Arc<Key>>) {
    let keys = references.into_iter().filter_map(Arc::into_inner);
    let freed = keys.filter_map(|key| Taken::at(hook, ADDRESSES, key));
    freed.for_each(|block| blocks::ended(hook, block));
}

pub(super) fn created(hook: Hook<'_>, place: Place, handle: u64, bytes: u64) {
    let mut references = REFERENCES.lock();
    references.latest += 1;
    let key = references.latest;
    let unhooked = references.handles.insert(handle, vec![Arc::new(key)]);
    drop(references);
    // The driver has given the handle out again, so something that is not hooked released it.
    let_go(hook, unhooked.unwrap_or_default());
    blocks::allocated(hook, place, None, key, bytes);
}

pub(super) fn retained(handle: u64, address: u64) {
    let mut references = REFERENCES.lock();
    let mapping = references.mappings.range(..=address).next_back();
    if let Some(key) = mapping.map(|(_, key)| Arc::clone(key)) {
        references.hold(handle, &key);
    }
}

pub(super) fn mapped(hook: Hook<'_>, address: u64, handle: u64) {
    let mut references = REFERENCES.lock();
    let key = references.handles.get(&handle).map(|held| held[0].clone());
    let displaced = key.and_then(|key| references.mappings.insert(address, key));
    drop(references);
    let_go(hook, displaced);
}

/// Both of these take their records out before `call`, after which the driver may reuse the numbers.
pub(super) fn release(hook: Hook<'_>, handle: u64, call: impl FnOnce() -> bool) {
    let mut references = REFERENCES.lock();
    let mut held = references.handles.remove(&handle).unwrap_or_default();
    let key = held.pop();
    if !held.is_empty() {
        references.handles.insert(handle, held);
    }
    drop(references);
    if let (false, Some(key)) = (call(), &key) {
        REFERENCES.lock().hold(handle, key);
    }
    let_go(hook, key);
}

pub(super) fn unmap(hook: Hook<'_>, address: u64, bytes: u64, call: impl FnOnce() -> bool) {
    let mut references = REFERENCES.lock();
    let mappings = &mut references.mappings;
    let within = mappings.range(address..address.saturating_add(bytes));
    let starts: Vec<u64> = within.map(|(start, _)| *start).collect();
    let take = |start| mappings.remove_entry(start);
    let taken: Vec<_> = starts.iter().filter_map(take).collect();
    drop(references);
    if call() {
        let_go(hook, taken.into_iter().map(|(_, key)| key));
    } else {
        REFERENCES.lock().mappings.extend(taken);
    }
}
