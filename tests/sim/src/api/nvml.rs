//! NVML. It numbers the GPUs physically and needs no `cuInit`.

use std::ffi::c_char;

use super::Pointer;
use crate::device::{CUDA_VERSION, name, pci_bus, uuid_text};
use crate::error::{self, Result, require};
use crate::state::{Handle, State};

const UNINITIALIZED: u32 = 1;
const INVALID_ARGUMENT: u32 = 2;
const NOT_SUPPORTED: u32 = 3;
const NOT_FOUND: u32 = 6;
const INSUFFICIENT_SIZE: u32 = 7;
const LIB_RM_VERSION_MISMATCH: u32 = 18;
const ARGUMENT_VERSION_MISMATCH: u32 = 25;

/// From this version a container's processes are listed under its own PIDs.
const KNOWS_CONTAINERS: u64 = 565_000;
/// These versions write 8 more bytes for each process.
const LONG_RECORDS: std::ops::RangeInclusive<u64> = 535_043..=535_086;
/// Both are above Linux's highest PID, so that they name no real process.
const OTHER_PID: u32 = 4_999_999;
const HOST_PID_OFFSET: u32 = 5_000_000;

/// A whole GPU or its one MIG instance.
#[derive(Clone, Copy)]
struct Device {
    gpu: usize,
    instance: bool,
}

impl Device {
    const FIRST_HANDLE: Handle = 0x100;

    fn handle(self) -> Handle {
        Self::FIRST_HANDLE + self.gpu * 2 + usize::from(self.instance)
    }

    fn all(state: &State) -> impl Iterator<Item = Self> {
        let both = |gpu| [false, true].map(|instance| Self { gpu, instance });
        let devices = (0..state.gpus.len()).flat_map(both);
        devices.filter(|device| state.config.mig || !device.instance)
    }

    fn find(state: &State, handle: Handle) -> Result<Self> {
        Self::all(state)
            .find(|it| it.handle() == handle)
            .ok_or(INVALID_ARGUMENT)
    }

    /// Sensors belong to the whole GPU.
    fn whole(state: &State, handle: Handle) -> Result<u32> {
        let device = Self::find(state, handle)?;
        require(!device.instance, NOT_SUPPORTED).map(|()| device.gpu as u32)
    }
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Memory {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

const MEMORY_V2: u32 = size_of::<Memory>() as u32 | 2 << 24;

/// `nvmlProcessInfo_t`, the same in versions 2 and 3.
#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    pid: u32,
    used_bytes: u64,
    gpu_instance: u32,
    compute_instance: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct LongProcess(Process, u64);

/// `nvmlPciInfo_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Pci {
    legacy_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
    bus_id: [u8; 32],
}

fn after_nvml_init(state: &State) -> Result {
    let initialises = state.journal.function.to_bytes().starts_with(b"nvmlInit");
    require(initialises || state.nvml_users > 0, UNINITIALIZED)
}

exports! { after_nvml_init;
    nvmlInit_v2 | nvmlInitWithFlags(state) {
        require(!state.config.nvml_mismatch, LIB_RM_VERSION_MISMATCH)?;
        state.nvml_users += 1;
        Ok(())
    }
    nvmlShutdown(state) { state.nvml_users -= 1; Ok(()) }
    nvmlSystemGetDriverVersion(state, out: Pointer<c_char>, capacity: u32) {
        put_text(out, capacity, &driver_version(state))
    }
    nvmlSystemGetNVMLVersion(state, out: Pointer<c_char>, capacity: u32) {
        put_text(out, capacity, &format!("13.{}", driver_version(state)))
    }
    nvmlSystemGetCudaDriverVersion | nvmlSystemGetCudaDriverVersion_v2(_, out: Pointer<i32>) {
        put(out, CUDA_VERSION)
    }

    nvmlDeviceGetCount_v2(state, out: Pointer<u32>) { put(out, state.gpus.len() as u32) }
    nvmlDeviceGetHandleByIndex_v2(state, index: u32, out: Pointer<Handle>) {
        require((index as usize) < state.gpus.len(), INVALID_ARGUMENT)?;
        put(out, Device { gpu: index as usize, instance: false }.handle())
    }
    nvmlDeviceGetHandleByUUID(state, uuid: Pointer<c_char>, out: Pointer<Handle>) {
        let uuid = uuid.text().ok_or(INVALID_ARGUMENT)?.to_string_lossy();
        let device = Device::all(state).find(|it| uuid_text(it.gpu, it.instance) == uuid);
        put(out, device.ok_or(NOT_FOUND)?.handle())
    }
    nvmlDeviceGetIndex(state, device: Handle, out: Pointer<u32>) {
        let device = Device::find(state, device)?;
        put(out, if device.instance { 0 } else { device.gpu as u32 })
    }
    nvmlDeviceGetName(state, device: Handle, out: Pointer<c_char>, capacity: u32) {
        put_text(out, capacity, &name(Device::find(state, device)?.gpu))
    }
    nvmlDeviceGetUUID(state, device: Handle, out: Pointer<c_char>, capacity: u32) {
        let device = Device::find(state, device)?;
        put_text(out, capacity, &uuid_text(device.gpu, device.instance))
    }
    nvmlDeviceGetPciInfo_v3(state, device: Handle, out: Pointer<Pci>) {
        put(out, pci(Device::find(state, device)?.gpu))
    }

    nvmlDeviceGetMigMode(state, device: Handle, current: Pointer<u32>, pending: Pointer<u32>) {
        Device::whole(state, device)?;
        put(current, state.config.mig.into())?;
        put(pending, state.config.mig.into())
    }
    nvmlDeviceGetMaxMigDeviceCount(state, device: Handle, out: Pointer<u32>) {
        Device::whole(state, device)?;
        put(out, state.config.mig.into())
    }
    nvmlDeviceGetMigDeviceHandleByIndex(state, device: Handle, index: u32, out: Pointer<Handle>) {
        let gpu = Device::whole(state, device)? as usize;
        require(state.config.mig && index == 0, NOT_FOUND)?;
        put(out, Device { gpu, instance: true }.handle())
    }
    nvmlDeviceIsMigDeviceHandle(state, device: Handle, out: Pointer<u32>) {
        put(out, Device::find(state, device)?.instance.into())
    }
    nvmlDeviceGetDeviceHandleFromMigDeviceHandle(state, device: Handle, out: Pointer<Handle>) {
        let device = Device::find(state, device)?;
        require(device.instance, INVALID_ARGUMENT)?;
        put(out, Device { instance: false, ..device }.handle())
    }

    nvmlDeviceGetMemoryInfo(state, device: Handle, out: Pointer<[u64; 3]>) {
        let memory = memory(state, device)?;
        put(out, [memory.total, memory.free, memory.used + memory.reserved])
    }
    nvmlDeviceGetMemoryInfo_v2(state, device: Handle, out: Pointer<Memory>) {
        let version = out.cast::<u32>().get().or(Err(INVALID_ARGUMENT))?;
        require(version == MEMORY_V2, ARGUMENT_VERSION_MISMATCH)?;
        put(out, memory(state, device)?)
    }
    nvmlDeviceGetComputeRunningProcesses_v2 | nvmlDeviceGetComputeRunningProcesses_v3(
        state, device: Handle, count: Pointer<u32>, out: Pointer<Process>
    ) {
        // With the lock held, as the driver's is.
        std::thread::sleep(std::time::Duration::from_micros(state.config.nvml_microseconds));
        let list = processes(state, Device::find(state, device)?.gpu);
        if LONG_RECORDS.contains(&state.config.driver_version) {
            let list: Vec<_> = list.into_iter().map(|process| LongProcess(process, 0)).collect();
            return put_list(count, out.cast(), &list);
        }
        put_list(count, out, &list)
    }
    nvmlDeviceGetGraphicsRunningProcesses_v2 | nvmlDeviceGetGraphicsRunningProcesses_v3(
        state, device: Handle, count: Pointer<u32>, out: Pointer<Process>
    ) {
        Device::find(state, device)?;
        put_list(count, out, &[])
    }

    nvmlDeviceGetTemperature(state, device: Handle, _sensor: u32, out: Pointer<u32>) {
        put(out, 40 + Device::whole(state, device)?)
    }
    nvmlDeviceGetPowerUsage(state, device: Handle, out: Pointer<u32>) {
        put(out, 70_000 + 1000 * Device::whole(state, device)?)
    }
    nvmlDeviceGetEnforcedPowerLimit | nvmlDeviceGetPowerManagementLimit(
        state, device: Handle, out: Pointer<u32>
    ) {
        Device::whole(state, device)?;
        put(out, 400_000)
    }
    nvmlDeviceGetUtilizationRates(state, device: Handle, out: Pointer<[u32; 2]>) {
        let gpu = Device::whole(state, device)?;
        require(!state.config.mig, NOT_SUPPORTED)?;
        put(out, [25 + gpu, 10 + gpu])
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(code: u32) -> *const c_char {
    let text = match code {
        0 => c"Success",
        UNINITIALIZED => c"Uninitialized",
        INVALID_ARGUMENT => c"Invalid Argument",
        NOT_SUPPORTED => c"Not Supported",
        NOT_FOUND => c"Not Found",
        INSUFFICIENT_SIZE => c"Insufficient Size",
        LIB_RM_VERSION_MISMATCH => c"Driver/library version mismatch",
        ARGUMENT_VERSION_MISMATCH => c"Argument version mismatch",
        _ => c"Unknown Error",
    };
    text.as_ptr()
}

fn driver_version(state: &State) -> String {
    let version = state.config.driver_version;
    format!("{}.{}.04", version / 1000, version % 1000)
}

fn memory(state: &State, device: Handle) -> Result<Memory> {
    let device = Device::find(state, device)?;
    let config = &state.config;
    require(!config.unified_memory, NOT_SUPPORTED)?;
    // An instance is half of its GPU, so that reading the wrong one gives a wrong number.
    let beyond_instance = if config.mig && !device.instance {
        config.capacity
    } else {
        0
    };
    let free = state.free_bytes(device.gpu);
    Ok(Memory {
        version: MEMORY_V2,
        total: config.capacity + config.driver_reserved + beyond_instance,
        reserved: config.driver_reserved,
        free: free + beyond_instance,
        used: config.capacity - free,
    })
}

fn processes(state: &State, gpu: usize) -> Vec<Process> {
    let (config, gpu) = (&state.config, &state.gpus[gpu]);
    let is_hidden = config.container && config.driver_version < KNOWS_CONTAINERS;
    let own_pid = std::process::id() + if is_hidden { HOST_PID_OFFSET } else { 0 };
    let instance = if config.mig { 0 } else { u32::MAX };
    [
        (OTHER_PID, gpu.other_process_bytes),
        (own_pid, gpu.process_bytes()),
    ]
    .into_iter()
    .filter(|&(_, bytes)| bytes > 0)
    .map(|(pid, bytes)| Process {
        pid,
        // All ones is NVML_VALUE_NOT_AVAILABLE.
        used_bytes: if config.wsl { u64::MAX } else { bytes },
        gpu_instance: instance,
        compute_instance: instance,
    })
    .collect()
}

fn pci(gpu: usize) -> Pci {
    fn padded<const N: usize>(text: String) -> [u8; N] {
        std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
    }
    let bus = pci_bus(gpu);
    Pci {
        legacy_bus_id: padded(format!("0000:{bus:02X}:00.0")),
        domain: 0,
        bus,
        device: 0,
        device_id: 0x10de,
        subsystem_id: 0x10de,
        bus_id: padded(format!("00000000:{bus:02X}:00.0")),
    }
}

/// `Pointer` fails with the driver's code, which means something else in NVML.
fn translate(code: u32) -> u32 {
    debug_assert_eq!(code, error::INVALID_VALUE);
    INVALID_ARGUMENT
}

fn put<T: Copy>(out: Pointer<T>, value: T) -> Result {
    out.set(value).map_err(translate)
}

fn put_text(out: Pointer<c_char>, capacity: u32, text: &str) -> Result {
    require(text.len() < capacity as usize, INSUFFICIENT_SIZE)?;
    out.set_text(capacity as usize, text).map_err(translate)
}

fn put_list<T: Copy>(count: Pointer<u32>, out: Pointer<T>, list: &[T]) -> Result {
    let capacity = count.get().map_err(translate)?;
    put(count, list.len() as u32)?;
    require(list.len() <= capacity as usize, INSUFFICIENT_SIZE)?;
    let mut entries = list.iter().enumerate();
    entries.try_for_each(|(index, &process)| put(out.at(index), process))
}
