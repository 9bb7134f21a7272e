//! Gathering one profiler's rows from all threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::names::Node;
use super::registry::Registry;
use super::slices::{Slice, Slices};
use super::stack::{Role, Stack, flows_with_inner};
use super::stats::{Stats, slot};
use super::threads;
use crate::base::Flow;
use crate::base::reserve;
use crate::meter::meters;
use crate::meter::probes::Edge;

/// One node's calls on all threads.
pub(crate) struct Row {
    pub path: Vec<String>,
    pub finished: Stats,
    pub open: Stats,
    pub cancelled_calls: u64,
}

/// A profiler's rows at one moment, parents first.
pub(crate) struct Snapshot {
    pub rows: Vec<Row>,
    pub limits: Vec<String>,
    pub slices: Option<Slices>,
}

impl Snapshot {
    fn without_rows() -> Self {
        Self {
            rows: Vec::new(),
            limits: vec!["There was no memory to gather the scopes.".into()],
            slices: None,
        }
    }

    /// Call it as internal work.
    pub fn take(registry: &Arc<Registry>, edge: &Edge) -> Self {
        let (mut finished, mut open) = (Vec::new(), Vec::new());
        let mut threads = threads::all();
        // Threads add rows until each is visited, so it is asked again at every step.
        let mut granted_bytes = 0;
        let mut has_room = |bytes: usize| {
            let has_room = bytes <= granted_bytes || reserve::has_room_for(bytes);
            granted_bytes = granted_bytes.max(if has_room { bytes } else { 0 });
            has_room
        };
        let needed_bytes = || registry.common.lock().names.summary_bytes;
        if !has_room(needed_bytes()) {
            return Self::without_rows();
        }
        let mut is_whole = true;
        let mut on_threads = Vec::new();
        // Taken first, or slices that a thread hands over meanwhile would be seen twice. Those are
        // missed instead, until the next summary.
        let mut slices = registry
            .has_timeline()
            .then(|| registry.common.lock().slices.clone());
        threads.each_with_thread(|stack, thread| {
            is_whole &= has_room(needed_bytes());
            if let Some(table) = stack.tables.position(registry).filter(|_| is_whole) {
                stack.tables.0[table].add_to(&mut finished);
                add_open_calls(stack, table, edge, &mut open);
                on_threads.extend(slices.is_some().then(|| (thread, slices_on(stack, table))));
            }
        });
        let common = registry.common.lock();
        if !is_whole || !has_room(common.names.summary_bytes) {
            return Self::without_rows();
        }
        for (node, stats) in common.ended.iter().enumerate() {
            slot(&mut finished, node).merge(stats);
        }
        let nodes: Vec<Arc<Node>> = common.names.nodes().skip(1).cloned().collect();
        drop((common, threads));
        for (thread, latest) in on_threads {
            slices.get_or_insert_default().add(latest, || thread.name());
        }

        let rows = nodes.into_iter().map(|node| {
            let mut open: Stats = std::mem::take(slot(&mut open, node.id));
            open.calls += node.open_tasks.load(Relaxed).max(0).unsigned_abs();
            Row {
                path: node.path(),
                cancelled_calls: node.cancelled_tasks.load(Relaxed),
                finished: std::mem::take(slot(&mut finished, node.id)),
                open,
            }
        });
        Self {
            rows: rows.collect(),
            limits: registry.reached.describe(),
            slices,
        }
    }
}

/// The slices that a thread has not handed over, and those of its open calls.
fn slices_on(stack: &Stack, table: usize) -> Vec<Slice> {
    let (open, now) = (
        stack
            .open_frames()
            .iter()
            .rev()
            .filter(|frame| frame.place.table == table),
        crate::base::clock::now(),
    );
    let table = &stack.tables.0[table];
    table
        .slices
        .iter()
        .cloned()
        .chain(open.filter_map(|frame| frame.slice(table, stack.number, now, true)))
        .collect()
}

fn add_open_calls(stack: &mut Stack, table: usize, edge: &Edge, sums: &mut Vec<Stats>) {
    let mut latest: Vec<Flow> = Vec::new();
    let mut unshared = stack.unshared.clone();
    for (meter, tally) in [
        Some(&meters::HEAP).zip(stack.tally),
        meters::of_tally(crate::base::TallyKind::Native).zip(stack.native_tally),
    ]
    .into_iter()
    .flatten()
    {
        *slot(&mut latest, meter.index) = tally.since_cut();
        slot(&mut unshared, meter.index).extend(&latest[meter.index]);
    }

    let frames = &mut stack.frames[..stack.depth];
    let inner = flows_with_inner(frames, latest.clone());
    let orphans = stack
        .orphans
        .iter_mut()
        .map(|orphan| (orphan, latest.clone()));
    let mut is_suspended = false;
    for (frame, inner) in orphans.chain(frames.iter_mut().rev().zip(inner)) {
        is_suspended |= frame.role == Role::Attachment;
        if frame.role == Role::Attachment || frame.place.table != table {
            continue;
        }
        let pending: &[Flow] = match frame.call.shared {
            Some(_) if is_suspended => &[],
            Some(_) => &unshared,
            None => &inner,
        };
        let stats = slot(sums, stack.tables.node(frame.place).id);
        stats.calls += u64::from(frame.role == Role::Call);
        frame.call.peek(
            edge,
            |meter| pending.get(meter).copied().unwrap_or_default(),
            stats,
        );
    }
}
