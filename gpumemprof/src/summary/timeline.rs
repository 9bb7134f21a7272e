//! From slices and level logs to a timeline.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::base::{Order, clock, family};
use crate::meter::Holder;
use crate::meter::probes::Description;
use crate::record::timeline::{Band, LevelPoint, Levels, Slice, ThreadSlices, Timeline};
use crate::record::{RowPaths, Stack};
use crate::scope::{Registry, Row, Slices, node_of};

#[derive(Default)]
struct Paths(FxHashMap<Vec<String>, usize>);

impl Paths {
    fn index(&mut self, path: Vec<String>) -> usize {
        let next = self.0.len();
        *self.0.entry(path).or_insert(next)
    }
}

pub(super) fn gather(
    slices: &Slices,
    rows: &[Row],
    row_paths: &RowPaths<'_>,
    sources: &[Description],
    registry: &Registry,
    limits: &mut Vec<String>,
) -> Timeline {
    let (to_ns, mut paths) = (clock::to_ns(), Paths::default());
    let mut by_node: FxHashMap<u32, (usize, Option<&String>)> = FxHashMap::default();
    let mut by_thread: BTreeMap<u32, Vec<Slice>> = BTreeMap::new();
    for slice in &slices.kept {
        // The root, which has id 0, has no row.
        let Some(row) = rows.get((slice.node as usize).wrapping_sub(1)) else {
            continue;
        };
        let &mut (path, folded_name) = by_node.entry(slice.node).or_insert_with(|| {
            let path = row_paths.of(row.path.clone());
            let folded_name = row.path.last().filter(|name| Some(*name) != path.last());
            (paths.index(path), folded_name)
        });
        let name = slice
            .real_name
            .as_deref()
            .map(String::from)
            .or_else(|| folded_name.cloned());
        by_thread.entry(slice.thread).or_default().push(Slice {
            path,
            start_ns: to_ns(slice.start),
            end_ns: to_ns(slice.end),
            name,
            is_open: slice.is_open,
            is_poll: slice.is_poll,
        });
    }
    let threads = by_thread.into_iter().map(|(id, mut calls)| {
        // Inner calls were recorded first, and must come second where the times are equal.
        calls.reverse();
        calls.order_by_key(|slice| (slice.start_ns, Reverse(slice.end_ns)));
        ThreadSlices {
            id: id.into(),
            name: slices.thread_names.get(&id).cloned().unwrap_or_default(),
            slices: calls,
        }
    });
    let threads = threads.collect();

    let family_paths = super::evidence::family_paths(rows);
    let mut by_holder: FxHashMap<Option<u64>, usize> = FxHashMap::default();
    let mut path_of = |holder: Option<&Holder>| {
        *by_holder
            .entry(holder.map(|holder| holder.id))
            .or_insert_with(|| {
                let node = holder.and_then(|holder| node_of(holder, Some(registry.id)));
                let path = node.map_or_else(Vec::new, |node| node.path());
                let pattern: Vec<String> = path.iter().map(|name| family::pattern(name)).collect();
                paths.index(family_paths.get(&pattern).cloned().unwrap_or(pattern))
            })
    };
    let mut bands = FxHashMap::default();
    let logs = sources
        .iter()
        .filter_map(|source| Some((&source.summary.name, source.meters.first()?.logged_points())));
    let levels = logs.map(|(space, points)| {
        let points = points.iter().map(|point| {
            let (mut held, mut sites) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
            // The owners may have been read at a higher level.
            let share = (point.level as f64 / point.owners.level.max(1) as f64).min(1.0);
            let scaled = |bytes: u64| {
                if share < 1.0 {
                    (bytes as f64 * share) as u64
                } else {
                    bytes
                }
            };
            for (holder, bytes) in &point.owners.held {
                *held.entry(path_of(holder.as_deref())).or_default() += scaled(*bytes);
            }
            for ((holder, stack), bytes) in &point.owners.sites {
                let next = bands.len();
                let band = *bands
                    .entry((path_of(holder.as_deref()), *stack))
                    .or_insert(next);
                *sites.entry(band).or_default() += scaled(*bytes);
            }
            let bytes = point.level.max(0).unsigned_abs().max(held.values().sum());
            LevelPoint {
                ns: to_ns(point.ticks),
                bytes,
                held: held.into_iter().collect(),
                sites: sites.into_iter().collect(),
            }
        });
        Levels {
            space: space.clone(),
            points: points.collect(),
        }
    });
    let levels: Vec<Levels> = levels.filter(|levels| !levels.points.is_empty()).collect();
    let history = |source| super::block_history::gather(source, to_ns, &mut path_of, limits);
    let block_histories = sources.iter().filter_map(history).collect();

    let mut paths: Vec<_> = paths.0.into_iter().collect();
    paths.order_by_key(|(_, index)| *index);
    let mut bands: Vec<_> = bands.into_iter().collect();
    bands.order_by_key(|(_, index)| *index);
    let band = |((path, stack), _)| Band {
        path,
        stack: Stack::numbered(stack),
    };
    let end_ns = to_ns(clock::now());
    Timeline {
        end_ns,
        is_thinned: slices.shortest > 0,
        paths: paths.into_iter().map(|(path, _)| path).collect(),
        threads,
        levels,
        sites: bands.into_iter().map(band).collect(),
        block_histories,
    }
}
