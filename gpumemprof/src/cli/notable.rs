//! Which of a run's processes tell its story. The rest are shells, launchers and small tools.

use std::path::{Path, PathBuf};

use crate::api::session::capture::PRELOADED_EXTENSION;
use crate::{Space, Summary};

/// A shell or a small tool takes less.
pub(super) const NOTABLE_MB: f64 = 2.0;

/// The name that a linked profiler would give the capture, if the preloaded one wrote it.
fn linked_twin(capture: &Path) -> Option<PathBuf> {
    let stem = capture.to_str()?.strip_suffix(PRELOADED_EXTENSION)?;
    Some(format!("{stem}gmp").into())
}

pub(super) fn is_preloaded(capture: &Path) -> bool {
    linked_twin(capture).is_some()
}

/// Of a process that both profilers have captured, only the linked one has the scopes.
pub(super) fn drop_twins(captures: &mut Vec<PathBuf>) {
    captures.retain(|capture| !linked_twin(capture).is_some_and(|twin| twin.is_file()));
}

pub(super) fn is_linked(summary: &Summary) -> bool {
    summary.peak_bytes(Space::HEAP).is_some() || !summary.scopes().is_empty()
}

fn is_large(summary: &Summary) -> bool {
    summary.peak_memory_mb() >= Some(NOTABLE_MB)
}

fn is_worker(summary: &Summary) -> bool {
    let has_rank = summary.process().is_some_and(|it| it.rank.is_some());
    is_linked(summary) || has_rank && is_large(summary)
}

/// Then the others are taken for their launchers.
pub(super) fn has_workers(captures: &[PathBuf]) -> bool {
    let mut summaries = captures.iter().filter_map(|it| Summary::load(it).ok());
    summaries.any(|summary| is_worker(&summary))
}

pub(super) fn is_notable(summary: &Summary, has_workers: bool) -> bool {
    is_worker(summary) || !summary.failures().is_empty() || !has_workers && is_large(summary)
}

/// Without those of the preloaded profiler's that `run` left out, unless that is all of them.
pub(super) fn among(captures: Vec<PathBuf>) -> Vec<PathBuf> {
    let has_workers = captures.iter().any(|it| is_preloaded(it)) && has_workers(&captures);
    let is_left_out = |capture: &PathBuf| {
        is_preloaded(capture)
            && Summary::load(capture).is_ok_and(|it| !is_notable(&it, has_workers))
    };
    let (left_out, notable): (Vec<_>, Vec<_>) = captures.into_iter().partition(is_left_out);
    if notable.is_empty() {
        left_out
    } else {
        notable
    }
}
