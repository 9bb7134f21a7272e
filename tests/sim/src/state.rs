//! The whole machine, behind one lock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard};

use crate::capture::Capture;
use crate::config::Config;
use crate::context::Context;
use crate::device::{Gpu, visible_devices};
use crate::journal::Journal;
use crate::memory::{Addresses, Block};
use crate::pool::Pool;
use crate::stream::{Event, Stream};
use crate::virtual_memory::VirtualMemory;

/// Any of the driver's opaque pointers. No value is used twice.
pub type Handle = usize;

pub struct State {
    pub config: Config,
    pub journal: Journal,
    /// In physical order. Every field or argument called `gpu` is an index into this.
    pub gpus: Vec<Gpu>,
    /// The GPU of each CUDA ordinal.
    pub visible: Vec<usize>,
    pub initialised: bool,
    pub nvml_users: u32,
    pub contexts: BTreeMap<Handle, Context>,
    pub streams: BTreeMap<Handle, Stream>,
    pub events: BTreeMap<Handle, Event>,
    pub pools: BTreeMap<Handle, Pool>,
    /// They have no counters, and reserve nothing.
    pub host_pools: BTreeSet<Handle>,
    pub captures: Vec<Capture>,
    pub blocks: BTreeMap<u64, Block>,
    pub addresses: Addresses,
    pub virtual_memory: VirtualMemory,
    last_handle: Handle,
}

pub fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| Mutex::new(State::new()));
    STATE.lock().expect("a panic in an entry point aborts")
}

impl State {
    fn new() -> Self {
        let config = Config::from_env();
        let mut state = Self {
            journal: Journal::from_env(),
            gpus: Vec::new(),
            visible: visible_devices(&config),
            config,
            initialised: false,
            nvml_users: 0,
            contexts: BTreeMap::new(),
            streams: BTreeMap::new(),
            events: BTreeMap::new(),
            pools: BTreeMap::new(),
            host_pools: BTreeSet::new(),
            captures: Vec::new(),
            blocks: BTreeMap::new(),
            addresses: Addresses::new(),
            virtual_memory: VirtualMemory::default(),
            last_handle: 0x1000,
        };
        for gpu in 0..state.config.devices {
            let (primary, pool) = (state.new_context(gpu), state.new_pool(gpu));
            let other_process = state.config.other_process;
            state.gpus.push(Gpu::new(primary, pool, other_process));
        }
        state
    }

    pub fn new_handle(&mut self) -> Handle {
        self.last_handle += 16;
        self.last_handle
    }
}
