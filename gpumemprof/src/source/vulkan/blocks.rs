//! Which buffers and images are bound to which memory.
//!
//! A resource's lock is taken before its memory's, and that before an account's.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::abi::{Kind, Object};
use super::account::Account;
use super::devices::Device;
use crate::base::{Lock, LockGuard, fork, reserve};
use crate::source::Hook;

const SHARDS: usize = 16;

static RESOURCES: Table<Resource> = Table::new();
static MEMORIES: Table<Memory> = Table::new();

fork::keep!(Sources, |walk| {
    RESOURCES.0.iter().for_each(|shard| _ = walk.keep(shard));
    MEMORIES.0.iter().for_each(|shard| _ = walk.keep(shard));
    super::gpus::accounts().for_each(|(_, account)| account.keep_for_fork(walk));
});

/// A device, the type of an object of it (0 for memory), and the object.
type Key = (usize, u8, Object);

struct Table<T>([Lock<BTreeMap<Key, T>>; SHARDS]);

impl<T> Table<T> {
    const fn new() -> Self {
        Self([const { Lock::new(BTreeMap::new()) }; _])
    }

    fn shard(&self, key: Key) -> LockGuard<'_, BTreeMap<Key, T>> {
        self.0[(FxBuildHasher.hash_one(key) >> 32) as usize % SHARDS].lock()
    }
}

#[derive(Default)]
struct Resource {
    name: Option<Box<str>>,
    /// Its memory and the offset in it.
    place: Option<(Object, u64)>,
}

struct Memory {
    account: &'static Account,
    address: u64,
    bytes: u64,
    /// By offset. None overlap.
    blocks: BTreeMap<u64, Block>,
}

struct Block {
    /// Memory may be freed first, and its handle given out again.
    resource: Key,
    bytes: u64,
    name: Option<usize>,
}

impl Memory {
    fn uncount(&self, hook: Hook<'_>, offset: u64, block: &Block) {
        self.account
            .source
            .free(hook, self.address.wrapping_add(offset));
        block
            .name
            .inspect(|&at| self.account.remove_named(at, block.bytes));
    }

    fn release(&self, hook: Hook<'_>) {
        self.blocks
            .iter()
            .for_each(|(&offset, block)| self.uncount(hook, offset, block));
        self.account.release(hook, self.address, self.bytes);
    }
}

/// Whether the tables may grow.
fn has_room() -> bool {
    let is_low = reserve::is_low();
    if is_low {
        super::note_missed(super::Missed::NoRoom);
    }
    !is_low
}

pub(super) fn allocated(
    hook: Hook<'_>,
    device: &Device,
    account: &'static Account,
    memory: Object,
    bytes: u64,
) {
    if has_room() {
        let (key, address) = ((device.id(), 0, memory), account.reserve(hook, bytes));
        let memory = Memory {
            account,
            address,
            bytes,
            blocks: BTreeMap::new(),
        };
        let displaced = MEMORIES.shard(key).insert(key, memory);
        displaced.inspect(|memory| memory.release(hook));
    }
}

/// Whatever is still bound to it goes too.
pub(super) fn freeing(hook: Hook<'_>, device: &Device, memory: Object) {
    let key = (device.id(), 0, memory);
    let memory = MEMORIES.shard(key).remove(&key);
    memory.inspect(|memory| memory.release(hook));
}

pub(super) fn bound(
    hook: Hook<'_>,
    device: &Device,
    (kind, object): (Kind, Object),
    place: (Object, u64),
    bytes: u64,
) -> Option<()> {
    let (key, memory_key, offset) = (
        (device.id(), kind as u8, object),
        (device.id(), 0, place.0),
        place.1,
    );
    let (mut resources, mut memories) = (RESOURCES.shard(key), MEMORIES.shard(memory_key));
    let memory = memories.get_mut(&memory_key).filter(|_| has_room())?;
    let before_its_end = memory
        .blocks
        .range(..offset.saturating_add(bytes))
        .next_back();
    if before_its_end.is_some_and(|(start, other)| start.saturating_add(other.bytes) > offset) {
        super::note_missed(super::Missed::Alias);
        return None;
    }
    let resource = resources.entry(key).or_default();
    resource.place = Some(place);
    let name = resource
        .name
        .take()
        .map(|name| memory.account.add_named(&name, bytes));
    memory.blocks.insert(
        offset,
        Block {
            resource: key,
            bytes,
            name,
        },
    );
    memory
        .account
        .alloc(hook, memory.address.wrapping_add(offset), bytes);
    Some(())
}

pub(super) fn destroying(
    hook: Hook<'_>,
    device: &Device,
    (kind, object): (Kind, Object),
) -> Option<()> {
    let key = (device.id(), kind as u8, object);
    let (memory, offset) = RESOURCES.shard(key).remove(&key)?.place?;
    let memory_key = (device.id(), 0, memory);
    let mut memories = MEMORIES.shard(memory_key);
    let memory = memories.get_mut(&memory_key)?;
    memory
        .blocks
        .get(&offset)
        .filter(|block| block.resource == key)?;
    let block = memory.blocks.remove(&offset)?;
    memory.uncount(hook, offset, &block);
    Some(())
}

/// An empty name takes the old one away.
pub(super) fn named(device: &Device, (kind, object): (Kind, Object), name: &str) -> Option<()> {
    let (key, name) = (
        (device.id(), kind as u8, object),
        Some(name).filter(|it| !it.is_empty()),
    );
    let mut resources = Some(RESOURCES.shard(key)).filter(|_| !reserve::is_low())?;
    let resource = resources.entry(key).or_default();
    let Some((memory, offset)) = resource.place else {
        resource.name = name.map(Into::into);
        return None;
    };
    let memory_key = (device.id(), 0, memory);
    let mut memories = MEMORIES.shard(memory_key);
    let Memory {
        account, blocks, ..
    } = memories.get_mut(&memory_key)?;
    let block = blocks
        .get_mut(&offset)
        .filter(|block| block.resource == key)?;
    block
        .name
        .inspect(|&at| account.remove_named(at, block.bytes));
    block.name = name.map(|name| account.add_named(name, block.bytes));
    Some(())
}

/// The driver frees what the program has left.
pub(super) fn destroying_device(hook: Hook<'_>, device: &Device) {
    for shard in &RESOURCES.0 {
        shard.lock().retain(|key, _| key.0 != device.id());
    }
    for shard in &MEMORIES.0 {
        shard.lock().retain(|key, memory| {
            if key.0 == device.id() {
                memory.release(hook);
            }
            key.0 != device.id()
        });
    }
}
