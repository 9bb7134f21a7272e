//! What the traces of a graph's runs showed.

use serde::{Deserialize, Serialize};

/// The tensors and allocators of one model, over its runs under
/// [tensor tracking](crate::Profiler::enable_tensor_tracking).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrackedGraph {
    /// The name of its [`Profiled`](struct@crate::Profiled).
    pub name: String,
    /// How many runs were traced, failed ones included.
    pub runs: u64,
    /// The allocators that its nodes used.
    pub allocators: Vec<TrackedAllocator>,
    /// Its nodes' outputs, the largest first. They do not add up: they live at different times,
    /// and one buffer may be the output of several nodes.
    pub tensors: Vec<TrackedTensor>,
}

/// One output of one node, at its largest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrackedTensor {
    /// The node's name in the graph as it ran, after the framework's optimisations.
    pub node: String,
    /// Which of the node's outputs it is.
    pub output: u32,
    /// The node's operation, such as `Conv2D`.
    pub op: String,
    /// Where the node ran, such as `CPU:0`.
    pub device: String,
    /// The type of its elements, such as `f32`.
    pub dtype: String,
    /// Its dimensions.
    pub shape: Vec<u64>,
    /// The size of the buffer that it lies in, as requested.
    pub bytes: u64,
}

/// One of the framework's allocators. Both figures are lower bounds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrackedAllocator {
    /// The framework's name for it, such as `cpu` or `GPU_0_bfc`.
    pub name: String,
    /// The most that one run's nodes held of what they had allocated, on whichever threads.
    pub run_peak_bytes: u64,
    /// The most that was in use at the end of a node, weights and other sessions included; `None`
    /// if the allocator keeps no count.
    pub in_use_peak_bytes: Option<u64>,
}
