//! The live blocks of every exact source, by address, in shards that are locked apart.

use hashbrown::hash_table::{Entry, HashTable};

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
    /// By the work clock.
    pub birth: u64,
    /// Whatever its source needs when it is freed.
    pub note: u64,
    pub addresses: Addresses,
    pub meter: u8,
    pub ledger: u8,
    /// The ledger's row for its holder and call stack, unless there was no memory for one.
    pub row: Option<RowId>,
}

/// A block as its ledger knows it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entered {
    pub bytes: u64,
    pub birth: u64,
    pub ledger: u8,
    pub row: Option<RowId>,
}

impl Block {
    #[inline(always)]
    pub fn new(meter: usize, addresses: Addresses, address: u64, entered: Entered) -> Self {
        Self {
            address,
            bytes: entered.bytes,
            birth: entered.birth,
            note: 0,
            addresses,
            meter: meter as u8,
            ledger: entered.ledger,
            row: entered.row,
        }
    }

    #[inline(always)]
    pub fn entered(&self) -> Entered {
        Entered {
            bytes: self.bytes,
            birth: self.birth,
            ledger: self.ledger,
            row: self.row,
        }
    }

    #[inline(always)]
    fn is_at(&self, addresses: Addresses, address: u64) -> bool {
        self.address == address && self.addresses.id == addresses.id
    }
}

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Both ends of the product, since addresses differ only in their middle bits.
#[inline]
fn hash(key: u64) -> u64 {
    let product = u128::from(key) * u128::from(GOLDEN_RATIO);
    product as u64 ^ (product >> 64) as u64
}

pub(crate) struct Shard(HashTable<Block>);

impl Shard {
    fn file(&mut self, block: Block) -> Result<Option<Block>, Block> {
        let rehash = |block: &Block| hash(block.address);
        self.0.try_reserve(1, rehash).map_err(|_| block)?;
        let is_same = |old: &Block| old.is_at(block.addresses, block.address);
        Ok(match self.0.entry(hash(block.address), is_same, rehash) {
            Entry::Occupied(mut old) => Some(std::mem::replace(old.get_mut(), block)),
            Entry::Vacant(free) => {
                free.insert(block);
                None
            }
        })
    }

    fn trim(&mut self) {
        let (mut smaller, blocks) = (HashTable::new(), self.0.len());
        let rehash = |block: &Block| hash(block.address);
        let is_sparse = self.0.allocation_size() > 4 * size_of::<Block>() * (blocks + 4);
        // Unlike `shrink_to_fit`, this may fail.
        if is_sparse && smaller.try_reserve(blocks, rehash).is_ok() {
            for block in std::mem::replace(&mut self.0, smaller) {
                self.0.insert_unique(hash(block.address), block, rehash);
            }
        }
    }
}

pub(crate) struct BlockTable<const SHARDS: usize>([Padded<Lock<Shard>>; SHARDS]);

impl<const SHARDS: usize> BlockTable<SHARDS> {
    pub const fn new() -> Self {
        Self([const { Padded(Lock::new(Shard(HashTable::new()))) }; _])
    }

    #[inline(always)]
    fn shard(&self, addresses: Addresses, address: u64) -> LockGuard<'_, Shard> {
        self.0[((address >> addresses.region_bits).wrapping_mul(GOLDEN_RATIO) >> 56) as usize
            % SHARDS]
            .lock()
    }

    /// Returns a block that had the address. It gives this one back if there is no memory to file it.
    pub fn insert(&self, block: Block) -> Result<Option<Block>, Block> {
        self.shard(block.addresses, block.address).file(block)
    }

    pub fn take(&self, addresses: Addresses, address: u64) -> Option<Block> {
        let Shard(blocks) = &mut *self.shard(addresses, address);
        let found = blocks.find_entry(hash(address), |block| block.is_at(addresses, address));
        Some(found.ok()?.remove().0)
    }

    /// Visits a block where it is.
    pub fn visit<R>(
        &self,
        addresses: Addresses,
        address: u64,
        visit: impl FnOnce(&mut Block) -> R,
    ) -> Option<R> {
        let Shard(blocks) = &mut *self.shard(addresses, address);
        let found = blocks.find_mut(hash(address), |block| block.is_at(addresses, address));
        found.map(visit)
    }

    pub fn take_all(&self, addresses: Addresses, is_wanted: impl Fn(&Block) -> bool) -> Vec<Block> {
        let mut taken = Vec::new();
        for shard in &self.0 {
            let Shard(blocks) = &mut *shard.lock();
            taken.extend(
                blocks.extract_if(|block| block.addresses == addresses && is_wanted(block)),
            );
        }
        taken
    }

    /// One shard at a time. Call it as internal work.
    pub fn each_block(&self, mut visit: impl FnMut(&Block)) {
        for shard in &self.0 {
            shard.lock().0.iter().for_each(&mut visit);
        }
    }

    /// Gives back the room of shards that are mostly empty.
    pub fn trim(&self) {
        self.0.iter().for_each(|shard| shard.lock().trim());
    }

    pub fn each_shard(&self, mut visit: impl FnMut(&Lock<Shard>)) {
        self.0.iter().for_each(|shard| visit(shard));
    }
}
