//! The macro that installs the profiler in a program.

/// Installs the counting allocator, and the hooks that make CUDA and Vulkan figures exact. Use it once, beside `main`.
///
/// | Form | Allocator |
/// |---|---|
/// | `install!()` | The system's |
/// | `install!(allocator = MiMalloc)` | Any unit struct that implements `GlobalAlloc` |
/// | `install!(allocator = false)` | None: you declare an [`Allocator`](crate::Allocator) yourself |
/// | `install!(native)`, `install!(native, allocator = MiMalloc)` | The same, and C's `malloc` is counted too, as [`Space::NATIVE`](crate::Space::NATIVE), and `mmap` as [`Space::MMAP`](crate::Space::MMAP) |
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
        $crate::__install_dlsym!();
        $crate::__install_cuda!();
        $crate::__install_loader!();
        $crate::__install_adapters!();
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
        $crate::install!(allocator = false);
        $crate::__install_malloc!();
    };
    ($($other:tt)*) => {
        ::core::compile_error!(
            "expected `install!()`, `install!(native)`, `install!(allocator = Type)` or `install!(allocator = false)`"
        );
    };
}
