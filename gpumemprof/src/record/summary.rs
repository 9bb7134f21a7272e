//! Everything that a profiler found.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::footprint::FootprintTree;
use super::{Failure, Finding, Holder, ScopeSummary, SpaceSummary, ThreadSummary};
use crate::Space;
use crate::base::{family, internal, units};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Profile {
    pub peak_memory_mb: Option<f64>,
    pub peak_space: Option<String>,
    /// The heap that the profiler itself held.
    #[serde(default)]
    pub profiler_bytes: Option<u64>,
    #[serde(deserialize_with = "super::json::spaces")]
    pub spaces: Vec<SpaceSummary>,
    pub scopes: Vec<ScopeSummary>,
    #[serde(default)]
    pub at_peak: Vec<Holder>,
    #[serde(default)]
    pub alive: Vec<Holder>,
    #[serde(default)]
    pub sites: super::Sites,
    /// What was made since the previous report signal, and still lives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_signal: Option<super::Sites>,
    #[serde(default)]
    pub threads: Vec<ThreadSummary>,
    #[serde(default)]
    pub failures: Vec<Failure>,
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// The largest first. Their stacks always have names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keepers: Option<Vec<super::Keeper>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keeper_scans: Vec<super::KeeperScan>,
    #[serde(default)]
    pub limits: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub footprints: Vec<FootprintTree>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub graphs: Vec<super::TrackedGraph>,
    #[serde(default)]
    pub process: Option<super::Process>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<super::timeline::Timeline>,
    /// What names its numbered stacks, in a capture that was finished without naming them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack_table: Option<super::stack::StackTable>,
}

impl Profile {
    /// Whether the program was killed, or is still running.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.process
            .iter()
            .any(|it| it.unfinished_at_unix_ns.is_some())
    }

    pub fn space(&self, space: Space) -> Option<&SpaceSummary> {
        self.spaces.iter().find(|known| known.is(space))
    }

    /// Every stack, the most important first.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut super::Stack> {
        let failed = self.failures.iter_mut().flat_map(|failure| {
            let held = failure.sites.0.iter_mut().map(|site| &mut site.stack);
            std::iter::once(&mut failure.stack).chain(held)
        });
        let bands = self.timeline.iter_mut().flat_map(|timeline| {
            let histories = timeline.block_histories.iter_mut();
            let of_blocks = histories.flat_map(|history| &mut history.sites);
            timeline.sites.iter_mut().chain(of_blocks)
        });
        let since_signal = self.since_signal.iter_mut().flat_map(|sites| &mut sites.0);
        failed
            .chain(since_signal.map(|site| &mut site.stack))
            .chain(self.findings.iter_mut().map(|finding| &mut finding.stack))
            .chain(self.sites.0.iter_mut().map(|site| &mut site.stack))
            .chain(bands.map(|band| &mut band.stack))
    }

    pub fn set_main_space(&mut self, main: Option<(String, u64)>) {
        self.peak_memory_mb = main
            .as_ref()
            .map(|(_, bytes)| *bytes as f64 / units::MB as f64);
        self.peak_space = main.map(|(name, _)| name);
    }
}

/// Everything that a profiler found, at one moment.
///
/// It displays as the text report (`{:#}` adds colour) and serialises as the JSON format. The
/// memory that it occupies is the profiler's own, and is charged to no scope.
#[derive(PartialEq)]
pub struct Summary(Profile);

impl Summary {
    /// Takes a profile that was built as internal work.
    pub(crate) fn adopt(profile: Profile) -> Self {
        Self(profile)
    }

    pub(crate) fn copy_of(profile: &Profile) -> Self {
        let _own = internal();
        Self(profile.clone())
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.0
    }

    /// The highest level of the main space, in units of 2^20 bytes.
    ///
    /// The main space is the one that held the most, but a GPU gives way only to a host space that
    /// dwarfs it. mmap counts if most of it was touched, and RSS if the heap is not measured.
    #[must_use]
    pub fn peak_memory_mb(&self) -> Option<f64> {
        self.0.peak_memory_mb
    }

    /// The name of the main space.
    #[must_use]
    pub fn peak_space(&self) -> Option<&str> {
        self.0.peak_space.as_deref()
    }

    /// The highest level of `space`, or `None` if it was not measured.
    #[must_use]
    pub fn peak_bytes(&self, space: Space) -> Option<u64> {
        self.space(space)?.peak_bytes
    }

    /// How `space` was measured, and its figures for the whole process.
    #[must_use]
    pub fn space(&self, space: Space) -> Option<&SpaceSummary> {
        self.0.space(space)
    }

    /// Every space, those that could not be measured included.
    #[must_use]
    pub fn spaces(&self) -> &[SpaceSummary] {
        &self.0.spaces
    }

    /// The scope with this path.
    ///
    /// A step such as `batch_#` stands for the whole family, whatever its size, and the result
    /// is then the members' calls together. So does `block` for `block[0]`, `block[1]` and so on.
    #[must_use]
    pub fn scope(&self, path: &[&str]) -> Option<ScopeSummary> {
        let mut rows = self
            .0
            .scopes
            .iter()
            .filter(|row| family::path_matches(&row.path, path))
            .peekable();
        rows.peek()?;
        let mut found = ScopeSummary::empty(path.iter().map(|&name| name.to_owned()).collect());
        rows.for_each(|row| found.merge(row));
        Some(found)
    }

    /// Every scope, parents before their children and siblings in the order of their first calls.
    #[must_use]
    pub fn scopes(&self) -> &[ScopeSummary] {
        &self.0.scopes
    }

    /// Who held what at each exact space's high-water mark, which is that of the whole process.
    /// Within a space the largest come first, and the remainder in small blocks last.
    #[must_use]
    pub fn at_peak(&self) -> &[Holder] {
        &self.0.at_peak
    }

    /// Who holds what now, in the same order.
    #[must_use]
    pub fn alive(&self) -> &[Holder] {
        &self.0.alive
    }

    /// Each exact space by thread name, ended threads included.
    #[must_use]
    pub fn threads(&self) -> &[ThreadSummary] {
        &self.0.threads
    }

    /// The first allocation that failed and, if there were more, the latest.
    #[must_use]
    pub fn failures(&self) -> &[Failure] {
        &self.0.failures
    }

    /// What the figures show, the most important first.
    #[must_use]
    pub fn findings(&self) -> &[Finding] {
        &self.0.findings
    }

    /// The profiler's limits that the run reached, each as a sentence.
    #[must_use]
    pub fn limits(&self) -> &[String] {
        &self.0.limits
    }

    /// The models given to [`Profiler::add_footprint`](crate::Profiler::add_footprint).
    #[must_use]
    pub fn footprints(&self) -> &[FootprintTree] {
        &self.0.footprints
    }

    /// The models that ran under [tensor tracking](crate::Profiler::enable_tensor_tracking).
    #[must_use]
    pub fn graphs(&self) -> &[super::TrackedGraph] {
        &self.0.graphs
    }

    /// The process that this is of.
    #[must_use]
    pub fn process(&self) -> Option<&super::Process> {
        self.0.process.as_ref()
    }

    /// The heap that the profiler itself held, if the counting allocator is installed.
    #[must_use]
    pub fn profiler_bytes(&self) -> Option<u64> {
        self.0.profiler_bytes
    }
}

impl Clone for Summary {
    fn clone(&self) -> Self {
        Self::copy_of(&self.0)
    }
}

impl Drop for Summary {
    fn drop(&mut self) {
        let _own = internal();
        drop(std::mem::take(&mut self.0));
    }
}

impl fmt::Debug for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
