//! The names of the C allocator that the executable takes over.

/// Defines the C allocator's functions as their counting forms. C++'s `new` calls them.
#[cfg(can_interpose)]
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

#[cfg(not(can_interpose))]
#[doc(hidden)]
#[macro_export]
macro_rules! __install_malloc {
    () => {};
}
