//! One arena's own statistics.

use std::ffi::{CStr, CString};
use std::ptr;

use ort::sys::{OrtAllocator, OrtAllocatorType, OrtSession};

use super::ffi::{self, Owned};
use crate::Space;

/// The ordinals that are tried, since a session does not list its devices.
const MAX_GPUS: u8 = 16;

/// Where an arena's memory is. The arenas of one place add up to one space.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Cpu,
    Cuda(u8),
    /// The CPU arena of `share_ort_arena`.
    Shared,
}

impl Place {
    pub fn of_sessions() -> impl Iterator<Item = Self> {
        [Self::Cpu].into_iter().chain((0..MAX_GPUS).map(Self::Cuda))
    }

    pub fn space(self) -> Space {
        match self {
            Self::Cpu => Space::custom("ort:cpu"),
            Self::Cuda(ordinal) => Space::custom(&format!("ort:{ordinal}")),
            Self::Shared => Space::custom("ort:shared"),
        }
    }

    pub fn outer_space(self) -> Space {
        match self {
            Self::Cpu | Self::Shared => Space::NATIVE,
            Self::Cuda(ordinal) => Space::cuda(ordinal.into()),
        }
    }

    /// What a request to shrink calls it.
    pub fn device(self) -> CString {
        match self {
            Self::Cpu | Self::Shared => c"cpu:0".into(),
            Self::Cuda(ordinal) => CString::new(format!("gpu:{ordinal}")).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Stats {
    pub used: u64,
    pub reserved: u64,
    /// The most that was ever used. Nothing resets it.
    pub highest: u64,
    pub allocations: u64,
}

/// A handle that keeps an arena alive.
pub(super) struct Arena {
    pub place: Place,
    /// The same for every handle of one arena, which several sessions may use.
    pub identity: usize,
    pub allocator: Owned<OrtAllocator>,
    /// As last published.
    pub last: Stats,
}

impl Arena {
    /// The session's allocator for a place, if it has one that keeps statistics.
    ///
    /// # Safety
    /// `session` is alive.
    pub unsafe fn of(session: *const OrtSession, place: Place) -> Option<Self> {
        let (device, ordinal) = match place {
            Place::Cpu | Place::Shared => (c"Cpu", 0),
            Place::Cuda(ordinal) => (c"Cuda", ordinal),
        };
        let info = ffi::memory_info(device, ordinal, OrtAllocatorType::OrtArenaAllocator).ok()?;
        let (api, mut own_info) = (ort::api(), ptr::null());
        // SAFETY: all arguments are alive. Despite its name, `CreateAllocator` only looks one up.
        let allocator = unsafe {
            let create = |out| (api.CreateAllocator)(session, info.pointer, out);
            let allocator = Owned::new(api.ReleaseAllocator, create).ok()?;
            ffi::check((api.AllocatorGetInfo)(allocator.pointer, &raw mut own_info)).ok()?;
            allocator
        };
        let mut arena = Self {
            place,
            // The description is a field of the arena itself, not of the handle.
            identity: own_info.addr(),
            allocator,
            last: Stats::default(),
        };
        arena.last = arena.read()?;
        Some(arena)
    }

    pub fn read(&self) -> Option<Stats> {
        let api = ort::api();
        // SAFETY: the allocator is alive, and copies its statistics under its own lock.
        let pairs = unsafe {
            let stats = |out| (api.AllocatorGetStats)(self.allocator.pointer, out);
            Owned::new(api.ReleaseKeyValuePairs, stats).ok()?
        };
        let figure = |key: &CStr| {
            // SAFETY: the value is null or a string, which lives as long as `pairs`.
            let text = unsafe {
                let value = (api.GetKeyValue)(pairs.pointer, key.as_ptr());
                (!value.is_null()).then(|| CStr::from_ptr(value))?
            };
            u64::try_from(text.to_str().ok()?.parse::<i64>().ok()?).ok()
        };
        Some(Stats {
            used: figure(c"InUse")?,
            // A level, despite its name: shrinking lowers it.
            reserved: figure(c"TotalAllocated")?,
            highest: figure(c"MaxInUse")?,
            allocations: figure(c"NumAllocs")?,
        })
    }
}
