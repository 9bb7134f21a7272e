//! Allocations that have an address, and the ledger's entries for them.

use crate::error::{INVALID_VALUE, NOT_SUPPORTED, OUT_OF_MEMORY, Result, require};
use crate::state::{Handle, State};
use crate::stream::Queue;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pool(Handle),
    Plain,
    Pitched,
    Managed,
    Virtual,
    Pinned,
    /// The program's own memory, page-locked.
    Registered,
    /// From a pool in host memory.
    HostPool,
    /// A node of a captured graph: an address with no memory.
    Graph,
}

impl Kind {
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Registered | Self::HostPool)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Pool(_) => "pool",
            Self::Plain => "plain",
            Self::Pitched => "pitched",
            Self::Managed => "managed",
            Self::Virtual => "virtual",
            Self::Pinned | Self::Registered | Self::HostPool => "pinned",
            Self::Graph => "graph",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Block {
    pub kind: Kind,
    pub gpu: usize,
    /// The context whose end frees the block, or 0.
    pub context: Handle,
    pub bytes: u64,
}

pub fn round_up(bytes: u64, unit: u64) -> u64 {
    bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}

/// Device addresses. The last one freed in a size class is the next one given out.
pub struct Addresses {
    next: u64,
    freed: [Vec<u64>; 64],
}

impl Addresses {
    /// A range where Linux puts no host memory.
    const RANGE: std::ops::Range<u64> = 0x1000_0000_0000..0x5000_0000_0000;

    pub fn new() -> Self {
        Self {
            next: Self::RANGE.start,
            freed: [const { Vec::new() }; 64],
        }
    }

    pub fn take(&mut self, bytes: u64) -> Result<u64> {
        require(bytes < Self::RANGE.end, OUT_OF_MEMORY)?;
        let class = Self::class(bytes);
        if let Some(address) = self.freed[class].pop() {
            return Ok(address);
        }
        let address = self.next.next_multiple_of(1 << class);
        require(address + (1 << class) <= Self::RANGE.end, OUT_OF_MEMORY)?;
        self.next = address + (1 << class);
        Ok(address)
    }

    pub fn give_back(&mut self, address: u64, bytes: u64) {
        self.freed[Self::class(bytes)].push(address);
    }

    fn class(bytes: u64) -> usize {
        bytes.max(512).next_power_of_two().ilog2() as usize
    }
}

impl State {
    /// Allocates from `pool`, or from the current pool of the stream's device.
    pub fn allocate_async(
        &mut self,
        bytes: u64,
        pool: Option<Handle>,
        stream: Handle,
    ) -> Result<u64> {
        require(self.config.pools, NOT_SUPPORTED)?;
        let queue = self.memory_queue(stream)?;
        let pool = pool.unwrap_or_else(|| self.gpus[queue.gpu].use_current_pool());
        let (gpu, kind) = match self.host_pools.contains(&pool) {
            true => (queue.gpu, Kind::HostPool),
            false => (self.pool(pool)?.gpu, Kind::Pool(pool)),
        };
        let captured = self.is_capturing(queue)?;
        if bytes == 0 {
            return Ok(0);
        }
        self.place(Block {
            kind: if captured { Kind::Graph } else { kind },
            gpu,
            context: 0,
            bytes,
        })
    }

    /// Allocates in the current context.
    pub fn allocate(&mut self, kind: Kind, bytes: u64) -> Result<u64> {
        let context = self.memory_context()?;
        self.check_captures()?;
        if bytes == 0 {
            return require(kind == Kind::Pinned, INVALID_VALUE).map(|()| 0);
        }
        self.place(Block {
            kind,
            gpu: context.gpu,
            context: context.handle,
            bytes,
        })
    }

    pub fn register(&mut self, address: u64, bytes: u64) -> Result {
        let context = self.memory_context()?;
        require(bytes > 0 && self.block_at(address).is_none(), INVALID_VALUE)?;
        let block = Block {
            kind: Kind::Registered,
            gpu: context.gpu,
            context: context.handle,
            bytes,
        };
        self.blocks.insert(address, block);
        self.charge(block)
    }

    fn place(&mut self, block: Block) -> Result<u64> {
        let address = self
            .take_address(block)
            .inspect_err(|_| self.record_failure(block))?;
        self.charge(block)
            .inspect_err(|_| self.release_address(address, block))?;
        self.blocks.insert(address, block);
        Ok(address)
    }

    /// Frees device memory of any kind, at once or in a stream.
    pub fn free(&mut self, address: u64, stream: Option<Handle>) -> Result {
        let queue = stream.map(|stream| self.memory_queue(stream)).transpose()?;
        let captured = match queue {
            Some(queue) => self.is_capturing(queue)?,
            None => self.check_captures().map(|()| false)?,
        };
        if address == 0 {
            return Ok(());
        }
        let kind = self.blocks.get(&address).ok_or(INVALID_VALUE)?.kind;
        // A graph may free only what a graph allocated.
        let allowed =
            kind == Kind::Graph || (!matches!(kind, Kind::Pinned | Kind::Registered) && !captured);
        require(allowed, INVALID_VALUE).map(|()| self.remove(address, queue))
    }

    pub fn free_pinned(&mut self, address: u64, expected: Kind) -> Result {
        self.check_captures()?;
        if address == 0 {
            return Ok(());
        }
        let kind = self.blocks.get(&address).ok_or(INVALID_VALUE)?.kind;
        require(kind == expected, INVALID_VALUE).map(|()| self.remove(address, None))
    }

    pub fn free_blocks_of(&mut self, context: Handle) {
        let owned = self.blocks.iter().filter(|(_, it)| it.context == context);
        for address in owned.map(|(&address, _)| address).collect::<Vec<_>>() {
            self.remove(address, None);
        }
    }

    fn remove(&mut self, address: u64, queue: Option<Queue>) {
        let block = self.blocks.remove(&address).expect("the caller found it");
        self.release_address(address, block);
        self.refund(block, queue);
    }

    /// The start and the block of the allocation or mapping that holds `address`.
    pub fn block_at(&self, address: u64) -> Option<(u64, Block)> {
        let below = self.blocks.range(..=address).next_back();
        below
            .map(|(&start, &block)| (start, block))
            .filter(|(start, block)| address - start < block.bytes)
            .or_else(|| self.virtual_memory.block_at(address))
    }

    fn take_address(&mut self, block: Block) -> Result<u64> {
        if !block.kind.is_on_host() {
            return self.addresses.take(block.bytes);
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping aliases nothing. The real driver does not use `malloc`
        // for pinned memory either.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                block.bytes as usize,
                access,
                flags,
                -1,
                0,
            )
        };
        require(start != libc::MAP_FAILED, OUT_OF_MEMORY).map(|()| start as u64)
    }

    fn release_address(&mut self, address: u64, block: Block) {
        if block.kind == Kind::Registered {
            return;
        }
        if block.kind.is_on_host() {
            // SAFETY: `take_address` mapped this range, and its owner has given it up.
            unsafe { libc::munmap(address as *mut _, block.bytes as usize) };
        } else {
            self.addresses.give_back(address, block.bytes);
        }
    }

    /// Takes the block's memory from the device and enters it in the ledger.
    pub fn charge(&mut self, block: Block) -> Result {
        self.take_memory(block)
            .inspect_err(|_| self.record_failure(block))?;
        if !block.kind.is_on_host() && block.kind != Kind::Graph {
            let ledger = &mut self.gpus[block.gpu].ledger;
            ledger.allocations += 1;
            ledger.allocated_bytes += block.bytes;
            ledger.live_bytes += block.bytes;
            ledger.peak_bytes = ledger.peak_bytes.max(ledger.live_bytes);
        }
        self.write_block("alloc", block);
        Ok(())
    }

    fn take_memory(
        &mut self,
        Block {
            kind, gpu, bytes, ..
        }: Block,
    ) -> Result {
        let rounded = round_up(bytes, self.config.rounding);
        match kind {
            Kind::Graph => {}
            _ if kind.is_on_host() => self.gpus[gpu].ledger.pinned_bytes += bytes,
            Kind::Pool(pool) => self.take_from_pool(pool, rounded)?,
            _ => {
                self.make_room(gpu, |_| rounded)?;
                self.gpus[gpu].ledger.outside_pool_bytes += rounded;
                self.gpus[gpu].ledger.managed_bytes += rounded * u64::from(kind == Kind::Managed);
            }
        }
        Ok(())
    }

    /// Undoes `charge`.
    pub fn refund(&mut self, block: Block, queue: Option<Queue>) {
        let Block {
            kind, gpu, bytes, ..
        } = block;
        let rounded = round_up(bytes, self.config.rounding);
        match kind {
            Kind::Graph => {}
            _ if kind.is_on_host() => self.gpus[gpu].ledger.pinned_bytes -= bytes,
            Kind::Pool(pool) => self.return_to_pool(pool, rounded, queue),
            _ => {
                self.gpus[gpu].ledger.outside_pool_bytes -= rounded;
                self.gpus[gpu].ledger.managed_bytes -= rounded * u64::from(kind == Kind::Managed);
            }
        }
        if !kind.is_on_host() && kind != Kind::Graph {
            let ledger = &mut self.gpus[gpu].ledger;
            ledger.frees += 1;
            ledger.freed_bytes += bytes;
            ledger.live_bytes -= bytes;
        }
        self.write_block("free", block);
    }

    fn record_failure(&mut self, block: Block) {
        self.gpus[block.gpu].ledger.failed_allocations += 1;
        self.write_block("fail", block);
    }

    fn write_block(&mut self, event: &str, block: Block) {
        let (kind, bytes) = (block.kind.name(), block.bytes);
        self.write_line(Some(block.gpu), format_args!("{event}\t{kind}\t{bytes}"));
    }
}
