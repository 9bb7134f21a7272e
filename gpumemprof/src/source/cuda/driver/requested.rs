//! The driver calls that are made only at the program's request: queries, trims and timing.

use std::ffi::{c_uint, c_void};
use std::ptr::{null_mut, with_exposed_provenance_mut};

use super::abi::{self, Handle};
use super::{DeviceHandle, Driver, DriverError, Pool, Result, loader};
use crate::source::cuda::{hooks, primary};
use crate::source::dlsym;
use crate::source::gpu::Properties;

/// `CU_STREAM_LEGACY`, which is ordered with every stream of its context but the non-blocking ones.
const LEGACY_STREAM: Handle = std::ptr::without_provenance_mut(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ContextHandle(usize);

#[derive(Clone, Copy)]
pub(crate) struct EventHandle(usize);

impl Driver {
    /// Loads the driver, unless the program has.
    pub fn load() -> Option<Self> {
        for name in [c"libcuda.so.1", c"libcuda.so"] {
            if !loader::find_driver() {
                // SAFETY: the name is terminated, and loading the driver has no preconditions.
                unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
            }
        }
        loader::find_driver().then_some(Self(()))
    }

    pub fn initialise(self) -> Result<()> {
        call!(cuInit(0))
    }

    /// The newest CUDA version that the driver supports, as major and minor.
    pub fn version(self) -> Result<(u32, u32)> {
        let mut version = 0;
        call!(cuDriverGetVersion(&raw mut version))?;
        let version = version.unsigned_abs();
        Ok((version / 1000, version % 1000 / 10))
    }

    pub fn context_of_thread(self) -> Option<ContextHandle> {
        let context = self.current_context()?;
        (context != 0).then_some(ContextHandle(context))
    }

    /// Runs `work` with a live context current, and puts back the thread's own.
    pub fn within<R>(self, context: ContextHandle, work: impl FnOnce() -> Result<R>) -> Result<R> {
        let context: Handle = with_exposed_provenance_mut(context.0);
        call!(cuCtxPushCurrent_v2(context))?;
        let result = self.relaxed(work);
        let mut popped = null_mut();
        call!(cuCtxPopCurrent_v2(&raw mut popped)).and(result)
    }

    /// Fails if using the legacy stream would invalidate a capture. Asking invalidates none.
    pub fn check_no_capture(self) -> Result<()> {
        let mut status = 0u32;
        call!(cuStreamIsCapturing(LEGACY_STREAM, &raw mut status))
    }

    /// Invalidates a capture on any stream of the context.
    pub fn wait_for_all_streams(self) -> Result<()> {
        call!(cuCtxSynchronize())
    }

    /// Spares a capture on a non-blocking stream.
    pub fn wait_for_blocking_streams(self) -> Result<()> {
        call!(cuStreamSynchronize(LEGACY_STREAM))
    }

    /// The total and free memory of the current context's device.
    pub fn total_and_free(self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        call!(cuMemGetInfo_v2(&raw mut free, &raw mut total)).map(|()| (total as u64, free as u64))
    }

    /// A new event, recorded on the legacy stream.
    pub fn record_event(self) -> Result<EventHandle> {
        let mut event = null_mut();
        call!(cuEventCreate(&raw mut event, 0))?;
        let handle = EventHandle(event.expose_provenance());
        call!(cuEventRecord(event, LEGACY_STREAM))
            .inspect_err(|_| _ = self.destroy_event(handle))
            .map(|()| handle)
    }

    pub fn destroy_event(self, event: EventHandle) -> Result<()> {
        call!(cuEventDestroy_v2(event.raw()))
    }

    /// Waits for `end`.
    pub fn milliseconds_between(self, start: EventHandle, end: EventHandle) -> Result<f32> {
        type Elapsed = unsafe extern "C" fn(*mut f32, Handle, Handle) -> c_uint;
        const NAME: &str = "cuEventElapsedTime";
        call!(cuEventSynchronize(end.raw()))?;
        // Which of the two a driver has depends on its version.
        let function = loader::symbol(c"cuEventElapsedTime_v2")
            .or_else(|| loader::symbol(c"cuEventElapsedTime"))
            .ok_or(DriverError::Missing(NAME))?;
        let mut milliseconds = 0.0;
        // SAFETY: both functions have this signature in `cuda.h`, and the events are the driver's.
        let status = unsafe {
            let elapsed = std::mem::transmute::<*mut c_void, Elapsed>(function);
            elapsed(&raw mut milliseconds, start.raw(), end.raw())
        };
        abi::checked(NAME, status).map(|()| milliseconds)
    }
}

impl EventHandle {
    fn raw(self) -> Handle {
        with_exposed_provenance_mut(self.0)
    }
}

impl DeviceHandle {
    pub fn properties(self) -> Result<Properties> {
        let name = self.name()?;
        let major = self.attribute(abi::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = self.attribute(abi::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Properties {
            name,
            capability: (major, minor),
            total_bytes: self.total_bytes()?,
            multiprocessors: self.attribute(abi::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        })
    }

    /// Takes a reference to the primary context, if there is one already.
    pub fn retain_primary_context(self) -> Option<ContextHandle> {
        self.has_primary_context().ok().filter(|&exists| exists)?;
        let mut context = null_mut();
        call!(cuDevicePrimaryCtxRetain(&raw mut context, self.raw())).ok()?;
        primary::retained(self.raw(), context.addr());
        Some(ContextHandle(context.expose_provenance()))
    }

    /// Through the hook, since this may be the last reference.
    pub fn release_primary_context(self) {
        if dlsym::is_installed() {
            // SAFETY: the call takes any number.
            unsafe { hooks::cuDevicePrimaryCtxRelease_v2(self.raw()) };
        } else {
            let _ = call!(cuDevicePrimaryCtxRelease_v2(self.raw()));
        }
    }
}

impl Pool {
    pub fn trim(self) -> Result<()> {
        call!(cuMemPoolTrimTo(self.0, 0usize))
    }
}
