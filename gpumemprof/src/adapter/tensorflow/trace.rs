//! Reading one run's tensors and allocators out of its `RunMetadata`.

use std::collections::BTreeMap;

use prost::Message;

use super::tensor::dtype_of_number;
use crate::{TrackedAllocator, TrackedGraph, TrackedTensor};

/// `None` if the run left no trace.
pub(super) fn read(name: &str, metadata: &[u8]) -> Option<TrackedGraph> {
    let devices = RunMetadata::decode(metadata).ok()?.step_stats?.dev_stats;
    let mut tensors = Vec::new();
    let mut uses = BTreeMap::<&str, Vec<_>>::new();
    for device in &devices {
        let device_name = device.device.rsplit("/device:").next().unwrap_or_default();
        for node in &device.node_stats {
            let outputs = node.output.iter();
            tensors.extend(outputs.filter_map(|output| tensor(device_name, node, output)));
            for used in &node.memory {
                uses.entry(&used.allocator_name).or_default().push(used);
            }
        }
    }
    let allocators = uses.iter().map(|(name, uses)| allocator(name, uses));
    Some(TrackedGraph {
        name: name.to_owned(),
        runs: 1,
        allocators: allocators.collect(),
        tensors,
    })
}

/// `None` for an output without a buffer.
fn tensor(device: &str, node: &NodeExecStats, output: &NodeOutput) -> Option<TrackedTensor> {
    let description = output.tensor_description.as_ref()?;
    let dimensions = description.shape.iter().flat_map(|shape| &shape.dim);
    // The label reads `[memory] name = Op(inputs)`.
    let op = node.timeline_label.split_once(" = ");
    let op = op.and_then(|(_, call)| call.split('(').next());
    Some(TrackedTensor {
        node: node.node_name.clone(),
        output: output.slot,
        op: op.unwrap_or_default().to_owned(),
        device: device.to_owned(),
        dtype: dtype_of_number(description.dtype).to_owned(),
        shape: dimensions.map(|dimension| dimension.size).collect(),
        bytes: description.allocation_description.as_ref()?.requested_bytes,
    })
}

fn allocator(name: &str, uses: &[&AllocatorMemoryUsed]) -> TrackedAllocator {
    let records = uses.iter().flat_map(|used| &used.allocation_records);
    let changes = records.map(|record| (record.alloc_micros, record.alloc_bytes));
    let mut changes: Vec<_> = changes.collect();
    // The order within a microsecond is unknown. With frees first, the peak is never too high.
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level: &mut i64, &(_, bytes)| {
        *level = level.saturating_add(bytes);
        Some(u64::try_from(*level).unwrap_or(0))
    });
    let node_peaks = uses.iter().map(|used| used.peak_bytes);
    let in_use = uses.iter().map(|used| used.allocator_bytes_in_use).max();
    TrackedAllocator {
        name: name.to_owned(),
        run_peak_bytes: levels.chain(node_peaks).max().unwrap_or(0),
        // An allocator that keeps no count says 0.
        in_use_peak_bytes: in_use.filter(|&bytes| bytes > 0),
    }
}

// The fields of TensorFlow's messages that are read here. The `tensorflow` crate keeps its own
// definitions private.
#[derive(Message)]
pub(super) struct RunOptions {
    #[prost(int32, tag = "1")]
    pub trace_level: i32,
}

#[derive(Message)]
struct RunMetadata {
    #[prost(message, optional, tag = "1")]
    step_stats: Option<StepStats>,
}

#[derive(Message)]
struct StepStats {
    #[prost(message, repeated, tag = "1")]
    dev_stats: Vec<DeviceStepStats>,
}

#[derive(Message)]
struct DeviceStepStats {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(message, repeated, tag = "2")]
    node_stats: Vec<NodeExecStats>,
}

#[derive(Message)]
struct NodeExecStats {
    #[prost(string, tag = "1")]
    node_name: String,
    #[prost(message, repeated, tag = "6")]
    memory: Vec<AllocatorMemoryUsed>,
    #[prost(message, repeated, tag = "7")]
    output: Vec<NodeOutput>,
    #[prost(string, tag = "8")]
    timeline_label: String,
}

#[derive(Message)]
struct AllocatorMemoryUsed {
    #[prost(string, tag = "1")]
    allocator_name: String,
    #[prost(uint64, tag = "3")]
    peak_bytes: u64,
    #[prost(uint64, tag = "5")]
    allocator_bytes_in_use: u64,
    #[prost(message, repeated, tag = "6")]
    allocation_records: Vec<AllocationRecord>,
}

#[derive(Message)]
struct AllocationRecord {
    #[prost(int64, tag = "1")]
    alloc_micros: i64,
    /// Negative for a free.
    #[prost(int64, tag = "2")]
    alloc_bytes: i64,
}

#[derive(Message)]
struct NodeOutput {
    #[prost(uint32, tag = "1")]
    slot: u32,
    #[prost(message, optional, tag = "3")]
    tensor_description: Option<TensorDescription>,
}

#[derive(Message)]
struct TensorDescription {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<TensorShape>,
    #[prost(message, optional, tag = "4")]
    allocation_description: Option<AllocationDescription>,
}

#[derive(Message)]
struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    dim: Vec<Dim>,
}

#[derive(Message)]
struct Dim {
    #[prost(uint64, tag = "1")]
    size: u64,
}

#[derive(Message)]
struct AllocationDescription {
    #[prost(uint64, tag = "1")]
    requested_bytes: u64,
}
