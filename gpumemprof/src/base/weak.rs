//! Functions and variables that the process may lack.

/// A weak reference, `None` unless the process has the symbol. Stable Rust has no other way, and
/// `dlsym` would clear `dlerror` and wait for the loader.
macro_rules! weak {
    ($($name:ident = $symbol:literal: $type:ty;)+) => {
        #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
        std::arch::global_asm!($(
            concat!(".weak ", $symbol),
            concat!(".pushsection .data.rel.ro.gpumemprof_", $symbol, ",\"aw\""),
            ".balign 8",
            concat!(".weak gpumemprof_", $symbol),
            concat!(".hidden gpumemprof_", $symbol),
            concat!("gpumemprof_", $symbol, ": .quad ", $symbol),
            ".popsection",
        )+);
        $(
            #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
            unsafe extern "C" {
                #[link_name = concat!("gpumemprof_", $symbol)]
                pub safe static $name: Option<$type>;
            }
            #[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
            pub static $name: Option<$type> = None;
        )+
    };
}

pub(crate) use weak;
