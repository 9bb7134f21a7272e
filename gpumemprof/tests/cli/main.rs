//! The `gpumemprof` command, run as its users run it.

mod check;
#[cfg(target_os = "linux")]
mod cluster;
mod diff;
#[cfg(target_os = "linux")]
mod machine;
mod merge;
mod output;
#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
mod preload;
#[cfg(target_os = "linux")]
mod program;
mod report;
#[cfg(target_os = "linux")]
mod run;
#[cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
mod runtime;
mod support;

gpumemprof::install!();
