//! Collects what values hold into a tree, counting each byte once.

use std::any::type_name;
use std::collections::{BTreeMap, HashMap};
use std::mem::replace;
use std::ptr;

use super::Footprint;
use crate::base::Order;
use crate::record::footprint::join;
use crate::{FootprintTree, NoteKind, format_bytes};

pub(crate) const HOST: &str = "cpu";
/// The dtype of bytes that are no numbers: text, structs and spare capacity.
pub(super) const UNTYPED: &str = "other";
/// The one row of items that are too many, or have no names.
pub(super) const ANY_ITEM: &str = "*";
pub(super) const MAX_ITEMS: usize = 4096;
/// Keeps the tree's JSON within what serde_json reads back.
const MAX_FIELDS: usize = 48;
pub(super) const MAX_POINTERS: usize = 128;

/// Where a [`Footprint`] puts what it holds.
#[derive(Debug)]
pub struct Scale {
    /// Parents come before their children. Until `into_tree`, each has only its own bytes.
    rows: Vec<Row>,
    current: usize,
    pointers: usize,
    /// Tensors met so far, shared ones included: a rise shows that a container holds some.
    tensors: u64,
    host: Ranges,
    /// The row that first met each value, and whether tensors lay behind it.
    visited: HashMap<Identity, (usize, bool)>,
    storages: HashMap<usize, Storage>,
    in_handle: bool,
    in_state: bool,
}

#[derive(Debug)]
struct Row {
    tree: FootprintTree,
    parent: usize,
    depth: usize,
    /// It stands for many items, so fields of one name share a row.
    is_merged: bool,
    merged_children: HashMap<String, usize>,
}

/// An address, a size, a type, and whether the value itself asked.
type Identity = (usize, usize, &'static str, bool);

/// A tensor's buffer, which many views may share.
#[derive(Debug)]
struct Storage {
    row: usize,
    bytes: u64,
    elements: usize,
    viewed: Ranges,
}

/// What an adapter knows of a tensor's buffer.
pub(crate) struct Buffer<'a> {
    pub address: usize,
    pub device: &'a str,
    pub dtype: &'a str,
    pub bytes: u64,
    /// 0 if not known.
    pub elements: usize,
}

impl Scale {
    /// Weighs `value` as a child called `name`.
    pub fn field<T: Footprint + ?Sized>(&mut self, name: &str, value: &T) {
        self.group(name, |scale| value.weigh(scale));
    }

    /// Puts what `weigh` adds in a child called `name`.
    pub fn group(&mut self, name: &str, weigh: impl FnOnce(&mut Self)) {
        if self.rows[self.current].depth == MAX_FIELDS {
            return self.unmeasured(&format!("it is nested more than {MAX_FIELDS} fields deep"));
        }
        let child = self.child(name);
        let parent = replace(&mut self.current, child);
        weigh(self);
        self.current = parent;
    }

    /// Adds a buffer that only you can size. Devices are `cpu`, `cuda:0` or any other name.
    pub fn tensor(&mut self, device: &str, dtype: &str, bytes: u64, parameters: u64) {
        self.tensors += 1;
        self.add(device, dtype, bytes, parameters);
    }

    /// Runs `weigh` only for the first of the fields that share `owner`, which is told by its
    /// address and type. `Arc`, `Rc` and references do this already.
    pub fn once<T: ?Sized>(&mut self, owner: &T, weigh: impl FnOnce(&mut Self)) {
        let key = (address(owner), size_of_val(owner), type_name::<T>(), false);
        self.visit(key, weigh);
    }

    /// As `once`, for a value that guards itself, and may lie behind a pointer that did so too.
    pub(crate) fn own_once<T>(&mut self, value: &T, weigh: impl FnOnce(&mut Self)) {
        let key = (address(value), size_of::<T>(), type_name::<T>(), true);
        self.visit(key, weigh);
    }

    fn visit(&mut self, key: Identity, weigh: impl FnOnce(&mut Self)) {
        if let Some(&(first, has_tensors)) = self.visited.get(&key) {
            self.tensors += u64::from(has_tensors);
            return self.shared_with(first);
        }
        // Marked beforehand, so that a cycle ends.
        self.visited.insert(key, (self.current, false));
        let has_tensors = self.follow(weigh);
        self.visited.insert(key, (self.current, has_tensors));
    }

    /// Lists this field as holding memory that cannot be weighed, and why.
    pub fn unmeasured(&mut self, reason: &str) {
        self.note(NoteKind::Unmeasured, reason);
    }

    pub(super) fn new() -> Self {
        Self {
            rows: vec![Row {
                tree: FootprintTree::new(String::new(), String::new()),
                parent: 0,
                depth: 0,
                is_merged: false,
                merged_children: HashMap::new(),
            }],
            current: 0,
            pointers: 0,
            tensors: 0,
            host: Ranges::default(),
            visited: HashMap::new(),
            storages: HashMap::new(),
            in_handle: false,
            in_state: false,
        }
    }

    fn child(&mut self, name: &str) -> usize {
        let index = self.rows.len();
        let parent = &mut self.rows[self.current];
        let is_merged = parent.is_merged || name == ANY_ITEM;
        if is_merged {
            if let Some(&known) = parent.merged_children.get(name) {
                return known;
            }
            parent.merged_children.insert(name.to_owned(), index);
        }
        let row = Row {
            tree: FootprintTree::new(name.to_owned(), join(&parent.tree.path, name)),
            parent: self.current,
            depth: parent.depth + 1,
            is_merged,
            merged_children: HashMap::new(),
        };
        self.rows.push(row);
        index
    }

    /// Whether a container of `count` items gives each a row.
    pub(super) fn lists(&self, count: usize) -> bool {
        count <= MAX_ITEMS && !self.rows[self.current].is_merged
    }

    /// Goes through a pointer, and says whether tensors lay behind it.
    pub(super) fn follow(&mut self, weigh: impl FnOnce(&mut Self)) -> bool {
        let before = self.tensors;
        if self.pointers == MAX_POINTERS {
            let reason = format!("it is nested more than {MAX_POINTERS} pointers deep");
            self.unmeasured(&reason);
        } else {
            self.pointers += 1;
            weigh(self);
            self.pointers -= 1;
        }
        self.tensors > before
    }

    /// Weighs the contents of a heap block, then whatever of the block they did not claim.
    pub(super) fn block(&mut self, start: usize, bytes: usize, contents: impl FnOnce(&mut Self)) {
        let has_tensors = self.follow(contents);
        self.structure(has_tensors, |scale| scale.claim(start, bytes));
    }

    /// Weighs a container's own memory, which is only handles if the container holds tensors.
    pub(super) fn structure(&mut self, has_tensors: bool, weigh: impl FnOnce(&mut Self)) {
        let before = self.in_handle;
        self.in_handle |= has_tensors;
        weigh(self);
        self.in_handle = before;
    }

    /// Adds those of these host bytes that nothing has claimed yet.
    pub(super) fn claim(&mut self, start: usize, bytes: usize) {
        let new = self.host.insert(start, bytes);
        self.add(HOST, UNTYPED, new as u64, 0);
    }

    pub(crate) fn scalars<T>(&mut self, items: &[T], dtype: &str, are_parameters: bool) {
        let new = self.host.insert(address(items), size_of_val(items));
        let count = new.checked_div(size_of::<T>()).filter(|_| are_parameters);
        self.add(HOST, dtype, new as u64, count.unwrap_or(0) as u64);
    }

    /// Adds a tensor that lies at `span`, less the bytes that another view or a slice has claimed.
    pub(crate) fn span(&mut self, device: &str, dtype: &str, span: (usize, usize), count: usize) {
        let (start, bytes) = span;
        let new = self.host.insert(start, bytes);
        let parameters = (count as u128 * new as u128).checked_div(bytes as u128);
        self.tensor(device, dtype, new as u64, parameters.unwrap_or(0) as u64);
    }

    pub(super) fn add(&mut self, device: &str, dtype: &str, bytes: u64, parameters: u64) {
        let tree = &mut self.rows[self.current].tree;
        if self.in_handle && device == HOST {
            tree.handle_bytes = tree.handle_bytes.saturating_add(bytes);
        } else {
            let parameters = if self.in_state { 0 } else { parameters };
            tree.add(device, dtype, bytes, parameters);
        }
    }

    pub(crate) fn note(&mut self, kind: NoteKind, message: &str) {
        // Handles are in no total, so their being a lower bound spoils none.
        if !(self.in_handle && kind == NoteKind::LowerBound) {
            self.rows[self.current].tree.note(kind, message);
        }
    }

    fn shared_with(&mut self, first: usize) {
        // A row of many items would collect a note for each.
        if first != self.current && !self.rows[self.current].is_merged {
            let message = match self.rows[first].tree.path.as_str() {
                "" => "counted at the root".to_owned(),
                path => format!("counted under {path}"),
            };
            self.note(NoteKind::Shared, &message);
        }
    }

    pub(super) fn into_tree(mut self, name: String) -> FootprintTree {
        let mut storages: Vec<_> = self.storages.into_values().collect();
        storages.retain(|storage| storage.viewed.len() < storage.elements);
        storages.order_by_key(|storage| (storage.row, storage.bytes, storage.viewed.len()));
        for storage in storages {
            let (viewed, elements) = (storage.viewed.len(), storage.elements);
            let size = format_bytes(storage.bytes);
            let message =
                format!("a view of {viewed} of {elements} elements keeps all {size} alive");
            self.rows[storage.row].tree.note(NoteKind::View, &message);
        }
        for _ in 1..self.rows.len() {
            if let Some(mut row) = self.rows.pop() {
                row.tree.finish();
                self.rows[row.parent].tree.adopt(row.tree);
            }
        }
        let mut root = self.rows.swap_remove(0).tree;
        root.finish();
        root.name = name;
        root
    }

    /// Adds a tensor. The first view of a buffer bears all its bytes. `mark` adds the elements that
    /// this view reaches, and the new ones are its parameters.
    pub(crate) fn view(&mut self, buffer: &Buffer<'_>, mark: impl FnOnce(&mut Ranges)) {
        let first = self.storages.get(&buffer.address).map(|known| known.row);
        let storage = self.storages.entry(buffer.address).or_insert(Storage {
            row: self.current,
            bytes: buffer.bytes,
            elements: buffer.elements,
            viewed: Ranges::default(),
        });
        let before = storage.viewed.len();
        // A view as another type counts in other units.
        if buffer.elements == storage.elements {
            mark(&mut storage.viewed);
        }
        let parameters = (storage.viewed.len() - before) as u64;
        let bytes = if first.is_some() { 0 } else { buffer.bytes };
        self.tensor(buffer.device, buffer.dtype, bytes, parameters);
        if let Some(first) = first {
            self.shared_with(first);
        }
    }

    /// Weighs caches, statistics and gradients, whose elements are no parameters.
    pub(crate) fn state(&mut self, weigh: impl FnOnce(&mut Self)) {
        // Even while empty, it is a handle to tensors.
        self.tensors += 1;
        let before = replace(&mut self.in_state, true);
        weigh(self);
        self.in_state = before;
    }

    /// Weighs items that are in the order of their paths, as a tree of the steps from `depth` on.
    pub(crate) fn by_paths<T>(
        &mut self,
        items: &[(Vec<impl AsRef<str> + PartialEq>, T)],
        depth: usize,
        weigh: fn(&T, &mut Self),
    ) {
        for group in items.chunk_by(|(a, _), (b, _)| a.get(depth) == b.get(depth)) {
            match group[0].0.get(depth).map(AsRef::as_ref) {
                Some(step) => self.group(step, |scale| scale.by_paths(group, depth + 1, weigh)),
                None => group.iter().for_each(|(_, item)| weigh(item, self)),
            }
        }
    }

    /// As `field`, but an absent value gets no row.
    pub(crate) fn optional(&mut self, name: &str, value: Option<&impl Footprint>) {
        if let Some(value) = value {
            self.field(name, value);
        }
    }
}

pub(crate) fn address<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).addr()
}

/// A set of addresses or indices, so that overlapping views count once.
#[derive(Debug, Default)]
pub(crate) struct Ranges {
    /// Start to end. No two touch.
    runs: BTreeMap<usize, usize>,
    total: usize,
}

impl Ranges {
    /// Adds `length` members from `start`, and returns how many of them were new.
    pub fn insert(&mut self, start: usize, length: usize) -> usize {
        if length == 0 {
            return 0;
        }
        let (mut start, mut end, mut known) = (start, start.saturating_add(length), 0);
        while let Some((&from, &to)) = self.runs.range(..=end).next_back()
            && to >= start
        {
            self.runs.remove(&from);
            known += to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.runs.insert(start, end);
        let new = end - start - known;
        self.total += new;
        new
    }

    /// Adds the elements that a view reaches from its lowest, given each axis's stride and length.
    pub fn insert_view(&mut self, start: usize, axes: &[(usize, usize)]) {
        if axes.iter().any(|&(_, length)| length == 0) {
            return;
        }
        let mut axes = axes.to_vec();
        axes.retain(|&(stride, length)| stride > 0 && length > 1);
        axes.sort_unstable();
        let (mut run, mut sparse) = (1, axes.as_slice());
        while let [(stride, length), rest @ ..] = sparse
            && *stride <= run
        {
            (run, sparse) = (run + stride * (length - 1), rest);
        }
        self.repeat(start, run, sparse);
    }

    fn repeat(&mut self, start: usize, run: usize, axes: &[(usize, usize)]) {
        match axes {
            [] => _ = self.insert(start, run),
            [inner @ .., (stride, length)] => {
                (0..*length).for_each(|step| self.repeat(start + step * stride, run, inner));
            }
        }
    }

    pub fn len(&self) -> usize {
        self.total
    }
}
