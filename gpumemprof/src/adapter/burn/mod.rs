//! burn: its modules as scopes, what they weigh, and CubeCL's pools as spaces.

mod backends;
mod module;
mod pools;
mod reader;
mod tensor;
mod visitor;

pub use pools::watch_burn_device;
pub use visitor::burn_footprint;
