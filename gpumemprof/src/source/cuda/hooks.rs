//! The hooked functions. Each calls the driver with its arguments unchanged and returns its result.
//!
//! The signatures use plain integers and pointers: cudarc's types vary with the CUDA version, and
//! its enums cannot hold a value from a newer driver.
#![expect(non_snake_case, reason = "the names are the driver's")]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::audit::InFlight;
use super::blocks::{Kind, Place, current_device};
use super::device::Device;
use super::driver::{Counter, Driver};
use super::known_pools::DevicePools;
use super::options::options;
use super::{
    blocks, calibration, devices, graph_capture, known_pools, loader, lookups, primary,
    virtual_memory,
};
use crate::base::internal;
use crate::source::Hook;
use crate::source::dlsym::Target;

type Status = c_uint;
type Handle = *mut c_void;

const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
const NOT_FOUND: Status = 500;
const CAPTURE_INVALIDATED: Status = 901;
const CAPTURE_UNJOINED: Status = 904;
const LEGACY_STREAM: Handle = std::ptr::without_provenance_mut(1);
const PER_THREAD_STREAM: Handle = std::ptr::without_provenance_mut(2);

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    kind: c_uint,
    id: c_int,
}

/// The start of `CUmemAllocationProp` and of `CUmemPoolProps`, which is the same in every version.
#[repr(C)]
pub struct AllocationProperties {
    kind: c_uint,
    handle_types: c_uint,
    location: Location,
}

/// Each copy of a hook, and where it forwards to. The first is the one that a call by name reaches.
/// The others are for lookups that end elsewhere, as they do when another library wraps the driver.
pub(super) type Copies = [(*mut c_void, &'static Target); 3];

/// The driver, if this call is to be counted.
#[inline]
fn counted_driver() -> Option<Driver> {
    (options().hooks_are_on() && loader::find_driver()).then(devices::driver)?
}

fn in_driver(name: &CStr) -> Option<*mut c_void> {
    loader::find_driver().then(|| loader::symbol(name))?
}

/// Defines the hooks. In each body `$driver` is the driver and `$call` calls the real
/// function; a body runs as internal work, so a hook that the driver itself calls only forwards.
/// What follows `then` runs after any call of `$real` that succeeds, whoever made it. One that
/// `#[waits]` is called first and as the program's own work, since the driver then frees what earlier calls allocated.
macro_rules! hooks {
    ($hook:ident, $driver:ident, $call:ident, $real:ident;
     $($(#[$waits:ident])? fn $($name:ident)|+ ($($parameters:tt)*) $body:block $(then $then:block)?)*) => {
        $(hooks!(@each [$hook $driver $call $real $($waits)?] [$($name)+] ($($parameters)*) $body { $($then)? });)*
    };
    (@is waits) => { true };
    (@is) => { false };
    (@each $words:tt [$($name:ident)+] $parameters:tt $body:block $then:block) => {
        $(hooks!(@one $words $name $parameters $body $then);)+
    };
    (@one [$hook:ident $driver:ident $call:ident $real:ident $($waits:ident)?] $name:ident ($($argument:ident: $type:ty),*) $body:block $then:block) => {
        /// # Safety
        /// As for the driver's function of this name.
        pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
            // SAFETY: the caller keeps the same contract.
            unsafe { $name::copy::<0>($($argument),*) }
        }

        mod $name {
            use super::*;

            static TARGETS: [Target; 3] = [const { Target::new(concat!(stringify!($name), "\0"), in_driver) }; _];

            pub(super) fn copies() -> Copies {
                [(copy::<0> as _, &TARGETS[0]), (copy::<1> as _, &TARGETS[1]), (copy::<2> as _, &TARGETS[2])]
            }

            pub(super) unsafe extern "C" fn copy<const N: usize>($($argument: $type),*) -> Status {
                // SAFETY: the caller keeps the same contract.
                unsafe { forward($($argument,)* &TARGETS[N]) }
            }

            #[inline(never)]
            unsafe fn forward($($argument: $type,)* target: &Target) -> Status {
                let Some(real) = target.get() else { return NOT_FOUND };
                // SAFETY: it is the driver's function of this name, with this signature in `cuda.h`.
                let $real = unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> Status>(real) };
                let status = std::cell::Cell::new(SUCCESS);
                // SAFETY: the caller keeps the same contract.
                let call_real = || unsafe { $real($($argument),*) };
                let waited = hooks!(@is $($waits)?).then(call_real);
                let $call = || {
                    status.set(waited.unwrap_or_else(call_real));
                    status.get()
                };
                let own = internal();
                if let Some($hook) = Hook::of(&own) && let Some($driver) = counted_driver() {
                    let _ = ($hook, $driver);
                    $body
                } else {
                    $call();
                }
                if status.get() == SUCCESS $then
                status.get()
            }
        }
    };
}

/// Defines `find` from the list of hooked names, so a name without a hook does not compile.
macro_rules! find {
    ($($name:ident)*) => {
        pub(super) fn find(name: &[u8]) -> Option<Copies> {
            name.strip_prefix(b"cu")?;
            $(if name == stringify!($name).as_bytes() {
                return Some($name::copies());
            })*
            None
        }
    };
}

__hooked_names!(cuda => find);

/// Whether figures go wrong if this function is called past its hook.
pub(super) fn moves_memory(name: &[u8]) -> bool {
    (name.starts_with(b"cuMem") || name.starts_with(b"cuGetProcAddress")) && find(name).is_some()
}

/// What the driver wrote through an out-parameter. Use it only after a call that succeeded.
macro_rules! written {
    ($pointer:ident) => {
        // SAFETY: the call succeeded, so the driver has written through the pointer.
        unsafe { $pointer.read() }
    };
}

hooks! {
    hook, driver, call, real;

    // A runtime resolves once and for all, even if the profiler's own work is what first calls it.
    fn cuGetProcAddress(name: *const c_char, address: *mut Handle, version: c_int, flags: u64) {
        call();
    } then {
        // SAFETY: the call succeeded with these arguments.
        unsafe { substitute((name, version, flags), address, |out, version| real(name, out, version, flags)) }
    }
    fn cuGetProcAddress_v2(name: *const c_char, address: *mut Handle, version: c_int, flags: u64, outcome: *mut c_uint) {
        call();
    } then {
        // SAFETY: as above, and the last may be null.
        unsafe { substitute((name, version, flags), address, |out, version| real(name, out, version, flags, std::ptr::null_mut())) }
    }

    fn cuMemAllocAsync(address: *mut u64, bytes: usize, stream: Handle) {
        stream_ordered(hook, driver, bytes, None, stream, call, || written!(address));
    }
    fn cuMemAllocAsync_ptsz(address: *mut u64, bytes: usize, stream: Handle) {
        stream_ordered(hook, driver, bytes, None, per_thread(stream), call, || written!(address));
    }
    fn cuMemAllocFromPoolAsync(address: *mut u64, bytes: usize, pool: Handle, stream: Handle) {
        stream_ordered(hook, driver, bytes, Some(pool), stream, call, || written!(address));
    }
    fn cuMemAllocFromPoolAsync_ptsz(address: *mut u64, bytes: usize, pool: Handle, stream: Handle) {
        stream_ordered(hook, driver, bytes, Some(pool), per_thread(stream), call, || written!(address));
    }
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) {
        in_context(hook, driver, Kind::Plain, bytes, call, || (written!(address), bytes));
    }
    fn cuMemAllocPitch_v2(address: *mut u64, pitch: *mut usize, width: usize, height: usize, element: c_uint) {
        in_context(hook, driver, Kind::Plain, width.saturating_mul(height), call, || (written!(address), written!(pitch) * height));
    }
    fn cuMemAllocManaged(address: *mut u64, bytes: usize, flags: c_uint) {
        in_context(hook, driver, Kind::Managed, bytes, call, || (written!(address), bytes));
    }
    fn cuMemAllocHost_v2(address: *mut usize, bytes: usize) {
        in_context(hook, driver, Kind::Pinned, bytes, call, || (written!(address) as u64, bytes));
    }
    fn cuMemHostAlloc(address: *mut usize, bytes: usize, flags: c_uint) {
        in_context(hook, driver, Kind::Pinned, bytes, call, || (written!(address) as u64, bytes));
    }

    fn cuMemHostRegister | cuMemHostRegister_v2(address: Handle, bytes: usize, flags: c_uint) {
        const DEVICE_REGISTERS: c_uint = 4;
        let counted = if flags & DEVICE_REGISTERS == 0 { bytes } else { 0 };
        in_context(hook, driver, Kind::Pinned, counted, call, || (address.addr() as u64, bytes));
    }

    fn cuMemFreeAsync | cuMemFreeAsync_ptsz(address: u64, stream: Handle) {
        blocks::free(hook, address, || call() == SUCCESS);
    }
    fn cuMemFree_v2(address: u64) {
        blocks::free(hook, address, || call() == SUCCESS);
    }
    fn cuMemFreeHost | cuMemHostUnregister(address: Handle) {
        blocks::free(hook, address.addr() as u64, || call() == SUCCESS);
    }

    fn cuMemCreate(handle: *mut u64, bytes: usize, properties: *const AllocationProperties, flags: u64) {
        let _in_flight = InFlight::start(0);
        if let status @ (SUCCESS | OUT_OF_MEMORY) = call() {
            // SAFETY: with either result the driver has read the properties.
            let (kind, device) = place(driver, unsafe { (*properties).location });
            if status == OUT_OF_MEMORY {
                blocks::failed(hook, kind, device, bytes as u64);
            } else {
                virtual_memory::created(hook, (kind, device), written!(handle), bytes as u64);
            }
        }
    }
    fn cuMemRetainAllocationHandle(handle: *mut u64, address: Handle) {
        if call() == SUCCESS {
            virtual_memory::retained(written!(handle), address.addr() as u64);
        }
    }
    fn cuMemMap(address: u64, bytes: usize, offset: usize, handle: u64, flags: u64) {
        if call() == SUCCESS {
            virtual_memory::mapped(hook, address, handle);
        }
    }
    fn cuMemUnmap(address: u64, bytes: usize) {
        let _in_flight = InFlight::start(0);
        virtual_memory::unmap(hook, address, bytes as u64, || call() == SUCCESS);
    }
    fn cuMemRelease(handle: u64) {
        let _in_flight = InFlight::start(0);
        virtual_memory::release(hook, handle, || call() == SUCCESS);
    }

    fn cuMemPoolCreate(pool: *mut usize, properties: *const AllocationProperties) {
        if call() == SUCCESS {
            // SAFETY: the driver has read the properties.
            let properties = unsafe { &*properties };
            note_pool(written!(pool), properties.location, properties.kind, |_| {});
        }
    }
    fn cuMemGetDefaultMemPool(pool: *mut usize, location: *const Location, kind: c_uint) {
        if call() == SUCCESS {
            // SAFETY: the driver has read the location.
            note_pool(written!(pool), unsafe { *location }, kind, DevicePools::note_default_used);
        }
    }
    fn cuMemGetMemPool(pool: *mut usize, location: *const Location, kind: c_uint) {
        if call() == SUCCESS {
            // SAFETY: the driver has read the location.
            note_pool(written!(pool), unsafe { *location }, kind, DevicePools::note_current_used);
        }
    }
    fn cuDeviceGetDefaultMemPool(pool: *mut usize, device: c_int) {
        if call() == SUCCESS {
            known_pools::of(device).inspect(|pools| pools.note_default_used());
        }
    }
    fn cuDeviceGetMemPool(pool: *mut usize, device: c_int) {
        if call() == SUCCESS {
            known_pools::of(device).inspect(|pools| pools.note_current_used());
        }
    }
    fn cuDeviceSetMemPool(device: c_int, pool: usize) {
        Device::while_changing_pools(|| if call() == SUCCESS {
            known_pools::of(device).inspect(|pools| pools.choose(pool));
        });
    }
    fn cuMemSetMemPool(location: *const Location, kind: c_uint, pool: usize) {
        Device::while_changing_pools(|| if call() == SUCCESS {
            // SAFETY: the driver has read the location.
            note_pool(pool, unsafe { *location }, kind, |pools| pools.choose(pool));
        });
    }
    fn cuMemPoolDestroy(pool: usize) {
        Device::while_changing_pools(|| if call() == SUCCESS {
            known_pools::destroyed(pool);
            devices::known().for_each(|device| device.audits.lock().destroyed(pool));
        });
    }

    #[waits]
    fn cuStreamSynchronize | cuStreamSynchronize_ptsz | cuCtxSynchronize_v2(stream_or_context: Handle) {
        synchronise(call);
    }
    #[waits]
    fn cuCtxSynchronize() {
        synchronise(call);
    }

    fn cuStreamBeginCapture_v2 | cuStreamBeginCapture_v2_ptsz(stream: Handle, mode: c_uint) {
        graph_capture::begin(|| call() == SUCCESS);
    }
    fn cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz(stream: Handle, graph: Handle, nodes: Handle, edges: Handle, count: usize, mode: c_uint) {
        graph_capture::begin(|| call() == SUCCESS);
    }
    fn cuStreamBeginRecaptureToGraph | cuStreamBeginRecaptureToGraph_ptsz(stream: Handle, mode: c_uint, graph: Handle, callback: Handle, data: Handle) {
        graph_capture::begin(|| call() == SUCCESS);
    }
    fn cuStreamEndCapture | cuStreamEndCapture_ptsz(stream: Handle, graph: Handle) {
        if let SUCCESS | CAPTURE_INVALIDATED | CAPTURE_UNJOINED = call() {
            graph_capture::ended();
        }
    }

    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int) {
        if call() == SUCCESS {
            primary::retained(device, written!(context));
        }
    }
    fn cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2(device: c_int) {
        let is_gone = || devices::handle(driver, device).is_some_and(|handle| handle.has_primary_context() == Ok(false));
        // Getting ready for its end takes a reading of NVML.
        let status = if primary::release(device) { Device::while_ending_context(call) } else { call() };
        if status == SUCCESS && is_gone() {
            primary::ended(hook, device);
        }
    }
    fn cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2(device: c_int) {
        if Device::while_ending_context(call) == SUCCESS {
            primary::ended(hook, device);
        }
    }
    fn cuCtxDestroy | cuCtxDestroy_v2(ended: usize) {
        if Device::while_ending_context(call) == SUCCESS {
            blocks::context_ended(hook, |context, _| context == ended);
        }
    }
}

/// Puts a hook in place of what `cuGetProcAddress` has found. `resolve` calls the real one again.
///
/// # Safety
/// The real one must have succeeded with this name and this pointer.
unsafe fn substitute(
    (name, version, flags): (*const c_char, c_int, u64),
    address: *mut Handle,
    resolve: impl FnOnce(*mut Handle, c_int) -> Status,
) {
    let resolve = |version| {
        let mut other = std::ptr::null_mut();
        resolve(&raw mut other, version);
        other
    };
    // SAFETY: the driver has read the name and written through the pointer.
    unsafe {
        *address = lookups::resolved((CStr::from_ptr(name), version, flags), *address, resolve)
    };
}

fn per_thread(stream: Handle) -> Handle {
    if stream.is_null() {
        PER_THREAD_STREAM
    } else {
        stream
    }
}

#[inline]
fn stream_ordered(
    hook: Hook<'_>,
    driver: Driver,
    bytes: usize,
    pool: Option<Handle>,
    stream: Handle,
    call: impl Fn() -> Status,
    address: impl Fn() -> u64,
) {
    let (bytes, _in_flight) = (bytes as u64, InFlight::start(bytes as u64));
    let kind = known_pools::kind_of(pool.map(Handle::addr));
    let is_watched = pool.is_none() && calibration::wants_to_watch_alloc(bytes);
    let watched = is_watched.then(|| device_of(driver, stream)).flatten();
    watched.inspect(|device| device.note_pool_used(false));
    let used = || watched?.pool_counter(Counter::Used);
    let before = used();
    match call() {
        SUCCESS if bytes == 0 => {}
        // A captured allocation only names memory that a graph will take when it is launched. The
        // legacy stream cannot be captured.
        SUCCESS if stream > LEGACY_STREAM && driver.is_capturing(stream) => {
            if let Some(device) = device_of(driver, stream) {
                device.captured.fetch_add(1, Relaxed);
            }
        }
        SUCCESS => {
            if let Some((before, after)) = before.zip(used()) {
                calibration::learn_from_alloc(bytes, after.saturating_sub(before));
            }
            // A named pool or stream decides the device, and need not be of the current context.
            let is_of_context = pool.is_none() && stream <= PER_THREAD_STREAM;
            let device = match kind {
                Kind::Pooled(_) => devices::owning(driver, address(), is_of_context)
                    .inspect(|device| device.note_pool_used(pool.is_some())),
                Kind::Pinned => None,
                _ => device_of(driver, stream),
            };
            blocks::allocated(hook, (kind, device), None, address(), bytes);
        }
        OUT_OF_MEMORY => blocks::failed(hook, kind, device_of(driver, stream), bytes),
        _ => {}
    }
}

/// The device of a stream of a primary context, or else of the current context.
#[cold]
fn device_of(driver: Driver, stream: Handle) -> Option<&'static Device> {
    let is_named = stream > PER_THREAD_STREAM;
    let context = is_named.then(|| driver.context_of(stream)).flatten();
    match context.and_then(primary::device_of) {
        Some(device) => devices::find(driver, device),
        None => current_device(driver),
    }
}

fn synchronise(call: impl Fn() -> Status) {
    if call() == SUCCESS && !calibration::frees_are_prompt() {
        Device::after_synchronising();
    }
}

/// An allocation in the current context. `block` gives its address and size.
fn in_context(
    hook: Hook<'_>,
    driver: Driver,
    kind: Kind,
    asked: usize,
    call: impl Fn() -> Status,
    block: impl Fn() -> (u64, usize),
) {
    let _in_flight = InFlight::start(0);
    match call() {
        SUCCESS if asked == 0 => {}
        SUCCESS => {
            let (address, bytes) = block();
            let (device, context) = (current_device(driver), driver.current_context());
            blocks::allocated(hook, (kind, device), context, address, bytes as u64);
        }
        OUT_OF_MEMORY => blocks::failed(hook, kind, current_device(driver), asked as u64),
        _ => {}
    }
}

impl Location {
    fn is_on_host(self) -> bool {
        (2..=4).contains(&self.kind)
    }

    /// Newer drivers keep more than the ordinal in the upper bytes.
    fn device(self) -> c_int {
        self.id & 0xff
    }
}

fn place(driver: Driver, location: Location) -> Place {
    if location.is_on_host() {
        return (Kind::Pinned, None);
    }
    (Kind::Virtual, devices::find(driver, location.device()))
}

/// Notes where a pool's memory is. `on_device` is for one that is a whole device's own.
fn note_pool(pool: usize, location: Location, kind: c_uint, on_device: impl FnMut(&DevicePools)) {
    const MANAGED: c_uint = 2;
    const DEVICE: c_uint = 1;
    if kind == MANAGED {
        known_pools::note_elsewhere(pool, Kind::Managed);
    } else if location.is_on_host() {
        known_pools::note_elsewhere(pool, Kind::Pinned);
    } else if location.kind == DEVICE {
        known_pools::of(location.device())
            .into_iter()
            .for_each(on_device);
    }
}
