//! The text report.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::page::{Page, Style, printable, shortened};
use super::scope_table::{ScopeTable, UNMEASURED};
use super::table::Line;
use super::{diagnosis, scope_table, table};
use crate::base::units::{MB, format_bytes, format_bytes_signed};
use crate::record::{Branch, Class, Finding, Precision, Profile, Reconciliation, SpaceSummary};
use crate::{Space, Summary};

const LEGEND: &str = "(peak: most that one call held. holds: allocated in it and alive now. net: allocated minus freed, churn: allocated, over all calls)";
const RSS_LEGEND: &str =
    "(how far the whole process rose while one call was open, which need not be that call's doing)";

const MOST_LINES: usize = 199;

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (profile, colour) = (self.profile(), f.alternate());
        let roots = &Branch::grow(&profile.scopes, &|members| {
            members > scope_table::MOST_MEMBERS_SHOWN
        });
        let mut ending = String::new();
        methods(&mut Page::new(&mut ending, colour), profile)?;
        let room = MOST_LINES.saturating_sub(ending.lines().count()).max(40);
        let mut text = String::new();
        for most_rows in [MOST_LINES, 120, 80, 50, 30, 15, 5] {
            text = Report {
                profile,
                roots,
                colour,
                most_rows,
            }
            .to_string();
            if text.lines().count() <= room {
                return write!(f, "{text}{ending}");
            }
        }
        text.lines()
            .take(room - 1)
            .try_for_each(|line| writeln!(f, "{line}"))?;
        write!(f, "… the rest is in the JSON and the page\n{ending}")
    }
}

/// The report above its methods, with no more than so many rows in each tree.
struct Report<'a> {
    profile: &'a Profile,
    roots: &'a [Branch],
    colour: bool,
    most_rows: usize,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (page, profile) = (&mut Page::new(f, self.colour), self.profile);
        headline(page, profile)?;
        main_space(profile).map_or(Ok(()), |space| super::roles::write(page, profile, space))?;
        unfinished(page, profile)?;
        diagnosis::failures(page, profile)?;
        findings(page, profile)?;
        super::keepers::write(page, profile)?;
        if let Some(survivors) = &profile.since_signal {
            page.gap()?;
            super::survivors::write(page, survivors, "the previous signal")?;
        }
        trees(page, self)?;
        for space in &profile.spaces {
            diagnosis::objects(page, space)?;
        }
        footprints(page, profile)?;
        for graph in &profile.graphs {
            super::graphs::write(page, graph)?;
        }
        for space in &profile.spaces {
            let all = space
                .reconciliation_at_peak
                .iter()
                .chain(&space.reconciliation);
            all.filter(|terms| is_worth_showing(space, terms))
                .try_for_each(|terms| reconciliation(page, space, terms))?;
        }
        Ok(())
    }
}

/// Any small program has a few megabytes of code and stacks beside its heap.
fn is_worth_showing(space: &SpaceSummary, terms: &Reconciliation) -> bool {
    let beside_heap = |process: i64| process.saturating_sub(terms.bytes("live").unwrap_or(0));
    !space.is(Space::RSS) || terms.bytes("process").map(beside_heap) >= Some(32 << 20)
}

fn main_space(profile: &Profile) -> Option<&SpaceSummary> {
    profile
        .spaces
        .iter()
        .find(|space| Some(&space.name) == profile.peak_space.as_ref())
}

fn peak(space: &SpaceSummary) -> Option<String> {
    let bound = if space.precision == Precision::Sampled {
        "at least "
    } else {
        ""
    };
    let bytes = space.peak_bytes?;
    let error = space
        .peak_error_bytes
        .filter(|&error| error >= MB && error > bytes / 20);
    let error = error.map(|error| {
        format!(
            " (up to {} with what threads had not yet reported)",
            format_bytes(bytes.saturating_add(error))
        )
    });
    Some(format!(
        "peak {bound}{}{}",
        format_bytes(bytes),
        error.unwrap_or_default()
    ))
}

fn headline(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    let named = |space: &SpaceSummary| Some(format!("{} in {}", peak(space)?, space.name));
    let main = main_space(profile);
    let mut text = main
        .and_then(named)
        .unwrap_or_else(|| "no peak was measured".into());
    // The main space alone would mislead beside one that is far larger.
    let main_bytes = main.and_then(|main| main.peak_bytes).unwrap_or(u64::MAX);
    let is_larger = |space: &&SpaceSummary| {
        let is_story = match space.class {
            Class::Resident => has_finding(profile, space),
            Class::Mapped => false,
            _ => true,
        };
        is_story && space.peak_bytes > Some(main_bytes.saturating_add(main_bytes.max(64 * MB)))
    };
    let larger = profile.spaces.iter().filter(is_larger);
    if let Some(larger) = larger.max_by_key(|space| space.peak_bytes).and_then(named) {
        text += &format!(", and {}", larger.trim_start_matches("peak "));
    }
    page.paragraph(Style::Strong, "", &format!("gpumemprof: {text}"))
}

fn has_finding(profile: &Profile, space: &SpaceSummary) -> bool {
    profile.findings.iter().any(|it| it.space == space.name)
}

fn unfinished(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    const MOST_THREADS: usize = 8;
    let Some(process) = profile
        .process
        .as_ref()
        .filter(|process| process.unfinished_at_unix_ns.is_some())
    else {
        return Ok(());
    };
    page.gap()?;
    let text = format!(
        "unfinished: the program was killed, or is still running. Levels, what is held and open scopes are from its last moment; the rest is from {} into the run.",
        crate::base::units::format_ns(process.elapsed_ns)
    );
    page.paragraph(Style::Warning, "! ", &text)?;
    for open in process.open_scopes.iter().take(MOST_THREADS) {
        page.paragraph(
            Style::Plain,
            "  in ",
            &crate::record::OpenScope::chain(open),
        )?;
    }
    match process.open_scopes.len() {
        0 => page.line(Style::Plain, "  no scope was open"),
        1..=MOST_THREADS => Ok(()),
        all => page.line(
            Style::Faint,
            &format!("  … and {} more threads", all - MOST_THREADS),
        ),
    }
}

fn findings(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    for finding in &profile.findings {
        page.gap()?;
        page.paragraph(
            Style::Warning,
            "! ",
            &format!("{}: {}", finding.kind, finding.message),
        )?;
        diagnosis::stack(page, "allocated by", &finding.stack)?;
        page.paragraph(Style::Plain, "  ", &finding.remedy)?;
    }
    Ok(())
}

/// The main space, and the others in which any scope did something.
fn spaces_with_trees(profile: &Profile) -> Vec<&SpaceSummary> {
    // RSS repeats the heap less exactly, unless the heap is not the story. Slack is no open scope's
    // doing, and with several threads at work nothing says whose a rise is.
    let is_unexplained = |it: &Finding| Space::RSS.is_named(&it.space) && it.kind != "slack";
    let has_slack = |it: &Finding| Space::RSS.is_named(&it.space) && it.kind == "slack";
    let threads = profile
        .threads
        .iter()
        .filter(|it| Space::HEAP.is_named(&it.space));
    let threads = threads.map(|it| it.running.saturating_add(it.ended));
    let rss_matters = !profile
        .space(Space::HEAP)
        .is_some_and(SpaceSummary::is_measured)
        || profile.findings.iter().any(is_unexplained)
            && !profile.findings.iter().any(has_slack)
            && threads.fold(0, u64::saturating_add) <= 1;
    let main = main_space(profile);
    let others = profile.spaces.iter().filter(|space| {
        main.is_none_or(|main| main.name != space.name)
            && (rss_matters || !space.is(Space::RSS))
            && profile
                .scopes
                .iter()
                .any(|row| scope_table::is_active(row, &space.name))
    });
    let spaces: Vec<_> = main.into_iter().chain(others).collect();
    if spaces.is_empty() {
        profile.spaces.iter().take(1).collect()
    } else {
        spaces
    }
}

fn trees(
    page: &mut Page<'_>,
    &Report {
        profile,
        roots,
        most_rows,
        ..
    }: &Report<'_>,
) -> fmt::Result {
    if profile.scopes.is_empty() {
        let main = main_space(profile);
        let others = profile.spaces.iter().filter(|space| {
            main.is_none_or(|main| main.name != space.name) && is_worth_detail(space, main)
        });
        for space in main.into_iter().chain(others) {
            diagnosis::holders(page, profile, space)?;
        }
        main.map_or(Ok(()), |space| diagnosis::threads(page, profile, space))?;
        if !profile.sites.0.is_empty() {
            return Ok(());
        }
        page.gap()?;
        return page.line(
            Style::Plain,
            "No scope was recorded. Name parts with #[profile_function] or profile_context!.",
        );
    }
    let with_trees = spaces_with_trees(profile);
    for (at, &space) in with_trees.iter().enumerate() {
        let size = |label: &str, bytes: Option<u64>| {
            bytes.map(|bytes| format!("{label} {}", format_bytes(bytes)))
        };
        let facts = [
            space.device_name.clone(),
            Some(space.precision.to_string()),
            peak(space),
            size("now", space.live_bytes),
            size("capacity", space.capacity_bytes),
            space
                .within
                .as_ref()
                .map(|outer| format!("part of {outer}")),
        ];
        page.heading(&format!(
            "{}: {}",
            space.name,
            facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        ))?;
        let (lines, error_bytes) = ScopeTable::lines(profile, space, roots, at > 0, most_rows);
        table::write(page, &lines)?;
        if space.is(Space::RSS) {
            page.paragraph(Style::Faint, "", RSS_LEGEND)?;
        } else if at == 0 {
            page.paragraph(Style::Faint, "", LEGEND)?;
        }
        if error_bytes > 0 {
            let error = format_bytes(error_bytes);
            let text = format!("(~: small blocks are estimated from a sample, within {error})");
            page.paragraph(Style::Faint, "", &text)?;
        }
        // Beside a GPU, the heap's details are seldom the question.
        if at == 0 || space.peak_bytes >= Some(16 << 20) {
            super::inverse::write(page, profile, roots, space)?;
            diagnosis::holders(page, profile, space)?;
            diagnosis::threads(page, profile, space)?;
        }
        diagnosis::fits(page, profile, space)?;
    }
    for space in profile
        .spaces
        .iter()
        .filter(|space| !with_trees.contains(space))
    {
        if is_worth_detail(space, main_space(profile)) {
            diagnosis::holders(page, profile, space)?;
        }
    }
    Ok(())
}

fn is_worth_detail(space: &SpaceSummary, main: Option<&SpaceSummary>) -> bool {
    let tenth = main.and_then(|main| main.peak_bytes).unwrap_or(0) / 10;
    space.peak_bytes >= Some(tenth.clamp(MB, 16 * MB))
}

fn footprints(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    for footprint in &profile.footprints {
        page.heading(&format!("Footprint of {}", footprint.name))?;
        for line in footprint.down_to(2).to_string().lines() {
            page.line(Style::Plain, line)?;
        }
    }
    Ok(())
}

fn reconciliation(
    page: &mut Page<'_>,
    space: &SpaceSummary,
    reconciliation: &Reconciliation,
) -> fmt::Result {
    page.heading(&format!(
        "Where {} goes, {}",
        space.name, reconciliation.moment
    ))?;
    let lines = reconciliation.terms.iter().enumerate().map(|(at, term)| {
        let sign = if term.is_sum {
            "="
        } else if at > 0 {
            "+"
        } else {
            " "
        };
        let size = term
            .bytes
            .map_or_else(|| UNMEASURED.into(), format_bytes_signed);
        Line::new(
            if term.is_sum {
                Style::Strong
            } else {
                Style::Plain
            },
            format!("{sign} {}", printable(&term.label)),
            vec![size],
        )
    });
    table::write(page, &lines.collect::<Vec<_>>())?;
    let mut reasons: Vec<&str> = Vec::new();
    for reason in reconciliation
        .terms
        .iter()
        .filter_map(|term| term.reason.as_deref())
    {
        if !reasons.contains(&reason) {
            reasons.push(reason);
            page.paragraph(Style::Faint, "  – ", reason)?;
        }
    }
    Ok(())
}

fn methods(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    page.heading("How it was measured")?;
    let names: Vec<String> = profile
        .spaces
        .iter()
        .map(|space| shortened(&printable(&space.name), 20))
        .collect();
    let widest = names.iter().map(|name| name.width()).max().unwrap_or(0);
    for (space, name) in profile.spaces.iter().zip(&names) {
        let lead = format!(
            "{name}{}  {:<11}  ",
            " ".repeat(widest - name.width()),
            space.precision
        );
        let bound = (space.precision == Precision::Sampled).then_some("peaks are lower bounds");
        let parts = [
            space.method.as_deref(),
            bound,
            space.reason.as_deref(),
            space.remedy.as_deref(),
        ];
        page.paragraph(
            Style::Plain,
            &lead,
            &parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
        )?;
    }
    profile
        .limits
        .iter()
        .try_for_each(|limit| page.paragraph(Style::Warning, "limit: ", limit))
}
