//! Attributing memory to scopes.
//!
//! Each thread keeps a stack of frames. At every edge, what the thread did since the last edge
//! goes to the top frame, and a frame that ends hands its flow to the one below. Finished calls add
//! up in the thread's own table, and only a summary looks at all threads.
//!
//! Locks are taken in this order: the list of threads, a thread, a registry or a shared call, the
//! holders, a meter. The third kind is taken only under one of the first two, which is what lets `fork` stop
//! everything by taking those.

mod attach;
mod call;
mod events;
pub(crate) mod failures;
mod future;
mod guard;
mod holders;
mod limits;
mod names;
mod observers;
mod recording;
mod registry;
mod rows;
mod shared;
mod slices;
mod snapshot;
mod stack;
mod stats;
mod tags;
mod threads;
mod usage;

pub use attach::{AttachGuard, Attached, Parent, current};
pub(crate) use events::{charge, charge_alloc, current_holder, tally_moved};
pub(crate) use future::stepped::{Running, Waiting};
pub use future::{FutureExt, InScope};
pub(crate) use future::{pinned, returned, scoped, scoped_as};
pub use guard::{ScopeGuard, profile_context};
pub(crate) use guard::{enter, enter_fmt};
pub(crate) use holders::{name_holders, node_of, trim_holders};
pub(crate) use names::Node;
pub(crate) use recording::recording_registry;
pub(crate) use registry::Registry;
pub(crate) use slices::Slices;
pub(crate) use snapshot::{Row, Snapshot};
pub(crate) use stats::Label;
pub(crate) use tags::Inline;
pub use tags::{ToTag, tag, tag_scope};
pub(crate) use threads::{flows_by_thread_name, has_open_scopes, lone_holder};
