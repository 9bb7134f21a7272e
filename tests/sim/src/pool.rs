//! Stream-ordered memory pools. They grow by whole chunks and never fragment.

use std::collections::BTreeMap;

use crate::abi::Reason;
use crate::error::{INVALID_VALUE, NOT_SUPPORTED, Result, require};
use crate::memory::round_up;
use crate::state::{Handle, State};
use crate::stream::Queue;

const CHUNK_BYTES: u64 = 32 << 20;

const RELEASE_THRESHOLD: u32 = 4;
const RESERVED_MEM_CURRENT: u32 = 5;
const RESERVED_MEM_HIGH: u32 = 6;
const USED_MEM_CURRENT: u32 = 7;
const USED_MEM_HIGH: u32 = 8;

#[derive(Default)]
pub struct Pool {
    pub gpu: usize,
    pub release_threshold: u64,
    used: u64,
    used_high: u64,
    reserved: u64,
    reserved_high: u64,
    /// Freed, but counted as used until the stream is synchronised.
    deferred: BTreeMap<Queue, u64>,
    /// A destroyed pool lingers until its last allocation is freed.
    destroyed: bool,
}

impl Pool {
    fn growth_for(&self, bytes: u64) -> u64 {
        round_up(self.used.saturating_add(bytes), CHUNK_BYTES).saturating_sub(self.reserved)
    }

    /// Returns the bytes handed back.
    fn shrink(&mut self, keep: u64) -> u64 {
        let keep = if self.destroyed { 0 } else { keep };
        let released = self
            .reserved
            .saturating_sub(round_up(keep.max(self.used), CHUNK_BYTES));
        self.reserved -= released;
        released
    }
}

impl State {
    pub fn new_pool(&mut self, gpu: usize) -> Handle {
        let handle = self.new_handle();
        self.pools.entry(handle).or_default().gpu = gpu;
        handle
    }

    /// The GPU of a pool call that names a device.
    pub fn pool_device(&mut self, ordinal: i32) -> Result<usize> {
        let gpu = self.gpu(ordinal)?;
        self.touch(gpu);
        require(self.config.pools, NOT_SUPPORTED).map(|()| gpu)
    }

    /// The pool that a call names.
    pub fn pool(&mut self, handle: Handle) -> Result<&mut Pool> {
        let pool = self.pools.get(&handle).filter(|pool| !pool.destroyed);
        self.touch(pool.ok_or(INVALID_VALUE)?.gpu);
        Ok(self.known_pool(handle))
    }

    fn known_pool(&mut self, handle: Handle) -> &mut Pool {
        self.pools
            .get_mut(&handle)
            .expect("pools are never removed")
    }

    pub fn set_current_pool(&mut self, ordinal: i32, handle: Handle) -> Result {
        let gpu = self.pool_device(ordinal)?;
        require(self.pool(handle)?.gpu == gpu, INVALID_VALUE)?;
        self.gpus[gpu].current_pool = handle;
        Ok(())
    }

    pub fn destroy_pool(&mut self, handle: Handle) -> Result {
        if self.host_pools.remove(&handle) {
            return Ok(());
        }
        let index = self.pool(handle)?.gpu;
        let gpu = &mut self.gpus[index];
        require(handle != gpu.default_pool, INVALID_VALUE)?;
        if gpu.current_pool == handle {
            gpu.current_pool = gpu.default_pool;
        }
        self.known_pool(handle).destroyed = true;
        self.shrink_pool(handle, 0);
        Ok(())
    }

    pub fn pool_attribute(&mut self, handle: Handle, attribute: u32) -> Result<u64> {
        self.check_captures()?;
        require(self.config.pool_error == 0, self.config.pool_error)?;
        let divisor = 1 + u64::from(self.config.miscount);
        let pool = self.pool(handle)?;
        match attribute {
            RELEASE_THRESHOLD => Ok(pool.release_threshold),
            RESERVED_MEM_CURRENT => Ok(pool.reserved),
            RESERVED_MEM_HIGH => Ok(pool.reserved_high),
            USED_MEM_CURRENT => Ok(pool.used / divisor),
            USED_MEM_HIGH => Ok(pool.used_high / divisor),
            _ => Err(INVALID_VALUE),
        }
    }

    pub fn set_pool_attribute(&mut self, handle: Handle, attribute: u32, value: u64) -> Result {
        self.check_captures()?;
        let to_current = self.config.mark_resets_to_current;
        let after_reset = |current| if to_current { current } else { 0 };
        let pool = self.pool(handle)?;
        let gpu = pool.gpu;
        match (attribute, value) {
            (RELEASE_THRESHOLD, _) => {
                pool.release_threshold = value;
                self.log(Reason::ThresholdChange, Some(gpu));
                return Ok(());
            }
            (RESERVED_MEM_HIGH, 0) => pool.reserved_high = after_reset(pool.reserved),
            (USED_MEM_HIGH, 0) => pool.used_high = after_reset(pool.used),
            _ => return Err(INVALID_VALUE),
        }
        self.gpus[gpu].ledger.high_mark_resets += 1;
        Ok(())
    }

    pub fn trim_pool(&mut self, handle: Handle, keep: u64) -> Result {
        let gpu = self.pool(handle)?.gpu;
        self.log(Reason::Trim, Some(gpu));
        self.check_captures()?;
        self.shrink_pool(handle, keep);
        Ok(())
    }

    pub fn take_from_pool(&mut self, handle: Handle, bytes: u64) -> Result {
        let gpu = self.pools[&handle].gpu;
        self.make_room(gpu, |state| state.pools[&handle].growth_for(bytes))?;
        let pool = self.known_pool(handle);
        let growth = pool.growth_for(bytes);
        pool.used += bytes;
        pool.used_high = pool.used_high.max(pool.used);
        if growth > 0 {
            pool.reserved += growth;
            pool.reserved_high = pool.reserved_high.max(pool.reserved);
        }
        let ledger = &mut self.gpus[gpu].ledger;
        ledger.pool_reserved_bytes += growth;
        ledger.pool_used_bytes += bytes;
        ledger.pool_used_peak_bytes = ledger.pool_used_peak_bytes.max(ledger.pool_used_bytes);
        Ok(())
    }

    pub fn return_to_pool(&mut self, handle: Handle, bytes: u64, queue: Option<Queue>) {
        let deferred_on = queue.filter(|_| self.config.deferred_free);
        let pool = self.known_pool(handle);
        if let Some(queue) = deferred_on {
            *pool.deferred.entry(queue).or_default() += bytes;
            return;
        }
        pool.used -= bytes;
        let (gpu, destroyed) = (pool.gpu, pool.destroyed);
        self.gpus[gpu].ledger.pool_used_bytes -= bytes;
        if destroyed {
            self.shrink_pool(handle, 0);
        }
    }

    /// Runs the deferred frees in the chosen streams of a GPU, whichever pool they are for.
    pub fn complete_frees(&mut self, gpu: usize, chosen: impl Fn(Queue) -> bool) {
        for pool in self.pools.values_mut() {
            pool.deferred.retain(|&queue, &mut bytes| {
                let completes = queue.gpu == gpu && chosen(queue);
                if completes {
                    pool.used -= bytes;
                    self.gpus[pool.gpu].ledger.pool_used_bytes -= bytes;
                }
                !completes
            });
        }
    }

    pub fn shrink_pools(&mut self, gpu: usize, keep: impl Fn(&Pool) -> u64) {
        for pool in self.pools.values_mut().filter(|pool| pool.gpu == gpu) {
            self.gpus[gpu].ledger.pool_reserved_bytes -= pool.shrink(keep(pool));
        }
    }

    fn shrink_pool(&mut self, handle: Handle, keep: u64) {
        let pool = self.known_pool(handle);
        let (gpu, released) = (pool.gpu, pool.shrink(keep));
        self.gpus[gpu].ledger.pool_reserved_bytes -= released;
    }
}
