//! The table of stacks: a tree of frames that only grows, up to a limit.

use hashbrown::HashTable;

use super::{Walk, mix, unwinder};
use crate::base::{Lock, fork, reserve};
use crate::meter::live::{self, LiveSection};
use crate::record::stack::{
    INNER_LOST, Location, MAX_MODULES, MAX_NODES, Module, Node, StackId, StackTable,
};

/// Inner frames that are kept as they are. Further out, a recursion is kept once.
const UNFOLDED_FRAMES: usize = 40;
/// What is left of a stack once the table has no room for whole ones.
const SHORT_FRAMES: usize = 16;

static TABLE: Lock<Table> = Lock::new(Table::new());

fork::keep!(Lists, TABLE);

struct Table {
    /// A stack's number is one more than its place.
    nodes: Vec<Node>,
    by_node: HashTable<StackId>,
    modules: Vec<Module>,
    /// The number of the dynamic loader's module.
    loader: Option<usize>,
    has_overflowed: bool,
}

impl Table {
    const fn new() -> Self {
        Self {
            nodes: Vec::new(),
            by_node: HashTable::new(),
            modules: Vec::new(),
            loader: None,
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

    /// Large blocks matter most, so they may fill more of the room, and short stacks more still.
    /// The small blocks of libraries' constructors get least: libtorch's alone would take it all.
    fn add(&mut self, outermost_first: &[Location], is_large: bool, room: usize) -> StackId {
        let is_in_loader = |location: &Location| Some(location.module()) == self.loader;
        let eighths = match is_large {
            true => [7, 8],
            false if outermost_first.iter().any(is_in_loader) => [1, 2],
            false => [3, 6],
        };
        let [for_whole, for_short] = eighths.map(|n| room / 8 * n);
        let whole = self.intern(outermost_first.iter().copied(), for_whole);
        if whole & INNER_LOST == 0 {
            return whole;
        }
        let outer = outermost_first.len().saturating_sub(SHORT_FRAMES);
        let cut = (outer > 0).then_some(Location::CUT);
        let inner = outermost_first[outer..].iter().copied();
        let short = self.intern(cut.into_iter().chain(inner), for_short);
        if short & INNER_LOST == 0 {
            short
        } else {
            whole
        }
    }
}

pub(super) fn intern(walk: &Walk<'_>, is_large: bool) -> StackId {
    // First, since the loader must not be asked under the table's lock.
    let mut locations = unwinder::locate(walk.addresses);
    locations.extend((!walk.is_whole).then_some(Location::CUT));
    locations.reverse();
    fold_recursion(&mut locations);
    TABLE.lock().add(&locations, is_large, MAX_NODES)
}

/// Leaves out what lies between two visits to one call, so each frame still calls the next.
/// Otherwise an interpreter's nested imports alone would fill the table.
fn fold_recursion(outermost_first: &mut Vec<Location>) {
    let outer = outermost_first.len().saturating_sub(UNFOLDED_FRAMES);
    let mut kept = 0;
    for at in 0..outer {
        let location = outermost_first[at];
        let earlier = outermost_first[..kept].iter().position(|&l| l == location);
        kept = earlier.unwrap_or(kept);
        outermost_first[kept] = location;
        kept += 1;
    }
    outermost_first.drain(kept..outer);
}

/// The module's number. A library that is loaded again has the one that it had.
pub(super) fn number_of(module: Module) -> usize {
    let mut table = TABLE.lock();
    let known = table.modules.iter().position(|known| *known == module);
    known.unwrap_or_else(|| {
        let number = table.modules.len();
        if number < MAX_MODULES - 1 {
            live::get().inspect(|section| section.set_module(number, &module));
            if module.is_loader() {
                table.loader = Some(number);
            }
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

/// The innermost first. Call it as internal work.
pub(crate) fn inner_frames(stack: StackId, most: usize) -> Vec<Location> {
    let table = TABLE.lock();
    let node = |id: StackId| table.nodes.get((id as usize).wrapping_sub(1)).copied();
    let nodes = std::iter::successors(node(stack & !INNER_LOST), |inner| node(inner.caller()));
    nodes.take(most).map(Node::location).collect()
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

    fn locations(offsets: impl IntoIterator<Item = u64>) -> Vec<Location> {
        let location = |offset| Location::new(0, offset);
        offsets.into_iter().map(location).collect()
    }

    #[test]
    fn a_crowded_table_keeps_inner_frames_and_its_last_room_for_large_blocks() {
        let mut table = Table::new();
        let mut kept = |offsets, is_large| {
            let mut id = table.add(&locations(offsets), is_large, 160);
            (id & INNER_LOST == 0).then(|| {
                let mut kept = Vec::new();
                while let Some(node) = table.nodes.get((id as usize).wrapping_sub(1)) {
                    kept.insert(0, node.location());
                    id = node.caller();
                }
                kept
            })
        };
        let short = |offsets| Some([vec![Location::CUT], locations(offsets)].concat());
        assert_eq!(kept(0..50, false), Some(locations(0..50)));
        assert_eq!(kept(100..200, false), short(184..200));
        assert_eq!(kept(200..240, true), Some(locations(200..240)));
        assert_eq!(kept(300..400, false), None);
        assert_eq!(kept(300..400, true), short(384..400));
    }

    #[test]
    fn constructors_leave_room_for_the_programs_whole_stacks() {
        let mut table = Table::new();
        table.loader = Some(1);
        for offset in 0..200 {
            table.add(&[Location::new(1, 0), Location::new(2, offset)], false, 160);
        }
        assert!(table.has_overflowed);
        let own = table.add(&locations(0..19), false, 160);
        assert_eq!((own, table.nodes.len()), (58, 58));
    }

    #[test]
    fn a_recursion_is_kept_once_but_for_the_inner_frames() {
        let inner = [2; UNFOLDED_FRAMES];
        let mut stack = locations([1, 2, 3, 2, 4, 2, 5].into_iter().chain(inner));
        fold_recursion(&mut stack);
        assert_eq!(stack, locations([1, 2, 5].into_iter().chain(inner)));
    }
}
