//! Gathering one profiler's rows from all threads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpumemprof_cpu::Flow;

use super::names::Node;
use super::registry::Registry;
use super::slices::{Slice, Slices};
use super::stack::{Role, Stack, flows_with_inner};
use super::stats::{Stats, slot};
use super::threads;
use crate::probe::meters;
use crate::probe::poll::Edge;

/// One node's calls on all threads.
pub(crate) struct Row {
    pub path: Vec<String>,
    pub finished: Stats,
    pub open: Stats,
    /// What its family holds directly, by meter.
    pub held: Vec<i64>,
}

/// A profiler's rows at one moment, parents first.
pub(crate) struct Snapshot {
    pub rows: Vec<Row>,
    pub limits: Vec<String>,
    pub slices: Option<Slices>,
}

impl Snapshot {
    /// Call it untracked.
    pub fn take(registry: &Arc<Registry>, edge: &Edge) -> Self {
        let (mut finished, mut open) = (Vec::new(), Vec::new());
        let mut threads = threads::all();
        let mut on_threads = Vec::new();
        // Taken first, or slices that a thread hands over meanwhile would be seen twice. Those are
        // missed instead, until the next summary.
        let mut slices = registry
            .has_timeline()
            .then(|| registry.common.lock().slices.clone());
        threads.each_with_thread(|stack, thread| {
            if let Some(book) = stack.books.position(registry) {
                stack.books.0[book].add_to(&mut finished);
                add_open_calls(stack, book, edge, &mut open);
                on_threads.extend(slices.is_some().then(|| (thread, slices_on(stack, book))));
            }
        });
        let common = registry.common.lock();
        for (node, stats) in common.ended.iter().enumerate() {
            slot(&mut finished, node).merge(stats);
        }
        let held = |node: &Arc<Node>| {
            meters::all()
                .map(|meter| node.holding.bytes(meter.index))
                .collect()
        };
        let nodes: Vec<(Arc<Node>, Vec<i64>)> = common
            .names
            .nodes()
            .skip(1)
            .map(|node| (node.clone(), held(node)))
            .collect();
        drop((common, threads));
        for (thread, latest) in on_threads {
            slices.get_or_insert_default().add(latest, || thread.name());
        }

        let rows = nodes.into_iter().map(|(node, held)| {
            let mut open: Stats = std::mem::take(slot(&mut open, node.id));
            open.calls += node.open_tasks.load(Relaxed).max(0).unsigned_abs();
            Row {
                path: node.path(),
                held,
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
fn slices_on(stack: &Stack, book: usize) -> Vec<Slice> {
    let (open, now) = (
        stack
            .open_frames()
            .iter()
            .rev()
            .filter(|frame| frame.place.book == book),
        crate::probe::clock::now(),
    );
    let book = &stack.books.0[book];
    book.slices
        .iter()
        .cloned()
        .chain(open.filter_map(|frame| frame.slice(book, stack.number, now, true)))
        .collect()
}

fn add_open_calls(stack: &mut Stack, book: usize, edge: &Edge, sums: &mut Vec<Stats>) {
    let mut latest: Vec<Flow> = Vec::new();
    let mut unshared = stack.unshared.clone();
    for (meter, tally) in [
        Some(&meters::HEAP).zip(stack.tally),
        crate::probe::native::meter().zip(stack.native_tally),
    ]
    .into_iter()
    .flatten()
    {
        *slot(&mut latest, meter.index) = tally.since_cut();
        slot(&mut unshared, meter.index).extend(&latest[meter.index]);
    }

    let frames = &mut stack.frames[..stack.depth];
    let inner = flows_with_inner(frames, latest.clone());
    let strays = stack.strays.iter_mut().map(|stray| (stray, latest.clone()));
    let mut is_suspended = false;
    for (frame, inner) in strays.chain(frames.iter_mut().rev().zip(inner)) {
        is_suspended |= frame.role == Role::Attachment;
        if frame.role == Role::Attachment || frame.place.book != book {
            continue;
        }
        let pending: &[Flow] = match frame.call.shared {
            Some(_) if is_suspended => &[],
            Some(_) => &unshared,
            None => &inner,
        };
        let stats = slot(sums, stack.books.node(frame.place).id);
        stats.calls += u64::from(frame.role == Role::Call);
        frame.call.peek(
            edge,
            |meter| pending.get(meter).copied().unwrap_or_default(),
            stats,
        );
    }
}
