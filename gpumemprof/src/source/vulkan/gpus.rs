//! Physical devices: what they are, their spaces, and what the driver allows the process.
//!
//! The driver is asked only from within the program's own calls, where its handles are surely valid.
//! That is never internal work, since layers and allocation callbacks run the program's code.

use std::ffi::CStr;
use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::{self, Handle, Header, Heap, MOST_HEAPS, MOST_TYPES, Properties, Status};
use super::account::{Account, Budget};
use super::loader;
use crate::base::{Lock, Once, clock, fork, internal};
use crate::meter::Spec;
use crate::record::{Class, Precision, Space};

const MOST_GPUS: usize = 16;
const METHOD: &str =
    "every buffer and image that is bound to memory, by hooks on the Vulkan loader";
/// In ticks. A reading may enter the kernel.
const BUDGET_INTERVAL: u64 = 100_000_000;

static GPUS: [Once<Gpu>; MOST_GPUS] = [const { Once::new() }; _];
static INSTANCES: Lock<Vec<Instance>> = Lock::new(Vec::new());

fork::keep!(Sources, INSTANCES);

#[derive(Clone, Copy)]
struct Instance {
    handle: usize,
    /// The loader's dispatch table, which is also the first word of its physical devices.
    key: usize,
    api_version: u32,
}

pub(super) struct Gpu {
    pub name: String,
    pub shares_host_memory: bool,
    ordinal: usize,
    heap_of_type: [u32; MOST_TYPES],
    /// The size of each heap, and whether it is the host's memory beside a GPU that has its own.
    heaps: Vec<(u64, bool)>,
    /// Its own memory, and that on the host.
    accounts: [Once<Option<Account>>; 2],
    next_budget_reading: AtomicU64,
}

pub(super) fn accounts() -> impl Iterator<Item = (&'static Gpu, &'static Account)> {
    let gpus = GPUS.iter().filter_map(Once::get);
    gpus.flat_map(|gpu| {
        gpu.accounts
            .iter()
            .filter_map(move |it| Some((gpu, it.get()?.as_ref()?)))
    })
}

/// # Safety
/// The handle must be a valid instance or physical device.
unsafe fn key_of(handle: Handle) -> usize {
    // SAFETY: the loader's interface makes each of them start with a pointer.
    unsafe { handle.cast::<usize>().read() }
}

/// # Safety
/// The instance must be valid.
pub(super) unsafe fn add_instance(instance: Handle, api_version: u32) {
    // SAFETY: the caller keeps the same contract.
    let (handle, key) = (instance.expose_provenance(), unsafe { key_of(instance) });
    INSTANCES.lock().push(Instance {
        handle,
        key,
        api_version,
    });
}

pub(super) fn remove_instance(instance: Handle) {
    INSTANCES
        .lock()
        .retain(|known| known.handle != instance.addr());
}

/// Calls one of the loader's functions, or leaves with `None` if it has no such function.
macro_rules! ask {
    ($name:literal($($argument:expr),*) -> $result:ty) => {
        std::mem::transmute::<Handle, unsafe extern "C" fn($(ask!(@any $argument)),*) -> $result>(loader::symbol($name)?)($($argument),*)
    };
    (@any $argument:expr) => { _ };
}

/// The GPU behind a physical device, and whether its budget can be read.
///
/// # Safety
/// The physical device must be valid.
pub(super) unsafe fn identify(physical: Handle) -> Option<(&'static Gpu, bool)> {
    // SAFETY: the handles are valid, each function has its signature in `vulkan_core.h`, and all
    // zeros is a valid value of these structures.
    unsafe {
        let is_its = |instance: &Instance| instance.key == key_of(physical);
        let instance = INSTANCES.lock().iter().copied().find(is_its)?;
        let (mut count, mut all) = (MOST_GPUS as u32, [null_mut(); MOST_GPUS]);
        let handle: Handle = std::ptr::with_exposed_provenance_mut(instance.handle);
        ask!(c"vkEnumeratePhysicalDevices"(handle, &raw mut count, all.as_mut_ptr()) -> Status);
        let ordinal = all.iter().position(|&other| other == physical)?;
        let (mut properties, mut memory): (Properties, abi::MemoryProperties) = zeroed();
        ask!(c"vkGetPhysicalDeviceProperties"(physical, &raw mut properties) -> ());
        ask!(c"vkGetPhysicalDeviceMemoryProperties"(physical, &raw mut memory) -> ());
        let has_budget = instance.api_version.min(properties.api_version) >= abi::VERSION_1_1
            && has_extension(physical, c"VK_EXT_memory_budget") == Some(true);
        Some((Gpu::find_or_add(ordinal, &properties, &memory)?, has_budget))
    }
}

/// # Safety
/// The physical device must be valid.
unsafe fn has_extension(physical: Handle, name: &CStr) -> Option<bool> {
    const MOST: usize = 1024;
    let enumerate = loader::symbol(c"vkEnumerateDeviceExtensionProperties")?;
    let (mut count, mut all) = (MOST as u32, Vec::new());
    let own = internal();
    all.try_reserve_exact(MOST).ok()?;
    all.resize(
        MOST,
        abi::Extension {
            name: [0; _],
            version: 0,
        },
    );
    drop(own);
    type Enumerate =
        unsafe extern "C" fn(Handle, abi::Opaque, *mut u32, *mut abi::Extension) -> Status;
    // SAFETY: that is its signature, and there is room for `count`.
    unsafe {
        std::mem::transmute::<Handle, Enumerate>(enumerate)(
            physical,
            null(),
            &raw mut count,
            all.as_mut_ptr(),
        )
    };
    let _own = internal();
    Some(
        all.into_iter()
            .any(|it| it.name.starts_with(name.to_bytes_with_nul())),
    )
}

impl Gpu {
    /// Instances may list different GPUs, and then a later one takes the next free number.
    fn find_or_add(
        ordinal: usize,
        properties: &Properties,
        memory: &abi::MemoryProperties,
    ) -> Option<&'static Self> {
        let name = CStr::from_bytes_until_nul(&properties.name).ok()?;
        let _own = internal();
        let name = name.to_string_lossy();
        let shares_host_memory =
            [Properties::INTEGRATED, Properties::CPU].contains(&properties.device_type);
        let heap = |heap: &Heap| {
            (
                heap.bytes,
                !shares_host_memory && heap.flags & Heap::DEVICE_LOCAL == 0,
            )
        };
        let new = |ordinal| Self {
            name: name.to_string(),
            shares_host_memory,
            ordinal,
            heap_of_type: memory.types.each_ref().map(|it| it.heap),
            heaps: memory
                .heaps
                .iter()
                .take(memory.heap_count as usize)
                .map(heap)
                .collect(),
            accounts: [const { Once::new() }; _],
            next_budget_reading: AtomicU64::new(0),
        };
        let mut gpus = (ordinal..MOST_GPUS).map(|at| GPUS[at].get_or_init(|| new(at)));
        gpus.find(|gpu| gpu.name == name)
            .inspect(|gpu| _ = gpu.account(false))
    }

    /// Call it as internal work.
    pub fn account_of(&'static self, memory_type: u32) -> Option<&'static Account> {
        let heap = *self.heap_of_type.get(memory_type as usize)?;
        self.account(self.heaps.get(heap as usize)?.1)
    }

    fn account(&'static self, is_on_host: bool) -> Option<&'static Account> {
        let new = || {
            let (prefix, class) = match is_on_host {
                true => ("vulkan-host", Class::Pinned),
                false => ("vulkan", Class::Device),
            };
            let space = Space::custom(&format!("{prefix}:{}", self.ordinal));
            let sizes = self.heaps.iter().map(|(bytes, _)| *bytes);
            let mut spec = Spec::new(space, class, Precision::Exact, METHOD);
            spec.has_pointers = false;
            Account::new(spec, self.sum(is_on_host, sizes))
        };
        self.accounts[usize::from(is_on_host)]
            .get_or_init(new)
            .as_ref()
    }

    /// Of a figure for each heap.
    fn sum(&self, is_on_host: bool, figures: impl IntoIterator<Item = u64>) -> u64 {
        let own = self
            .heaps
            .iter()
            .zip(figures)
            .filter(|(heap, _)| heap.1 == is_on_host);
        own.fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
    }

    /// Unless it was read a moment ago and `is_urgent` is false.
    ///
    /// # Safety
    /// The physical device must be valid, be this GPU's, and have a budget.
    pub unsafe fn read_budget(&'static self, physical: Handle, is_urgent: bool) -> Option<()> {
        let now = clock::now();
        if !is_urgent && now < self.next_budget_reading.load(Relaxed) {
            return None;
        }
        self.next_budget_reading
            .store(now + BUDGET_INTERVAL, Relaxed);
        let account = self.accounts[0].get()?.as_ref()?;
        let reserved = account.source.reserved();
        // SAFETY: all zeros is a valid value of both, and the chain ends with the second.
        let heaps = unsafe {
            let (mut memory, mut heaps): (abi::MemoryProperties2, abi::MemoryBudget) = zeroed();
            heaps.header.kind = Header::MEMORY_BUDGET;
            memory.header = Header {
                kind: Header::MEMORY_PROPERTIES_2,
                next: (&raw mut heaps).cast(),
            };
            ask!(c"vkGetPhysicalDeviceMemoryProperties2"(physical, &raw mut memory) -> ());
            heaps
        };
        let [limit, usage] =
            [heaps.budgets, heaps.usages].map(|it: [u64; MOST_HEAPS]| self.sum(false, it));
        // Some drivers that share the host's memory give the whole machine's use.
        let is_comparable = !self.shares_host_memory && account.source.reserved() == reserved;
        let driver_bytes = usage.checked_sub(reserved?).filter(|_| is_comparable);
        let _own = internal();
        (limit > 0).then(|| {
            account.set_budget(Budget {
                limit,
                driver_bytes,
            })
        })
    }
}
