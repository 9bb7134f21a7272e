//! Allocation, pools, virtual memory and copies.
//!
//! An entry point leaves out the trailing arguments that it ignores, as the C ABI allows.

use super::{Pointer, after_init};
use crate::abi::Reason;
use crate::error::{INVALID_VALUE, NOT_SUPPORTED, Result, require};
use crate::memory::{Kind, round_up};
use crate::state::{Handle, State};
use crate::virtual_memory::GRANULARITY;

const PITCH_ALIGNMENT: u64 = 512;
const LOCATION_DEVICE: u32 = 1;
const HOST_LOCATIONS: std::ops::RangeInclusive<u32> = 2..=4;
/// Pool attributes up to this one are `int` reuse policies, which change nothing here.
const LAST_REUSE_POLICY: u32 = 3;

/// The start that `CUmemPoolProps` and `CUmemAllocationProp` share.
#[repr(C)]
#[derive(Clone, Copy)]
struct Properties {
    allocation_type: u32,
    handle_types: u32,
    location_type: u32,
    location_id: i32,
}

impl Properties {
    fn device(self) -> Result<i32> {
        require(self.location_type == LOCATION_DEVICE, NOT_SUPPORTED).map(|()| self.location_id)
    }
}

exports! { after_init;
    cuMemAllocAsync | cuMemAllocAsync_ptsz(state, out: Pointer<u64>, bytes: u64, stream: Handle) {
        out.fill(|| state.allocate_async(bytes, None, stream))
    }
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz(
        state, out: Pointer<u64>, bytes: u64, pool: Handle, stream: Handle
    ) {
        out.fill(|| state.allocate_async(bytes, Some(pool), stream))
    }
    cuMemFreeAsync | cuMemFreeAsync_ptsz(state, address: u64, stream: Handle) {
        state.free(address, Some(stream))
    }
    cuMemAlloc_v2(state, out: Pointer<u64>, bytes: u64) {
        out.fill(|| state.allocate(Kind::Plain, bytes))
    }
    cuMemAllocManaged(state, out: Pointer<u64>, bytes: u64) {
        out.fill(|| state.allocate(Kind::Managed, bytes))
    }
    cuMemAllocPitch_v2(
        state, out: Pointer<u64>, pitch: Pointer<u64>, width: u64, height: u64, element: u32
    ) {
        require(matches!(element, 4 | 8 | 16), INVALID_VALUE)?;
        let row = round_up(width, PITCH_ALIGNMENT);
        pitch.set(row)?;
        out.fill(|| state.allocate(Kind::Pitched, row.saturating_mul(height)))
    }
    cuMemFree_v2(state, address: u64) { state.free(address, None) }
    cuMemAllocHost_v2 | cuMemHostAlloc(state, out: Pointer<u64>, bytes: u64) {
        out.fill(|| state.allocate(Kind::Pinned, bytes))
    }
    cuMemFreeHost(state, address: u64) { state.free_pinned(address, Kind::Pinned) }
    cuMemHostRegister_v2(state, address: u64, bytes: u64) { state.register(address, bytes) }
    cuMemHostUnregister(state, address: u64) { state.free_pinned(address, Kind::Registered) }
    cuMemGetInfo_v2(state, free: Pointer<u64>, total: Pointer<u64>) {
        state.log(Reason::MemGetInfo, state.current_gpu());
        free.set_optional(state.free_bytes(state.current_context()?.gpu))?;
        total.set_optional(state.config.capacity)
    }
    cuPointerGetAttribute(state, out: Pointer<u64>, attribute: u32, address: u64) {
        pointer_attribute(state, out, attribute, address)
    }
    cuMemGetAddressRange_v2(state, start: Pointer<u64>, bytes: Pointer<u64>, address: u64) {
        let (found, block) = state.block_at(address).ok_or(crate::error::NOT_FOUND)?;
        start.set_optional(found)?;
        bytes.set_optional(block.bytes)
    }

    cuDeviceGetDefaultMemPool(state, out: Pointer<Handle>, device: i32) {
        let gpu = state.pool_device(device)?;
        state.gpus[gpu].ledger.has_default_pool = true;
        out.set(state.gpus[gpu].default_pool)
    }
    cuDeviceGetMemPool(state, out: Pointer<Handle>, device: i32) {
        let gpu = state.pool_device(device)?;
        out.set(state.gpus[gpu].use_current_pool())
    }
    cuDeviceSetMemPool(state, device: i32, pool: Handle) { state.set_current_pool(device, pool) }
    cuMemSetMemPool(state, location: Pointer<[u32; 2]>, _type: u32, pool: Handle) {
        let [kind, device] = location.get()?;
        require(kind == LOCATION_DEVICE, NOT_SUPPORTED)?;
        state.set_current_pool(device as i32, pool)
    }
    cuMemPoolCreate(state, out: Pointer<Handle>, properties: Pointer<Properties>) {
        if HOST_LOCATIONS.contains(&properties.get()?.location_type) {
            let pool = state.new_handle();
            state.host_pools.insert(pool);
            return out.set(pool);
        }
        let gpu = state.pool_device(properties.get()?.device()?)?;
        out.set(state.new_pool(gpu))
    }
    cuMemPoolDestroy(state, pool: Handle) { state.destroy_pool(pool) }
    cuMemPoolTrimTo(state, pool: Handle, keep: u64) { state.trim_pool(pool, keep) }
    cuMemPoolGetAttribute(state, pool: Handle, attribute: u32, out: Pointer<u64>) {
        match attribute {
            1..=LAST_REUSE_POLICY => state.pool(pool).and(out.cast::<i32>().set(1)),
            _ => out.set(state.pool_attribute(pool, attribute)?),
        }
    }
    cuMemPoolSetAttribute(state, pool: Handle, attribute: u32, value: Pointer<u64>) {
        match attribute {
            1..=LAST_REUSE_POLICY => state.pool(pool).map(drop),
            _ => state.set_pool_attribute(pool, attribute, value.get()?),
        }
    }

    cuMemGetAllocationGranularity(_, out: Pointer<u64>) { out.set(GRANULARITY) }
    cuMemCreate(state, out: Pointer<Handle>, bytes: u64, properties: Pointer<Properties>) {
        out.fill(|| state.create_physical(properties.get()?.device()?, bytes))
    }
    cuMemRetainAllocationHandle(state, out: Pointer<Handle>, address: u64) {
        out.fill(|| state.virtual_memory.retain(address))
    }
    cuMemRelease(state, handle: Handle) { state.release_physical(handle) }
    cuMemAddressReserve(state, out: Pointer<u64>, bytes: u64) {
        out.fill(|| state.reserve_addresses(bytes))
    }
    cuMemAddressFree(state, start: u64, bytes: u64) { state.free_addresses(start, bytes) }
    cuMemMap(state, start: u64, bytes: u64, offset: u64, handle: Handle) {
        state.virtual_memory.map(start, bytes, offset, handle)
    }
    cuMemUnmap(state, start: u64, bytes: u64) { state.unmap(start, bytes) }
    cuMemSetAccess(state, start: u64, bytes: u64) {
        state.virtual_memory.mappings_in(start, bytes).map(drop)
    }

    cuMemcpyDtoH_v2 | cuMemcpyDtoHAsync_v2(state, host: Pointer<u8>, _source: u64, bytes: usize) {
        state.memory_context()?;
        host.zero(bytes)
    }
    cuMemcpyHtoD_v2 | cuMemcpyHtoDAsync_v2 | cuMemcpyDtoD_v2 | cuMemcpyDtoDAsync_v2
        | cuMemsetD8_v2 | cuMemsetD8Async | cuMemsetD16_v2 | cuMemsetD16Async | cuMemsetD32_v2
        | cuMemsetD32Async | cuMemcpyPeerAsync | cuMemAdvise | cuMemAdvise_v2
        | cuMemPrefetchAsync | cuMemPrefetchAsync_v2(state) {
        state.memory_context().map(drop)
    }
}

/// Writes a `CUpointer_attribute`, at the width of its C type.
fn pointer_attribute(state: &State, out: Pointer<u64>, attribute: u32, address: u64) -> Result {
    let (start, block) = state.block_at(address).ok_or(INVALID_VALUE)?;
    let int = out.cast::<i32>();
    match (attribute, block.kind) {
        (1, _) => out.set(block.context as u64),      // CONTEXT
        (2, kind) if kind.is_on_host() => int.set(1), // MEMORY_TYPE: host
        (2, _) => int.set(2),                         // MEMORY_TYPE: device
        (3, _) => out.set(address),                   // DEVICE_POINTER
        (8, kind) => int.set((kind == Kind::Managed).into()), // IS_MANAGED
        (9, _) => int.set(state.ordinal(block.gpu)),  // DEVICE_ORDINAL
        (11, _) => out.set(start),                    // RANGE_START_ADDR
        (12, _) => out.set(block.bytes),              // RANGE_SIZE
        (17, Kind::Pool(pool)) => out.set(pool as u64), // MEMPOOL_HANDLE
        (17, _) => out.set(0),
        _ => Err(INVALID_VALUE),
    }
}
