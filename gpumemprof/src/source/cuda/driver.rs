//! Every call that the profiler makes to the driver.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::fmt;

use self::abi::Handle;
use super::loader;
use super::nvml::Figure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DriverError {
    Missing(&'static str),
    /// With a plain number, since a newer driver has codes that no enum here lists.
    Failed(&'static str, c_uint),
}

impl DriverError {
    pub fn is_before_init(self) -> bool {
        matches!(self, Self::Failed(_, abi::CUDA_ERROR_NOT_INITIALIZED))
    }

    pub fn is_capture(self) -> bool {
        matches!(
            self,
            Self::Failed(_, abi::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        )
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(function) => write!(f, "the driver lacks {function}"),
            Self::Failed(function, code) => match name_of(*code) {
                Some(name) => write!(f, "{function} answered {}", name.to_string_lossy()),
                None => write!(f, "{function} answered error {code}"),
            },
        }
    }
}

pub(super) type Result<T> = std::result::Result<T, DriverError>;

macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: every pointer that is passed is to a live local of the type that `cuda.h` gives,
        // and every handle came from the driver.
        unsafe { abi::$function($($argument),*) }
    };
}

mod abi;
pub(super) mod requested;

fn name_of(code: c_uint) -> Option<&'static CStr> {
    let mut name = std::ptr::null();
    call!(cuGetErrorName(code, &raw mut name)).ok()?;
    // SAFETY: the driver gives a static string.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })
}

/// Proof that the program has loaded the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Driver(());

/// The driver's handle for a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceHandle(Driver, c_int);

#[derive(Clone, Copy)]
pub(crate) struct Pool(Handle);

/// Tells pools apart. Unlike a [`Pool`], it may outlive one.
pub(crate) type PoolId = usize;

/// One of a pool's two counters, each of which has a high-water mark.
#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Used,
    Reserved,
}

impl Driver {
    #[inline]
    pub fn loaded() -> Option<Self> {
        loader::is_loaded().then_some(Self(()))
    }

    pub fn device_count(self) -> Result<u32> {
        let mut count: c_int = 0;
        call!(cuDeviceGetCount(&raw mut count)).map(|()| count.unsigned_abs())
    }

    pub fn device(self, ordinal: u32) -> Result<DeviceHandle> {
        let mut device: c_int = 0;
        call!(cuDeviceGet(&raw mut device, ordinal.cast_signed()))
            .map(|()| DeviceHandle(self, device))
    }

    /// The device of this thread's current context.
    #[inline]
    pub fn current_device(self) -> Option<DeviceHandle> {
        let mut device: c_int = 0;
        call!(cuCtxGetDevice(&raw mut device)).ok()?;
        Some(DeviceHandle(self, device))
    }

    pub fn current_context(self) -> Option<usize> {
        let mut context = std::ptr::null_mut();
        call!(cuCtxGetCurrent(&raw mut context)).ok()?;
        Some(context.expose_provenance())
    }

    /// `stream` must be one that the driver has just accepted.
    pub fn context_of(self, stream: *mut c_void) -> Option<usize> {
        let mut context = std::ptr::null_mut();
        call!(cuStreamGetCtx(stream, &raw mut context)).ok()?;
        Some(context.addr())
    }

    /// `stream` must be one that the driver has just accepted.
    #[inline]
    pub fn is_capturing(self, stream: *mut c_void) -> bool {
        let mut status = 0u32;
        call!(cuStreamIsCapturing(stream, &raw mut status)).is_ok() && status != 0
    }

    #[inline]
    pub fn ordinal_of(self, address: u64) -> Option<usize> {
        let mut ordinal: c_int = 0;
        let attribute = abi::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        let out = (&raw mut ordinal).cast();
        call!(cuPointerGetAttribute(out, attribute, address)).ok()?;
        ordinal.try_into().ok()
    }

    /// Runs `work` so that it cannot invalidate a graph capture on any thread.
    pub fn relaxed<R>(self, work: impl FnOnce() -> R) -> R {
        let mut mode = abi::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mode = &raw mut mode;
        let exchange = || call!(cuThreadExchangeStreamCaptureMode(mode));
        let exchanged = exchange().is_ok();
        let result = work();
        if exchanged {
            let _ = exchange();
        }
        result
    }
}

impl DeviceHandle {
    pub fn driver(self) -> Driver {
        self.0
    }

    pub fn has_primary_context(self) -> Result<bool> {
        let (mut flags, mut active) = (0, 0);
        call!(cuDevicePrimaryCtxGetState(
            self.1,
            &raw mut flags,
            &raw mut active
        ))
        .map(|()| active != 0)
    }

    pub fn raw(self) -> c_int {
        self.1
    }

    /// Whether it has a primary context, or the one that is current on this thread.
    pub fn has_context(self) -> bool {
        self.has_primary_context() == Ok(true) || self.0.current_device() == Some(self)
    }

    /// As NVML writes it after `GPU-` or `MIG-`.
    pub fn uuid(self) -> Figure<String> {
        let mut bytes = [0u8; 16];
        call!(cuDeviceGetUuid_v2(&raw mut bytes, self.1)).map_err(|failure| failure.to_string())?;
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
        Ok(groups.join("-"))
    }

    pub fn name(self) -> Result<String> {
        let mut name = [0u8; 256];
        let out = name.as_mut_ptr().cast();
        call!(cuDeviceGetName(out, 255, self.1))?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    pub fn total_bytes(self) -> Result<u64> {
        let mut bytes = 0;
        call!(cuDeviceTotalMem_v2(&raw mut bytes, self.1)).map(|()| bytes as u64)
    }

    fn attribute(self, attribute: c_uint) -> Result<u32> {
        let mut value = 0;
        call!(cuDeviceGetAttribute(&raw mut value, attribute, self.1))
            .map(|()| value.unsigned_abs())
    }

    pub fn shares_host_memory(self) -> bool {
        self.attribute(abi::CU_DEVICE_ATTRIBUTE_INTEGRATED) == Ok(1)
    }

    pub fn lacks_pools(self) -> bool {
        self.attribute(abi::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == Ok(0)
    }

    /// The pool that stream-ordered allocations come from.
    pub fn pool(self) -> Result<Pool> {
        let mut pool = std::ptr::null_mut();
        call!(cuDeviceGetMemPool(&raw mut pool, self.1)).map(|()| Pool(pool))
    }

    pub fn default_pool(self) -> Result<Pool> {
        let mut pool = std::ptr::null_mut();
        call!(cuDeviceGetDefaultMemPool(&raw mut pool, self.1)).map(|()| Pool(pool))
    }
}

impl Pool {
    pub fn id(self) -> PoolId {
        self.0.addr()
    }

    fn attribute(self, attribute: c_uint) -> Result<u64> {
        let mut value = 0u64;
        let out = (&raw mut value).cast();
        call!(cuMemPoolGetAttribute(self.0, attribute, out)).map(|()| value)
    }

    fn mark(counter: Counter) -> c_uint {
        match counter {
            Counter::Used => abi::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            Counter::Reserved => abi::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
        }
    }

    pub fn current(self, counter: Counter) -> Result<u64> {
        self.attribute(match counter {
            Counter::Used => abi::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            Counter::Reserved => abi::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
        })
    }

    pub fn high(self, counter: Counter) -> Result<u64> {
        self.attribute(Self::mark(counter))
    }

    /// The one call here that changes anything.
    pub fn reset_high(self, counter: Counter) -> Result<()> {
        let mut zero = 0u64;
        let value = (&raw mut zero).cast();
        call!(cuMemPoolSetAttribute(self.0, Self::mark(counter), value))
    }
}
