//! `gpumemprof diff`.

use super::sheet::{Row, Sheet, UNMEASURED, counted};
use super::{FAILED, Outcome, PASSED, TROUBLE, args, console, sheet};
use crate::base::units::format_bytes;
use crate::record::Estimate;
use crate::report::compare::diff::{Change, Diff, Options, SiteChange, Status};
use crate::report::compare::path_name;
use crate::report::sites::{self, label};

pub(super) fn run(arguments: args::Diff) -> Outcome {
    let old = console::load(&arguments.old)?;
    let new = console::load(&arguments.new)?;
    let options = Options {
        fail_above: arguments.fail_above,
        floor_bytes: arguments.floor,
        spaces: arguments.space,
        process_only: arguments.process_only,
    };
    let diff = Diff::between(old.profile(), new.profile(), &options);
    console::show(&arguments.layout, "diff", &diff, &sheet(&diff, &options))?;
    Ok(if !diff.incomparable.is_empty() {
        TROUBLE
    } else if diff.regressions() > 0 {
        FAILED
    } else {
        PASSED
    })
}

pub(super) fn sheet(diff: &Diff, options: &Options) -> Sheet {
    let statuses = diff.changes.iter().map(|change| change.status);
    let moved = statuses.filter(|status| *status != Status::Same).count();
    let regressions = counted(diff.regressions(), "regression", "regressions");
    let verdict = match (options.fail_above, diff.regressions()) {
        _ if !diff.incomparable.is_empty() => "the runs cannot be compared in full".into(),
        (Some(allowance), 0) => format!("no regression above {allowance}"),
        (Some(allowance), _) => format!("{regressions} above {allowance}"),
        (None, _) => counted(moved, "change", "changes"),
    };
    let mut sheet = Sheet::default();
    sheet.heading(format!("gpumemprof diff: {verdict}"));
    sheet.warnings(diff.incomparable.iter().cloned(), 10);
    let headings = ["scope", "figure", "old", "new", "change", "%", ""];
    sheet.table(&headings, diff.changes.iter().map(row), 50);
    if !diff.sites.is_empty() {
        sheet.table(
            &["site, at the peak", "space", "old", "new", "change"],
            diff.sites.iter().map(site_row),
            12,
        );
    }
    sheet.paragraph(format!(
        "{} compared. Changes below {} are ignored.",
        counted(diff.compared, "figure", "figures"),
        format_bytes(options.floor_bytes())
    ));
    if !diff.incomparable.is_empty() && diff.compared > 0 {
        sheet.paragraph(
            "To compare only what both runs measured alike, use --space or --process-only.",
        );
    }
    diff.notes.iter().for_each(|note| sheet.paragraph(note));
    sheet
}

fn site_row(site: &SiteChange) -> Row {
    let sign = if site.new_bytes > site.old_bytes {
        "+"
    } else {
        "-"
    };
    let moved = Estimate {
        bytes: site.old_bytes.abs_diff(site.new_bytes),
        error_bytes: site.error_bytes,
    };
    let change = format!(
        "{sign}{} {}",
        format_bytes(moved.bytes),
        sites::margin(moved).unwrap_or_default()
    );
    Row {
        name: label::fitted(&site.site.split(label::SEPARATOR).collect::<Vec<_>>(), 52),
        cells: vec![
            site.space.clone(),
            format_bytes(site.old_bytes),
            format_bytes(site.new_bytes),
            change.trim_end().into(),
        ],
        is_alarming: false,
    }
}

fn row(change: &Change) -> Row {
    let size = |bytes: Option<u64>| match bytes {
        Some(bytes) if change.figure == "peak" => sheet::peak(bytes, change.precision),
        bytes => sheet::size(bytes),
    };
    let (amount, share) = match change.old_bytes.zip(change.new_bytes) {
        None => (UNMEASURED.into(), String::new()),
        Some((old, new)) if old == new => (format_bytes(0), String::new()),
        Some((old, new)) => {
            let (sign, moved) = (if new > old { "+" } else { "-" }, old.abs_diff(new));
            let share = match 100.0 * moved as f64 / old as f64 {
                percent @ ..10_000.0 => format!("{sign}{percent:.1}%"),
                _ => String::new(),
            };
            (format!("{sign}{}", format_bytes(moved)), share)
        }
    };
    let status = match change.status {
        Status::Regression => "WORSE",
        Status::Added => "added",
        Status::Removed => "removed",
        Status::Higher | Status::Lower | Status::Same => "",
    };
    Row {
        name: path_name(&change.path),
        cells: vec![
            format!("{} {}", change.space, change.figure),
            size(change.old_bytes),
            size(change.new_bytes),
            amount,
            share,
            status.into(),
        ],
        is_alarming: change.status == Status::Regression,
    }
}
