//! `cuMemCreate` and its family. Memory lives until it is both released and unmapped.

use std::collections::BTreeMap;

use crate::error::{INVALID_VALUE, Result, require};
use crate::memory::{Block, Kind};
use crate::state::{Handle, State};

pub const GRANULARITY: u64 = 2 << 20;

#[derive(Default)]
pub struct VirtualMemory {
    physical: BTreeMap<Handle, Physical>,
    /// Sizes by start.
    reservations: BTreeMap<u64, u64>,
    mappings: BTreeMap<u64, Mapping>,
}

struct Physical {
    block: Block,
    references: u32,
    mappings: u32,
}

#[derive(Clone, Copy)]
struct Mapping {
    handle: Handle,
    bytes: u64,
}

impl VirtualMemory {
    pub fn block_at(&self, address: u64) -> Option<(u64, Block)> {
        let (start, Mapping { handle, bytes }) = self.mapping_at(address)?;
        let block = self.physical[&handle].block;
        Some((start, Block { bytes, ..block }))
    }

    pub fn retain(&mut self, address: u64) -> Result<Handle> {
        let handle = self.mapping_at(address).ok_or(INVALID_VALUE)?.1.handle;
        self.physical
            .entry(handle)
            .and_modify(|it| it.references += 1);
        Ok(handle)
    }

    pub fn map(&mut self, start: u64, bytes: u64, offset: u64, handle: Handle) -> Result {
        check_size(bytes)?;
        let end = start.checked_add(bytes).ok_or(INVALID_VALUE)?;
        let reservation = self.reservations.range(..=start).next_back();
        let reserved = reservation.is_some_and(|(base, size)| end <= base + size);
        let previous = self.mappings.range(..end).next_back();
        let vacant = previous.is_none_or(|(base, mapping)| base + mapping.bytes <= start);
        let aligned = offset == 0 && start.is_multiple_of(GRANULARITY);
        let physical = self.referenced(handle)?;
        let fits = bytes <= physical.block.bytes;
        require(reserved && vacant && aligned && fits, INVALID_VALUE)?;
        physical.mappings += 1;
        self.mappings.insert(start, Mapping { handle, bytes });
        Ok(())
    }

    /// The starts of the whole mappings that make up a range exactly.
    pub fn mappings_in(&self, start: u64, bytes: u64) -> Result<Vec<u64>> {
        check_size(bytes)?;
        let end = start.checked_add(bytes).ok_or(INVALID_VALUE)?;
        let (mut starts, mut next) = (Vec::new(), start);
        while next < end {
            starts.push(next);
            next += self.mappings.get(&next).ok_or(INVALID_VALUE)?.bytes;
        }
        require(next == end, INVALID_VALUE).map(|()| starts)
    }

    fn mapping_at(&self, address: u64) -> Option<(u64, Mapping)> {
        let (&start, &mapping) = self.mappings.range(..=address).next_back()?;
        (address - start < mapping.bytes).then_some((start, mapping))
    }

    fn referenced(&mut self, handle: Handle) -> Result<&mut Physical> {
        let physical = self.physical.get_mut(&handle);
        physical.filter(|it| it.references > 0).ok_or(INVALID_VALUE)
    }
}

fn check_size(bytes: u64) -> Result {
    require(
        bytes > 0 && bytes.is_multiple_of(GRANULARITY),
        INVALID_VALUE,
    )
}

impl State {
    pub fn create_physical(&mut self, ordinal: i32, bytes: u64) -> Result<Handle> {
        let gpu = self.gpu(ordinal)?;
        self.touch(gpu);
        check_size(bytes)?;
        let block = Block {
            kind: Kind::Virtual,
            gpu,
            context: 0,
            bytes,
        };
        self.charge(block)?;
        let handle = self.new_handle();
        let physical = Physical {
            block,
            references: 1,
            mappings: 0,
        };
        self.virtual_memory.physical.insert(handle, physical);
        Ok(handle)
    }

    pub fn release_physical(&mut self, handle: Handle) -> Result {
        self.virtual_memory.referenced(handle)?.references -= 1;
        self.free_if_unused(handle);
        Ok(())
    }

    pub fn reserve_addresses(&mut self, bytes: u64) -> Result<u64> {
        check_size(bytes)?;
        let start = self.addresses.take(bytes)?;
        self.virtual_memory.reservations.insert(start, bytes);
        Ok(start)
    }

    pub fn free_addresses(&mut self, start: u64, bytes: u64) -> Result {
        let memory = &mut self.virtual_memory;
        require(
            memory.reservations.get(&start) == Some(&bytes),
            INVALID_VALUE,
        )?;
        let vacant = memory.mappings.range(start..start + bytes).next().is_none();
        require(vacant, INVALID_VALUE)?;
        memory.reservations.remove(&start);
        self.addresses.give_back(start, bytes);
        Ok(())
    }

    pub fn unmap(&mut self, start: u64, bytes: u64) -> Result {
        for start in self.virtual_memory.mappings_in(start, bytes)? {
            let memory = &mut self.virtual_memory;
            let handle = memory.mappings.remove(&start).expect("just found").handle;
            memory
                .physical
                .entry(handle)
                .and_modify(|it| it.mappings -= 1);
            self.free_if_unused(handle);
        }
        Ok(())
    }

    fn free_if_unused(&mut self, handle: Handle) {
        if let Physical {
            block,
            references: 0,
            mappings: 0,
        } = self.virtual_memory.physical[&handle]
        {
            self.virtual_memory.physical.remove(&handle);
            self.refund(block, None);
        }
    }
}
