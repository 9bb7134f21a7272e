//! Streams, events, graphs, modules and kernels. Kernels compute nothing.
//!
//! An entry point leaves out the trailing arguments that it ignores, as the C ABI allows.

use super::{Pointer, after_init};
use crate::capture::Mode;
use crate::error::{INVALID_HANDLE, NOT_FOUND};
use crate::state::Handle;
use crate::thread;

exports! { after_init;
    cuStreamCreate | cuStreamCreateWithPriority(state, out: Pointer<Handle>, flags: u32) {
        out.fill(|| state.create_stream(flags))
    }
    cuStreamDestroy_v2(state, stream: Handle) { state.destroy_stream(stream) }
    cuStreamSynchronize | cuStreamSynchronize_ptsz(state, stream: Handle) {
        state.synchronise_stream(stream)
    }
    cuStreamQuery | cuStreamWaitEvent | cuStreamAttachMemAsync(state, stream: Handle) {
        state.queue(stream).map(drop)
    }
    cuStreamGetCtx | cuStreamGetCtx_ptsz(state, stream: Handle, out: Pointer<Handle>) {
        out.set(state.queue(stream)?.context)
    }
    cuStreamGetDevice | cuStreamGetDevice_ptsz(state, stream: Handle, out: Pointer<i32>) {
        out.set(state.ordinal(state.queue(stream)?.gpu))
    }

    cuEventCreate(state, out: Pointer<Handle>, flags: u32) {
        out.fill(|| state.create_event(flags))
    }
    cuEventDestroy_v2(state, event: Handle) {
        state.events.remove(&event).map(drop).ok_or(INVALID_HANDLE)
    }
    cuEventRecord | cuEventRecord_ptsz(state, event: Handle, stream: Handle) {
        state.record_event(event, stream)
    }
    cuEventQuery(state, event: Handle) { state.event(event).map(drop) }
    cuEventSynchronize(state, event: Handle) { state.synchronise_event(event) }
    cuEventElapsedTime | cuEventElapsedTime_v2(
        state, out: Pointer<f32>, start: Handle, end: Handle
    ) {
        out.set(state.elapsed_milliseconds(start, end)?)
    }

    cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz(state, stream: Handle, mode: u32) {
        state.begin_capture(stream, Mode::from_raw(mode)?)
    }
    cuStreamEndCapture | cuStreamEndCapture_ptsz(state, stream: Handle, graph: Pointer<Handle>) {
        graph.set_optional(0)?;
        graph.set_optional(state.end_capture(stream)?)
    }
    cuStreamIsCapturing | cuStreamIsCapturing_ptsz(state, stream: Handle, out: Pointer<u32>) {
        out.set(state.capture_status(stream)?)
    }
    cuThreadExchangeStreamCaptureMode(_, mode: Pointer<u32>) {
        mode.set(thread::CAPTURE_MODE.replace(Mode::from_raw(mode.get()?)?) as u32)
    }
    cuGraphLaunch | cuGraphUpload(state, _graph: Handle, stream: Handle) {
        state.queue(stream).map(drop)
    }

    cuGraphInstantiateWithFlags | cuModuleLoad | cuModuleLoadData | cuModuleLoadDataEx
        | cuModuleGetFunction(state, out: Pointer<Handle>) {
        state.current_context()?;
        out.set(state.new_handle())
    }
    cuModuleGetGlobal_v2(_) { Err(NOT_FOUND) }
    cuGraphDestroy | cuGraphExecDestroy | cuModuleUnload | cuFuncSetAttribute | cuFuncSetCacheConfig
        | cuProfilerStart | cuProfilerStop(_) { Ok(()) }
    cuLaunchKernel | cuLaunchKernel_ptsz | cuLaunchCooperativeKernel(
        state, _kernel: Handle, _grid_x: u32, _grid_y: u32, _grid_z: u32,
        _block_x: u32, _block_y: u32, _block_z: u32, _shared_bytes: u32, stream: Handle
    ) {
        state.is_capturing(state.queue(stream)?).map(drop)
    }
}
