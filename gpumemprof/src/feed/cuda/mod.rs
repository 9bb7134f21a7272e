//! Hooks on the driver's allocation calls.
//!
//! `install!` defines each hooked name in the executable, so a framework that links the driver
//! binds to the hook. It also defines a `dlsym` that only the executable's own code can see, so one
//! that loads the driver at run time is handed the hook. Either way the hook calls the driver.

mod blocks;
pub mod hooks;
pub mod symbols;
mod virtual_memory;
