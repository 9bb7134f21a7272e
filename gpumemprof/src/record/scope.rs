//! One row of the tree.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Memory, TagValue, TaggedPeaks};
use crate::Space;

/// Boxed, since a map has room for eleven values and a row has one or two.
type BySpace<T> = BTreeMap<String, Box<T>>;

/// The calls of one scope, known by its path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScopeSummary {
    /// The names from the outermost scope to this one.
    pub path: Vec<String>,
    /// Calls that have finished.
    pub calls: u64,
    /// Calls that were still open when the summary was taken.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub open_calls: u64,
    /// Wall time of the finished calls.
    pub total_ns: u64,
    pub(crate) memory: BySpace<Memory>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) open_memory: BySpace<Memory>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) worst_call: BySpace<WorstCall>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tagged_peaks: BTreeMap<String, TaggedPeaks>,
}

/// What tells the call with the highest peak from the other calls of its row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorstCall {
    /// Its real name, where the row stands for a family or for `(other)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its tags.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, TagValue>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn in_space<T>(by_name: &BySpace<T>, space: Space) -> Option<&T> {
    let (_, value) = by_name.iter().find(|(name, _)| space.is_named(name))?;
    Some(value)
}

impl ScopeSummary {
    /// The last name in the path.
    #[must_use]
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    /// The figures of the finished calls, or `None` if `space` did not measure them.
    #[must_use]
    pub fn memory(&self, space: Space) -> Option<Memory> {
        in_space(&self.memory, space).copied()
    }

    /// The figures so far of the open calls that a thread was running.
    #[must_use]
    pub fn open_memory(&self, space: Space) -> Option<Memory> {
        in_space(&self.open_memory, space).copied()
    }

    /// The call with the highest peak in `space`, where something tells it from the others.
    #[must_use]
    pub fn worst_call(&self, space: Space) -> Option<&WorstCall> {
        in_space(&self.worst_call, space)
    }

    /// The figures of finished and open calls together.
    pub(crate) fn memory_so_far(&self, space: &str) -> Option<Memory> {
        let both = [self.memory.get(space), self.open_memory.get(space)];
        both.into_iter()
            .flatten()
            .map(|memory| **memory)
            .reduce(|mut sum, more| {
                sum.merge(&more);
                sum
            })
    }

    /// Adds finished calls in one space.
    pub(crate) fn add_memory(&mut self, space: &str, memory: &Memory, worst: Option<&WorstCall>) {
        let known = self.memory.get(space);
        if known.is_none_or(|known| memory.peak_bytes > known.peak_bytes) {
            match worst {
                Some(worst) => self
                    .worst_call
                    .insert(space.to_owned(), worst.clone().into()),
                None => self.worst_call.remove(space),
            };
        }
        merge_into(&mut self.memory, space, memory);
    }

    pub(crate) fn add_tagged_peaks(&mut self, space: &str, peaks: &TaggedPeaks) {
        if !peaks.0.is_empty() {
            let known = self.tagged_peaks.entry(space.to_owned()).or_default();
            known.merge(peaks);
        }
    }

    pub(crate) fn add_open_memory(&mut self, space: &str, memory: &Memory) {
        merge_into(&mut self.open_memory, space, memory);
    }

    /// Adds another row's calls. Where its name differs, that is remembered with the worst call.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.open_calls = self.open_calls.saturating_add(other.open_calls);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        for (space, memory) in &other.memory {
            let mut worst = other.worst_call.get(space).cloned();
            if other.name() != self.name() {
                let worst = worst.get_or_insert_default();
                worst.name.get_or_insert_with(|| other.name().to_owned());
            }
            self.add_memory(space, memory, worst.as_deref());
        }
        for (space, peaks) in &other.tagged_peaks {
            self.add_tagged_peaks(space, peaks);
        }
        for (space, memory) in &other.open_memory {
            self.add_open_memory(space, memory);
        }
    }

    pub(crate) fn empty(path: Vec<String>) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }
}

fn merge_into(by_space: &mut BySpace<Memory>, space: &str, memory: &Memory) {
    match by_space.get_mut(space) {
        Some(known) => known.merge(memory),
        None => drop(by_space.insert(space.to_owned(), Box::new(*memory))),
    }
}

impl std::fmt::Display for WorstCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        super::tags::write_tags(f, self.name.as_deref(), &self.tags)
    }
}
