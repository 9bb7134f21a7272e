//! The driver calls that work before `cuInit`.

use std::ffi::c_char;

use super::{Pointer, always, device, execution, memory};
use crate::device::CUDA_VERSION;
use crate::error::{INVALID_VALUE, NOT_FOUND, Result, describe};

const PER_THREAD_DEFAULT_STREAM: u64 = 2;

exports! { always;
    cuInit(state, flags: u32) { state.init(flags) }
    cuDriverGetVersion(_, out: Pointer<i32>) { out.set(CUDA_VERSION) }
    cuGetErrorName(_, code: u32, out: Pointer<*const c_char>) {
        out.set(describe(code)?.0.as_ptr())
    }
    cuGetErrorString(_, code: u32, out: Pointer<*const c_char>) {
        out.set(describe(code)?.1.as_ptr())
    }
    cuGetProcAddress(_, name: Pointer<c_char>, out: Pointer<usize>, version: i32, flags: u64) {
        out.set(resolve(name, version, flags)?.ok_or(NOT_FOUND)?)
    }
    cuGetProcAddress_v2(
        _, name: Pointer<c_char>, out: Pointer<usize>, version: i32, flags: u64,
        status: Pointer<u32>
    ) {
        let address = resolve(name, version, flags)?;
        status.set_optional(address.is_none().into())?;
        out.set(address.unwrap_or(0))
    }
}

/// Finds the revision of a function that a program built for CUDA `version` expects.
fn resolve(name: Pointer<c_char>, version: i32, flags: u64) -> Result<Option<usize>> {
    let name = name.text().ok_or(INVALID_VALUE)?.to_string_lossy();
    let revision = match (&*name, version) {
        ("cuCtxCreate", 12050..) => "_v4",
        ("cuCtxCreate", 11040..) => "_v3",
        ("cuCtxGetDevice" | "cuCtxSynchronize", ..13000) | ("cuGetProcAddress", ..12000) => "",
        ("cuDevicePrimaryCtxRelease" | "cuDevicePrimaryCtxReset", ..11000) => "",
        ("cuStreamBeginCapture", ..10010) => "",
        // It stands for a revision that is yet to come.
        ("cuMemAlloc", 99000..) => "Managed",
        _ => "_v2",
    };
    let stream = if flags & PER_THREAD_DEFAULT_STREAM == 0 {
        ""
    } else {
        "_ptsz"
    };
    let tables = [
        address_of,
        device::address_of,
        execution::address_of,
        memory::address_of,
    ];
    let suffixes = [(revision, stream), ("", stream), (revision, ""), ("", "")];
    Ok(suffixes.iter().find_map(|(revision, stream)| {
        let symbol = format!("{name}{revision}{stream}");
        tables.iter().find_map(|table| table(&symbol))
    }))
}
