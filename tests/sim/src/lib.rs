//! A simulated NVIDIA driver and NVML in one shared library. `docs/internals/simulator.md` is its manual.
//!
//! `api` holds the C entry points. Each takes the one lock and calls methods of `State`, never
//! another entry point, so a program's hooks see only the program's own calls.
#![cfg(target_os = "linux")]

mod abi;
mod api;
mod capture;
mod config;
mod context;
mod device;
mod error;
mod journal;
mod memory;
mod pool;
mod state;
mod stream;
mod thread;
mod virtual_memory;
