//! The live blocks of every exact source, by address, in shards that are locked apart.

use hashbrown::HashTable;

use crate::base::{Lock, LockGuard, Padded};

/// A set of addresses, of which no two live blocks have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Addresses {
    pub id: u8,
    /// Blocks that agree above this bit share a shard. A host allocator gives each thread regions
    /// of its own, so a thread keeps to few shards and has those to itself.
    pub region_bits: u8,
}

/// One more than a row's index, so that a block needs no room to say that it has none.
pub(crate) type RowId = std::num::NonZeroU32;

/// A live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub address: u64,
    pub bytes: u64,
    /// Whatever its source needs when it is freed.
    pub note: u64,
    pub addresses: Addresses,
    pub meter: u8,
    pub ledger: u8,
    /// The ledger's row for its holder and call stack, unless there was no memory for one.
    pub row: Option<RowId>,
}

pub(crate) struct BlockTable<const SHARDS: usize>([Padded<Lock<HashTable<Block>>>; SHARDS]);

/// Both ends of the product, since addresses differ only in their middle bits.
#[inline]
fn hash(key: u64) -> u64 {
    let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

impl<const SHARDS: usize> BlockTable<SHARDS> {
    pub const fn new() -> Self {
        Self([const { Padded(Lock::new(HashTable::new())) }; _])
    }

    #[inline]
    fn shard(&self, addresses: Addresses, address: u64) -> LockGuard<'_, HashTable<Block>> {
        self.0[(hash(address >> addresses.region_bits) >> 32) as usize % SHARDS].lock()
    }

    /// Returns the block that is left out: one that had the address, or this one if there is no
    /// memory to file it.
    #[inline]
    pub fn insert(&self, block: Block) -> Option<Block> {
        let mut shard = self.shard(block.addresses, block.address);
        let rehash = |block: &Block| hash(block.address);
        if shard.try_reserve(1, rehash).is_err() {
            return Some(block);
        }
        let is_same =
            |old: &Block| (old.address, old.addresses) == (block.address, block.addresses);
        match shard.entry(hash(block.address), is_same, rehash) {
            hashbrown::hash_table::Entry::Occupied(mut old) => {
                Some(std::mem::replace(old.get_mut(), block))
            }
            hashbrown::hash_table::Entry::Vacant(free) => {
                free.insert(block);
                None
            }
        }
    }

    #[inline]
    pub fn take(&self, addresses: Addresses, address: u64) -> Option<Block> {
        let is_it = |block: &Block| (block.address, block.addresses) == (address, addresses);
        let mut shard = self.shard(addresses, address);
        Some(shard.find_entry(hash(address), is_it).ok()?.remove().0)
    }

    pub fn take_all(&self, addresses: Addresses, is_wanted: impl Fn(&Block) -> bool) -> Vec<Block> {
        let mut taken = Vec::new();
        for shard in &self.0 {
            let mut shard = shard.lock();
            taken
                .extend(shard.extract_if(|block| block.addresses == addresses && is_wanted(block)));
        }
        taken
    }

    /// Keeps the table still until the result is dropped.
    pub fn freeze(&self) -> Vec<LockGuard<'_, HashTable<Block>>> {
        self.0.iter().map(|shard| shard.lock()).collect()
    }
}
