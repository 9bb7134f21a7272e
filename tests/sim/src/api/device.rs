//! Devices and contexts.

use std::ffi::c_char;

use super::{Pointer, after_init};
use crate::device::{name, pci_bus, uuid};
use crate::error::{INVALID_CONTEXT, require};
use crate::state::Handle;
use crate::thread;

exports! { after_init;
    cuDeviceGetCount(state, out: Pointer<i32>) { out.set(state.visible.len() as i32) }
    cuDeviceGet(state, out: Pointer<i32>, ordinal: i32) { state.gpu(ordinal)?; out.set(ordinal) }
    cuDeviceGetName(state, out: Pointer<c_char>, capacity: i32, device: i32) {
        out.set_text(capacity.max(0) as usize, &name(state.gpu(device)?))
    }
    cuDeviceGetUuid(state, out: Pointer<[u8; 16]>, device: i32) {
        out.set(uuid(state.gpu(device)?, false))
    }
    cuDeviceGetUuid_v2(state, out: Pointer<[u8; 16]>, device: i32) {
        out.set(uuid(state.gpu(device)?, state.config.mig))
    }
    cuDeviceGetPCIBusId(state, out: Pointer<c_char>, capacity: i32, device: i32) {
        let bus = pci_bus(state.gpu(device)?);
        out.set_text(capacity.max(0) as usize, &format!("0000:{bus:02X}:00.0"))
    }
    cuDeviceGetAttribute(state, out: Pointer<i32>, attribute: u32, device: i32) {
        out.set(state.device_attribute(state.gpu(device)?, attribute))
    }
    cuDeviceTotalMem_v2(state, out: Pointer<u64>, device: i32) {
        state.gpu(device)?;
        out.set(state.config.capacity)
    }

    cuDevicePrimaryCtxRetain(state, out: Pointer<Handle>, device: i32) {
        out.fill(|| state.retain_primary(state.gpu(device)?))
    }
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(state, device: i32) {
        state.release_primary(state.gpu(device)?)
    }
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(state, device: i32) {
        state.reset_primary(state.gpu(device)?)
    }
    cuDevicePrimaryCtxGetState(state, device: i32, flags: Pointer<u32>, active: Pointer<i32>) {
        let primary = state.gpus[state.gpu(device)?].primary_context;
        flags.set(0)?;
        active.set(state.context(primary).is_ok().into())
    }

    cuCtxCreate_v2(state, out: Pointer<Handle>, _flags: u32, device: i32) {
        out.fill(|| state.create_context(device))
    }
    cuCtxCreate_v3(
        state, out: Pointer<Handle>, _affinity: usize, _count: i32, _flags: u32, device: i32
    ) {
        out.fill(|| state.create_context(device))
    }
    cuCtxCreate_v4(state, out: Pointer<Handle>, _parameters: usize, _flags: u32, device: i32) {
        out.fill(|| state.create_context(device))
    }
    cuCtxDestroy_v2(state, context: Handle) { state.destroy_context(context) }
    cuCtxGetCurrent(_, out: Pointer<Handle>) { out.set(thread::current_context().unwrap_or(0)) }
    cuCtxSetCurrent(state, context: Handle) {
        require(context == 0 || state.contexts.contains_key(&context), INVALID_CONTEXT)?;
        thread::pop_context();
        if context == 0 { Ok(()) } else { thread::push_context(context) }
    }
    cuCtxPushCurrent_v2(state, context: Handle) {
        require(state.contexts.contains_key(&context), INVALID_CONTEXT)?;
        thread::push_context(context)
    }
    cuCtxPopCurrent_v2(_, out: Pointer<Handle>) {
        out.set_optional(thread::pop_context().ok_or(INVALID_CONTEXT)?)
    }
    cuCtxGetDevice(state, out: Pointer<i32>) {
        out.set(state.ordinal(state.current_context()?.gpu))
    }
    cuCtxGetDevice_v2(state, out: Pointer<i32>, context: Handle) {
        out.set(state.ordinal(state.context_or_current(context)?.gpu))
    }
    cuCtxSynchronize(state) { state.synchronise_context(0) }
    cuCtxSynchronize_v2(state, context: Handle) { state.synchronise_context(context) }
    cuCtxGetStreamPriorityRange(_, least: Pointer<i32>, greatest: Pointer<i32>) {
        least.set_optional(0)?;
        greatest.set_optional(-5)
    }
    cuCtxSetFlags | cuCtxSetLimit | cuCtxSetCacheConfig(state) { state.current_context().map(drop) }
}
