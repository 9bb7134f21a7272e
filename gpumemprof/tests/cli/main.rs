//! The `gpumemprof` command, run as its users run it.

mod check;
#[cfg(target_os = "linux")]
mod cluster;
mod diff;
#[cfg(target_os = "linux")]
mod machine;
mod merge;
mod output;
#[cfg(target_os = "linux")]
mod program;
mod report;
#[cfg(target_os = "linux")]
mod run;
mod support;

gpumemprof::install!();
