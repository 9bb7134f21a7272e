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
//! | Learn what outlives some work | [`checkpoint`], [`assert_leaves_at_most`] |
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
//! | `backtraces` | Call stacks on systems other than x86-64 Linux, where they need no feature |
//! | `tracing`, `metrics` | `TracingLayer`, which makes spans into scopes; `Metrics`, which publishes figures |
//! | `cli` | The `gpumemprof` command |
//! | `off` | Turns every macro and scope into nothing, and keeps the API |

// The core serves every adapter and hook, so only a build with all of them uses all of it.
#![cfg_attr(
    not(all(
        target_os = "linux",
        feature = "cuda",
        feature = "cli",
        feature = "burn",
        feature = "candle",
        feature = "ort",
        feature = "tch",
        feature = "tensorflow",
        feature = "metrics",
        feature = "tracing",
        not(feature = "off")
    )),
    allow(dead_code, unused_imports)
)]

// The rooms, in order: each names only those before it.
mod base;

mod record;

mod meter;

mod scope;

mod source;

mod summary;

mod report;

mod api;

mod adapter;

#[cfg(feature = "cli")]
mod cli;

mod install;

#[cfg(feature = "burn")]
pub use adapter::burn::{burn_footprint, watch_burn_device};
#[cfg(feature = "metrics")]
pub use adapter::metrics::{Metrics, MetricsGuard};
#[cfg(feature = "ort")]
pub use adapter::ort::share_ort_arena;
#[cfg(feature = "tracing")]
pub use adapter::tracing::TracingLayer;
pub use api::budget::{measure, memory_test};
pub use api::checkpoint::{Checkpoint, Survivors, assert_leaves_at_most, checkpoint};
pub use api::macros::{main, profile_function};
pub use api::model::{Footprint, Forward, ForwardMut, Profiled, ProfiledModule, Scale};
pub use api::profiler::{
    CpuMemoryProfiler, GpuMemoryProfiler, Profiler, ProfilerBuilder, TfMemoryProfiler, get_summary,
    global,
};
pub use api::toolbox::*;
pub use api::watchdog::{Alert, AlertLevel, Watchdog, WatchdogBuilder};
pub use base::error::{Error, Result};
pub use base::units::{
    convert_bytes, format_bytes, format_bytes_signed, format_bytes_with, parse_bytes,
};
pub use record::footprint::{FootprintNote, FootprintPart, FootprintTree, NoteKind};
pub use record::{
    Backtrace, Failure, Finding, Holder, Memory, OpenScope, Precision, Process, Reconciliation,
    ScopeSummary, Space, SpaceSummary, Summary, TagValue, Term, ThreadSummary, TrackedAllocator,
    TrackedGraph, TrackedTensor, WorstCall,
};
pub use scope::{
    AttachGuard, Attached, FutureExt, InScope, Parent, ScopeGuard, ToTag, current, profile_context,
    tag,
};
pub use source::heap::Allocator;
pub use summary::analysis::Fit;

/// The traits, for `use gpumemprof::prelude::*`.
pub mod prelude {
    pub use crate::{Footprint, Forward, ForwardMut, FutureExt as _};
}

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

/// The manual's examples, as doctests.
#[cfg(all(doctest, not(feature = "off")))]
#[doc = include_str!("../../docs/frameworks/native.md")]
#[doc = include_str!("../../docs/reference/diagnosis.md")]
#[doc = include_str!("../../docs/reference/macros.md")]
#[doc = include_str!("../../docs/reference/models.md")]
#[doc = include_str!("../../docs/reference/toolbox.md")]
struct Manual;
