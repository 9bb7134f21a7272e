//! One CPU arena for all sessions that ask for it, with every block counted.

use std::ffi::c_void;
use std::mem::{self, ManuallyDrop};
use std::sync::Mutex;

use ort::AsPointer;
use ort::environment::Environment;
use ort::sys::{OrtAllocator, OrtAllocatorType, OrtEnv, OrtMemoryInfo, OrtSession};

use super::arena::{Arena, Place};
use super::ffi::{Owned, check};
use super::registry::Handle;
use super::{ffi, registry};
use crate::Space;
use crate::base::OFF;

/// The model `y = Identity(x)`, in ONNX's protobuf. Only a session can shrink an arena.
const KEEPER_MODEL: &[u8] = b"\x08\x08\x42\x02\x10\x0d\x3a\x2b\
    \x0a\x10\x0a\x01x\x12\x01y\x22\x08Identity\x12\x01g\
    \x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\
    \x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01";

/// The version of `OrtAllocator` that ends with `Reserve`.
const ALLOCATOR_VERSION: u32 = 18;

/// Gives `environment` one CPU arena, and measures it as the space `ort:shared`.
///
/// A later session uses it in place of its own if it sets `session.use_env_allocators` to `1`. That
/// reaches sessions that a library hides, and counts each block, so the space is `exact`.
///
/// ```no_run
/// # fn set_up(environment: &ort::environment::Environment) -> ort::Result<()> {
/// gpumemprof::share_ort_arena(environment, None)?;
/// // With ort:       builder.with_env_allocators()
/// // With fastembed: options.with_session_config("session.use_env_allocators", "1")
/// # Ok(())
/// # }
/// ```
///
/// It is ONNX Runtime's own arena, and fails a run that would take it past `limit_bytes`. It lasts
/// as long as the process, as the environment then does: when a session is dropped, its regions stay
/// until [`clear_cuda_cache`](crate::clear_cuda_cache). Feature `off` shares it too.
///
/// # Errors
///
/// If it has already succeeded, if the limit is 0, or if this ONNX Runtime has no CPU arena.
pub fn share_ort_arena(
    environment: &Environment,
    limit_bytes: impl Into<Option<u64>>,
) -> ort::Result<()> {
    static IS_SHARED: Mutex<bool> = Mutex::new(false);
    let mut is_shared = IS_SHARED.lock().unwrap_or_else(|error| error.into_inner());
    let outcome = match limit_bytes.into() {
        _ if *is_shared => Err("it is shared already".to_owned()),
        // ONNX Runtime would take it for no limit.
        Some(0) => Err("its limit is 0".to_owned()),
        limit => share(environment, limit),
    };
    *is_shared |= outcome.is_ok();
    outcome.map_err(|why| ort::Error::new(format!("cannot share an arena: {why}")))
}

fn share(environment: &Environment, limit: Option<u64>) -> Result<(), String> {
    let (api, raw) = (ort::api(), environment.ptr().cast_mut());
    let info = ffi::memory_info(c"Cpu", 0, OrtAllocatorType::OrtArenaAllocator)?;
    let most = limit.map_or(0, |bytes| bytes.try_into().unwrap_or(usize::MAX));
    // SAFETY: the environment and `info` are alive, and -1 asks for a default.
    let (keeper, arena) = unsafe {
        let create = |out| (api.CreateArenaCfg)(most, -1, -1, -1, out);
        let settings = Owned::new(api.ReleaseArenaCfg, create)?;
        let register = api.CreateAndRegisterAllocator;
        check(register(raw, info.pointer, settings.pointer))?;
        let keeper = keeper_session(raw)?;
        let arena = Arena::of(keeper.pointer, Place::Shared);
        (keeper, arena.ok_or("this ONNX Runtime has no CPU arena")?)
    };
    // The arena throws when it is full, which would abort a program that cannot unwind. There it
    // stays registered as it is, and is sampled.
    let is_counted = cfg!(panic = "unwind") && !OFF;
    if is_counted {
        let counter = Counter::leak(arena)?;
        // SAFETY: the counter is never freed, and the keeper holds the arena that it replaces.
        unsafe {
            check((api.UnregisterAllocator)(raw, info.pointer))?;
            check((api.RegisterAllocator)(raw, counter))?;
        }
    }
    // The keeper must not outlive it.
    #[allow(
        forgetting_references,
        noop_method_call,
        reason = "before rc.14 it is a global, and not `Clone`"
    )]
    mem::forget(environment.clone());
    registry::add(Handle::Own(keeper), "y", [Place::Shared].into_iter());
    let space = Place::Shared.space();
    if is_counted {
        space.measured_by("every block of ONNX Runtime's shared arena, at its requested size");
    }
    if let Some(limit) = limit {
        space.with_capacity(limit);
    }
    Ok(())
}

/// A session on the environment's arena, with no threads and none of the program's providers.
///
/// # Safety
/// `environment` is alive.
unsafe fn keeper_session(environment: *const OrtEnv) -> Result<Owned<OrtSession>, String> {
    let api = ort::api();
    let (key, value) = (c"session.use_env_allocators".as_ptr(), c"1".as_ptr());
    let (model, length) = (KEEPER_MODEL.as_ptr().cast(), KEEPER_MODEL.len());
    // SAFETY: every pointer outlives its call, and the length is the model's.
    unsafe {
        let create = |out| (api.CreateSessionOptions)(out);
        let owned = Owned::new(api.ReleaseSessionOptions, create)?;
        let options = owned.pointer;
        check((api.SetIntraOpNumThreads)(options, 1))?;
        check((api.AddSessionConfigEntry)(options, key, value))?;
        Owned::new(api.ReleaseSession, |out| {
            (api.CreateSessionFromArray)(environment, model, length, options, out)
        })
    }
}

type Allocate = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;
type Free = unsafe extern "system-unwind" fn(*mut OrtAllocator, *mut c_void);

/// `OrtAllocator` as of `ALLOCATOR_VERSION`. ort declares its functions as if none could throw.
#[repr(C)]
struct Functions {
    version: u32,
    allocate: Allocate,
    free: Free,
    info: unsafe extern "system" fn(*const Counter) -> *const OrtMemoryInfo,
    reserve: Allocate,
}

/// An allocator that passes each request on to the arena, and counts it.
#[repr(C)]
struct Counter {
    functions: Functions,
    arena: Arena,
    info: *const OrtMemoryInfo,
    space: Space,
}

impl Counter {
    fn leak(arena: Arena) -> Result<*mut OrtAllocator, String> {
        // ONNX Runtime lets only its own allocators call themselves arenas.
        let info = ffi::memory_info(c"Cpu", 0, OrtAllocatorType::OrtDeviceAllocator)?;
        let _own = crate::base::internal();
        let counter = Self {
            functions: Functions {
                version: ALLOCATOR_VERSION,
                allocate: Self::alloc,
                free: Self::free,
                info: Self::info,
                reserve: Self::reserve,
            },
            arena,
            info: ManuallyDrop::new(info).pointer,
            space: Place::Shared.space(),
        };
        Ok(Box::into_raw(Box::new(counter)).cast())
    }

    /// # Safety
    /// `this` came from `leak`, as it does in each of the functions below.
    unsafe fn parts(this: *mut OrtAllocator) -> (&'static Self, &'static Functions) {
        // SAFETY: neither is ever freed or changed, and the arena's version is a later one.
        unsafe {
            let counter = &*this.cast::<Self>();
            let arena = counter.arena.allocator.pointer;
            (counter, &*arena.cast::<Functions>())
        }
    }

    /// # Safety
    /// `allocate` is one of the arena's functions.
    unsafe fn counted(&self, allocate: Allocate, bytes: usize) -> *mut c_void {
        struct Failure(Space, u64);
        impl Drop for Failure {
            fn drop(&mut self) {
                self.0.record_failure(self.1);
            }
        }
        // ONNX Runtime relies on the exception, which passes through here, and checks for no null.
        let on_throw = Failure(self.space, bytes as u64);
        // SAFETY: the arena is alive, and takes its own lock.
        let block = unsafe { allocate(self.arena.allocator.pointer, bytes) };
        mem::forget(on_throw);
        if !block.is_null() {
            let reserved = || Some(self.arena.read()?.reserved);
            self.space
                .record_in_pool(block.addr() as u64, bytes as u64, reserved);
        }
        block
    }

    unsafe extern "system-unwind" fn alloc(this: *mut OrtAllocator, bytes: usize) -> *mut c_void {
        // SAFETY: ONNX Runtime passes the allocator that was registered.
        unsafe {
            let (counter, arena) = Self::parts(this);
            counter.counted(arena.allocate, bytes)
        }
    }

    unsafe extern "system-unwind" fn reserve(this: *mut OrtAllocator, bytes: usize) -> *mut c_void {
        // SAFETY: as in `alloc`.
        unsafe {
            let (counter, arena) = Self::parts(this);
            counter.counted(arena.reserve, bytes)
        }
    }

    unsafe extern "system-unwind" fn free(this: *mut OrtAllocator, block: *mut c_void) {
        // SAFETY: as in `alloc`, with a block that came from there.
        unsafe {
            let (counter, arena) = Self::parts(this);
            counter.space.record_free(block.addr() as u64);
            (arena.free)(counter.arena.allocator.pointer, block);
        }
    }

    unsafe extern "system" fn info(this: *const Self) -> *const OrtMemoryInfo {
        // SAFETY: as in `alloc`.
        unsafe { (*this).info }
    }
}
