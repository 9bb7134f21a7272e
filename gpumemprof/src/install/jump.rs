//! Defining a linker's name as a jump to a function.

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
