//! Checks gpumemprof against this machine's NVIDIA driver. `docs/frameworks/gpu.md` is its manual.

use std::process::ExitCode;

#[cfg(target_os = "linux")]
gpumemprof::install!();

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    gpumemprof::__private::check_hardware(&[], &arguments).into()
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("no GPU to check: gpumemprof measures GPUs only on Linux");
    ExitCode::from(2)
}
