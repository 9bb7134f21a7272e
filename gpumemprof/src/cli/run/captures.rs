//! The captures that a run has left, and the report on them.

use std::io;
use std::path::{Path, PathBuf};

use crate::api::session::capture::write_finished;
use crate::api::session::outputs::wants_colour;
use crate::base::units::MB;
use crate::cli::args::Run;
use crate::cli::notable::{NOTABLE_MB, has_workers, is_linked, is_notable};
use crate::cli::sheet::counted;
use crate::cli::{console, merge, report};
use crate::report::compare::merge::Merger;
use crate::{Space, Summary};

#[derive(Default)]
struct Gathered {
    has_workers: bool,
    has_linked: bool,
    merger: Merger,
    notable: usize,
    small: usize,
    foremost: Option<Summary>,
    errors: Vec<String>,
}

/// Returns whether everything could be read and written. A linked profiler writes `named_files` itself.
pub(super) fn report(
    arguments: &Run,
    named_files: &[String],
    captures: &[PathBuf],
    sampled: Summary,
) -> bool {
    let mut gathered = Gathered {
        has_workers: has_workers(captures),
        ..Gathered::default()
    };
    for capture in captures {
        let added = gathered.add(arguments, capture);
        gathered.errors.extend(added.err());
    }
    let Gathered {
        has_workers,
        has_linked,
        merger,
        notable,
        small,
        foremost,
        mut errors,
    } = gathered;
    // Beside a program that could not be profiled, its launcher's capture is not the story.
    let resident = |summary: &Summary| summary.peak_bytes(Space::RSS).unwrap_or(0);
    let foremost = foremost
        .filter(|it| notable > 0 || resident(&sampled) < resident(it) + 16 * MB * small as u64);
    let is_captured = foremost.is_some();
    let summary = foremost.unwrap_or(sampled);
    for path in &arguments.output {
        if !(is_captured && is_for(path, notable > 0)) {
            errors.extend(save(&summary, path).err());
        }
    }
    for name in named_files.iter().filter(|_| !has_linked) {
        errors.extend(save(&summary, name.as_ref()).err());
    }
    errors.iter().for_each(|error| console::say(error));
    let colour = wants_colour(&io::stderr());
    if notable > 1 {
        if !arguments.quiet {
            console::print_aside(&format!(
                "\n{}\n",
                merge::sheet(&merger.finish()).text(colour)
            ));
        }
        let pid = summary.process().map_or(0, |process| process.pid);
        console::say(&format!(
            "{notable} processes were captured, and the full report is of process {pid}; `-o run-{{pid}}.json` writes one for each"
        ));
    }
    if !arguments.quiet {
        console::print_aside(&format!("\n{}", report::text(&summary, colour)));
        if let left_out @ 1.. = small - usize::from(is_captured && notable == 0) {
            let or = if has_workers {
                ", or with neither a rank nor a profiler linked in"
            } else {
                ""
            };
            console::say(&format!(
                "left out: {} below {NOTABLE_MB} MB{or}",
                counted(left_out, "process", "processes")
            ));
        }
    }
    errors.is_empty()
}

impl Gathered {
    fn add(&mut self, arguments: &Run, capture: &Path) -> Result<(), String> {
        let summary = Summary::load(capture).map_err(|error| error.to_string())?;
        let (profile, process) = (
            summary.profile(),
            summary.process().cloned().unwrap_or_default(),
        );
        self.has_linked |= is_linked(&summary);
        let is_notable = is_notable(&summary, self.has_workers);
        *(if is_notable {
            &mut self.notable
        } else {
            &mut self.small
        }) += 1;
        let mut outcome = Ok(());
        if is_notable {
            outcome = self
                .merger
                .add(&format!("{} {}", process.program, process.pid), profile);
        }
        for path in arguments
            .output
            .iter()
            .filter(|path| is_for(path, is_notable))
        {
            outcome = outcome.and(save(&summary, path));
        }
        // The program has left its stacks unnamed, and the next build may replace its files.
        if arguments.keep.is_some() && !is_linked(&summary) && !profile.is_unfinished() {
            let named = write_finished(capture, &summary, true);
            outcome = outcome
                .and(named.map_err(|error| format!("cannot write {}: {error}", capture.display())));
        }
        let is_first_notable = is_notable && self.notable == 1;
        if is_first_notable
            || (is_notable || self.notable == 0)
                && Some(urgency(&summary)) > self.foremost.as_ref().map(urgency)
        {
            self.foremost = Some(summary);
        }
        outcome
    }
}

/// Whether each such process has a file of this name. A rank's shell must not take the rank's.
fn is_for(path: &Path, is_notable: bool) -> bool {
    let path = path.to_string_lossy();
    path.contains("{pid}") || is_notable && path.contains("{rank}")
}

/// Of several processes, one that came to grief matters most, and then the largest. A launcher's
/// workers are often ended by a signal as a matter of course, so being killed only doubles a size.
fn urgency(summary: &Summary) -> (bool, bool, Option<f64>) {
    let (has_failed, is_killed) = (
        !summary.failures().is_empty(),
        summary.profile().is_unfinished(),
    );
    let size = summary
        .peak_memory_mb()
        .map(|size| if is_killed { 2.0 * size } else { size });
    (has_failed, is_killed && is_linked(summary), size)
}

fn save(summary: &Summary, path: &Path) -> Result<(), String> {
    let path = match path.to_str().zip(summary.process()) {
        Some((path, process)) => path
            .replace("{pid}", &process.pid.to_string())
            .replace("{rank}", &process.rank.unwrap_or(0).to_string())
            .into(),
        None => path.to_owned(),
    };
    summary.save(path).map_err(|error| error.to_string())
}
