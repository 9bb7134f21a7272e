//! TensorFlow: its sessions as scopes, the tensors of their runs, and what a tensor weighs.

mod dtype;
mod proto;
mod session;
mod tensor;
mod trace;
