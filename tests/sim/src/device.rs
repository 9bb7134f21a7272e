//! GPUs: identity, visibility and capacity.

use crate::abi::{Ledger, Reason};
use crate::config::Config;
use crate::error::{INVALID_DEVICE, INVALID_VALUE, NO_DEVICE, OUT_OF_MEMORY, Result, require};
use crate::state::{Handle, State};

pub const CUDA_VERSION: i32 = 13020;

pub struct Gpu {
    /// `process_bytes` is filled in when the ledger is read.
    pub ledger: Ledger,
    pub other_process_bytes: u64,
    pub primary_context: Handle,
    pub primary_users: u32,
    pub default_pool: Handle,
    pub current_pool: Handle,
}

impl Gpu {
    pub fn new(primary_context: Handle, pool: Handle, other_process_bytes: u64) -> Self {
        Self {
            ledger: Ledger::default(),
            other_process_bytes,
            primary_context,
            primary_users: 0,
            default_pool: pool,
            current_pool: pool,
        }
    }

    pub fn has_context(&self) -> bool {
        self.ledger.context_bytes > 0
    }

    pub fn process_bytes(&self) -> u64 {
        self.resident_bytes() - self.ledger.managed_bytes
    }

    fn resident_bytes(&self) -> u64 {
        self.ledger.context_bytes + self.ledger.pool_reserved_bytes + self.ledger.outside_pool_bytes
    }

    /// The current pool, for a call that creates it if it is the default one.
    pub fn use_current_pool(&mut self) -> Handle {
        self.ledger.has_default_pool |= self.current_pool == self.default_pool;
        self.current_pool
    }
}

pub fn name(gpu: usize) -> String {
    format!("Simulated GPU {gpu}")
}

pub fn pci_bus(gpu: usize) -> u32 {
    0x10 + gpu as u32
}

/// The UUID of a GPU or of its MIG instance. They differ in the first group, so a prefix is unique.
pub fn uuid(gpu: usize, instance: bool) -> [u8; 16] {
    let mut bytes = 0x0000_c0de_0a1b_4c2d_8e3f_0123_4567_89ab_u128.to_be_bytes();
    bytes[0] = if instance { 0xb1 } else { 0xa0 };
    bytes[1] = gpu as u8;
    bytes
}

pub fn uuid_text(gpu: usize, instance: bool) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid(gpu, instance)));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]);
    let prefix = if instance { "MIG" } else { "GPU" };
    format!("{prefix}-{}", groups.join("-"))
}

/// As in the real driver, the list in `CUDA_VISIBLE_DEVICES` ends at its first invalid entry.
pub fn visible_devices(config: &Config) -> Vec<usize> {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else {
        return (0..config.devices).collect();
    };
    let find = |entry: &str| {
        if let Ok(index) = entry.parse::<usize>() {
            return (index < config.devices).then_some(index);
        }
        let instance = config.mig && entry.starts_with("MIG-");
        let mut found = (0..config.devices)
            .filter(|&gpu| entry.len() > 4 && uuid_text(gpu, instance).starts_with(entry));
        found.next().filter(|_| found.next().is_none())
    };
    list.split(',').map(str::trim).map_while(find).collect()
}

impl State {
    pub fn init(&mut self, flags: u32) -> Result {
        self.log(Reason::Init, None);
        require(flags == 0, INVALID_VALUE)?;
        if !self.initialised {
            self.visible = visible_devices(&self.config);
        }
        require(!self.visible.is_empty(), NO_DEVICE)?;
        self.initialised = true;
        Ok(())
    }

    pub fn gpu(&self, ordinal: i32) -> Result<usize> {
        let index = usize::try_from(ordinal).map_err(|_| INVALID_DEVICE)?;
        self.visible.get(index).copied().ok_or(INVALID_DEVICE)
    }

    pub fn ordinal(&self, gpu: usize) -> i32 {
        let position = self.visible.iter().position(|&visible| visible == gpu);
        position.map_or(-1, |ordinal| ordinal as i32)
    }

    /// A `CUdevice_attribute`. Those not listed read 0.
    pub fn device_attribute(&self, gpu: usize, attribute: u32) -> i32 {
        match attribute {
            1 => 1024,                               // MAX_THREADS_PER_BLOCK
            8 => 48 << 10,                           // MAX_SHARED_MEMORY_PER_BLOCK
            10 => 32,                                // WARP_SIZE
            16 => 132,                               // MULTIPROCESSOR_COUNT
            18 => self.config.unified_memory.into(), // INTEGRATED
            33 => pci_bus(gpu) as i32,               // PCI_BUS_ID
            39 => 2048,                              // MAX_THREADS_PER_MULTIPROCESSOR
            41 | 83 | 89 | 102 => 1,                 // unified addresses; managed, virtual memory
            75 => 9,                                 // COMPUTE_CAPABILITY_MAJOR
            81 | 97 => 227 << 10,                    // shared memory: per multiprocessor, opt-in
            115 => self.config.pools.into(),         // MEMORY_POOLS_SUPPORTED
            _ => 0,
        }
    }

    pub fn free_bytes(&self, gpu: usize) -> u64 {
        let gpu = &self.gpus[gpu];
        let used = gpu.resident_bytes().saturating_add(gpu.other_process_bytes);
        self.config.capacity.saturating_sub(used)
    }

    /// Checks that `needed` more bytes fit, if need be after taking back what the pools can spare.
    pub fn make_room(&mut self, gpu: usize, needed: impl Fn(&Self) -> u64) -> Result {
        if needed(self) > self.free_bytes(gpu) {
            self.complete_frees(gpu, |_| true);
        }
        if needed(self) > self.free_bytes(gpu) {
            self.shrink_pools(gpu, |_| 0);
        }
        require(needed(self) <= self.free_bytes(gpu), OUT_OF_MEMORY)
    }
}
