//! The fields of TensorFlow's messages that are read here. The `tensorflow` crate keeps its own
//! definitions private.

use prost::Message;

#[derive(Message)]
pub(super) struct RunOptions {
    #[prost(int32, tag = "1")]
    pub trace_level: i32,
}

#[derive(Message)]
pub(super) struct RunMetadata {
    #[prost(message, optional, tag = "1")]
    pub step_stats: Option<StepStats>,
}

#[derive(Message)]
pub(super) struct StepStats {
    #[prost(message, repeated, tag = "1")]
    pub dev_stats: Vec<DeviceStepStats>,
}

#[derive(Message)]
pub(super) struct DeviceStepStats {
    #[prost(string, tag = "1")]
    pub device: String,
    #[prost(message, repeated, tag = "2")]
    pub node_stats: Vec<NodeExecStats>,
}

#[derive(Message)]
pub(super) struct NodeExecStats {
    #[prost(string, tag = "1")]
    pub node_name: String,
    #[prost(message, repeated, tag = "6")]
    pub memory: Vec<AllocatorMemoryUsed>,
    #[prost(message, repeated, tag = "7")]
    pub output: Vec<NodeOutput>,
    #[prost(string, tag = "8")]
    pub timeline_label: String,
}

#[derive(Message)]
pub(super) struct AllocatorMemoryUsed {
    #[prost(string, tag = "1")]
    pub allocator_name: String,
    #[prost(uint64, tag = "3")]
    pub peak_bytes: u64,
    #[prost(uint64, tag = "5")]
    pub allocator_bytes_in_use: u64,
    #[prost(message, repeated, tag = "6")]
    pub allocation_records: Vec<AllocationRecord>,
}

#[derive(Message)]
pub(super) struct AllocationRecord {
    #[prost(int64, tag = "1")]
    pub alloc_micros: i64,
    /// Negative for a free.
    #[prost(int64, tag = "2")]
    pub alloc_bytes: i64,
}

#[derive(Message)]
pub(super) struct NodeOutput {
    #[prost(uint32, tag = "1")]
    pub slot: u32,
    #[prost(message, optional, tag = "3")]
    pub tensor_description: Option<TensorDescription>,
}

#[derive(Message)]
pub(super) struct TensorDescription {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, optional, tag = "2")]
    pub shape: Option<TensorShape>,
    #[prost(message, optional, tag = "4")]
    pub allocation_description: Option<AllocationDescription>,
}

#[derive(Message)]
pub(super) struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<Dim>,
}

#[derive(Message)]
pub(super) struct Dim {
    #[prost(uint64, tag = "1")]
    pub size: u64,
}

#[derive(Message)]
pub(super) struct AllocationDescription {
    #[prost(uint64, tag = "1")]
    pub requested_bytes: u64,
}
