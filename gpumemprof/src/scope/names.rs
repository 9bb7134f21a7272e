//! The tree of scope names, and the folding that keeps it bounded.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use rustc_hash::FxHashMap;

use super::limits;
use super::limits::{Limit, Reached};
use crate::base::family;
use crate::meter::Holding;

/// A scope's place in the tree. It stays valid after a reset, and [`Names::adopt`] finds its
/// successor.
pub(crate) struct Node {
    pub name: Box<str>,
    pub parent: Option<Arc<Node>>,
    pub depth: u32,
    /// The id of its profiler.
    pub profiler: u64,
    /// The live blocks allocated directly in it, or in any scope whose path differs only in digits.
    pub holding: Arc<Holding>,
    /// The place in [`Names::nodes`].
    pub id: usize,
    /// Whether the node takes the calls of its whole family.
    pub is_folded_family: AtomicBool,
    /// Async calls that have been suspended and have not ended.
    pub open_tasks: AtomicI64,
    /// Those that were dropped before they were done.
    pub cancelled_tasks: AtomicU64,
    /// Its name on a capture's live section, or 0 before it has one.
    pub live_name: AtomicU32,
}

impl Node {
    fn new(
        name: &str,
        parent: Option<&Arc<Self>>,
        id: usize,
        profiler: u64,
        holding: Arc<Holding>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            depth: parent.map_or(0, |parent| parent.depth + 1),
            parent: parent.cloned(),
            id,
            profiler,
            holding,
            is_folded_family: AtomicBool::new(false),
            open_tasks: AtomicI64::new(0),
            cancelled_tasks: AtomicU64::new(0),
            live_name: AtomicU32::new(0),
        })
    }

    /// The node and its ancestors, the root left out.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |node| node.parent.as_deref())
            .filter(|node| node.depth > 0)
    }

    pub fn path(&self) -> Vec<String> {
        let mut path: Vec<String> = self.lineage().map(|node| node.name.to_string()).collect();
        path.reverse();
        path
    }
}

struct Family {
    members: usize,
    /// The members and everything under them.
    rows: usize,
    folded: bool,
}

struct NodeRecord {
    node: Arc<Node>,
    /// The place in [`Names::families`], if the name has digits.
    family: Option<usize>,
    kinds_of_children: usize,
}

/// A profiler's names since its last reset.
///
/// Folding a family only sends new calls to the family's row. The rows that its members have
/// already are merged into that one when a summary is taken.
pub(super) struct Names {
    /// About the most that a summary and its report need for these rows.
    pub summary_bytes: usize,
    /// The rows so far, those with long paths counting as several.
    weight: usize,
    nodes: Vec<NodeRecord>,
    by_name: FxHashMap<(usize, Box<str>), usize>,
    families: Vec<Family>,
    by_pattern: FxHashMap<(usize, String), usize>,
    /// By the address of the parent's holding, and the pattern of the name.
    holdings: FxHashMap<(usize, String), Arc<Holding>>,
}

impl Names {
    pub fn new(profiler: u64) -> Self {
        Self {
            nodes: vec![NodeRecord {
                node: Node::new("", None, 0, profiler, Arc::default()),
                family: None,
                kinds_of_children: 0,
            }],
            summary_bytes: 0,
            weight: 1,
            by_name: FxHashMap::default(),
            families: Vec::new(),
            by_pattern: FxHashMap::default(),
            holdings: FxHashMap::default(),
        }
    }

    pub fn root(&self) -> &Arc<Node> {
        &self.nodes[0].node
    }

    /// Every node, parents first, starting with the root.
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.iter().map(|entry| &entry.node)
    }

    /// This tree's node with the path of `node`, which may be from before a reset.
    pub fn adopt(&mut self, node: &Arc<Node>, reached: &Reached) -> Arc<Node> {
        if self
            .nodes
            .get(node.id)
            .is_some_and(|entry| Arc::ptr_eq(&entry.node, node))
        {
            return node.clone();
        }
        match &node.parent {
            Some(parent) => self.child(parent, &node.name, reached),
            None => self.root().clone(),
        }
    }

    /// The node that takes calls of `name` under `parent`: its own, its family's or `(other)`.
    pub fn child(&mut self, parent: &Arc<Node>, name: &str, reached: &Reached) -> Arc<Node> {
        let parent = self.adopt(parent, reached).id;
        let id = self
            .find(parent, name)
            .unwrap_or_else(|| self.admit(parent, name, reached));
        self.nodes[id].node.clone()
    }

    fn find(&self, parent: usize, name: &str) -> Option<usize> {
        self.by_name.get(&(parent, name.into())).copied()
    }

    fn admit(&mut self, parent: usize, name: &str, reached: &Reached) -> usize {
        let key = (parent, family::pattern(name));
        let family = self.by_pattern.get(&key).copied();
        if family.is_some_and(|family| self.should_fold(family, reached)) {
            let id = self.find_or_insert(parent, &key.1);
            self.nodes[id].node.is_folded_family.store(true, Relaxed);
            return id;
        }
        let most_kinds = match self.weight {
            ..limits::CROWDED_ROWS => limits::MAX_KINDS_OF_CHILDREN,
            _ => limits::MAX_KINDS_OF_CHILDREN_WHEN_CROWDED,
        };
        let kinds = self.nodes[parent].kinds_of_children;
        let is_excess_kind = family.is_none() && kinds >= most_kinds;
        let is_spared = parent == 0 && kinds < limits::SPARED_OUTERMOST_KINDS;
        if !is_spared && (is_excess_kind || self.weight >= limits::MAX_ROWS) {
            reached.note(Limit::Names);
            // `(other)` takes its own excess, or a full tree could still grow downwards.
            let is_other = &*self.nodes[parent].node.name == family::OTHER;
            return if is_other {
                parent
            } else {
                self.find_or_insert(parent, family::OTHER)
            };
        }
        self.nodes[parent].kinds_of_children += usize::from(family.is_none());
        let family = (key.1 != name).then(|| {
            let family = *self.by_pattern.entry(key).or_insert_with(|| {
                self.families.push(Family {
                    members: 0,
                    rows: 0,
                    folded: false,
                });
                self.families.len() - 1
            });
            self.families[family].members += 1;
            family
        });
        self.insert(parent, name, family)
    }

    /// Whether a family's next new member is one too many.
    fn should_fold(&mut self, family: usize, reached: &Reached) -> bool {
        let (family, rows) = (&mut self.families[family], self.weight);
        family.folded |= family.members >= family::MAX_MEMBERS;
        let is_big = rows >= limits::CROWDED_ROWS && family.rows >= limits::BIG_FAMILY_ROWS;
        if !family.folded && (is_big || rows >= limits::MAX_ROWS) {
            reached.note(Limit::EarlyFold);
            family.folded = true;
        }
        family.folded
    }

    fn find_or_insert(&mut self, parent: usize, name: &str) -> usize {
        self.find(parent, name)
            .unwrap_or_else(|| self.insert(parent, name, None))
    }

    fn insert(&mut self, parent: usize, name: &str, family: Option<usize>) -> usize {
        let id = self.nodes.len();
        let outer = &self.nodes[parent].node;
        let holding = self
            .holdings
            .entry((Arc::as_ptr(&outer.holding).addr(), family::pattern(name)))
            .or_default();
        let node = Node::new(name, Some(outer), id, outer.profiler, holding.clone());
        self.nodes.push(NodeRecord {
            node,
            family,
            kinds_of_children: 0,
        });
        self.by_name.insert((parent, name.into()), id);
        let mut path_bytes = 0;
        for ancestor in self.nodes[id].node.lineage() {
            path_bytes += ancestor.name.len() + size_of::<String>();
            if let Some(family) = self.nodes[ancestor.id].family {
                self.families[family].rows += 1;
            }
        }
        self.summary_bytes += (16 << 10) + 8 * path_bytes;
        self.weight += 1 + (path_bytes + 4 * name.len()) / limits::ROW_BYTES;
        id
    }
}
