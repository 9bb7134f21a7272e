//! The library that `gpumemprof run` preloads.
//!
//! `cargo install` delivers only programs, so to Cargo it is one. build.rs has it linked as a library.
#![cfg_attr(can_preload, no_main)]

#[cfg(can_preload)]
gpumemprof::__define_library!();

#[cfg(not(can_preload))]
fn main() {
    eprintln!("On x86-64 Linux, this is the library that `gpumemprof run` preloads.");
    std::process::exit(2);
}
