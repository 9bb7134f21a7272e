//! candle: its modules as scopes, and what its tensors and layers weigh.

mod layers;
mod module;
mod storage;
mod tensor;
