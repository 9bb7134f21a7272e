//! `gpumemprof merge`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::sheet::{Row, Sheet, counted};
use super::{Outcome, PASSED, args, console, notable, sheet};
use crate::base::units::format_bytes;
use crate::report::compare::merge::{Job, JobSpace, Merger, Outlier, Spread};
use crate::report::compare::{FLOOR_BYTES, path_name};
use crate::report::format::Format;
use crate::{Precision, Summary};

pub(super) fn run(arguments: &args::Merge) -> Outcome {
    let (mut merger, mut seen) = (Merger::default(), HashSet::new());
    for given in &arguments.files {
        let files = if given.is_dir() {
            notable::among(profiles_in(given)?)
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
    if files.iter().any(|file| is_capture(file)) {
        files.retain(|file| is_capture(file));
        notable::drop_twins(&mut files);
    } else {
        files.retain(|file| Format::of(&file.to_string_lossy()) == Some(Format::Json));
    }
    Ok(files)
}

fn is_capture(file: &Path) -> bool {
    let ending = file.extension().unwrap_or_default();
    ending.eq_ignore_ascii_case("gmp")
}

pub(super) fn sheet(job: &Job) -> Sheet {
    let mut sheet = Sheet::default();
    let count = counted(job.processes.len(), "process", "processes");
    let mut spaces = job.spaces.iter();
    let verdict = match spaces.find_map(|space| Some((space, space.outliers.first()?))) {
        Some((space, outlier)) => format!("{} stands out in {}", outlier.name, space.name),
        None if job.spaces.is_empty() => "no peak was measured".into(),
        None => "none stands out".into(),
    };
    sheet.heading(format!("gpumemprof merge: {count}; {verdict}"));
    let troubles = job.processes.iter().flat_map(|member| {
        let troubles = member.troubles.iter();
        troubles.map(|trouble| format!("{} {trouble}", member.name))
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
    for space in &job.spaces {
        add_space(&mut sheet, space);
    }
    sheet
}

fn add_space(sheet: &mut Sheet, space: &JobSpace) {
    let (name, precision) = (&space.name, space.precision);
    let sum = format_bytes(space.sum_of_peaks_bytes);
    sheet.heading(format!("{name}: {precision}, the peaks add up to {sum}"));
    sheet.warnings(space.outliers.iter().map(|it| describe(it, space)), 5);
    let size = |bytes| sheet::peak(bytes, precision);
    let row = |path: &[String], spread: &Spread| Row {
        name: path_name(path),
        cells: vec![
            spread.processes.to_string(),
            size(spread.lowest_bytes),
            size(spread.median_bytes),
            size(spread.highest_bytes),
            spread.highest_in.clone(),
        ],
        is_alarming: false,
    };
    let scopes = space.scopes.iter().filter(|scope| {
        space.is_main || precision != Precision::Sampled && scope.peak.highest_bytes >= FLOOR_BYTES
    });
    let rows = std::iter::once(row(&[], &space.peak))
        .chain(scopes.map(|scope| row(&scope.path, &scope.peak)));
    let headings = [
        "peak of",
        "processes",
        "lowest",
        "median",
        "highest",
        "highest in",
    ];
    sheet.table(&headings, rows, 20);
}

fn describe(outlier: &Outlier, space: &JobSpace) -> String {
    let (name, bytes, median) = (&outlier.name, outlier.peak_bytes, space.peak.median_bytes);
    let peak = sheet::peak(bytes, space.precision);
    let distance = format_bytes(bytes.abs_diff(median));
    let side = if bytes > median { "above" } else { "below" };
    let mut text = format!("{name} peaks at {peak}, {distance} {side} the median");
    if let Some(path) = &outlier.path {
        text += &format!(", mostly in {}", path_name(path));
    }
    text
}
