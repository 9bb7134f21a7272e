//! ONNX Runtime: its sessions as scopes, its arenas as spaces, and what its values weigh.
//!
//! Whatever ort's release candidates disagree on is done through the C API, which does not change.
//! Each call of it follows from a session, environment or value, so the library is already loaded.

mod arena;
mod ffi;
mod registry;
mod session;
mod shared;
mod shrink;
mod value;

pub use shared::share_ort_arena;
