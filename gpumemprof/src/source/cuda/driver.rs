//! Every call that the profiler makes to the driver.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys::{
    self, CUdevice_attribute, CUmemPool_attribute as PoolAttribute, CUresult, CUstreamCaptureMode,
};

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
        matches!(self, Self::Failed(_, code) if code == CUresult::CUDA_ERROR_NOT_INITIALIZED as c_uint)
    }

    pub fn is_capture(self) -> bool {
        let implicit = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        matches!(self, Self::Failed(_, code) if code == implicit as c_uint)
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

/// Calls a function of the driver that the program has loaded, past the hooks. cudarc only vouches
/// for the types: it would open the library by name, and might find a toolkit's stub.
macro_rules! call {
    (@infer $argument:expr) => { _ };
    ($function:ident($($argument:expr),*)) => {{
        const NAME: &str = stringify!($function);
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        match address_of(&ADDRESS, concat!(stringify!($function), "\0")) {
            // SAFETY: the arguments have the types of cudarc's declaration. Every pointer passed in
            // this file is to a live local of the type that `cuda.h` gives, and every handle came
            // from the driver.
            Some(address) => checked(NAME, unsafe {
                if false {
                    let _ = sys::$function($($argument),*);
                }
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn($(call!(@infer $argument)),*) -> c_uint>(address)($($argument),*)
            }),
            None => Err(DriverError::Missing(NAME)),
        }
    }};
}

pub(super) mod requested;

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
fn checked(function: &'static str, code: c_uint) -> Result<()> {
    match code {
        0 => Ok(()),
        code => Err(DriverError::Failed(function, code)),
    }
}

/// Lets the driver write any number, which the enum could not hold.
#[inline]
fn status_out(status: &mut u32) -> *mut sys::CUstreamCaptureStatus {
    std::ptr::from_mut(status).cast()
}

fn name_of(code: c_uint) -> Option<&'static CStr> {
    type Name = unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint;
    let (function, mut name) = (loader::symbol(c"cuGetErrorName")?, std::ptr::null());
    // SAFETY: this is its signature in `cuda.h`, and it gives a static string or fails.
    unsafe {
        let status = std::mem::transmute::<*mut c_void, Name>(function)(code, &raw mut name);
        (status == 0 && !name.is_null()).then(|| CStr::from_ptr(name))
    }
}

/// Proof that the program has loaded the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Driver(());

/// The driver's handle for a device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceHandle(Driver, c_int);

#[derive(Clone, Copy)]
pub(crate) struct Pool(sys::CUmemoryPool);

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
        call!(cuStreamGetCtx(stream as sys::CUstream, &raw mut context)).ok()?;
        Some(context.addr())
    }

    /// `stream` must be one that the driver has just accepted.
    #[inline]
    pub fn is_capturing(self, stream: *mut c_void) -> bool {
        let mut status = 0u32;
        call!(cuStreamIsCapturing(
            stream as sys::CUstream,
            status_out(&mut status)
        ))
        .is_ok()
            && status != 0
    }

    #[inline]
    pub fn ordinal_of(self, address: u64) -> Option<usize> {
        let mut ordinal: c_int = 0;
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
        let out = (&raw mut ordinal).cast();
        call!(cuPointerGetAttribute(out, attribute, address)).ok()?;
        ordinal.try_into().ok()
    }

    /// Runs `work` so that it cannot invalidate a graph capture on any thread.
    pub fn relaxed<R>(self, work: impl FnOnce() -> R) -> R {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_uint;
        let mode = (&raw mut mode).cast();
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
        let out = bytes.as_mut_ptr().cast();
        call!(cuDeviceGetUuid_v2(out, self.1)).map_err(|failure| failure.to_string())?;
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

    fn attribute(self, attribute: CUdevice_attribute) -> Result<u32> {
        let mut value = 0;
        call!(cuDeviceGetAttribute(&raw mut value, attribute, self.1))
            .map(|()| value.unsigned_abs())
    }

    pub fn shares_host_memory(self) -> bool {
        self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) == Ok(1)
    }

    pub fn lacks_pools(self) -> bool {
        self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == Ok(0)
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

    fn attribute(self, attribute: PoolAttribute) -> Result<u64> {
        let mut value = 0u64;
        let out = (&raw mut value).cast();
        call!(cuMemPoolGetAttribute(self.0, attribute, out)).map(|()| value)
    }

    fn mark(counter: Counter) -> PoolAttribute {
        match counter {
            Counter::Used => PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            Counter::Reserved => PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH,
        }
    }

    pub fn current(self, counter: Counter) -> Result<u64> {
        self.attribute(match counter {
            Counter::Used => PoolAttribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
            Counter::Reserved => PoolAttribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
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
