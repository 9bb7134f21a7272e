//! Figures that add up, by path: what a flame graph may show. A scope's peak is not one of them.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::base::Order;
use crate::record::{Frame, Holder, Memory, Moment, Precision, Profile, Site, SpaceSummary};
use crate::report::page::printable;
use crate::report::sites::label::NO_STACK;

const OUTSIDE: &str = "(outside any scope)";
const SMALL_BLOCKS: &str = "(small blocks)";

/// Printable frames from the outermost, scopes first, and the amount that is the innermost one's own.
pub type Stack = (Vec<Frame>, u64);

/// The spaces whose bytes have owners: the main one first, and then the highest.
pub fn exact_spaces(profile: &Profile) -> Vec<&SpaceSummary> {
    let mut spaces: Vec<_> = profile.spaces.iter().collect();
    spaces.retain(|space| space.precision == Precision::Exact);
    spaces.order_by_key(|space| {
        let is_main = profile.peak_space.as_ref() == Some(&space.name);
        Reverse((is_main, space.peak_bytes))
    });
    spaces
}

fn frames(path: &[String]) -> Vec<String> {
    let frame = |name: &String| match name.as_str() {
        "" => "(unnamed)".into(),
        name => printable(name),
    };
    match path {
        [] => vec![OUTSIDE.into()],
        path => path.iter().map(frame).collect(),
    }
}

pub fn scope_frames(path: &[String]) -> Vec<Frame> {
    frames(path).iter().map(|name| Frame::of(name)).collect()
}

/// The scopes and then the functions, from the outermost.
pub fn site_frames(path: &[String], stack: &crate::record::Stack) -> Vec<Frame> {
    let printed = |frame: &Frame| Frame {
        function: printable(&frame.function).into(),
        file: frame.file.as_deref().map(|file| printable(file).into()),
        line: frame.line,
    };
    let mut frames = if path.is_empty() {
        Vec::new()
    } else {
        scope_frames(path)
    };
    frames.extend(stack.frames().iter().rev().map(printed));
    if frames.is_empty() {
        frames.push(Frame::of(NO_STACK));
    }
    frames
}

/// One figure of each site.
pub fn of_sites(sites: &[Site], figure: impl Fn(&Site) -> u64) -> Vec<Stack> {
    let counted = sites.iter().filter(|site| figure(site) > 0);
    counted
        .map(|site| (site_frames(&site.path, &site.stack), figure(site)))
        .collect()
}

/// By site, or where there are none by holder.
pub fn held(profile: &Profile, space: &str, sites: &[Site], moment: Moment) -> Vec<Stack> {
    if !sites.is_empty() {
        return of_sites(sites, |site| site.held(moment).bytes);
    }
    let holders = if moment == Moment::Peak {
        &profile.at_peak
    } else {
        &profile.alive
    };
    of_holders(holders, space, |holder| holder.bytes)
}

/// By site, or where there are none by holder, which does not count small blocks.
pub fn alive_blocks(profile: &Profile, space: &str, sites: &[Site]) -> Vec<Stack> {
    match sites {
        [] => of_holders(&profile.alive, space, |holder| holder.blocks.unwrap_or(0)),
        _ => of_sites(sites, |site| site.alive_blocks),
    }
}

fn of_holders(holders: &[Holder], space: &str, figure: fn(&Holder) -> u64) -> Vec<Stack> {
    holders
        .iter()
        .filter(|holder| holder.space == space && figure(holder) > 0)
        .map(|holder| match &holder.path {
            Some(path) => (scope_frames(path), figure(holder)),
            None => (vec![Frame::of(SMALL_BLOCKS)], figure(holder)),
        })
        .collect()
}

/// A figure of all that was ever allocated, as each kind of record has it.
pub struct Total(
    fn(&SpaceSummary) -> Option<u64>,
    fn(&Memory) -> Option<u64>,
    fn(&Site) -> u64,
);

pub const BYTES: Total = Total(
    |it| it.allocated_bytes,
    |it| it.allocated_bytes,
    |it| it.allocated_bytes,
);
pub const BLOCKS: Total = Total(
    |it| it.allocations,
    |it| it.allocations,
    |it| it.allocations,
);

/// Each scope's exact total without its children's, split among its sites as far as they account for it.
pub fn allocated(
    profile: &Profile,
    space: &SpaceSummary,
    sites: &[Site],
    total: &Total,
) -> Vec<Stack> {
    let Total(of_space, of_scope, of_site) = total;
    let mut scopes = own(profile, &space.name, *of_scope);
    let outside = scopes
        .iter()
        .fold(of_space(space).unwrap_or(0), |rest, (_, own)| {
            rest.saturating_sub(*own)
        });
    scopes.extend((!sites.is_empty()).then_some((&[][..], outside)));
    let mut by_path: FxHashMap<&[String], Vec<&Site>> = FxHashMap::default();
    for site in sites.iter().filter(|site| of_site(site) > 0) {
        by_path.entry(&site.path).or_default().push(site);
    }
    let mut stacks = Vec::new();
    for (path, own) in scopes {
        let sites = by_path.remove(path).unwrap_or_default();
        let mut rest = own;
        // Exact sites first, so that only estimates give way where they overshoot.
        for is_estimated in [false, true] {
            let sites = sites.iter().filter(|site| site.estimated == is_estimated);
            let sum: u128 = sites.clone().map(|site| u128::from(of_site(site))).sum();
            let room = u128::from(rest);
            for site in sites {
                let share = (u128::from(of_site(site)) * room / sum.max(room)) as u64;
                rest -= share;
                stacks.push((site_frames(&site.path, &site.stack), share));
            }
        }
        stacks.push((scope_frames(path), rest));
    }
    stacks.retain(|(_, amount)| *amount > 0);
    stacks
}

/// Each row's `total` without its children's.
fn own<'a>(
    profile: &'a Profile,
    space: &str,
    total: fn(&Memory) -> Option<u64>,
) -> Vec<(&'a [String], u64)> {
    let rows = profile.scopes.iter();
    let totals: Vec<(&[String], u64)> = rows
        .filter_map(|row| Some((&row.path[..], total(&row.memory_so_far(space)?)?)))
        .collect();
    let mut own: FxHashMap<&[String], u64> = totals.iter().copied().collect();
    for (path, total) in &totals {
        // A row between the two may lack the figure, as an async call does while it waits.
        let mut outer = (1..path.len()).rev().map(|depth| &path[..depth]);
        if let Some(nearest) = outer.find(|outer| own.contains_key(outer)) {
            own.entry(nearest)
                .and_modify(|rest| *rest = rest.saturating_sub(*total));
        }
    }
    totals.iter().map(|&(path, _)| (path, own[path])).collect()
}

/// Folded stacks of who held the peak. Flame graphs add up all lines, so a file has one space.
pub fn folded(profile: &Profile) -> Vec<u8> {
    let mut text = String::new();
    if let Some(space) = exact_spaces(profile).first() {
        let root = folded_frame(&format!("peak of {}", printable(&space.name)));
        let sites = profile.sites.of(&space.name);
        for (frames, bytes) in held(profile, &space.name, &sites, Moment::Peak) {
            let frames: Vec<_> = frames
                .iter()
                .map(|frame| folded_frame(&frame.function))
                .collect();
            text += &format!("{root};{} {bytes}\n", frames.join(";"));
        }
    }
    text.into()
}

/// The format has no escapes, so what it would act on is replaced by a look-alike.
fn folded_frame(name: &str) -> String {
    let name = name.replace(';', "；");
    // Readers take `batch 12 4096` for two counts of `batch`, and trim a trailing space.
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    match stem.strip_suffix(char::is_whitespace) {
        Some(start) => format!("{start}␣{}", &name[stem.len()..]),
        None => name,
    }
}
