//! Plain data: what a profiler found, the same whether it is live or read from a file.

pub(crate) mod evidence;
mod failure;
mod finding;
pub(crate) mod footprint;
mod graph;
mod holder;
mod json;
mod memory;
mod process;
mod scope;
mod space;
mod summary;
mod tags;
mod thread;
pub(crate) mod timeline;
mod tree;

pub use failure::{Failure, OpenScope};
pub use finding::Finding;
pub use graph::{TrackedAllocator, TrackedGraph, TrackedTensor};
pub use holder::{Backtrace, Holder};
pub use memory::{Memory, Precision};
pub use process::Process;
pub use scope::{ScopeSummary, WorstCall};
pub use space::{Reconciliation, SpaceSummary, Term};
pub(crate) use summary::Profile;
pub use summary::Summary;
pub use tags::TagValue;
pub(crate) use tags::{TaggedPeak, TaggedPeaks};
pub use thread::ThreadSummary;
pub(crate) use tree::Branch;
