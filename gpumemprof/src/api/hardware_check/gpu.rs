//! One device, driven as a program would drive it and read without the profiler.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemPool_attribute, CUmemoryPool, CUresult, CUstream};
use cudarc::driver::{CudaContext, CudaStream};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use crate::Space;

pub type Result<T = ()> = std::result::Result<T, String>;
pub type Allocate = unsafe extern "C" fn(*mut u64, usize, CUstream) -> CUresult;
pub type Free = unsafe extern "C" fn(u64, CUstream) -> CUresult;

pub const MB: u64 = 1 << 20;

/// Calls the driver, and names the function if it fails.
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: the driver is loaded, and this module passes only handles and addresses that it
        // gave out, and pointers to live locals of the layout that `cuda.h` gives.
        let status = unsafe { cudarc::driver::sys::$function($($argument),*) };
        $crate::api::hardware_check::gpu::checked(stringify!($function), status)
    }};
}
pub(crate) use driver;

pub fn checked(function: &str, status: CUresult) -> Result {
    (status.result()).map_err(|_| format!("{function} answered {status:?}"))
}

fn library() -> Result<*mut c_void> {
    // SAFETY: the name is terminated, and loading the driver has no preconditions.
    let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY) };
    let library = (!library.is_null()).then_some(library);
    library.ok_or_else(|| "the NVIDIA driver (libcuda.so.1) cannot be loaded".into())
}

/// How many devices are visible, if any.
pub fn count() -> Result<u32> {
    let mut count = 0;
    library()?;
    driver!(cuInit(0))?;
    driver!(cuDeviceGetCount(&raw mut count))?;
    let count = (count != 0).then_some(count.unsigned_abs());
    count.ok_or_else(|| "the driver shows no device".into())
}

/// The stream-ordered calls, by one way into the driver.
#[derive(Clone, Copy)]
pub struct Calls(Allocate, Free);

impl Calls {
    /// As a framework that loads the driver finds them.
    pub fn hooked() -> Result<Self> {
        Self::found_by(symbol)
    }

    /// The driver's own, past the hooks.
    pub fn unhooked() -> Result<Self> {
        use crate::source::cuda::loader;
        let own = |name: &CStr| loader::find_driver().then(|| loader::symbol(name))?;
        Self::found_by(|name| own(name).ok_or_else(|| format!("the driver lacks {name:?}")))
    }

    fn found_by(find: impl Fn(&CStr) -> Result<*mut c_void>) -> Result<Self> {
        let (allocate, free) = (find(c"cuMemAllocAsync")?, find(c"cuMemFreeAsync")?);
        // SAFETY: these are their signatures in `cuda.h`.
        Ok(unsafe {
            Self(
                std::mem::transmute::<*mut c_void, Allocate>(allocate),
                std::mem::transmute::<*mut c_void, Free>(free),
            )
        })
    }

    #[inline]
    pub fn allocate(self, bytes: u64, stream: CUstream) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the address is a live local, and the stream is the driver's.
        let status = unsafe { self.0(&raw mut address, bytes as usize, stream) };
        checked("cuMemAllocAsync", status).map(|()| address)
    }

    #[inline]
    pub fn free(self, address: u64, stream: CUstream) -> Result {
        // SAFETY: the address and the stream are the driver's.
        checked("cuMemFreeAsync", unsafe { self.1(address, stream) })
    }
}

fn symbol(name: &CStr) -> Result<*mut c_void> {
    // SAFETY: the library is open and the name is terminated.
    Some(unsafe { libc::dlsym(library()?, name.as_ptr()) })
        .filter(|address| !address.is_null())
        .ok_or_else(|| format!("the driver lacks {}", name.to_string_lossy()))
}

fn from_nvml(error: nvml_wrapper::error::NvmlError) -> String {
    format!("NVML answered: {error}")
}

pub struct Gpu {
    pub space: Space,
    pub stream: CUstream,
    pub pool: CUmemoryPool,
    pub has_pools: bool,
    pub context: Arc<CudaContext>,
    /// Keeps `stream` alive.
    _owner: Arc<CudaStream>,
}

impl Gpu {
    pub fn open(ordinal: u32) -> Result<Self> {
        count()?;
        let explain = |error| format!("cuda:{ordinal} cannot be opened: {error:?}");
        let context = CudaContext::new(ordinal as usize).map_err(explain)?;
        let mut pool = null_mut();
        let has_pools = driver!(cuDeviceGetMemPool(&raw mut pool, context.cu_device())).is_ok();
        let stream = context.new_stream().map_err(explain)?;
        Ok(Self {
            space: Space::cuda(ordinal),
            stream: stream.cu_stream(),
            pool,
            has_pools,
            context,
            _owner: stream,
        })
    }

    pub fn description(&self) -> Result<String> {
        let mut version = 0;
        driver!(cuDriverGetVersion(&raw mut version))?;
        let name = self.context.name().map_err(|error| format!("{error:?}"))?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        Ok(format!("{name}, driver for CUDA {major}.{minor}"))
    }

    pub fn supports(&self, attribute: sys::CUdevice_attribute) -> bool {
        self.context.attribute(attribute) == Ok(1)
    }

    /// A `CUmemPoolProps` or `CUmemAllocationProp` for this device. Their sizes vary by version.
    pub fn properties(&self) -> [u64; 16] {
        const PINNED_TYPE: u64 = 1;
        const ON_DEVICE: u64 = 1;
        let mut properties = [0; 16];
        properties[0] = PINNED_TYPE;
        properties[1] = ON_DEVICE | (self.context.ordinal() as u64) << 32;
        properties
    }

    pub fn allocate(&self, bytes: u64) -> Result<u64> {
        let (mut address, bytes) = (0, bytes as usize);
        driver!(cuMemAllocAsync(&raw mut address, bytes, self.stream)).map(|()| address)
    }

    pub fn free(&self, address: u64) -> Result {
        driver!(cuMemFreeAsync(address, self.stream))
    }

    pub fn allocate_plain(&self, bytes: u64) -> Result<u64> {
        let mut address = 0;
        driver!(cuMemAlloc_v2(&raw mut address, bytes as usize)).map(|()| address)
    }

    pub fn synchronise(&self) -> Result {
        driver!(cuStreamSynchronize(self.stream))
    }

    /// Runs `work` behind a queue of fills, and says whether they were still running after it.
    pub fn while_busy<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(T, bool)> {
        // About 70 ms at 3 TB/s, in fewer calls than fill the driver's queue and make it wait.
        const BYTES: u64 = 256 * MB;
        let filled = self.allocate_plain(BYTES)?;
        (0..800)
            .try_for_each(|_| driver!(cuMemsetD8Async(filled, 1, BYTES as usize, self.stream)))?;
        let result = work()?;
        let was_busy = driver!(cuStreamQuery(self.stream)).is_err();
        self.synchronise()?;
        driver!(cuMemFree_v2(filled)).map(|()| (result, was_busy))
    }

    pub fn read(&self, attribute: CUmemPool_attribute) -> Result<u64> {
        let mut value = 0u64;
        let out = (&raw mut value).cast();
        driver!(cuMemPoolGetAttribute(self.pool, attribute, out)).map(|()| value)
    }

    pub fn used(&self) -> Result<u64> {
        self.read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
    }

    pub fn nvml() -> Result<Nvml> {
        Nvml::init().map_err(from_nvml)
    }

    pub fn in_nvml(&self) -> Result<u64> {
        Self::process_bytes(&Self::nvml()?)
    }

    /// This process's memory in NVML. It has a context on no other device, so every device is
    /// searched and the profiler's matching by UUID is not relied on.
    pub fn process_bytes(nvml: &Nvml) -> Result<u64> {
        (0..nvml.device_count().map_err(from_nvml)?)
            .filter_map(|index| nvml.device_by_index(index).ok())
            .filter_map(|device| device.running_compute_processes().ok())
            .flatten()
            .find_map(|process| match process.used_gpu_memory {
                UsedGpuMemory::Used(bytes) if process.pid == std::process::id() => Some(bytes),
                _ => None,
            })
            .ok_or_else(|| "NVML does not give this process's memory".into())
    }
}
