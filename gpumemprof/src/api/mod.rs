//! What programs call: profilers, the session, budgets, the watchdog, models and the toolbox.

pub(crate) mod budget;
pub(crate) mod checkpoint;
#[cfg(all(feature = "hardware-check", target_os = "linux"))]
pub(crate) mod hardware_check;
#[cfg(all(feature = "cli", can_preload))]
pub mod library;
pub(crate) mod macros;
pub(crate) mod model;
pub(crate) mod profiler;
pub(crate) mod session;
pub(crate) mod toolbox;
pub(crate) mod watchdog;
