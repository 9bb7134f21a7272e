//! `gpumemprof merge`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::sheet::{Row, Sheet, counted};
use super::{Outcome, PASSED, args, console, sheet};
use crate::base::units::format_bytes;
use crate::report::compare::merge::{Job, JobSpace, Merger, Outlier, Spread};
use crate::report::compare::{FLOOR_BYTES, path_name};
use crate::report::format::Format;
use crate::{Precision, Summary};

pub(super) fn run(arguments: &args::Merge) -> Outcome {
    let (mut merger, mut seen) = (Merger::default(), HashSet::new());
    for given in &arguments.files {
        let files = if given.is_dir() {
            profiles_in(given)?
        } else {
            vec![given.clone()]
        };
        if files.is_empty() {
            return Err(format!("{} holds no .gmp or .json file", given.display()).into());
        }
        for file in files {
            if !seen.insert(fs::canonicalize(&file).unwrap_or_else(|_| file.clone())) {
                return Err(format!("{} is given twice", file.display()).into());
            }
            merger.add(&file.to_string_lossy(), Summary::load(&file)?.profile())?;
        }
    }
    let job = merger.finish();
    console::show(&arguments.layout, "merge", &job, &sheet(&job))?;
    Ok(PASSED)
}

/// The captures in a folder, or else its JSON summaries.
pub(super) fn profiles_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    let (captures, mut others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| {
        file.extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("gmp"))
    });
    others.retain(|file| Format::of(&file.to_string_lossy()) == Some(Format::Json));
    Ok(if captures.is_empty() {
        others
    } else {
        captures
    })
}

pub(super) fn sheet(job: &Job) -> Sheet {
    let mut sheet = Sheet::default();
    let count = counted(job.processes.len(), "process", "processes");
    let outlier = job
        .spaces
        .iter()
        .find_map(|space| Some((space, space.outliers.first()?)));
    sheet.heading(match outlier {
        Some((space, outlier)) => format!(
            "gpumemprof merge: {count}; {} stands out in {}",
            outlier.name, space.name
        ),
        None if job.spaces.is_empty() => format!("gpumemprof merge: {count}; no peak was measured"),
        None => format!("gpumemprof merge: {count}; none stands out"),
    });
    let troubles = job.processes.iter().flat_map(|member| {
        member
            .troubles
            .iter()
            .map(|trouble| format!("{} {trouble}", member.name))
    });
    sheet.warnings(troubles, 8);
    sheet.warnings(job.warnings.iter().cloned(), 8);
    let findings = job.findings.iter().map(|finding| {
        format!(
            "{} in {} of {count}, most in {}: {}",
            finding.kind, finding.processes, finding.worst_in, finding.message
        )
    });
    sheet.warnings(findings, 5);
    job.spaces
        .iter()
        .for_each(|space| add_space(&mut sheet, space));
    sheet
}

fn add_space(sheet: &mut Sheet, space: &JobSpace) {
    sheet.heading(format!(
        "{}: {}, the peaks add up to {}",
        space.name,
        space.precision,
        format_bytes(space.sum_of_peaks_bytes)
    ));
    sheet.warnings(
        space
            .outliers
            .iter()
            .map(|outlier| describe(outlier, space)),
        5,
    );
    let row = |path: &[String], spread: &Spread| {
        let size = |bytes| sheet::peak(bytes, space.precision);
        Row {
            name: path_name(path),
            cells: vec![
                spread.processes.to_string(),
                size(spread.lowest_bytes),
                size(spread.median_bytes),
                size(spread.highest_bytes),
                spread.highest_in.clone(),
            ],
            is_alarming: false,
        }
    };
    let has_detail = space.is_main || space.precision != Precision::Sampled;
    let scopes = space
        .scopes
        .iter()
        .filter(|scope| has_detail && (space.is_main || scope.peak.highest_bytes >= FLOOR_BYTES));
    let rows = std::iter::once(row(&[], &space.peak))
        .chain(scopes.map(|scope| row(&scope.path, &scope.peak)));
    sheet.table(
        &[
            "peak of",
            "processes",
            "lowest",
            "median",
            "highest",
            "highest in",
        ],
        rows,
        20,
    );
}

fn describe(outlier: &Outlier, space: &JobSpace) -> String {
    let median = space.peak.median_bytes;
    format!(
        "{} peaks at {}, {} {} the median{}",
        outlier.name,
        sheet::peak(outlier.peak_bytes, space.precision),
        format_bytes(outlier.peak_bytes.abs_diff(median)),
        if outlier.peak_bytes > median {
            "above"
        } else {
            "below"
        },
        outlier
            .path
            .as_ref()
            .map_or_else(String::new, |path| format!(
                ", mostly in {}",
                path_name(path)
            )),
    )
}
