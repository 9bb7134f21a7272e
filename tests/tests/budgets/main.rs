//! Budgets and the watchdog.

mod failing;
#[cfg(target_os = "linux")]
mod gpu;
mod harness;
mod measure;
mod passing;
mod watchdog;
#[cfg(target_os = "linux")]
mod watchdog_gpu;

gpumemprof::install!();
