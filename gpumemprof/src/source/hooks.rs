//! The names that the executable takes over, and how. An adapter lists its own, in the same way.

/// These are not registered as the program is loaded: cuBLAS looks the driver up from a constructor
/// that runs before the profiler's.
#[cfg(can_interpose)]
pub(super) const INTERCEPTORS: &[super::dlsym::Interceptor] = &[
    #[cfg(feature = "cuda")]
    super::cuda::INTERCEPTOR,
    super::vulkan::INTERCEPTOR,
];

/// Calls a macro with the hooked names of one library.
#[doc(hidden)]
#[macro_export]
macro_rules! __hooked_names {
    (cuda => $($then:tt)::+ $(, $($first:tt)*)?) => {
        $($then)::+!($($($first)*)?
            cuMemAllocAsync cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz
            cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocManaged cuMemAllocHost_v2 cuMemHostAlloc
            cuMemFreeAsync cuMemFreeAsync_ptsz cuMemFree_v2 cuMemFreeHost cuMemCreate
            cuMemRetainAllocationHandle cuMemMap cuMemUnmap cuMemRelease cuDevicePrimaryCtxRetain
            cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuCtxDestroy_v2
            cuDeviceSetMemPool cuMemPoolDestroy cuStreamSynchronize cuStreamSynchronize_ptsz cuCtxSynchronize
            cuCtxSynchronize_v2 cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset cuCtxDestroy
            cuMemHostRegister cuMemHostRegister_v2 cuMemHostUnregister cuMemSetMemPool cuMemPoolCreate
            cuDeviceGetMemPool cuDeviceGetDefaultMemPool cuMemGetMemPool cuMemGetDefaultMemPool
            cuStreamBeginCapture_v2 cuStreamBeginCapture_v2_ptsz cuStreamEndCapture cuStreamEndCapture_ptsz
            cuStreamBeginCaptureToGraph cuStreamBeginCaptureToGraph_ptsz
            cuStreamBeginRecaptureToGraph cuStreamBeginRecaptureToGraph_ptsz
            cuGetProcAddress cuGetProcAddress_v2
        );
    };
    // Those that the loader exports.
    (vulkan => $($then:tt)::+ $(, $($first:tt)*)?) => {
        $($then)::+!($($($first)*)?
            vkGetInstanceProcAddr vkGetDeviceProcAddr vkCreateInstance vkDestroyInstance vkCreateDevice vkDestroyDevice
            vkAllocateMemory vkFreeMemory vkBindBufferMemory vkBindBufferMemory2 vkBindImageMemory vkBindImageMemory2
            vkDestroyBuffer vkDestroyImage vkQueueBindSparse
        );
    };
    // With `malloc`, `calloc` and `free`, which `__install_malloc!` treats apart.
    (malloc => $($then:tt)::+ $(, $($first:tt)*)?) => {
        $($then)::+!($($($first)*)? realloc reallocarray memalign posix_memalign aligned_alloc valloc pvalloc);
    };
    (mmap => $($then:tt)::+ $(, $($first:tt)*)?) => {
        $($then)::+!($($($first)*)? mmap mmap64 munmap mremap mprotect);
    };
}

/// Defines each name as a jump to the function of that name in a module of `__private`. The
/// symbols are weak, so that a program which defines one itself still links.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_jumps {
    ($library:ident: $($name:ident)*) => {
        $($crate::__define_jumps!($name => $crate::__private::$library::$name, "");)*
    };
    ($name:ident => $hook:path, $visibility:literal) => {
        ::core::arch::global_asm!(
            ::core::concat!(".pushsection .text.gpumemprof.", ::core::stringify!($name), ",\"ax\",%progbits"),
            ".balign 4",
            ::core::concat!(".weak ", ::core::stringify!($name)),
            ::core::concat!(".type ", ::core::stringify!($name), ",%function"),
            $visibility,
            ::core::concat!(::core::stringify!($name), ":"),
            $crate::__jump_to_hook!(),
            ".popsection",
            hook = sym $hook,
        );
    };
}

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __jump_to_hook {
    () => {
        "jmp {hook}"
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __jump_to_hook {
    () => {
        "b {hook}"
    };
}

/// The linker exports it, as it does any name that the C library has too.
#[cfg(can_interpose)]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_dlsym {
    () => {
        const _: () = {
            mod gpumemprof_dlsym {
        $crate::__define_jumps!(dlsym => $crate::__private::dlsym, "");
        $crate::__hooked_names!(vulkan => $crate::__define_jumps, vulkan:);
            }
        };
    };
}

#[cfg(not(can_interpose))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_dlsym {
    () => {};
}

#[cfg(all(can_interpose, feature = "cuda"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_cuda {
    () => {
        const _: () = {
            mod gpumemprof_hooks {
        $crate::__hooked_names!(cuda => $crate::__define_jumps, cuda:);
            }
        };
    };
}

#[cfg(not(all(can_interpose, feature = "cuda")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_cuda {
    () => {};
}

/// The note tells a preloaded profiler that the executable has one of its own.
#[cfg(can_preload)]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_loader {
    () => {
        const _: () = {
            mod gpumemprof_loader {
        $crate::__define_jumps!(dlclose => $crate::__private::dlclose, "");
                ::core::arch::global_asm!(
                    ".pushsection .note.gpumemprof, \"a\", @note",
                    ".balign 4",
                    ".long 11, 0, 1",
                    ".asciz \"gpumemprof\"",
                    ".balign 4",
                    ".popsection",
                );
            }
        };
    };
}

#[cfg(not(can_preload))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_loader {
    () => {};
}

/// `dlclose`, after which another library may be given the same addresses.
///
/// # Safety
/// As for `dlclose`.
#[cfg(can_preload)]
pub unsafe extern "C" fn dlclose(handle: *mut libc::c_void) -> libc::c_int {
    type Dlclose = unsafe extern "C" fn(*mut libc::c_void) -> libc::c_int;
    // SAFETY: the name is terminated, the function has this signature, and the caller keeps its contract.
    let status = unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"dlclose".as_ptr());
        std::mem::transmute::<*mut libc::c_void, Option<Dlclose>>(next)
            .map_or(-1, |next| next(handle))
    };
    let own = crate::base::internal();
    if super::Hook::of(&own).is_some() {
        crate::meter::stacks::forget_addresses();
    }
    status
}

/// Defines the C allocator's functions, and those that map memory, as their counting forms. C++'s `new` calls them.
#[cfg(can_interpose)]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_malloc {
    () => {
        const _: () = {
            mod gpumemprof_malloc {
                use ::core::ffi::c_void;
                $crate::__hooked_names!(malloc => $crate::__define_jumps, malloc:);
                $crate::__hooked_names!(mmap => $crate::__define_jumps, mmap:);
                $crate::__install_malloc!(@inline malloc(bytes: usize) -> *mut c_void);
                $crate::__install_malloc!(@inline calloc(items: usize, each: usize) -> *mut c_void);
                $crate::__install_malloc!(@inline free(block: *mut c_void) -> ());
            }
        };
    };
    // The commonest calls cannot afford a jump, so the name is an alias. That needs its target in the
    // same object file, and so in this module.
    (@inline $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        #[inline(never)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the caller keeps the same contract.
            unsafe { $crate::__private::malloc::$name($($argument),*) }
        }
        ::core::arch::global_asm!(
            ::core::concat!(".weak ", ::core::stringify!($name)),
            ::core::concat!(".set ", ::core::stringify!($name), ", {hook}"),
            hook = sym $name,
        );
    };
}

#[cfg(not(can_interpose))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_malloc {
    () => {};
}
