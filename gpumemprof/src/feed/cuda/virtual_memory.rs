//! Memory from `cuMemCreate`, which lives until every handle is released and every mapping is gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpumemprof_cpu::Lock;

use super::blocks::Block;

/// Counts its block as freed when the last handle or mapping lets go of it.
struct Allocation(Option<Block>);

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(block) = self.0.take() {
            block.end(true);
        }
    }
}

/// A handle with its number of references, or a mapping with its address.
static HANDLES: Lock<BTreeMap<u64, (Arc<Allocation>, usize)>> = Lock::new(BTreeMap::new());
static MAPPINGS: Lock<BTreeMap<u64, Arc<Allocation>>> = Lock::new(BTreeMap::new());

fn hold(handle: u64, allocation: Arc<Allocation>) {
    HANDLES.lock().entry(handle).or_insert((allocation, 0)).1 += 1;
}

pub(super) fn created(handle: u64, block: Block) {
    hold(handle, Arc::new(Allocation(Some(block))));
}

pub(super) fn retained(handle: u64, address: u64) {
    let allocation = MAPPINGS
        .lock()
        .range(..=address)
        .next_back()
        .map(|(_, allocation)| allocation.clone());
    if let Some(allocation) = allocation {
        hold(handle, allocation);
    }
}

pub(super) fn mapped(address: u64, handle: u64) {
    let allocation = HANDLES
        .lock()
        .get(&handle)
        .map(|(allocation, _)| allocation.clone());
    let _displaced = allocation.and_then(|allocation| MAPPINGS.lock().insert(address, allocation));
}

/// Both of these take their records out before `call`, after which the driver may reuse the numbers.
pub(super) fn release(handle: u64, call: impl FnOnce() -> bool) {
    let mut handles = HANDLES.lock();
    let allocation = handles.get_mut(&handle).map(|(allocation, references)| {
        *references -= 1;
        allocation.clone()
    });
    if handles
        .get(&handle)
        .is_some_and(|(_, references)| *references == 0)
    {
        handles.remove(&handle);
    }
    drop(handles);
    if let (false, Some(allocation)) = (call(), allocation) {
        hold(handle, allocation);
    }
}

pub(super) fn unmap(address: u64, bytes: u64, call: impl FnOnce() -> bool) {
    let mut mappings = MAPPINGS.lock();
    let addresses: Vec<u64> = mappings
        .range(address..address.saturating_add(bytes))
        .map(|(address, _)| *address)
        .collect();
    let taken: Vec<_> = addresses
        .iter()
        .filter_map(|address| mappings.remove_entry(address))
        .collect();
    drop(mappings);
    if !call() {
        MAPPINGS.lock().extend(taken);
    }
}
