//! The table of stacks: a tree of frames that only grows, up to a limit.

use hashbrown::HashTable;

use super::{Walk, mix, unwinder};
use crate::base::{Lock, fork, reserve};
use crate::meter::live::{self, LiveSection};
use crate::record::stack::{
    INNER_LOST, Location, MAX_MODULES, MAX_NODES, Module, Node, StackId, StackTable,
};

/// The rest is kept for large blocks, which matter most.
const MOST_NODES_FOR_SAMPLES: usize = MAX_NODES / 4 * 3;

static TABLE: Lock<Table> = Lock::new(Table::new());

fork::keep!(Lists, TABLE);

struct Table {
    /// A stack's number is one more than its place.
    nodes: Vec<Node>,
    by_node: HashTable<StackId>,
    modules: Vec<Module>,
    has_overflowed: bool,
}

impl Table {
    const fn new() -> Self {
        Self {
            nodes: Vec::new(),
            by_node: HashTable::new(),
            modules: Vec::new(),
            has_overflowed: false,
        }
    }

    fn find_or_add(&mut self, node: Node, most_nodes: usize) -> Option<StackId> {
        let (nodes, hash) = (&mut self.nodes, |node: Node| mix(node.0, 0));
        let known = self
            .by_node
            .find(hash(node), |&id| nodes[id as usize - 1] == node);
        if let Some(&id) = known {
            return Some(id);
        }
        (nodes.len() + 1 < most_nodes && !reserve::is_low()).then_some(())?;
        nodes.try_reserve(1).ok()?;
        let rehash = |&id: &StackId| hash(nodes[id as usize - 1]);
        self.by_node.try_reserve(1, rehash).ok()?;
        let id = nodes.len() as StackId + 1;
        self.by_node.insert_unique(hash(node), id, rehash);
        nodes.push(node);
        live::get().inspect(|section| section.set_node(id, node));
        Some(id)
    }

    fn intern(&mut self, outermost_first: impl Iterator<Item = Location>, most: usize) -> StackId {
        let mut stack = 0;
        for location in outermost_first {
            let Some(inner) = self.find_or_add(Node::new(stack, location), most) else {
                self.has_overflowed = true;
                return stack | INNER_LOST;
            };
            stack = inner;
        }
        stack
    }
}

pub(super) fn intern(walk: &Walk<'_>, is_large: bool) -> StackId {
    // First, since the loader must not be asked under the table's lock.
    let locations = unwinder::locate(walk.addresses);
    let cut = (!walk.is_whole).then_some(Location::CUT);
    let most = if is_large {
        MAX_NODES
    } else {
        MOST_NODES_FOR_SAMPLES
    };
    let outermost_first = cut.into_iter().chain(locations.iter().rev().copied());
    TABLE.lock().intern(outermost_first, most)
}

/// The module's number. A library that is loaded again has the one that it had.
pub(super) fn number_of(module: Module) -> usize {
    let mut table = TABLE.lock();
    let known = table.modules.iter().position(|known| *known == module);
    known.unwrap_or_else(|| {
        let number = table.modules.len();
        if number < MAX_MODULES - 1 {
            live::get().inspect(|section| section.set_module(number, &module));
            table.modules.push(module);
        } else {
            table.has_overflowed = true;
        }
        number
    })
}

pub(super) fn has_overflowed() -> bool {
    TABLE.lock().has_overflowed
}

/// The part of the table that these stacks need. Call it as internal work.
pub(crate) fn copy_of(stacks: impl IntoIterator<Item = StackId>) -> StackTable {
    let mut copy = StackTable::default();
    for stack in stacks {
        // Taken for each, so that no thread waits for long.
        let (table, mut id) = (TABLE.lock(), stack & !INNER_LOST);
        while let Some(&node) = table.nodes.get((id as usize).wrapping_sub(1))
            && copy.nodes.insert(id, node).is_none()
        {
            id = node.caller();
        }
    }
    copy.modules.clone_from(&TABLE.lock().modules);
    copy
}

/// Shows what is older than the live section.
pub(crate) fn show_in(section: LiveSection) {
    let table = TABLE.lock();
    for (number, module) in table.modules.iter().enumerate() {
        section.set_module(number, module);
    }
    for (id, &node) in (1..).zip(&table.nodes) {
        section.set_node(id, node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stacks_share_their_outer_frames_and_a_full_table_keeps_those() {
        let mut table = Table::new();
        let mut intern = |offsets: &[u64], most| {
            table.intern(offsets.iter().map(|&offset| Location::new(0, offset)), most)
        };
        let (outer, first) = (intern(&[1, 2], 6), intern(&[1, 2, 3], 6));
        assert_eq!([intern(&[1, 2, 4], 6), intern(&[1, 2, 3], 6)], [4, first]);
        assert_eq!(intern(&[1, 2, 5], 5), outer | INNER_LOST);
        assert_eq!(intern(&[1, 2, 5], 6), 5);
        assert!(table.has_overflowed && table.nodes.len() == 5);
    }
}
