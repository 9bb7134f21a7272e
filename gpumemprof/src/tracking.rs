//! The traced runs that a profiler has been told about.

use std::sync::atomic::Ordering::Relaxed;

use crate::{Profiler, TrackedGraph};

const MOST_GRAPHS: usize = 16;
const MOST_TENSORS: usize = 1024;

#[derive(Clone, Default)]
pub(crate) struct Tracking {
    pub graphs: Vec<TrackedGraph>,
    has_refused_graph: bool,
    has_dropped_tensors: bool,
}

impl Tracking {
    /// Merges one run into its model's earlier ones. A node in a loop may be in it many times.
    #[cfg_attr(not(any(test, feature = "tensorflow")), allow(dead_code))]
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
        tensors.sort_by(|a, b| (&a.node, a.output, b.bytes).cmp(&(&b.node, b.output, a.bytes)));
        tensors.dedup_by(|a, b| a.node == b.node && a.output == b.output);
        tensors.sort_by_key(|tensor| std::cmp::Reverse(tensor.bytes));
        self.has_dropped_tensors |= tensors.len() > MOST_TENSORS;
        tensors.truncate(MOST_TENSORS);
        tensors.shrink_to_fit();
    }

    pub fn limits(&self, is_on: bool) -> impl Iterator<Item = String> + use<> {
        let idle = "Tensor tracking is on, but no run was traced: it needs feature `tensorflow` \
                    and `Profiled<Session>::run`.";
        [
            (is_on && self.graphs.is_empty()).then(|| idle.to_owned()),
            self.has_refused_graph
                .then(|| format!("Only the first {MOST_GRAPHS} models' tensors were tracked.")),
            self.has_dropped_tensors
                .then(|| format!("Only a model's {MOST_TENSORS} largest tensors were kept.")),
        ]
        .into_iter()
        .flatten()
    }
}

impl Profiler {
    /// Whether each TensorFlow run that this profiler records is traced, and its tensors listed in
    /// [`Summary::graphs`](crate::Summary::graphs) and the report; off by default.
    ///
    /// It takes feature `tensorflow`, and a session inside a [`Profiled`](struct@crate::Profiled).
    /// A profiler keeps the 1,024 largest tensors of each of 16 models, until it is reset.
    pub fn enable_tensor_tracking(&self, enabled: bool) {
        self.registry().tracks_tensors.store(enabled, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TrackedTensor;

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
