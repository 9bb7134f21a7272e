//! Runs tests and programs on the simulated NVIDIA driver. `docs/internals/simulator.md` is its manual.
//!
//! [`Sim`] describes a machine. The functions of this module read and steer that machine from
//! inside [`Sim::run`]; all but [`is_loaded`] load the library if the program has not.

#[path = "../sim/src/abi.rs"]
mod abi;
mod control;
mod install;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

pub use abi::{Ledger, Reason};
pub use control::*;
use install::Layout;

use crate::{Child, Output};

/// What a context costs on the device.
pub const CONTEXT_BYTES: u64 = 300 << 20;
/// The step in which a pool reserves memory.
pub const POOL_CHUNK_BYTES: u64 = 32 << 20;
/// The default capacity of a device.
pub const CAPACITY_BYTES: u64 = 40 << 30;

/// A simulated machine: by default two GPUs of 40 GiB, as NVIDIA's documents describe them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Sim {
    variables: BTreeMap<OsString, OsString>,
    layout: Layout,
}

impl Sim {
    /// The default machine.
    pub fn new() -> Self {
        Self::default()
    }

    /// The twelve combinations of what is unknown about hardware:
    /// [`deferred_free`](Self::deferred_free),
    /// [`mark_resets_to_current`](Self::mark_resets_to_current) and [`rounding`](Self::rounding).
    /// [`unknowns`] tells a closure which one it runs on.
    pub fn each_unknown() -> impl Iterator<Item = Self> {
        let pairs = [(false, false), (false, true), (true, false), (true, true)];
        pairs.into_iter().flat_map(|(deferred, current)| {
            let sim = Self::new()
                .deferred_free(deferred)
                .mark_resets_to_current(current);
            [1, 512, 2 << 20]
                .map(|unit| sim.clone().rounding(unit))
                .into_iter()
        })
    }

    /// Sets a variable for the program.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    fn switch(self, name: &str, value: impl Into<u64>) -> Self {
        self.env(name, value.into().to_string())
    }

    /// The number of GPUs.
    pub fn devices(self, count: u32) -> Self {
        self.switch("SIM_DEVICES", count)
    }

    /// The memory of each GPU.
    pub fn capacity(self, bytes: u64) -> Self {
        self.switch("SIM_CAPACITY", bytes)
    }

    /// Memory beyond the capacity that NVML counts in the total and reports as reserved.
    pub fn driver_reserved(self, bytes: u64) -> Self {
        self.switch("SIM_DRIVER_RESERVED", bytes)
    }

    /// Sets `CUDA_VISIBLE_DEVICES`. GPU 1 is `GPU-a001…`, and its MIG instance `MIG-b101…`.
    pub fn visible_devices(self, list: &str) -> Self {
        self.env("CUDA_VISIBLE_DEVICES", list)
    }

    /// A pool's used bytes fall when the stream is synchronised, not at `cuMemFreeAsync`.
    pub fn deferred_free(self, on: bool) -> Self {
        self.switch("SIM_DEFERRED_FREE", on)
    }

    /// A high-water mark reads the current level after a reset, as by default, or else 0.
    pub fn mark_resets_to_current(self, on: bool) -> Self {
        self.switch("SIM_MARK_RESETS_TO_CURRENT", on)
    }

    /// Allocations take a multiple of `bytes`.
    pub fn rounding(self, bytes: u64) -> Self {
        self.switch("SIM_ROUNDING", bytes)
    }

    /// Whether the devices support memory pools.
    pub fn pools(self, supported: bool) -> Self {
        self.switch("SIM_POOLS", supported)
    }

    /// NVML lists this process under a PID of the host. That takes an older driver, so this sets
    /// version 550 too.
    pub fn container(self, on: bool) -> Self {
        self.switch("SIM_CONTAINER", on).driver_version(550, 54)
    }

    /// The version that NVML reports and behaves as. From 535.43 to 535.86 its process records have
    /// 32 bytes.
    pub fn driver_version(self, major: u32, minor: u32) -> Self {
        self.switch("SIM_DRIVER_VERSION", major * 1000 + minor)
    }

    /// How long NVML's list of processes takes, during which no other call gets in.
    pub fn nvml_microseconds(self, time: u32) -> Self {
        self.switch("SIM_NVML_MICROSECONDS", time)
    }

    /// Reading a pool's counters fails with this code.
    pub fn pool_error(self, code: u32) -> Self {
        self.switch("SIM_POOL_ERROR", code)
    }

    /// NVML lists processes without their memory.
    pub fn wsl(self, on: bool) -> Self {
        self.switch("SIM_WSL", on)
    }

    /// Each CUDA device is a MIG instance, half of its GPU. `cuDeviceGetUuid_v2` gives the instance's
    /// UUID, and `cuDeviceGetUuid` the GPU's.
    pub fn mig(self, on: bool) -> Self {
        self.switch("SIM_MIG", on)
    }

    /// The devices are integrated, and NVML does not report their memory.
    pub fn unified_memory(self, on: bool) -> Self {
        self.switch("SIM_UNIFIED_MEMORY", on)
    }

    /// NVML refuses to start because its version is not the driver's.
    pub fn nvml_mismatch(self, on: bool) -> Self {
        self.switch("SIM_NVML_MISMATCH", on)
    }

    /// Pools report half of what is in use, to show that a check can fail.
    pub fn miscount(self, on: bool) -> Self {
        self.switch("SIM_MISCOUNT", on)
    }

    /// Another process holds `bytes` on every GPU.
    pub fn other_process(self, bytes: u64) -> Self {
        self.switch("SIM_OTHER_PROCESS", bytes)
    }

    /// Writes every allocation, free, logged call and marker to a file.
    pub fn ledger_file(self, path: impl AsRef<Path>) -> Self {
        self.env("SIM_LEDGER", path.as_ref())
    }

    /// `libnvidia-ml.so.1` cannot be loaded.
    pub fn without_nvml(mut self) -> Self {
        self.layout.without_nvml = true;
        self
    }

    /// The driver loads as `libcuda.so.1` and not as `libcuda.so`, as in most containers.
    pub fn versioned_name_only(mut self) -> Self {
        self.layout.versioned_name_only = true;
        self
    }

    /// The library lacks an exported symbol. May be repeated.
    pub fn without_symbol(mut self, name: &str) -> Self {
        self.layout.missing_symbols.insert(name.into());
        self
    }

    /// The directory that holds the libraries of this machine.
    pub fn library_dir(&self) -> PathBuf {
        self.layout.install()
    }

    /// A child on this machine.
    pub fn child(&self) -> Child {
        let mut command = Command::new("");
        self.configure(&mut command);
        command
            .get_envs()
            .fold(Child::new(), |child, (name, value)| match value {
                Some(value) => child.env(name, value),
                None => child.env_remove(name),
            })
    }

    /// [`Child::run`] on this machine.
    #[track_caller]
    pub fn run(&self, body: impl FnOnce()) {
        self.child().run(body);
    }

    /// [`Child::output`] on this machine.
    #[track_caller]
    pub fn output(&self, body: impl FnOnce()) -> Output {
        self.child().output(body)
    }

    /// A command that runs `program` on this machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        self.configure(&mut command);
        command
    }

    /// Makes `command` run on this machine. The simulator goes first on its `LD_LIBRARY_PATH`, and
    /// it inherits no switch.
    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let explicit: BTreeMap<OsString, Option<OsString>> = command
            .get_envs()
            .map(|(name, value)| (name.into(), value.map(Into::into)))
            .collect();
        for (name, _) in std::env::vars_os() {
            let is_switch =
                name.as_encoded_bytes().starts_with(b"SIM_") || name == "CUDA_VISIBLE_DEVICES";
            if is_switch && !explicit.contains_key(&name) {
                command.env_remove(name);
            }
        }
        let name = OsStr::new("LD_LIBRARY_PATH");
        let rest = (self.variables.get(name).cloned()).or_else(|| {
            explicit
                .get(name)
                .cloned()
                .unwrap_or_else(|| std::env::var_os(name))
        });
        let mut path = self.library_dir().into_os_string();
        if let Some(rest) = rest.filter(|rest| !rest.is_empty()) {
            path.extend([OsStr::new(":"), &rest]);
        }
        command.envs(&self.variables).env(name, path)
    }
}

/// Which way each hardware unknown falls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unknowns {
    /// See [`Sim::deferred_free`].
    pub deferred_free: bool,
    /// See [`Sim::mark_resets_to_current`].
    pub mark_resets_to_current: bool,
    /// See [`Sim::rounding`].
    pub rounding: u64,
}

impl Unknowns {
    /// What an allocation of `bytes` takes.
    pub fn round(self, bytes: u64) -> u64 {
        bytes.next_multiple_of(self.rounding)
    }
}

/// The unknowns of the machine that this process runs on. Does not load the library.
pub fn unknowns() -> Unknowns {
    let number = |name| std::env::var(name).map_or(0, |text| text.parse::<u64>().expect(name));
    Unknowns {
        deferred_free: number("SIM_DEFERRED_FREE") != 0,
        mark_resets_to_current: std::env::var_os("SIM_MARK_RESETS_TO_CURRENT")
            .is_none_or(|text| text != "0"),
        rounding: number("SIM_ROUNDING").max(1),
    }
}
