//! One thread's rows for one profiler, so that threads share nothing while they record.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::call::Lull;
use super::names::Node;
use super::registry::Registry;
use super::slices::Slice;
use super::stats::{Stats, slot};
use crate::base::family;
use crate::meter::Holder;

pub(super) const ROOT: usize = 0;

pub(super) struct LocalRow {
    pub node: Arc<Node>,
    parent: usize,
    /// The child that was entered last.
    latest_child: usize,
    /// The sibling that was entered after this one last time, and in a loop will be again.
    next_sibling: usize,
    pub stats: Stats,
    /// The latest in which a whole call fell.
    pub lull: Lull,
    /// Once it has allocated a block of its own.
    pub holder: Option<Arc<Holder>>,
}

pub(super) struct RowTable {
    pub registry: Arc<Registry>,
    pub rows: Vec<LocalRow>,
    by_name: HashTable<usize>,
    by_node: FxHashMap<usize, usize>,
    pattern: String,
    /// Not yet handed to the registry.
    pub slices: Vec<Slice>,
    /// The shortest that the registry kept at the last handing over.
    pub shortest_slice: u64,
}

#[inline]
fn hash(parent: usize, name: &str) -> u64 {
    let mut hasher = FxBuildHasher.build_hasher();
    parent.hash(&mut hasher);
    hasher.write(name.as_bytes());
    hasher.finish()
}

/// Most names are short, and calling `memcmp` costs more than comparing them.
#[inline(always)]
fn are_same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_agree<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        let last = a.len() - N;
        a[..N] == b[..N] && a[last..][..N] == b[last..][..N]
    }
    match a.len() {
        length if length != b.len() => false,
        4..=8 => ends_agree::<4>(a, b),
        9..=16 => ends_agree::<8>(a, b),
        17..=32 => ends_agree::<16>(a, b),
        _ => a == b,
    }
}

impl RowTable {
    pub fn new(registry: Arc<Registry>) -> Self {
        let node = registry.common.lock().names.root().clone();
        Self {
            registry,
            rows: vec![LocalRow {
                node,
                parent: usize::MAX,
                latest_child: ROOT,
                next_sibling: ROOT,
                stats: Stats::default(),
                lull: Lull::default(),
                holder: None,
            }],
            by_name: HashTable::new(),
            by_node: FxHashMap::default(),
            pattern: String::new(),
            slices: Vec::new(),
            shortest_slice: 0,
        }
    }

    #[inline]
    fn is(&self, row: usize, parent: usize, name: &str) -> bool {
        let row = &self.rows[row];
        row.parent == parent && are_same(row.node.name.as_bytes(), name.as_bytes())
    }

    #[inline]
    fn find(&self, parent: usize, name: &str) -> Option<usize> {
        self.by_name
            .find(hash(parent, name), |&row| self.is(row, parent, name))
            .copied()
    }

    /// The row of exactly this name under `parent`, if it is the one that followed last time.
    #[inline]
    pub fn expected_child(&mut self, parent: usize, name: &str) -> Option<usize> {
        let expected = self.rows[self.rows[parent].latest_child].next_sibling;
        self.is(expected, parent, name).then(|| {
            self.rows[parent].latest_child = expected;
            expected
        })
    }

    /// The row that takes a name under `parent`, and whether it goes by another name.
    #[inline]
    pub fn child(&mut self, parent: usize, name: &str) -> (usize, bool) {
        let latest = self.rows[parent].latest_child;
        let expected = self.rows[latest].next_sibling;
        let (row, is_renamed) = if self.is_family_of(expected, parent, name) {
            (expected, true)
        } else if let Some(row) = self.find(parent, name) {
            (row, false)
        } else if let Some(row) = self.enclosing(parent, name) {
            return (row, false);
        } else {
            let row = self.new_child(parent, name);
            (row, *self.rows[row].node.name != *name)
        };
        self.rows[latest].next_sibling = row;
        self.rows[parent].latest_child = row;
        (row, is_renamed)
    }

    /// The row of this name among `row` and those around it, to which a recursion returns.
    pub fn enclosing(&self, row: usize, name: &str) -> Option<usize> {
        let lineage = std::iter::successors(Some(row), |&row| Some(self.rows[row].parent));
        lineage
            .take_while(|&row| row != ROOT)
            .find(|&row| *self.rows[row].node.name == *name)
    }

    #[inline]
    fn is_family_of(&self, row: usize, parent: usize, name: &str) -> bool {
        let row = &self.rows[row];
        row.parent == parent
            && row.node.is_folded_family.load(Relaxed)
            && family::is_member(name, &row.node.name)
    }

    #[inline(never)]
    fn new_child(&mut self, parent: usize, name: &str) -> usize {
        family::write_pattern(name, &mut self.pattern);
        let folded = self
            .find(parent, &self.pattern)
            .filter(|&row| self.rows[row].node.is_folded_family.load(Relaxed));
        folded.unwrap_or_else(|| {
            let node = self.registry.child(&self.rows[parent].node, name);
            self.row_of_current(node)
        })
    }

    /// The row for a node that another thread found, perhaps before a reset.
    pub fn row_of(&mut self, node: &Arc<Node>) -> usize {
        match self.by_node.get(&Arc::as_ptr(node).addr()) {
            Some(&row) => row,
            None => self.row_of_current(self.registry.adopt(node)),
        }
    }

    fn row_of_current(&mut self, node: Arc<Node>) -> usize {
        let address = Arc::as_ptr(&node).addr();
        let parent = match (&node.parent, self.by_node.get(&address)) {
            (None, _) => return ROOT,
            (_, Some(&row)) => return row,
            (Some(parent), None) => self.row_of_current(parent.clone()),
        };
        let row = self.rows.len();
        self.rows.push(LocalRow {
            node,
            parent,
            latest_child: ROOT,
            next_sibling: ROOT,
            stats: Stats::default(),
            lull: Lull::default(),
            holder: None,
        });
        let hash_of = |&row: &usize| hash(self.rows[row].parent, &self.rows[row].node.name);
        self.by_name.insert_unique(hash_of(&row), row, hash_of);
        self.by_node.insert(address, row);
        row
    }

    /// Adds every row's calls to `sums`, which is indexed by node.
    pub fn add_to(&self, sums: &mut Vec<Stats>) {
        for row in &self.rows {
            slot(sums, row.node.id).merge(&row.stats);
        }
    }
}

/// A row in one of a thread's tables.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub table: usize,
    pub row: usize,
}

/// A thread's tables: one for each profiler that it has served.
#[derive(Default)]
pub(super) struct RowTables(pub Vec<RowTable>);

impl RowTables {
    #[inline]
    pub fn position(&self, registry: &Arc<Registry>) -> Option<usize> {
        self.0
            .iter()
            .rposition(|table| Arc::ptr_eq(&table.registry, registry))
    }

    #[inline]
    pub fn open(&mut self, registry: &Arc<Registry>) -> usize {
        self.position(registry)
            .unwrap_or_else(|| self.add(registry))
    }

    #[cold]
    fn add(&mut self, registry: &Arc<Registry>) -> usize {
        self.0.push(RowTable::new(registry.clone()));
        self.0.len() - 1
    }

    pub fn place_of(&mut self, registry: &Arc<Registry>, node: &Arc<Node>) -> Place {
        let table = self.open(registry);
        Place {
            table,
            row: self.0[table].row_of(node),
        }
    }

    /// `place` may be another thread's, or from before a reset.
    #[inline]
    pub fn has_at(&self, place: Place, node: &Arc<Node>) -> bool {
        let row = self
            .0
            .get(place.table)
            .and_then(|it| it.rows.get(place.row));
        row.is_some_and(|row| Arc::ptr_eq(&row.node, node))
    }

    #[inline]
    pub fn row(&mut self, place: Place) -> &mut LocalRow {
        &mut self.0[place.table].rows[place.row]
    }

    #[inline]
    pub fn node(&self, place: Place) -> &Arc<Node> {
        &self.0[place.table].rows[place.row].node
    }

    #[inline]
    pub fn registry(&self, place: Place) -> &Arc<Registry> {
        &self.0[place.table].registry
    }
}

#[cfg(test)]
mod tests {
    use super::are_same;

    #[test]
    fn names_that_differ_in_any_one_byte_are_not_the_same() {
        for length in 0..40 {
            let name = vec![b'a'; length];
            assert!(are_same(&name, &name.clone()) && !are_same(&name, &vec![b'a'; length + 1]));
            for at in 0..length {
                let mut other = name.clone();
                other[at] = b'b';
                assert!(!are_same(&name, &other), "byte {at} of {length}");
            }
        }
    }
}
