//! Every call that the profiler makes to NVML.

use std::ffi::{CStr, CString, c_char, c_uint};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::OnceLock;

use libloading::Library;
use nvml_wrapper_sys::bindings::{self as sys, NvmlLib};

use crate::source::gpu::Sensors;

#[derive(Clone, Copy)]
pub(crate) enum NvmlError {
    NoLibrary,
    NoFunction,
    /// The code, and NVML's own words for it.
    Failed(sys::nvmlReturn_t, Option<&'static CStr>),
}

impl fmt::Display for NvmlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoLibrary => f.write_str("it cannot be loaded"),
            Self::NoFunction => f.write_str("this version lacks the function"),
            Self::Failed(_, Some(text)) => f.write_str(&text.to_string_lossy()),
            Self::Failed(code, None) => write!(f, "error {code}"),
        }
    }
}

type Result<T> = std::result::Result<T, NvmlError>;

/// The bindings' own table has hundreds of functions, and takes seconds to compile.
macro_rules! functions {
    ($($function:ident),* $(,)?) => {
        #[allow(non_snake_case, dead_code, reason = "NVML's names, some only for the command")]
        struct Functions {
            $($function: Option<Address>,)*
        }

        impl Functions {
            fn of(library: &Library) -> Self {
                // SAFETY: only the address is taken.
                let find = |name: &str| unsafe { library.get(name.as_bytes()) }.ok().map(|it| *it);
                Self { $($function: find(stringify!($function)),)* }
            }
        }
    };
}

functions! {
    nvmlDeviceGetComputeRunningProcesses_v3,
    nvmlDeviceGetCount_v2,
    nvmlDeviceGetEnforcedPowerLimit,
    nvmlDeviceGetHandleByIndex_v2,
    nvmlDeviceGetHandleByUUID,
    nvmlDeviceGetMemoryInfo_v2,
    nvmlDeviceGetName,
    nvmlDeviceGetPowerUsage,
    nvmlDeviceGetTemperature,
    nvmlDeviceGetUtilizationRates,
    nvmlErrorString,
    nvmlInit_v2,
    nvmlSystemGetDriverVersion,
}

type Address = unsafe extern "C" fn();

/// Gives an address the type of a field in the bindings' table.
fn typed<F, E>(address: Address, _field: fn(&NvmlLib) -> &std::result::Result<F, E>) -> F {
    // SAFETY: every such field is a pointer to an unsafe function, as the address is.
    unsafe { std::mem::transmute_copy(&address) }
}

macro_rules! function {
    ($nvml:expr, $function:ident) => {
        ($nvml.0.$function).map(|address| typed(address, |table| &table.$function))
    };
}

macro_rules! call {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {
        match function!($nvml, $function) {
            // SAFETY: every handle in this file is NVML's, and every pointer is to a live local
            // with as much room as the call is told.
            Some(function) => $nvml.checked(unsafe { function($($argument),*) }),
            None => Err(NvmlError::NoFunction),
        }
    };
}

/// The library, initialised.
#[derive(Clone, Copy)]
pub(crate) struct Nvml(&'static Functions);

#[derive(Clone, Copy)]
pub(crate) struct Device(pub Nvml, sys::nvmlDevice_t);

fn text(write: impl FnOnce(*mut c_char, c_uint) -> Result<()>) -> Result<String> {
    let mut bytes = [0u8; sys::NVML_DEVICE_NAME_V2_BUFFER_SIZE as usize];
    write(bytes.as_mut_ptr().cast(), bytes.len() as c_uint)?;
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    Ok(text.to_string_lossy().into_owned())
}

fn number(write: impl FnOnce(*mut c_uint) -> Result<()>) -> Result<u32> {
    let mut number = 0;
    write(&raw mut number).map(|()| number)
}

impl Nvml {
    pub(super) fn load() -> Result<Self> {
        // SAFETY: loading NVML has no preconditions.
        let library = unsafe { Library::new("libnvidia-ml.so.1") };
        // It is never unloaded, so the addresses stay good.
        let library = ManuallyDrop::new(library.map_err(|_| NvmlError::NoLibrary)?);
        let nvml = Self(Box::leak(Box::new(Functions::of(&library))));
        call!(nvml, nvmlInit_v2()).map(|()| nvml)
    }

    fn checked(self, code: sys::nvmlReturn_t) -> Result<()> {
        if code == sys::nvmlReturn_enum_NVML_SUCCESS {
            return Ok(());
        }
        // SAFETY: it takes any number, and gives a static string or none.
        let text = function!(self, nvmlErrorString).and_then(|of| unsafe {
            let text = of(code);
            (!text.is_null()).then(|| CStr::from_ptr(text))
        });
        Err(NvmlError::Failed(code, text))
    }

    /// As major and minor.
    pub(super) fn driver_version(self) -> Option<(u32, u32)> {
        static VERSION: OnceLock<Option<(u32, u32)>> = OnceLock::new();
        *VERSION.get_or_init(|| {
            let text = text(|out, room| call!(self, nvmlSystemGetDriverVersion(out, room))).ok()?;
            let mut parts = text.split('.').map(|part| part.parse().ok());
            parts.next()?.zip(parts.next()?)
        })
    }

    pub(super) fn device_by_uuid(self, uuid: &str) -> Result<Device> {
        let (uuid, mut device) = (CString::new(uuid).unwrap_or_default(), null_mut());
        let out = &raw mut device;
        call!(self, nvmlDeviceGetHandleByUUID(uuid.as_ptr(), out)).map(|()| Device(self, device))
    }

    /// In NVML's own order.
    #[cfg(feature = "cli")]
    pub fn devices(self) -> Result<impl Iterator<Item = (u32, Result<Device>)>> {
        let count = number(|out| call!(self, nvmlDeviceGetCount_v2(out)))?;
        Ok((0..count).map(move |index| {
            let mut device = null_mut();
            let found = call!(self, nvmlDeviceGetHandleByIndex_v2(index, &raw mut device));
            (index, found.map(|()| Device(self, device)))
        }))
    }
}

impl Device {
    #[cfg(feature = "cli")]
    pub fn name(self) -> Result<String> {
        text(|out, room| call!(self.0, nvmlDeviceGetName(self.1, out, room)))
    }

    pub fn total_and_free(self) -> Result<(u64, u64)> {
        let mut memory = sys::nvmlMemory_v2_t {
            // NVML_STRUCT_VERSION(Memory, 2)
            version: 2 << 24 | size_of::<sys::nvmlMemory_v2_t>() as c_uint,
            total: 0,
            reserved: 0,
            free: 0,
            used: 0,
        };
        call!(self.0, nvmlDeviceGetMemoryInfo_v2(self.1, &raw mut memory))?;
        Ok((memory.total, memory.free))
    }

    pub fn sensors(self) -> Sensors {
        let Self(nvml, device) = self;
        let die = sys::nvmlTemperatureSensors_enum_NVML_TEMPERATURE_GPU;
        let mut rates = sys::nvmlUtilization_t { gpu: 0, memory: 0 };
        let has_rates = call!(nvml, nvmlDeviceGetUtilizationRates(device, &raw mut rates));
        let limit = number(|out| call!(nvml, nvmlDeviceGetEnforcedPowerLimit(device, out)));
        Sensors {
            celsius: number(|out| call!(nvml, nvmlDeviceGetTemperature(device, die, out))).ok(),
            busy_percent: has_rates.ok().map(|()| rates.gpu),
            milliwatts: number(|out| call!(nvml, nvmlDeviceGetPowerUsage(device, out))).ok(),
            milliwatt_limit: limit.ok(),
        }
    }

    /// Each process's id and memory, which NVML may withhold.
    pub fn processes(self) -> Result<Vec<(u32, Option<u64>)>> {
        const MOST_WORDS: usize = 4;
        let Self(nvml, device) = self;
        // These drivers added a field without a new version of the function, and later took it back.
        let is_long = matches!(nvml.driver_version(), Some((535, 43..=86)));
        let words = if is_long { MOST_WORDS } else { 3 };
        let mut capacity = 64;
        loop {
            let (mut records, mut count) = (vec![0u64; capacity as usize * MOST_WORDS], capacity);
            let out = records.as_mut_ptr().cast();
            match call!(
                nvml,
                nvmlDeviceGetComputeRunningProcesses_v3(device, &raw mut count, out)
            ) {
                Err(NvmlError::Failed(sys::nvmlReturn_enum_NVML_ERROR_INSUFFICIENT_SIZE, _))
                    if count > capacity =>
                {
                    capacity = count + 16;
                }
                Err(error) => return Err(error),
                Ok(()) => {
                    let records = records.chunks_exact(words).take(count as usize);
                    let bytes = |word| Some(word).filter(|&bytes| bytes != u64::MAX);
                    return Ok(records.map(|it| (it[0] as u32, bytes(it[1]))).collect());
                }
            }
        }
    }
}
