//! The few structures of `vulkan_core.h` that the hooks read. A binding crate would take longer to
//! build than the profiler.

use std::ffi::{c_char, c_void};

/// An instance, a physical device, a device or a queue.
pub type Handle = *mut c_void;
/// Memory, a buffer or an image. It is unique only within its device.
pub type Object = u64;
pub type Status = i32;
pub type Opaque = *const c_void;

pub const SUCCESS: Status = 0;
pub const OUT_OF_HOST_MEMORY: Status = -1;
pub const OUT_OF_DEVICE_MEMORY: Status = -2;
pub const INITIALIZATION_FAILED: Status = -3;
pub const VERSION_1_1: u32 = 1 << 22 | 1 << 12;
pub const MOST_TYPES: usize = 32;
pub const MOST_HEAPS: usize = 16;

/// The start of every extensible structure.
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub next: *mut Header,
}

impl Header {
    pub const MEMORY_PROPERTIES_2: u32 = 1_000_059_006;
    pub const BIND_IMAGE_PLANE: u32 = 1_000_156_002;
    pub const MEMORY_BUDGET: u32 = 1_000_237_000;
}

#[repr(C)]
pub struct ApplicationInfo {
    header: Header,
    name: *const c_char,
    version: u32,
    engine: *const c_char,
    engine_version: u32,
    pub api_version: u32,
}

/// Only its start.
#[repr(C)]
pub struct InstanceCreateInfo {
    header: Header,
    flags: u32,
    pub application: *const ApplicationInfo,
}

#[repr(C)]
pub struct Properties {
    pub api_version: u32,
    driver_vendor_and_device: [u32; 3],
    pub device_type: u32,
    pub name: [u8; 256],
    /// Room for the 548 bytes that follow.
    rest: [u64; 80],
}

impl Properties {
    pub const INTEGRATED: u32 = 1;
    pub const CPU: u32 = 4;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Extension {
    pub name: [u8; 256],
    pub version: u32,
}

#[repr(C)]
pub struct MemoryType {
    flags: u32,
    pub heap: u32,
}

#[repr(C)]
pub struct Heap {
    pub bytes: u64,
    pub flags: u32,
}

impl Heap {
    pub const DEVICE_LOCAL: u32 = 1;
}

#[repr(C)]
pub struct MemoryProperties {
    type_count: u32,
    pub types: [MemoryType; MOST_TYPES],
    pub heap_count: u32,
    pub heaps: [Heap; MOST_HEAPS],
}

#[repr(C)]
pub struct MemoryProperties2 {
    pub header: Header,
    properties: MemoryProperties,
}

#[repr(C)]
pub struct MemoryBudget {
    pub header: Header,
    pub budgets: [u64; MOST_HEAPS],
    pub usages: [u64; MOST_HEAPS],
}

#[repr(C)]
pub struct AllocateInfo {
    header: Header,
    pub bytes: u64,
    pub memory_type: u32,
}

/// Of a buffer or of an image.
#[repr(C)]
pub struct BindInfo {
    pub header: Header,
    pub resource: Object,
    pub memory: Object,
    pub offset: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct Requirements {
    pub bytes: u64,
    alignment: u64,
    memory_types: u32,
}

#[repr(C)]
pub struct NameInfo {
    header: Header,
    pub object_type: u32,
    pub object: Object,
    pub name: *const c_char,
}

/// The values of `VkObjectType` that the hooks follow.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Buffer = 9,
    Image = 10,
}
