//! What the traces of a graph's runs showed.

use serde::{Deserialize, Serialize};

use crate::base::Order;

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

const MOST_GRAPHS: usize = 16;
const MOST_TENSORS: usize = 1024;

/// The traced runs that a profiler has been told about.
#[derive(Clone, Default)]
pub(crate) struct Tracking {
    pub graphs: Vec<TrackedGraph>,
    has_refused_graph: bool,
    has_dropped_tensors: bool,
}

impl Tracking {
    /// Merges one run into its model's earlier ones. A node in a loop may be in it many times.
    pub fn add(&mut self, run: TrackedGraph) {
        let at = match self.graphs.iter().position(|known| known.name == run.name) {
            Some(at) => at,
            None if self.graphs.len() < MOST_GRAPHS => {
                self.graphs.push(TrackedGraph {
                    name: run.name,
                    ..TrackedGraph::default()
                });
                self.graphs.len() - 1
            }
            None => {
                self.has_refused_graph = true;
                return;
            }
        };
        let graph = &mut self.graphs[at];
        graph.runs += run.runs;
        for new in run.allocators {
            match graph.allocators.iter_mut().find(|old| old.name == new.name) {
                Some(old) => {
                    old.run_peak_bytes = old.run_peak_bytes.max(new.run_peak_bytes);
                    old.in_use_peak_bytes = old.in_use_peak_bytes.max(new.in_use_peak_bytes);
                }
                None => graph.allocators.push(new),
            }
        }
        let tensors = &mut graph.tensors;
        tensors.extend(run.tensors);
        tensors.order_by(|a, b| (&a.node, a.output, b.bytes).cmp(&(&b.node, b.output, a.bytes)));
        tensors.dedup_by(|a, b| a.node == b.node && a.output == b.output);
        tensors.order_by_key(|tensor| std::cmp::Reverse(tensor.bytes));
        self.has_dropped_tensors |= tensors.len() > MOST_TENSORS;
        tensors.truncate(MOST_TENSORS);
        tensors.shrink_to_fit();
    }

    pub fn limits(&self, is_on: bool) -> impl Iterator<Item = String> + use<> {
        let idle = "Tensor tracking is on, but no run was traced: it needs feature `tensorflow` \
                    and `Profiled<Session>::run`.";
        let graphs = || format!("Only the first {MOST_GRAPHS} models' tensors were tracked.");
        let tensors = || format!("Only a model's {MOST_TENSORS} largest tensors were kept.");
        let limits = [
            (is_on && self.graphs.is_empty()).then(|| idle.to_owned()),
            self.has_refused_graph.then(graphs),
            self.has_dropped_tensors.then(tensors),
        ];
        limits.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(name: &str, tensors: impl IntoIterator<Item = (u64, u64)>) -> TrackedGraph {
        let tensor = |(node, bytes)| TrackedTensor {
            node: format!("n{node}"),
            shape: vec![bytes],
            bytes,
            ..TrackedTensor::default()
        };
        TrackedGraph {
            name: name.into(),
            runs: 1,
            allocators: Vec::new(),
            tensors: tensors.into_iter().map(tensor).collect(),
        }
    }

    #[test]
    fn an_output_is_kept_once_at_its_largest() {
        let mut tracking = Tracking::default();
        tracking.add(run("m", [(1, 10), (2, 50), (1, 30)]));
        tracking.add(run("m", [(1, 20), (2, 60)]));
        let expected = TrackedGraph {
            runs: 2,
            ..run("m", [(2, 60), (1, 30)])
        };
        assert_eq!(tracking.graphs, [expected]);
        assert_eq!(tracking.limits(true).count(), 0);
    }

    #[test]
    fn limits_keep_the_largest_and_are_reported() {
        let mut tracking = Tracking::default();
        for model in 0..20 {
            tracking.add(run(&model.to_string(), (1..=2000).map(|n| (n, n))));
        }
        assert_eq!(tracking.graphs.len(), 16);
        let kept = tracking.graphs[0].tensors.iter().map(|tensor| tensor.bytes);
        assert!(kept.eq((977..=2000).rev()));
        assert_eq!(tracking.limits(true).count(), 2);
    }
}
