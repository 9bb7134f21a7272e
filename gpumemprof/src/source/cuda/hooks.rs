//! The hooked functions. Each calls the driver with its arguments unchanged and returns its result.
//!
//! The signatures use plain integers and pointers: cudarc's types vary with the CUDA version, and
//! its enums cannot hold a value from a newer driver.
#![expect(non_snake_case, reason = "the names are the driver's")]

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;

use super::audit::InFlight;
use super::blocks::{Kind, Place, current_device};
use super::device::Device;
use super::driver::{Counter, Driver};
use super::options::options;
use super::{blocks, calibration, devices, loader, virtual_memory};
use crate::base::{Lock, internal};
use crate::source::Hook;
use crate::source::dlsym::Target;

type Status = c_uint;
type Handle = *mut c_void;

const SUCCESS: Status = 0;
const OUT_OF_MEMORY: Status = 2;
const NOT_FOUND: Status = 500;
const LEGACY_STREAM: Handle = std::ptr::without_provenance_mut(1);
const PER_THREAD_STREAM: Handle = std::ptr::without_provenance_mut(2);

/// The start of `CUmemAllocationProp`, which is the same in every version.
#[repr(C)]
pub struct AllocationProperties {
    kind_and_handle_types: [c_uint; 2],
    location_type: c_uint,
    location_id: c_int,
}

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
macro_rules! hooks {
    ($hook:ident, $driver:ident, $call:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {
        mod targets {
            #![expect(non_upper_case_globals)]
            $(pub(super) static $name: super::Target = super::Target::new(concat!(stringify!($name), "\0"), super::in_driver);)*
        }

        $(
            /// # Safety
            /// As for the driver's function of this name.
            pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                let Some(real) = targets::$name.get() else { return NOT_FOUND };
                // SAFETY: it is the driver's function of this name, with this signature in `cuda.h`.
                let real = unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> Status>(real) };
                let status = std::cell::Cell::new(SUCCESS);
                let $call = || {
                    // SAFETY: the caller keeps the same contract.
                    status.set(unsafe { real($($argument),*) });
                    status.get()
                };
                let own = internal();
                if let Some($hook) = Hook::of(&own) && let Some($driver) = counted_driver() {
                    let _ = ($hook, $driver);
                    $body
                } else {
                    $call();
                }
                status.get()
            }
        )*
    };
}

/// Defines `find` from the list of hooked names, so a name without a hook does not compile.
macro_rules! find {
    ($($name:ident)*) => {
        /// The hook of this name, and where it forwards to.
        pub(super) fn find(name: &[u8]) -> Option<(*mut c_void, &'static Target)> {
            $(if name == stringify!($name).as_bytes() {
                return Some(($name as *mut c_void, &targets::$name));
            })*
            None
        }
    };
}

__hooked_names!(cuda => find);

/// What the driver wrote through an out-parameter. Use it only after a call that succeeded.
macro_rules! written {
    ($pointer:ident) => {
        // SAFETY: the call succeeded, so the driver has written through the pointer.
        unsafe { $pointer.read() }
    };
}

hooks! {
    hook, driver, call;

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

    fn cuMemFreeAsync(address: u64, stream: Handle) {
        blocks::free(hook, address, || call() == SUCCESS);
    }
    fn cuMemFreeAsync_ptsz(address: u64, stream: Handle) {
        blocks::free(hook, address, || call() == SUCCESS);
    }
    fn cuMemFree_v2(address: u64) {
        blocks::free(hook, address, || call() == SUCCESS);
    }
    fn cuMemFreeHost(address: Handle) {
        blocks::free(hook, address.addr() as u64, || call() == SUCCESS);
    }

    fn cuMemCreate(handle: *mut u64, bytes: usize, properties: *const AllocationProperties, flags: u64) {
        let _in_flight = InFlight::start(0);
        if let status @ (SUCCESS | OUT_OF_MEMORY) = call() {
            // SAFETY: with either result the driver has read the properties.
            let (kind, device) = location(driver, unsafe { &*properties });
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

    fn cuDeviceSetMemPool(device: c_int, pool: Handle) {
        Device::while_changing_pools(call);
    }
    fn cuMemPoolDestroy(pool: Handle) {
        if Device::while_changing_pools(call) == SUCCESS {
            devices::known().for_each(|device| device.audits.lock().destroyed(pool.addr()));
        }
    }

    fn cuStreamSynchronize(stream: Handle) {
        synchronise(call);
    }
    fn cuStreamSynchronize_ptsz(stream: Handle) {
        synchronise(call);
    }
    fn cuCtxSynchronize() {
        synchronise(call);
    }

    fn cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int) {
        if call() == SUCCESS {
            let mut primaries = PRIMARY_CONTEXTS.lock();
            primaries.retain(|(other, _)| *other != device);
            primaries.push((device, written!(context)));
        }
    }
    fn cuDevicePrimaryCtxRelease_v2(device: c_int) {
        let is_gone = || devices::handle(driver, device).is_some_and(|handle| handle.has_primary_context() == Ok(false));
        if Device::while_ending_context(call) == SUCCESS && is_gone() {
            primary_context_ended(hook, device);
        }
    }
    fn cuDevicePrimaryCtxReset_v2(device: c_int) {
        if Device::while_ending_context(call) == SUCCESS {
            primary_context_ended(hook, device);
        }
    }
    fn cuCtxDestroy_v2(ended: usize) {
        if Device::while_ending_context(call) == SUCCESS {
            blocks::context_ended(hook, |context, _| context == ended);
        }
    }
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
    let kind = Kind::Pooled(pool.map(Handle::addr));
    let is_watched = pool.is_none() && calibration::wants_to_watch_alloc(bytes);
    let watched = is_watched.then(|| device_of(driver, stream)).flatten();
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
            let device = devices::owning(driver, address(), is_of_context);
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
    match find_primary(|(_, primary)| Some(primary) == context) {
        Some((device, _)) => devices::find(driver, device),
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

fn location(driver: Driver, properties: &AllocationProperties) -> Place {
    const HOST_LOCATIONS: std::ops::RangeInclusive<c_uint> = 2..=4;
    if HOST_LOCATIONS.contains(&properties.location_type) {
        return (Kind::Pinned, None);
    }
    // Newer drivers keep more than the ordinal in the upper bytes.
    let device = devices::find(driver, properties.location_id & 0xff);
    (Kind::Virtual, device)
}

/// Each device's primary context, as last retained.
static PRIMARY_CONTEXTS: Lock<Vec<(c_int, usize)>> = Lock::new(Vec::new());

fn find_primary(is_it: impl Fn((c_int, usize)) -> bool) -> Option<(c_int, usize)> {
    let primaries = PRIMARY_CONTEXTS.lock();
    primaries.iter().copied().find(|&primary| is_it(primary))
}

fn primary_context_ended(hook: Hook<'_>, ended: c_int) {
    let primary = find_primary(|(device, _)| device == ended).map(|(_, context)| context);
    blocks::context_ended(hook, |context, device| {
        primary.map_or(device == Some(ended), |primary| context == primary)
    });
}
