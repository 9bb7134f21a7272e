//! End-to-end tests of gpumemprof.

pub mod awkward;
mod below;
pub mod isolate;
#[cfg(target_os = "linux")]
pub mod sim;

pub use below::Below;
pub use isolate::{Child, Output, is_child, isolated};
#[cfg(target_os = "linux")]
pub use sim::Sim;

mod keepers;
pub mod manual;
pub mod model;
mod shorthand;
pub mod sites;

pub use keepers::{KEEPERS, Keepers};
pub use shorthand::{KB, MB, block, figures, poll_once, rss_terms, yield_once};
pub use sites::Sites;
