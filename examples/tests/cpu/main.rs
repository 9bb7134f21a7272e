//! The examples on the CPU. Those that use the real model download it once (91 MB).
#![cfg(not(feature = "cuda"))]

#[path = "../common/mod.rs"]
mod common;
mod diagnose;
mod footprint;
mod heap;
mod modules;
mod programs;
