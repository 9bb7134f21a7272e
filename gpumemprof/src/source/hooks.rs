//! The names that the executable takes over, and how. An adapter lists its own, in the same way.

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
        );
    };
    // With `malloc`, `calloc` and `free`, which `__install_malloc!` treats apart.
    (malloc => $($then:tt)::+ $(, $($first:tt)*)?) => {
        $($then)::+!($($($first)*)? realloc reallocarray memalign posix_memalign aligned_alloc valloc pvalloc);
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

/// `dlsym` is hidden, so that no shared library binds to it.
#[cfg(all(can_interpose, feature = "cuda"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_cuda {
    () => {
        const _: () = {
            mod gpumemprof_hooks {
        $crate::__define_jumps!(dlsym => $crate::__private::dlsym, ".hidden dlsym");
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

/// Defines the C allocator's functions as their counting forms. C++'s `new` calls them.
#[cfg(can_interpose)]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_malloc {
    () => {
        const _: () = {
            mod gpumemprof_malloc {
                use ::core::ffi::c_void;
                $crate::__hooked_names!(malloc => $crate::__define_jumps, malloc:);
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
