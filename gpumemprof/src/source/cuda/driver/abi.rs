//! The part of `cuda.h` that the profiler calls, in the driver that the program has loaded and past
//! the hooks.
//!
//! cudarc would open the library by name and might find a toolkit's stub, and its build fails beside
//! a toolkit that it does not know. So it only checks these declarations, in the tests.
#![allow(non_snake_case, reason = "the driver's own names")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::{DriverError, Result};
use crate::source::cuda::loader;

/// A context, a stream, an event or a pool.
pub(super) type Handle = *mut c_void;

macro_rules! constants {
    ($($enum:ident { $($name:ident = $value:literal,)* })*) => {
        $($(pub(super) const $name: c_uint = $value;)*)*

        #[cfg(all(test, feature = "hardware-check"))]
        #[test]
        fn the_constants_are_cudarcs() {
            $($(assert_eq!($name, cudarc::driver::sys::$enum::$name as c_uint, stringify!($name));)*)*
        }
    };
}

constants! {
    CUresult {
        CUDA_ERROR_NOT_INITIALIZED = 3,
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    }
    CUdevice_attribute {
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
        CU_DEVICE_ATTRIBUTE_INTEGRATED = 18,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
        CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,
    }
    CUmemPool_attribute {
        CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5,
        CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH = 6,
        CU_MEMPOOL_ATTR_USED_MEM_CURRENT = 7,
        CU_MEMPOOL_ATTR_USED_MEM_HIGH = 8,
    }
    CUpointer_attribute {
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    }
    CUstreamCaptureMode {
        CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    }
}

macro_rules! functions {
    ($($function:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As `cuda.h` says.
        #[inline]
        pub(super) unsafe fn $function($($argument: $type),*) -> Result<()> {
            static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            const NAME: &str = stringify!($function);
            let address = address_of(&ADDRESS, concat!(stringify!($function), "\0"))
                .ok_or(DriverError::Missing(NAME))?;
            type Function = unsafe extern "C" fn($($type),*) -> c_uint;
            // SAFETY: the symbol has this signature, and the caller keeps its contract.
            checked(NAME, unsafe {
                #[cfg(all(test, feature = "hardware-check"))]
                if false {
                    let _ = cudarc::driver::sys::$function($(tests::Alike::alike($argument)),*);
                }
                std::mem::transmute::<*mut c_void, Function>(address)($($argument),*)
            })
        }
    )*};
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetDefaultMemPool(pool: *mut Handle, device: c_int);
    cuDeviceGetMemPool(pool: *mut Handle, device: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, active: *mut c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    cuCtxGetCurrent(context: *mut Handle);
    cuCtxGetDevice(device: *mut c_int);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxSynchronize();
    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventDestroy_v2(event: Handle);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventSynchronize(event: Handle);
    cuGetErrorName(code: c_uint, name: *mut *const c_char);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemPoolGetAttribute(pool: Handle, attribute: c_uint, value: *mut c_void);
    cuMemPoolSetAttribute(pool: Handle, attribute: c_uint, value: *mut c_void);
    cuMemPoolTrimTo(pool: Handle, kept_bytes: usize);
    cuPointerGetAttribute(value: *mut c_void, attribute: c_uint, address: u64);
    cuStreamGetCtx(stream: Handle, context: *mut Handle);
    cuStreamIsCapturing(stream: Handle, status: *mut c_uint);
    cuStreamSynchronize(stream: Handle);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
}

#[inline]
fn address_of(known: &AtomicPtr<c_void>, terminated_name: &str) -> Option<*mut c_void> {
    Some(known.load(Relaxed))
        .filter(|address| !address.is_null())
        .or_else(|| {
            let name = CStr::from_bytes_with_nul(terminated_name.as_bytes()).ok()?;
            loader::symbol(name).inspect(|&address| known.store(address, Relaxed))
        })
}

#[inline]
pub(super) fn checked(function: &'static str, code: c_uint) -> Result<()> {
    match code {
        0 => Ok(()),
        code => Err(DriverError::Failed(function, code)),
    }
}

#[cfg(all(test, feature = "hardware-check"))]
mod tests {
    use cudarc::driver::sys::*;

    use super::*;

    /// A type here that may stand for one of cudarc's. Any other argument fails to compile.
    pub trait Alike<Theirs>: Sized {
        fn alike(self) -> Theirs {
            unreachable!("only types are compared")
        }
    }

    impl<T> Alike<T> for T {}

    macro_rules! alike {
        ($($ours:ty: $($theirs:ty),*;)*) => {$($(
            const _: () = assert!(size_of::<$ours>() == size_of::<$theirs>());
            impl Alike<$theirs> for $ours {}
            impl Alike<*mut $theirs> for *mut $ours {}
        )*)*};
    }

    alike! {
        Handle: CUcontext, CUevent, CUmemoryPool, CUstream;
        c_uint: CUdevice_attribute, CUmemPool_attribute, CUpointer_attribute, CUresult;
        c_uint: CUstreamCaptureMode, CUstreamCaptureStatus;
        [u8; 16]: CUuuid;
    }
}
