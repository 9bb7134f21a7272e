//! Sites as people read them.

pub(crate) mod label;
pub(crate) mod tree;

use std::collections::BTreeMap;
use std::fmt;

use self::tree::Leaf;
use super::family_path;
use super::page::{Page, Style};
use super::table::{self, Line};
use crate::base::units::format_bytes;
use crate::record::timeline::{LevelPoint, Timeline};
use crate::record::{Estimate, Moment, Site};

const LABEL_COLUMNS: usize = 72;
/// The page has so many colours, and a scope that is opened may keep one.
const MOST_BANDS: usize = 10;

pub(crate) fn leaves(sites: &[Site], moment: Moment) -> Vec<Leaf> {
    let holding = sites.iter().filter(|site| site.held(moment).bytes > 0);
    tree::leaves(holding.map(|site| (&site.path[..], &site.stack, site.held(moment))))
}

/// The error as a share, if it is enough to show in the size.
pub(crate) fn margin(held: Estimate) -> Option<String> {
    let percent = 100.0 * held.error_bytes as f64 / held.bytes.max(1) as f64;
    (percent >= 0.5).then(|| {
        if percent < 100.0 {
            format!("±{percent:.0}%")
        } else {
            "rough".into()
        }
    })
}

/// What is drawn before each row to show the rows that it is under.
pub(crate) fn branches(rows: &[tree::Row<'_>]) -> Vec<String> {
    let has_more = |at: usize, depth| {
        let mut later = rows[at + 1..].iter().take_while(|row| row.depth >= depth);
        later.any(|row| row.depth == depth)
    };
    let of_row = |(at, row): (usize, &tree::Row<'_>)| {
        let piece = |depth| match (depth == row.depth, has_more(at, depth)) {
            (true, true) => "├─ ",
            (true, false) => "└─ ",
            (false, true) => "│  ",
            (false, false) => "   ",
        };
        (1..=row.depth).map(piece).collect()
    };
    rows.iter().enumerate().map(of_row).collect()
}

/// The tree, with each row's size, its error and its share of `total_bytes`.
pub(super) fn write(
    page: &mut Page<'_>,
    leaves: &[Leaf],
    total_bytes: u64,
    most_rows: usize,
) -> fmt::Result {
    let rows = tree::rows(leaves, most_rows, 1);
    let has_margins = rows.iter().any(|row| margin(row.held).is_some());
    let line = |style, name: String, held: Estimate| {
        let share = held.bytes as f64 / total_bytes.max(1) as f64;
        let mut cells = vec![format_bytes(held.bytes), format!("{:.0}%", 100.0 * share)];
        cells.extend(has_margins.then(|| margin(held).unwrap_or_default()));
        Line {
            share: Some(share),
            ..Line::new(style, name, cells)
        }
    };
    let mut lines = Vec::new();
    for (row, indent) in rows.iter().zip(branches(&rows)) {
        let name = row.label(LABEL_COLUMNS.saturating_sub(3 * row.depth));
        let below = indent.replace("├─", "│ ").replace("└─", "  ");
        lines.push(Line {
            indent,
            ..line(Style::Plain, name, row.held)
        });
        if let Some(place) = row
            .place()
            .filter(|_| !row.is_open && row.held.bytes >= total_bytes / 20)
        {
            let start = place
                .char_indices()
                .nth_back(LABEL_COLUMNS)
                .map_or(0, |(at, _)| at);
            let place = format!("{}{}", if start > 0 { "…" } else { "" }, &place[start..]);
            lines.push(Line::new(
                Style::Faint,
                format!("{below}   mostly at {place}"),
                Vec::new(),
            ));
        }
    }
    let outermost = rows.iter().filter(|row| row.depth == 0);
    let rest = outermost.fold(total_bytes, |rest, row| rest.saturating_sub(row.held.bytes));
    if rest > total_bytes / 200 {
        lines.push(line(
            Style::Faint,
            "… the rest".into(),
            Estimate::exactly(rest),
        ));
    }
    table::write(page, &lines)?;
    let mut large = rows.iter().filter(|row| row.held.bytes >= total_bytes / 20);
    large
        .find_map(|row| label::unnamed_module(row.steps().last()?))
        .map_or(Ok(()), |module| {
            let why = format!(
                "({module} has no symbols for these: a build that is not stripped would name them)"
            );
            page.paragraph(Style::Faint, "", &why)
        })
}

/// The timeline with sites among its holders: a band's path is its scope's and then the steps to it.
pub(crate) fn with_bands(timeline: &Timeline) -> Timeline {
    let mut banded = timeline.clone();
    let mut indices: BTreeMap<Vec<String>, usize> =
        timeline.paths.iter().cloned().zip(0..).collect();
    for levels in &mut banded.levels {
        let mut highest = vec![0; timeline.sites.len()];
        for &(site, bytes) in levels.points.iter().flat_map(|point| &point.sites) {
            highest[site] = bytes.max(highest[site]);
        }
        let sites = timeline.sites.iter().zip(&highest);
        let leaves = tree::leaves(sites.map(|(band, &bytes)| {
            (
                &timeline.paths[band.path][..],
                &band.stack,
                Estimate::exactly(bytes),
            )
        }));
        let rows = tree::rows(&leaves, MOST_BANDS, 2);
        let mut band_of = |(leaf, band): (&Leaf, &crate::record::timeline::Band)| {
            let rows = rows
                .iter()
                .map(tree::Row::steps)
                .filter(|steps| leaf.steps.starts_with(steps));
            let steps = &rows
                .max_by_key(|steps| steps.len())
                .unwrap_or(&leaf.steps[..1])[usize::from(!leaf.path.is_empty())..];
            let path = [&timeline.paths[band.path][..], steps].concat();
            let next = banded.paths.len();
            *indices.entry(path).or_insert_with_key(|path| {
                banded.paths.push(path.clone());
                next
            })
        };
        let bands: Vec<usize> = leaves
            .iter()
            .zip(&timeline.sites)
            .map(&mut band_of)
            .collect();
        levels
            .points
            .iter_mut()
            .for_each(|point| split(point, timeline, &bands));
    }
    banded.sites.clear();
    banded.block_histories.clear();
    banded
}

/// Takes each site's bytes from its scope, and gives them to its band.
fn split(point: &mut LevelPoint, timeline: &Timeline, bands: &[usize]) {
    let mut held: BTreeMap<usize, u64> = point.held.iter().copied().collect();
    let mut small_bytes = held
        .values()
        .fold(point.bytes, |rest, bytes| rest.saturating_sub(*bytes));
    let mut given = Vec::new();
    for (site, bytes) in std::mem::take(&mut point.sites) {
        let of_scope = held.entry(timeline.sites[site].path).or_default();
        let large = bytes.min(*of_scope);
        let small = (bytes - large).min(small_bytes);
        (*of_scope, small_bytes) = (*of_scope - large, small_bytes - small);
        given.push((bands[site], large + small));
    }
    for (band, bytes) in given {
        let sum = held.entry(band).or_default();
        *sum = sum.saturating_add(bytes);
    }
    point.held = held.into_iter().filter(|(_, bytes)| *bytes > 0).collect();
}

/// What each site held at the peak, by its scope's family and its label.
#[cfg(feature = "cli")]
pub(crate) fn at_peak_by_label(sites: &[Site]) -> BTreeMap<String, Estimate> {
    let (mut labels, mut by_label) = (label::Labels::default(), BTreeMap::<_, Estimate>::new());
    for site in sites.iter().filter(|site| site.at_peak_bytes > 0) {
        let sum = by_label
            .entry(labels.line(&family_path(&site.path), &site.stack))
            .or_default();
        *sum = sum.plus(site.held(Moment::Peak));
    }
    by_label
}
