//! Plain data: what a profiler found, the same whether it is live or read from a file.

mod finding;
mod json;
mod memory;
mod scope;
mod space;
mod summary;
mod tree;

pub use finding::Finding;
pub use memory::{Memory, Precision};
pub use scope::{ScopeSummary, WorstCall};
pub use space::{Reconciliation, SpaceSummary, Term};
pub(crate) use summary::Profile;
pub use summary::Summary;
pub(crate) use tree::Branch;
