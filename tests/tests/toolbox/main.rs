//! The toolbox, on the heap and on the simulated driver.

#[cfg(target_os = "linux")]
mod gpu;
mod host;
mod oom;
mod timers;

gpumemprof::install!();
