//! The macro that installs the profiler in a program.

/// Installs the counting allocator. Use it once, beside `main`.
///
/// | Form | Allocator |
/// |---|---|
/// | `install!()` | The system's |
/// | `install!(allocator = MiMalloc)` | Any unit struct that implements `GlobalAlloc` |
/// | `install!(allocator = false)` | None: you declare an [`Allocator`](crate::Allocator) yourself |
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
    (allocator = false $(,)?) => {};
    (allocator = $inner:path $(,)?) => {
        const _: () = {
            #[global_allocator]
            static GPUMEMPROF_ALLOCATOR: $crate::Allocator<$inner> = $crate::Allocator::new($inner);
        };
        $crate::install!(allocator = false);
    };
    ($($other:tt)*) => {
        ::core::compile_error!(
            "expected `install!()`, `install!(allocator = Type)` or `install!(allocator = false)`"
        );
    };
}
