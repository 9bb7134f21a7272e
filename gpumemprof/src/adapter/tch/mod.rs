//! tch: its modules as scopes, what its tensors weigh, and libtorch's CUDA caching allocator.

pub(crate) mod cache;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod hooks;
mod layers;
mod module;
mod storage;
mod tensor;
mod variables;
