//! End-to-end tests of gpumemprof.

pub mod awkward;
pub mod isolate;
#[cfg(target_os = "linux")]
pub mod sim;

pub use isolate::{Child, Output, is_child, isolated};
#[cfg(target_os = "linux")]
pub use sim::Sim;

pub mod model;
mod shorthand;

pub use shorthand::{KB, MB, block, figures, poll_once, yield_once};
