//! GPUs that are used through Vulkan, watched passively: no instance or device is the profiler's.
//!
//! A program gets Vulkan's functions from `vkGetInstanceProcAddr`, or links the loader's exports.
//! Either way it is handed the hooks.

mod abi;
mod account;
mod blocks;
mod devices;
mod gpus;
pub mod hooks;
mod loader;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use self::account::Account;
use self::gpus::Gpu;
use super::dlsym::Interceptor;
use super::gpu::Fill;
use crate::base::role::{self, Role};
use crate::base::system::{Switch, switch};
use crate::base::{Once, register};
use crate::meter::meters::{self, Fresh};
use crate::meter::probes::{Description, Occasion, PROBES, Probe};
use crate::record::{Class, Precision, Space, SpaceSummary};

/// A way by which buffers and images have escaped the count.
#[derive(Clone, Copy)]
enum Missed {
    Library,
    Device,
    SecondLoader,
    Sparse,
    Planes,
    Alias,
    NoRoom,
}

/// In that order.
const REASONS: [&str; 7] = [
    "a library that links the Vulkan loader calls it past the hooks",
    "the hooks did not see a device being made",
    "the program uses a second Vulkan loader",
    "sparse resources are in the reserve only",
    "images with separate planes are in the reserve only",
    "a resource that was bound over another is in the reserve only",
    "the profiler ran short of memory",
];
const USE_RUN: &str = "profile a build without gpumemprof with `gpumemprof run`, or link the executable to the loader too";

/// A bit for each.
static MISSED: AtomicU8 = AtomicU8::new(0);
static HAS_LOADER: AtomicBool = AtomicBool::new(false);

fn note_missed(way: Missed) {
    MISSED.fetch_or(1 << way as u8, Relaxed);
}

fn is_on() -> bool {
    static IS_ON: Once<bool> = Once::new();
    *IS_ON.get_or_init(|| {
        role::get() != Role::Bystander && switch(c"GPUMEMPROF_VULKAN") != Switch::Off
    })
}

struct Vulkan;

register!(PROBES, &Vulkan);

pub(crate) const INTERCEPTOR: Interceptor = Interceptor {
    has_hook: |name| name.starts_with(b"vk") && hooks::find(name).is_some(),
    intercept: |name, real| {
        let hook = hooks::find(name.to_bytes()).filter(|_| is_on() && loader::owns(real));
        hook.unwrap_or(real)
    },
};

impl Probe for Vulkan {
    fn read(&self, occasion: Occasion, _: &mut Fresh) {
        if occasion == Occasion::Summary {
            let survey = loader::survey();
            HAS_LOADER.fetch_or(survey.loader.is_some(), Relaxed);
            if survey.is_bypassed {
                note_missed(Missed::Library);
            }
        }
    }

    fn describe(&self, is_final: bool) -> Vec<Description> {
        let missed = MISSED.load(Relaxed);
        let reasons = (0..).zip(REASONS).filter(|(bit, _)| missed >> bit & 1 == 1);
        let reasons: Vec<_> = reasons.map(|(_, reason)| reason).collect();
        let describe = |(gpu, account)| describe(gpu, account, &reasons, is_final);
        let mut spaces: Vec<_> = shown().map(describe).collect();
        // Most programs never load Vulkan, and are spared the line.
        if gpus::accounts().next().is_none() && HAS_LOADER.load(Relaxed) {
            let (reason, remedy) = match reasons.first() {
                _ if !is_on() => ("GPUMEMPROF_VULKAN is off", "unset it"),
                Some(reason) => (*reason, USE_RUN),
                None => (
                    "the hooks have seen no Vulkan device",
                    "if there is one, add gpumemprof::install!() or use `gpumemprof run`",
                ),
            };
            spaces.push(Description::unavailable(
                "vulkan",
                Class::Device,
                reason,
                remedy,
            ));
        }
        spaces
    }
}

/// A program may feed a space of its own by the same name.
fn shown() -> impl Iterator<Item = (&'static Gpu, &'static Account)> {
    gpus::accounts().filter(|(_, account)| {
        let space = account.source.spec.space;
        !meters::added().any(|it| it.spec.class == Class::Custom && it.spec.space == space)
    })
}

fn describe(gpu: &Gpu, account: &Account, missed: &[&str], is_final: bool) -> Description {
    let mut space = account.source.describe();
    let summary = &mut space.summary;
    summary.objects = account.named_objects();
    if summary.is_gpu() {
        summary.device_name = Some(gpu.name.clone());
        summary.capacity_bytes = Some(account.limit());
        summary.within = gpu
            .shares_host_memory
            .then(|| SpaceSummary::HOST_MEMORY.into());
        summary.reconciliation = Some(account.reconciliation(is_final));
    }
    if !missed.is_empty() {
        (summary.precision, space.doubted_after) = (Precision::Sampled, Some(0));
        summary.reason = Some(missed.join("; "));
        summary.remedy = missed
            .contains(&REASONS[Missed::Library as usize])
            .then(|| USE_RUN.into());
    }
    space
}

/// How full each GPU's own memory is.
pub(crate) fn fills() -> impl Iterator<Item = (Space, Result<Fill, &'static str>)> {
    let own = shown()
        .map(|(_, account)| account)
        .filter(|it| it.source.spec.class == Class::Device);
    own.map(|account| (account.source.spec.space, Ok(account.fill())))
}

/// The space of the GPU with this name, if only one has it.
pub(crate) fn space_of(device_name: &str) -> Option<Space> {
    let mut alike = shown()
        .filter(|(gpu, it)| gpu.name == device_name && it.source.spec.class == Class::Device);
    let space = alike.next()?.1.source.spec.space;
    alike.next().is_none().then_some(space)
}
