//! Scopes as the owners of blocks.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use gpumemprof_cpu::Lock;
use rustc_hash::FxHashMap;

use super::names::Node;
use super::registry::Registry;
use super::stack::{Role, Stack};
use super::stats::slot;
use crate::probe::board::{Board, NameRef};
use crate::probe::ledger::Owner;

/// The live blocks that were allocated directly in a scope, or in any whose path differs from its
/// only in digits, by meter.
#[derive(Default)]
pub(crate) struct Holding {
    /// Each changes only under its meter's lock.
    first: [AtomicI64; 6],
    later: Lock<Vec<i64>>,
}

impl Holding {
    pub fn bytes(&self, meter: usize) -> i64 {
        match self.first.get(meter) {
            Some(held) => held.load(Relaxed),
            None => self.later.lock().get(meter).copied().unwrap_or(0),
        }
    }
}

impl Owner for Node {
    fn held(&self, meter: usize, bytes: i64) {
        if let Some(held) = self.holding.first.get(meter) {
            return held.store(held.load(Relaxed).wrapping_add(bytes), Relaxed);
        }
        let mut later = self.holding.later.lock();
        let held = slot(&mut later, meter);
        *held = held.wrapping_add(bytes);
    }

    fn family(&self) -> usize {
        Arc::as_ptr(&self.holding).addr()
    }

    /// A capture is the global profiler's.
    fn name_on(&self, board: Board) -> NameRef {
        if self.profiler == Registry::global().id {
            self.on_board(board)
        } else {
            NameRef::ROOT
        }
    }
}

/// The innermost open scope of each of several profilers, the innermost of all first.
struct Several(Vec<Arc<Node>>);

impl Owner for Several {
    fn held(&self, meter: usize, bytes: i64) {
        self.0.iter().for_each(|node| node.held(meter, bytes));
    }

    fn family(&self) -> usize {
        self.0.iter().fold(0, |mixed: usize, node| {
            mixed.rotate_left(17) ^ node.family()
        })
    }

    fn name_on(&self, board: Board) -> NameRef {
        self.0
            .iter()
            .map(|node| node.name_on(board))
            .find(|name| *name != NameRef::ROOT)
            .unwrap_or(NameRef::ROOT)
    }
}

/// What a thread remembers of owners that took a search to find.
#[derive(Default)]
pub(super) struct KnownOwners {
    /// That of the frame with this id.
    latest: Option<(u64, Arc<dyn Owner>)>,
    /// By the addresses of their nodes. Otherwise every call would be a holder of its own.
    several: FxHashMap<Vec<usize>, Arc<Several>>,
}

impl KnownOwners {
    const MOST: usize = 1024;

    fn of(&mut self, nodes: Vec<Arc<Node>>) -> Arc<dyn Owner> {
        if let [only] = &nodes[..] {
            return only.clone();
        }
        if self.several.len() >= Self::MOST {
            self.several.clear();
        }
        let addresses = nodes.iter().map(|node| Arc::as_ptr(node).addr()).collect();
        self.several
            .entry(addresses)
            .or_insert_with(|| Arc::new(Several(nodes)))
            .clone()
    }
}

/// The owner's scope in the profiler with this id, or without one the innermost.
pub(crate) fn node_of(owner: &Arc<dyn Owner>, profiler: Option<u64>) -> Option<&Node> {
    let owner: &dyn Any = &**owner;
    let is_wanted = |node: &&Node| profiler.is_none_or(|profiler| node.profiler == profiler);
    match owner.downcast_ref::<Several>() {
        Some(several) => several.0.iter().map(|node| &**node).find(is_wanted),
        None => owner.downcast_ref().filter(is_wanted),
    }
}

impl Stack {
    /// Who owns a block that this thread allocates now.
    #[inline]
    pub fn owner(&mut self) -> Option<Arc<dyn Owner>> {
        let top = self.open_frames().last()?;
        let (id, place) = (top.id, top.place);
        if self.books.0.len() == 1 && !self.is_sharing() {
            return Some(self.books.node(place).clone());
        }
        if self
            .owners
            .latest
            .as_ref()
            .is_none_or(|(frame, _)| *frame != id)
        {
            let owner = self.owners.of(self.innermost_of_each_profiler());
            self.owners.latest = Some((id, owner));
        }
        self.owners.latest.as_ref().map(|(_, owner)| owner.clone())
    }

    fn innermost_of_each_profiler(&self) -> Vec<Arc<Node>> {
        let mut nodes: Vec<Arc<Node>> = Vec::new();
        let mut add = |node: &Arc<Node>| {
            if nodes.iter().all(|inner| inner.profiler != node.profiler) {
                nodes.push(node.clone());
            }
        };
        for frame in self.open_frames().iter().rev() {
            add(self.books.node(frame.place));
            if frame.role == Role::Attachment {
                frame
                    .call
                    .shared
                    .iter()
                    .flat_map(|shared| shared.chain())
                    .for_each(|call| add(&call.node));
                break;
            }
        }
        nodes
    }
}
