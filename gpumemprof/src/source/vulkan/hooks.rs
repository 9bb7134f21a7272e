//! The hooked functions. Each calls the loader with its arguments unchanged and returns its result.
#![expect(non_snake_case, reason = "the names are Vulkan's")]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::{
    self, AllocateInfo, BindInfo, Handle, Header, INITIALIZATION_FAILED, InstanceCreateInfo, Kind,
    NameInfo, Object, Opaque, SUCCESS, Status,
};
use super::devices::{self, Device};
use super::{Missed, blocks, gpus, is_on, loader, note_missed};
use crate::base::fixed_text::FixedText;
use crate::base::internal;
use crate::base::system::KeepErrno;
use crate::source::Hook;

/// The real call is no internal work, since layers and allocation callbacks run the program's code.
#[inline]
fn count<R>(work: impl FnOnce(Hook<'_>) -> R) -> Option<R> {
    let (own, _errno) = (internal(), KeepErrno::new());
    Hook::of(&own).filter(|_| is_on()).map(work)
}

/// Defines the hooks. In each body `$call` calls the real function: the loader's export for those
/// of the first group, and for the others what it gives for their device. In brackets is the result
/// where there is none.
macro_rules! hooks {
    (
        $call:ident;
        loader { $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty [$($failure:expr)?] $body:block)* }
        device { $(fn $on_device:ident($device:ident, $($other:ident: $other_type:ty),*) -> $device_result:ty [$($device_failure:expr)?] $device_body:block)* }
    ) => {
        $(
        /// # Safety
        /// As for Vulkan's function of this name.
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
            let Some(real) = exported(&REAL, terminated!($name)) else { return $($failure)? };
            // SAFETY: that is its signature in `vulkan_core.h`, and the caller keeps its contract.
            unsafe {
                let $call = || std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(real)($($argument),*);
                $body
            }
        })*

        $(
        /// # Safety
        /// As for Vulkan's function of this name.
        pub unsafe extern "C" fn $on_device($device: Handle, $($other: $other_type),*) -> $device_result {
            // SAFETY: that is its signature in `vulkan_core.h`, and the caller keeps its contract.
            unsafe {
                let Some(real) = devices::function($device, Function::$on_device as usize, terminated!($on_device)) else { return $($device_failure)? };
                let $call = || std::mem::transmute::<*mut c_void, unsafe extern "C" fn(Handle, $($other_type),*) -> $device_result>(real)($device, $($other),*);
                $device_body
            }
        })*

        #[expect(non_camel_case_types)]
        enum Function {
            $($on_device,)*
            vkGetBufferMemoryRequirements,
            vkGetImageMemoryRequirements,
        }

        pub(super) fn find(name: &[u8]) -> Option<*mut c_void> {
            let all = [$((stringify!($name), $name as *mut c_void),)* $((stringify!($on_device), $on_device as *mut c_void),)*];
            Some(all.into_iter().find(|(own, _)| own.as_bytes() == name)?.1)
        }
    };
}

macro_rules! terminated {
    ($name:ident) => {
        const {
            match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}

const _: () = assert!((Function::vkGetImageMemoryRequirements as usize) < devices::MOST_FUNCTIONS);

fn exported(cache: &AtomicPtr<c_void>, name: &CStr) -> Option<*mut c_void> {
    let known = Some(cache.load(Relaxed)).filter(|it| !it.is_null());
    known.or_else(|| loader::symbol(name).inspect(|&found| cache.store(found, Relaxed)))
}

pub(super) unsafe fn real_device_function(device: Handle, name: *const c_char) -> *mut c_void {
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    type Lookup = unsafe extern "C" fn(Handle, *const c_char) -> *mut c_void;
    // SAFETY: that is its signature, and the caller keeps its contract.
    let look_up = |real| unsafe { std::mem::transmute::<*mut c_void, Lookup>(real)(device, name) };
    exported(&REAL, c"vkGetDeviceProcAddr").map_or(null_mut(), look_up)
}

/// A function that the loader does not have stays missing.
unsafe fn hook_for(name: *const c_char, real: *mut c_void) -> *mut c_void {
    // SAFETY: the loader has just read it as a C string.
    let hook = || find(unsafe { CStr::from_ptr(name) }.to_bytes());
    (!real.is_null() && is_on())
        .then(hook)
        .flatten()
        .unwrap_or(real)
}

hooks! {
    call;
    loader {
        fn vkGetInstanceProcAddr(instance: Handle, name: *const c_char) -> *mut c_void [null_mut()] {
            hook_for(name, call())
        }
        fn vkGetDeviceProcAddr(device: Handle, name: *const c_char) -> *mut c_void [null_mut()] {
            hook_for(name, call())
        }
        fn vkCreateInstance(info: *const InstanceCreateInfo, callbacks: Opaque, instance: *mut Handle) -> Status [INITIALIZATION_FAILED] {
            let status = call();
            if status == SUCCESS {
                let version = (*info).application.as_ref().map_or(0, |it| it.api_version);
                count(|_| gpus::add_instance(*instance, version));
            }
            status
        }
        fn vkDestroyInstance(instance: Handle, callbacks: Opaque) -> () [] {
            count(|_| gpus::remove_instance(instance));
            call()
        }
        fn vkCreateDevice(physical: Handle, info: Opaque, callbacks: Opaque, device: *mut Handle) -> Status [INITIALIZATION_FAILED] {
            let status = call();
            if status == SUCCESS && count(|_| ()).is_some() {
                let _errno = KeepErrno::new();
                let add = |(gpu, has_budget)| Device::add(*device, physical, gpu, has_budget);
                match gpus::identify(physical).and_then(add) {
                    Some(device) => device.read_budget(true),
                    None => note_missed(Missed::Device),
                }
            }
            status
        }
        fn vkDestroyDevice(device: Handle, callbacks: Opaque) -> () [] {
            if let Some(device) = Device::of(device) {
                count(|hook| blocks::destroying_device(hook, device));
                device.remove();
            }
            call()
        }
        fn vkQueueBindSparse(queue: Handle, length: u32, infos: Opaque, fence: Object) -> Status [INITIALIZATION_FAILED] {
            note_missed(Missed::Sparse);
            call()
        }
    }
    device {
        fn vkAllocateMemory(device, info: *const AllocateInfo, callbacks: Opaque, memory: *mut Object) -> Status [INITIALIZATION_FAILED] {
            let status = call();
            allocated(device, &*info, status, memory);
            status
        }
        fn vkFreeMemory(device, memory: Object, callbacks: Opaque) -> () [] {
            on(device, |hook, device| blocks::freeing(hook, device, memory));
            call()
        }
        fn vkBindBufferMemory(device, buffer: Object, memory: Object, offset: u64) -> Status [INITIALIZATION_FAILED] {
            bound(device, call(), (Kind::Buffer, buffer), (memory, offset))
        }
        fn vkBindImageMemory(device, image: Object, memory: Object, offset: u64) -> Status [INITIALIZATION_FAILED] {
            bound(device, call(), (Kind::Image, image), (memory, offset))
        }
        fn vkBindBufferMemory2(device, length: u32, infos: *const BindInfo) -> Status [INITIALIZATION_FAILED] {
            all_bound(device, call(), Kind::Buffer, length, infos)
        }
        fn vkBindBufferMemory2KHR(device, length: u32, infos: *const BindInfo) -> Status [INITIALIZATION_FAILED] {
            all_bound(device, call(), Kind::Buffer, length, infos)
        }
        fn vkBindImageMemory2(device, length: u32, infos: *const BindInfo) -> Status [INITIALIZATION_FAILED] {
            all_bound(device, call(), Kind::Image, length, infos)
        }
        fn vkBindImageMemory2KHR(device, length: u32, infos: *const BindInfo) -> Status [INITIALIZATION_FAILED] {
            all_bound(device, call(), Kind::Image, length, infos)
        }
        fn vkDestroyBuffer(device, buffer: Object, callbacks: Opaque) -> () [] {
            on(device, |hook, device| blocks::destroying(hook, device, (Kind::Buffer, buffer)));
            call()
        }
        fn vkDestroyImage(device, image: Object, callbacks: Opaque) -> () [] {
            on(device, |hook, device| blocks::destroying(hook, device, (Kind::Image, image)));
            call()
        }
        fn vkSetDebugUtilsObjectNameEXT(device, info: *const NameInfo) -> Status [SUCCESS] {
            let (status, info) = (call(), &*info);
            let kind = [Kind::Buffer, Kind::Image].into_iter().find(|&kind| kind as u32 == info.object_type);
            let name = if info.name.is_null() { c"" } else { CStr::from_ptr(info.name) };
            on(device, |_, device| {
                let name = FixedText::<80>::of(name.to_string_lossy());
                blocks::named(device, (kind?, info.object), name.as_str())
            });
            status
        }
    }
}

#[inline]
fn on<R>(device: Handle, work: impl FnOnce(Hook<'_>, &Device) -> R) {
    Device::of(device).and_then(|device| count(|hook| work(hook, device)));
}

unsafe fn allocated(device: Handle, info: &AllocateInfo, status: Status, memory: *const Object) {
    let Some(device) = Device::of(device) else {
        return note_missed(Missed::Device);
    };
    let has_failed = [abi::OUT_OF_DEVICE_MEMORY, abi::OUT_OF_HOST_MEMORY].contains(&status);
    count(|hook| {
        let account = device.gpu().account_of(info.memory_type)?;
        if status == SUCCESS {
            // SAFETY: the driver has just written it.
            blocks::allocated(hook, device, account, unsafe { *memory }, info.bytes);
        }
        has_failed.then(|| account.source.failed(hook, info.bytes))
    });
    let _errno = KeepErrno::new();
    device.read_budget(has_failed);
}

unsafe fn bound(
    device: Handle,
    status: Status,
    resource: (Kind, Object),
    place: (Object, u64),
) -> Status {
    let (number, name) = match resource.0 {
        Kind::Buffer => (
            Function::vkGetBufferMemoryRequirements,
            c"vkGetBufferMemoryRequirements",
        ),
        Kind::Image => (
            Function::vkGetImageMemoryRequirements,
            c"vkGetImageMemoryRequirements",
        ),
    };
    type Measure = unsafe extern "C" fn(Handle, Object, *mut abi::Requirements);
    // A swapchain's image is bound to no memory of the program's.
    if status == SUCCESS && place.0 != 0 && Device::of(device).is_some() {
        let mut needs = abi::Requirements::default();
        // SAFETY: both have this signature, and the device and the resource are valid.
        unsafe {
            if let Some(measure) = devices::function(device, number as usize, name) {
                std::mem::transmute::<*mut c_void, Measure>(measure)(
                    device,
                    resource.1,
                    &raw mut needs,
                );
            }
        }
        on(device, |hook, device| {
            blocks::bound(hook, device, resource, place, needs.bytes)
        });
    }
    status
}

unsafe fn all_bound(
    device: Handle,
    status: Status,
    kind: Kind,
    length: u32,
    infos: *const BindInfo,
) -> Status {
    // SAFETY: the caller has passed so many valid structures, each with a valid chain.
    unsafe {
        for info in (0..length as usize).map(|at| &*infos.add(at)) {
            let mut chain = std::iter::successors(Some(&info.header), |it| it.next.as_ref());
            // An image whose planes are apart has no one size to ask for.
            if chain.any(|it| it.kind == Header::BIND_IMAGE_PLANE) {
                note_missed(Missed::Planes);
            } else {
                bound(
                    device,
                    status,
                    (kind, info.resource),
                    (info.memory, info.offset),
                );
            }
        }
    }
    status
}
