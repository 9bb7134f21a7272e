//! A memory profiler for Rust programs that run models: name the parts of a program, and learn
//! which of them used which GPU and host memory.
//!
//! ```
//! use gpumemprof::{Space, profile_context, profile_function};
//!
//! #[profile_function]
//! fn load() -> Vec<f32> {
//!     vec![1.0; 1 << 20]
//! }
//!
//! #[gpumemprof::main] // installs the profiler, and prints a report at exit
//! fn main() {
//!     let weights = load();
//!     for i in 0..3 {
//!         profile_context!("batch_{i}", { std::hint::black_box(weights.clone()); });
//!     }
//!
//!     let batches = gpumemprof::get_summary().scope(&["batch_#"]).unwrap();
//!     assert_eq!(batches.calls, 3);
//!     assert_eq!(batches.memory(Space::HEAP).unwrap().peak_bytes, 4 << 20);
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Name a part | [`profile_function`], [`profile_context!`], [`FutureExt::in_scope`] |
//! | Install | [`main`](macro@main), [`install!`], [`Allocator`] |
//! | Include other threads | [`current`] |
//! | Keep scopes apart | [`Profiler`], [`GpuMemoryProfiler`], [`CpuMemoryProfiler`], [`TfMemoryProfiler`] |
//! | Set a budget in a test | [`memory_test`], [`measure`] |
//! | Be warned before memory runs out | [`Watchdog`] |
//! | Profile and weigh a model | [`Profiled`](struct@Profiled), [`Footprint`] |
//! | Ask about a device, clean up, time | [`get_gpu_info`], [`memory_summary`], [`MemoryContext`], [`cleanup_on_oom`], [`Timer`] |
//! | Read the figures | [`get_summary`], [`Summary`], [`Memory`] |
//!
//! Every figure says how it was measured ([`Precision`]), and what was not measured is `None`,
//! never 0.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cuda` (default) | NVIDIA GPUs. It needs no toolkit to build and no driver to run. |
//! | `candle`, `burn`, `tch`, `ort`, `tensorflow` | [`Profiled`](struct@Profiled) and [`Footprint`] for that framework's types, and what its allocator can tell |
//! | `backtraces` | File and line for large blocks |
//! | `tracing`, `metrics` | `TracingLayer`, which makes spans into scopes; `Metrics`, which publishes figures |
//! | `cli` | The `gpumemprof` command |
//! | `off` | Turns every macro and scope into nothing, and keeps the API |

// Where hooks are not built, parts of the probes that only they use lie idle.
#![cfg_attr(not(all(feature = "cuda", target_os = "linux")), allow(dead_code))]

mod adapter;
mod aggregate;
mod analysis;
mod budget;
mod capture;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cli")]
mod compare;
mod disk;
mod error;
mod family;
mod feed;
mod files;
mod fixed_text;
mod footprints;
mod fork;
#[cfg(all(feature = "hardware-check", target_os = "linux"))]
mod hardware_check;
mod install;
mod macros;
mod model;
mod probe;
mod profiler;
mod record;
mod report;
mod scope;
mod session;
mod space;
mod summarise;
mod toolbox;
mod tracking;
mod units;
mod watchdog;

#[cfg(feature = "burn")]
pub use adapter::burn::{burn_footprint, watch_burn_device};
#[cfg(feature = "metrics")]
pub use adapter::metrics::{Metrics, MetricsGuard};
#[cfg(feature = "ort")]
pub use adapter::ort::share_ort_arena;
#[cfg(feature = "tracing")]
pub use adapter::tracing::TracingLayer;
pub use analysis::Fit;
pub use budget::{measure, memory_test};
pub use error::{Error, Result};
pub use feed::allocator::Allocator;
pub use macros::{main, profile_function};
pub use model::{
    Footprint, FootprintNote, FootprintPart, FootprintTree, Forward, ForwardMut, NoteKind,
    Profiled, ProfiledModule, Scale,
};
pub use profiler::{
    CpuMemoryProfiler, GpuMemoryProfiler, Profiler, ProfilerBuilder, TfMemoryProfiler, get_summary,
    global,
};
pub use record::{
    Backtrace, Failure, Finding, Holder, Memory, OpenScope, Precision, Process, Reconciliation,
    ScopeSummary, SpaceSummary, Summary, TagValue, Term, ThreadSummary, TrackedAllocator,
    TrackedGraph, TrackedTensor, WorstCall,
};
pub use scope::{
    AttachGuard, Attached, FutureExt, InScope, Parent, ScopeGuard, ToTag, current, profile_context,
    tag,
};
pub use space::Space;
pub use toolbox::*;
pub use units::{convert_bytes, format_bytes, format_bytes_signed, format_bytes_with, parse_bytes};
pub use watchdog::{Alert, AlertLevel, Watchdog, WatchdogBuilder};

/// Feature `off`, as a constant: both sides of a branch stay checked, and one is optimised away.
const OFF: bool = cfg!(feature = "off");

/// The traits, for `use gpumemprof::prelude::*`.
pub mod prelude {
    pub use crate::FutureExt as _;
    pub use crate::{Footprint, Forward, ForwardMut};
}

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
