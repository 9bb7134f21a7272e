//! The keepers of one space that are worth naming, in words.

use serde::Serialize;

use super::chains::{Forest, Weight, is_plain};
use crate::base::Order;
use crate::base::units::{format_bytes, format_count};
use crate::record::{Hold, Keeper, KeeperScan, Stack};
use crate::report::sites::label::{self, Labels};

const MOST_NAMED: usize = 4;
const MOST_OUTER: usize = 2;
const MOST_INNER: usize = 2;
pub(super) const NOTABLE_LOSS: u64 = 64 << 10;

/// One keeper, with what holds it and what it holds.
#[derive(Serialize)]
pub(crate) struct Chain {
    pub is_leak: bool,
    pub sentence: String,
    /// Its scope, and the calls within that.
    pub steps: Vec<String>,
    pub details: Vec<String>,
}

/// Those of a leak first, then what is lost, and then the largest.
pub(crate) fn chains(all: &[Keeper], scan: &KeeperScan) -> Vec<Chain> {
    let forest = &Forest {
        all,
        space: &scan.space,
    };
    let leaked = forest.within(None).map(|at| all[at].growing_bytes).max();
    let mut named = forest.notable(Weight::Leaked, leaked.unwrap_or(0) / 5);
    let mut rest = forest.notable(Weight::All, NOTABLE_LOSS.min(scan.bytes / 20));
    let is_lost = |at: usize| all[at].held_by == Hold::Nothing;
    rest.retain(|&at| {
        (all[at].bytes >= scan.bytes / 20 || is_lost(at))
            && !grows(&all[at])
            && !named.contains(&at)
    });
    rest.order_by_key(|&at| !is_lost(at));
    named.extend(rest);
    named.truncate(MOST_NAMED);
    named.into_iter().map(|at| chain(forest, at)).collect()
}

fn grows(keeper: &Keeper) -> bool {
    keeper.growing_bytes > keeper.bytes / 2
}

/// "the `Vec` grown at src/train.rs:41".
pub(crate) fn subject(keeper: &Keeper) -> String {
    let count = format_count(keeper.blocks);
    let what = match (keeper.container, keeper.blocks) {
        (None, ..=1) => "block".into(),
        (None, _) => format!("{count} blocks"),
        (Some(container), ..=1) => format!("`{container}`"),
        (Some(container), _) => format!("{count} `{container}` blocks"),
    };
    let verb = if keeper.grown { "grown" } else { "made" };
    let place = place(keeper).unwrap_or_else(|| "with no stack".into());
    format!("the {what} {verb} {place}")
}

fn place(keeper: &Keeper) -> Option<String> {
    let line = label::place(&keeper.stack).map(|place| format!("at {place}"));
    line.or_else(|| function(&keeper.stack))
}

/// "in `forward`".
fn function(stack: &Stack) -> Option<String> {
    let name = Labels::default().innermost_own(stack)?;
    Some(format!("in `{name}`"))
}

fn chain(forest: &Forest<'_>, at: usize) -> Chain {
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
    let lead = match keeper.held_by {
        Hold::Nothing if keeper.cycle => "cycle: ",
        Hold::Nothing => "lost: ",
        _ if grows(keeper) => "growing: ",
        _ => "",
    };
    let scope = (!keeper.path.is_empty()).then(|| keeper.path.join(" > "));
    let steps = Labels::default().steps(&keeper.path, &keeper.stack);
    Chain {
        is_leak: !lead.is_empty(),
        sentence: format!("{lead}{} {kept}", subject(keeper)),
        steps: scope.into_iter().chain(steps).collect(),
        details: details(forest, at),
    }
}

/// The way up to a root and the next step down, each place once.
fn details(forest: &Forest<'_>, at: usize) -> Vec<String> {
    let (keeper, keeper_at) = (&forest.all[at], |at: usize| &forest.all[at]);
    let mut said = vec![place(keeper)];
    let mut is_news = |other: &&Keeper| {
        let is_news = !said.contains(&place(other));
        said.push(place(other));
        is_news
    };
    let outer = std::iter::successors(forest.outer(at), |&it| forest.outer(it)).map(keeper_at);
    let root = match outer.clone().last().unwrap_or(keeper).held_by {
        Hold::Static => "held from a static",
        Hold::ThreadLocal => "held from a thread-local",
        Hold::Stack => "held from a thread's stack",
        Hold::Blocks => "held from more than one place",
        Hold::Unknown => "no pointer to it was found, but the scan may have missed one",
        Hold::Nothing if keeper.cycle => {
            "only a cycle refers to it: make one of its links a `Weak`"
        }
        Hold::Nothing => {
            "nothing refers to it: look for `mem::forget`, `leak`, `into_raw` or a missing `free`"
        }
    };
    let holders = outer.filter(&mut is_news).take(MOST_OUTER);
    let mut lines: Vec<_> = holders
        .map(|it| format!("held by {}", subject(it)))
        .collect();
    lines.push(root.into());
    let inner = forest.within(Some(at)).map(keeper_at);
    let inner = inner.filter(|it| it.bytes >= keeper.bytes / 5 && !is_plain(it));
    let through = |it: &Keeper| format!("{} through {}", format_bytes(it.bytes), subject(it));
    lines.extend(inner.filter(is_news).take(MOST_INNER).map(through));
    lines
}
