//! `gpumemprof check`.

use serde::Serialize;

use super::sheet::{Row, Sheet, UNMEASURED, counted};
use super::{FAILED, Outcome, PASSED, args, console, sheet};
use crate::Precision;
use crate::base::disk::read_bounded;
use crate::base::units::format_bytes;
use crate::report::compare::budgets::Figure;
use crate::report::compare::check::{Status, Verdict, check};
use crate::report::compare::{budgets, path_name};

#[derive(Serialize)]
struct Checked<'a> {
    passed: bool,
    budgets: &'a [Verdict],
}

pub(super) fn run(arguments: &args::Check) -> Outcome {
    let budgets = read_bounded(&arguments.budgets)
        .map_err(|error| error.to_string())
        .and_then(|bytes| budgets::parse(&bytes))
        .map_err(|cause| format!("{}: {cause}", arguments.budgets.display()))?;
    let verdicts = check(console::load(&arguments.file)?.profile(), &budgets);
    let passed = verdicts.iter().all(is_kept);
    let checked = Checked {
        passed,
        budgets: &verdicts,
    };
    console::show(&arguments.layout, "check", &checked, &sheet(&verdicts))?;
    Ok(if passed { PASSED } else { FAILED })
}

fn is_kept(verdict: &Verdict) -> bool {
    verdict.status == Status::Kept
}

pub(super) fn sheet(verdicts: &[Verdict]) -> Sheet {
    let failed: Vec<_> = verdicts.iter().filter(|it| !is_kept(it)).collect();
    let all = counted(verdicts.len(), "budget", "budgets");
    let mut sheet = Sheet::default();
    sheet.heading(match failed.len() {
        0 => format!("gpumemprof check: {all} kept"),
        count => format!("gpumemprof check: {count} of {all} failed"),
    });
    sheet.warnings(failed.into_iter().map(complaint), usize::MAX);
    let headings = ["scope", "figure", "found", "budget", ""];
    sheet.table(&headings, verdicts.iter().map(row), usize::MAX);
    sheet
}

fn figure(verdict: &Verdict) -> &'static str {
    match verdict.figure {
        Figure::Peak => "peak",
        Figure::Net => "net",
        Figure::NetPerCall => "net per call",
    }
}

fn subject(verdict: &Verdict) -> String {
    verdict.scope.clone().unwrap_or_else(|| path_name(&[]))
}

fn magnitude(bytes: i128) -> u64 {
    u64::try_from(bytes.unsigned_abs()).unwrap_or(u64::MAX)
}

fn complaint(verdict: &Verdict) -> String {
    let line = verdict.line;
    if let Some(reason) = &verdict.reason {
        return format!("line {line}, {}: {reason}", subject(verdict));
    }
    let bytes = verdict.bytes.map_or(0, magnitude);
    let worst = verdict.worst_path.as_deref().map(path_name);
    format!(
        "line {line}, {}: {} in {} is {}, over the budget of {} by {}",
        worst.unwrap_or_else(|| subject(verdict)),
        figure(verdict),
        verdict.space,
        format_bytes(bytes),
        format_bytes(verdict.limit_bytes),
        format_bytes(bytes.saturating_sub(verdict.limit_bytes)),
    )
}

fn row(verdict: &Verdict) -> Row {
    let found = match verdict.bytes.zip(verdict.precision) {
        None => UNMEASURED.into(),
        Some((bytes, precision)) if verdict.figure == Figure::Peak => {
            sheet::peak(magnitude(bytes), precision)
        }
        Some((bytes, precision)) => {
            let is_rough = precision == Precision::Sampled;
            let about = if is_rough { "~" } else { "" };
            let sign = if bytes < 0 { "-" } else { "" };
            format!("{about}{sign}{}", format_bytes(magnitude(bytes)))
        }
    };
    let status = match verdict.status {
        Status::Kept => "ok",
        Status::Exceeded => "OVER",
        Status::Unmatched => "NO MATCH",
        Status::Unchecked => "UNCHECKED",
    };
    Row {
        name: subject(verdict),
        cells: vec![
            format!("{} {}", verdict.space, figure(verdict)),
            found,
            format_bytes(verdict.limit_bytes),
            status.into(),
        ],
        is_alarming: !is_kept(verdict),
    }
}
