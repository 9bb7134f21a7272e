//! Who keeps the memory, in a few sentences.

mod chains;

use std::fmt;

use self::chains::{Forest, Weight, is_plain};
use super::page::{Page, Style};
use super::sites::label::{self, Labels};
use crate::base::units::{format_bytes, format_count};
use crate::record::{Hold, Keeper, KeeperScan, Profile, Stack};

const MOST_NAMED: usize = 4;
const MOST_OUTER: usize = 2;
const LABEL_COLUMNS: usize = 84;
const NOTABLE_LOSS: u64 = 64 << 10;

const CAVEAT: &str = "(an estimate, from a scan for pointers: a stale pointer, a `Weak` or a number like an address \
                      makes a figure too low; a pointer that is disguised, or that only unmeasured C code has, makes memory seem lost)";

pub(crate) fn write(page: &mut Page<'_>, profile: &Profile) -> fmt::Result {
    let has_story = |space: &String| {
        profile.peak_space.as_ref() == Some(space)
            || profile.failures.iter().any(|it| it.space == *space)
            || (profile.findings.iter()).any(|it| it.space == *space && it.kind == "growth")
    };
    let scans = profile.keeper_scans.iter();
    let shown: Vec<_> = scans
        .filter(|it| has_story(&it.space) || it.lost_bytes >= NOTABLE_LOSS)
        .collect();
    for scan in &shown {
        let forest = Forest {
            all: profile.keepers.as_deref().unwrap_or(&[]),
            space: &scan.space,
        };
        of_space(page, &forest, scan)?;
    }
    if shown.is_empty() {
        return Ok(());
    }
    page.paragraph(Style::Faint, "", CAVEAT)
}

fn of_space(page: &mut Page<'_>, forest: &Forest<'_>, scan: &KeeperScan) -> fmt::Result {
    let lost = (scan.lost_bytes >= NOTABLE_LOSS)
        .then(|| format!(", of which {} was lost", format_bytes(scan.lost_bytes)));
    page.heading(&format!(
        "Who keeps {}: scanned at {}{}",
        scan.space,
        format_bytes(scan.bytes),
        lost.unwrap_or_default()
    ))?;
    let outermost = || forest.within(None).map(|at| &forest.all[at]);
    let leaked = outermost().map(|it| it.growing_bytes).max().unwrap_or(0);
    let mut named = forest.notable(Weight::Leaked, leaked / 5);
    let mut rest = forest.notable(Weight::All, NOTABLE_LOSS.min(scan.bytes / 20));
    rest.retain(|&at| {
        let keeper = &forest.all[at];
        let is_lost = keeper.held_by == Hold::Nothing;
        (keeper.bytes >= scan.bytes / 20 || is_lost) && keeper.growing_bytes <= keeper.bytes / 2
    });
    rest.sort_by_key(|&at| forest.all[at].held_by != Hold::Nothing);
    rest.retain(|at| !named.contains(at));
    named.extend(rest);
    named
        .into_iter()
        .take(MOST_NAMED)
        .try_for_each(|at| chain(page, forest, at))
}

/// "the `Vec` grown at src/train.rs:41".
fn subject(keeper: &Keeper) -> String {
    let kind = keeper
        .container
        .map_or_else(|| "block".into(), |it| format!("`{it}`"));
    let what = match keeper.blocks {
        ..=1 => kind,
        count if keeper.container.is_some() => format!("{} {kind} blocks", format_count(count)),
        count => format!("{} blocks", format_count(count)),
    };
    let verb = if keeper.grown { "grown" } else { "made" };
    let place = label::place(&keeper.stack).map(|place| format!("at {place}"));
    let place = place.or_else(|| function(&keeper.stack));
    format!(
        "the {what} {verb} {}",
        place.as_deref().unwrap_or("with no stack")
    )
}

/// "in `forward`".
fn function(stack: &Stack) -> Option<String> {
    let name = Labels::default().innermost_own(stack)?;
    Some(format!("in `{name}`"))
}

fn chain(page: &mut Page<'_>, forest: &Forest<'_>, at: usize) -> fmt::Result {
    let keeper = &forest.all[at];
    let (size, s) = (
        format_bytes(keeper.bytes),
        if keeper.blocks > 1 { "" } else { "s" },
    );
    let kept = match function(&keeper.made_in) {
        _ if keeper.own_bytes > keeper.bytes / 2 => format!("hold{s} {size}"),
        Some(function) => format!("keep{s} {size} made {function}"),
        None => format!("keep{s} {size}"),
    };
    let leaks = keeper.growing_bytes > keeper.bytes / 2;
    let (style, lead) = match keeper.held_by {
        Hold::Nothing if keeper.cycle => (Style::Warning, "cycle: "),
        Hold::Nothing => (Style::Warning, "lost: "),
        _ if leaks => (Style::Warning, "growing: "),
        _ => (Style::Plain, ""),
    };
    page.paragraph(style, "- ", &format!("{lead}{} {kept}", subject(keeper)))?;
    let scope = (!keeper.path.is_empty()).then(|| keeper.path.join(" > "));
    let steps = Labels::default().steps(&keeper.path, &keeper.stack);
    let steps: Vec<_> = scope.into_iter().chain(steps).collect();
    page.paragraph(Style::Faint, "  in ", &label::fitted(&steps, LABEL_COLUMNS))?;

    let mut said = vec![label::place(&keeper.stack).or_else(|| function(&keeper.stack))];
    let mut is_news = |other: &&Keeper| {
        let place = label::place(&other.stack).or_else(|| function(&other.stack));
        !said.contains(&place) && {
            said.push(place);
            true
        }
    };
    let outer: Vec<usize> =
        std::iter::successors(forest.outer(at), |&it| forest.outer(it)).collect();
    for outer in outer
        .iter()
        .map(|&it| &forest.all[it])
        .filter(&mut is_news)
        .take(MOST_OUTER)
    {
        page.paragraph(Style::Plain, "  held by ", &subject(outer))?;
    }
    let holder = match forest.all[*outer.last().unwrap_or(&at)].held_by {
        Hold::Static => "held from a static",
        Hold::ThreadLocal => "held from a thread-local",
        Hold::Stack => "held from a thread's stack",
        Hold::Blocks => "held from more than one place",
        Hold::Unknown => "no pointer to it was found, but the scan may have missed one",
        Hold::Nothing if keeper.cycle => {
            "only a cycle refers to it: make one of its links a `Weak`"
        }
        Hold::Nothing => "nothing refers to it: look for `mem::forget`, `leak` or `into_raw`",
    };
    page.paragraph(Style::Plain, "  ", holder)?;
    let inner = forest.within(Some(at)).map(|it| &forest.all[it]);
    let inner = inner.filter(|it| it.bytes >= keeper.bytes / 5 && !is_plain(it));
    inner.filter(is_news).take(2).try_for_each(|inner| {
        let text = format!("{} through {}", format_bytes(inner.bytes), subject(inner));
        page.paragraph(Style::Plain, "  ", &text)
    })
}
