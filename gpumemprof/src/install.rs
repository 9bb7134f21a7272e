//! The macro that installs the profiler in a program.

/// Installs the counting allocator, and the hooks that make CUDA figures exact. Use it once, beside `main`.
///
/// | Form | Allocator |
/// |---|---|
/// | `install!()` | The system's |
/// | `install!(allocator = MiMalloc)` | Any unit struct that implements `GlobalAlloc` |
/// | `install!(allocator = false)` | None: you declare an [`Allocator`](crate::Allocator) yourself |
/// | `install!(native)`, `install!(native, allocator = MiMalloc)` | The same, and C's `malloc` is counted too, as [`Space::NATIVE`](crate::Space::NATIVE) |
///
/// ```
/// gpumemprof::install!();
///
/// fn main() {
///     let data = gpumemprof::profile_context!("load", { vec![1u8; 4096] });
///     print!("{}", gpumemprof::get_summary());
/// }
/// ```
#[macro_export]
macro_rules! install {
    () => {
        $crate::install!(allocator = ::std::alloc::System);
    };
    (allocator = false $(,)?) => {
        $crate::__install_hooks!();
        $crate::__install_torch!();
    };
    (allocator = $inner:path $(,)?) => {
        const _: () = {
            #[global_allocator]
            static GPUMEMPROF_ALLOCATOR: $crate::Allocator<$inner> = $crate::Allocator::new($inner);
        };
        $crate::install!(allocator = false);
    };
    (native $(,)?) => {
        $crate::install!(native, allocator = ::std::alloc::System);
    };
    (native, allocator = false $(,)?) => {
        ::core::compile_error!("`native` must declare the allocator itself, to keep the Rust heap out of its count");
    };
    (native, allocator = $inner:path $(,)?) => {
        const _: () = {
            #[global_allocator]
            static GPUMEMPROF_ALLOCATOR: $crate::Allocator<$crate::__private::Shielded<$inner>> =
                $crate::Allocator::new($crate::__private::Shielded($inner));
        };
        $crate::__install_hooks!();
        $crate::__install_torch!();
        $crate::__install_malloc!();
    };
    ($($other:tt)*) => {
        ::core::compile_error!(
            "expected `install!()`, `install!(native)`, `install!(allocator = Type)` or `install!(allocator = false)`"
        );
    };
}

/// Defines each hooked name as a jump to its hook. The symbols are weak, so that a program which
/// defines one itself still links, and `dlsym` is hidden, so that no shared library binds to it.
#[cfg(all(
    feature = "cuda",
    not(feature = "off"),
    not(miri),
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_hooks {
    () => {
        const _: () = {
            mod gpumemprof_hooks {
                $crate::__define_jump!(dlsym, $crate::__private::cuda::symbols::dlsym, ".hidden dlsym");
                $crate::__install_hooks!(@each
                    cuMemAllocAsync cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz
                    cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocManaged cuMemAllocHost_v2 cuMemHostAlloc
                    cuMemFreeAsync cuMemFreeAsync_ptsz cuMemFree_v2 cuMemFreeHost cuMemCreate
                    cuMemRetainAllocationHandle cuMemMap cuMemUnmap cuMemRelease cuDevicePrimaryCtxRetain
                    cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxReset_v2 cuCtxDestroy_v2
                    cuDeviceSetMemPool cuMemPoolDestroy cuStreamSynchronize cuStreamSynchronize_ptsz cuCtxSynchronize
                );
            }
        };
    };
    (@each $($name:ident)*) => {
        $($crate::__define_jump!($name, $crate::__private::cuda::hooks::$name, "");)*
    };
}

#[cfg(not(all(
    feature = "cuda",
    not(feature = "off"),
    not(miri),
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_hooks {
    () => {};
}

/// Defines the C allocator's functions as their counting forms. C++'s `new` calls them.
#[cfg(all(
    not(feature = "off"),
    not(miri),
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_malloc {
    () => {
        $crate::__install_malloc!(realloc reallocarray memalign posix_memalign aligned_alloc valloc pvalloc);
        const _: () = {
            mod gpumemprof_malloc {
                use ::core::ffi::c_void;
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
            unsafe { $crate::__private::malloc::$name::<$crate::__private::Host<true>>($($argument),*) }
        }
        ::core::arch::global_asm!(
            ::core::concat!(".weak ", ::core::stringify!($name)),
            ::core::concat!(".set ", ::core::stringify!($name), ", {hook}"),
            hook = sym $name,
        );
    };
    ($($name:ident)+) => {
        const _: () = {
            mod gpumemprof_malloc {
                $($crate::__define_jump!($name, $crate::__private::malloc::$name::<$crate::__private::Host<true>>, "");)+
            }
        };
    };
}

#[cfg(not(all(
    not(feature = "off"),
    not(miri),
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_malloc {
    () => {};
}

/// Defines the two functions to which libtorch's CUDA allocator reports as jumps to their hooks.
#[cfg(all(
    feature = "tch",
    not(feature = "off"),
    not(miri),
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_torch {
    () => {
        const _: () = {
            mod gpumemprof_torch {
                $crate::__define_jump!(
                    _ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE,
                    $crate::__private::torch::report_memory_usage,
                    ""
                );
                $crate::__define_jump!(
                    _ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE,
                    $crate::__private::torch::report_out_of_memory,
                    ""
                );
            }
        };
    };
}

#[cfg(not(all(
    feature = "tch",
    not(feature = "off"),
    not(miri),
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_torch {
    () => {};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __define_jump {
    ($name:ident, $hook:path, $visibility:literal) => {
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
