//! What a model weighs, as plain data.

use serde::{Deserialize, Serialize};

use crate::base::Order;

/// What a value and each of its fields weigh. It displays as a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FootprintTree {
    /// The field's name; at the root, the model's.
    pub name: String,
    /// The fields from the root down, such as `blocks.3.attn`. The root's is empty.
    pub path: String,
    measured_bytes: u64,
    parameters: u64,
    /// Host memory of the containers that hold tensors, which `measured_bytes` leaves out so
    /// that a model's total equals its checkpoint's.
    pub handle_bytes: u64,
    /// The measured bytes by device and dtype, children included.
    pub parts: Vec<FootprintPart>,
    notes: Vec<FootprintNote>,
    /// The fields or items.
    pub children: Vec<FootprintTree>,
}

/// The memory of one dtype on one device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FootprintPart {
    /// `cpu`, `cuda:0` and so on.
    pub device: String,
    /// `f32`, `q4k` and so on; `other` for text, structs and spare capacity.
    pub dtype: String,
    /// Its size.
    pub bytes: u64,
    /// How many parameters it has.
    pub parameters: u64,
}

/// What a field's figure does not show.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FootprintNote {
    /// The field's path.
    pub path: String,
    /// What sort of note it is.
    pub kind: NoteKind,
    /// The particulars, for people.
    pub message: String,
}

/// The sorts of [`FootprintNote`], the most serious first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoteKind {
    /// The tensor keeps an autograd graph alive, whose size is unmeasured.
    Graph,
    /// The tensor keeps storage alive that no field views. All of that storage is counted.
    View,
    /// The field holds memory that could not be weighed.
    Unmeasured,
    /// The field's data is counted, but not what its library keeps beside it.
    LowerBound,
    /// The field's memory is counted under an earlier field.
    Shared,
}

impl FootprintTree {
    /// The bytes that could be weighed, on all devices, with shared memory counted once.
    #[must_use]
    pub fn measured_bytes(&self) -> u64 {
        self.measured_bytes
    }

    /// The measured bytes on one device: `cpu`, `cuda:0`.
    #[must_use]
    pub fn bytes_on(&self, device: &str) -> u64 {
        let parts = self.parts.iter().filter(|part| part.device == device);
        parts.fold(0, |sum, part| sum.saturating_add(part.bytes))
    }

    /// The distinct elements of tensors and of slices of floats, caches and statistics left out.
    #[must_use]
    pub fn parameters(&self) -> u64 {
        self.parameters
    }

    /// The fields, here and below, that hold memory which could not be weighed.
    #[must_use]
    pub fn unmeasured(&self) -> Vec<&FootprintNote> {
        let mut notes = self.notes();
        notes.retain(|note| matches!(note.kind, NoteKind::Unmeasured | NoteKind::Graph));
        notes
    }

    /// Every note, here and below, in the order of the fields.
    #[must_use]
    pub fn notes(&self) -> Vec<&FootprintNote> {
        let below = self.children.iter().flat_map(Self::notes);
        self.notes.iter().chain(below).collect()
    }

    /// The field at this path below this one: `blocks.3.attn`.
    #[must_use]
    pub fn get(&self, path: &str) -> Option<&Self> {
        // A map's keys may have dots of their own.
        self.children
            .iter()
            .find_map(|child| match path.strip_prefix(&child.name)? {
                "" => Some(child),
                rest => child.get(rest.strip_prefix('.')?),
            })
    }

    /// The tree as JSON.
    #[must_use]
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("strings and integers always serialise")
    }

    /// A copy that lists fields only `levels` deep. No byte and no note is lost.
    pub(crate) fn down_to(&self, levels: usize) -> Self {
        let (notes, children) = match levels.checked_sub(1) {
            None => (self.notes().into_iter().cloned().collect(), Vec::new()),
            Some(below) => {
                let children = self.children.iter().map(|child| child.down_to(below));
                (self.notes.clone(), children.collect())
            }
        };
        Self {
            name: self.name.clone(),
            path: self.path.clone(),
            parts: self.parts.clone(),
            notes,
            children,
            ..*self
        }
    }

    pub(crate) fn new(name: String, path: String) -> Self {
        Self {
            name,
            path,
            measured_bytes: 0,
            parameters: 0,
            handle_bytes: 0,
            parts: Vec::new(),
            notes: Vec::new(),
            children: Vec::new(),
        }
    }

    pub(crate) fn add(&mut self, device: &str, dtype: &str, bytes: u64, parameters: u64) {
        if bytes == 0 && parameters == 0 {
            return;
        }
        self.measured_bytes = self.measured_bytes.saturating_add(bytes);
        self.parameters = self.parameters.saturating_add(parameters);
        let mut parts = self.parts.iter_mut();
        match parts.find(|part| part.device == device && part.dtype == dtype) {
            Some(part) => {
                part.bytes = part.bytes.saturating_add(bytes);
                part.parameters = part.parameters.saturating_add(parameters);
            }
            None => self.parts.push(FootprintPart {
                device: device.to_owned(),
                dtype: dtype.to_owned(),
                bytes,
                parameters,
            }),
        }
    }

    pub(crate) fn note(&mut self, kind: NoteKind, message: &str) {
        let is_same = |note: &FootprintNote| note.kind == kind && note.message == message;
        if !self.notes.iter().any(is_same) {
            self.notes.push(FootprintNote {
                path: self.path.clone(),
                kind,
                message: message.to_owned(),
            });
        }
    }

    /// Takes children last first; `finish` turns them round.
    pub(crate) fn adopt(&mut self, child: Self) {
        for part in &child.parts {
            self.add(&part.device, &part.dtype, part.bytes, part.parameters);
        }
        self.handle_bytes = self.handle_bytes.saturating_add(child.handle_bytes);
        self.children.push(child);
    }

    pub(crate) fn finish(&mut self) {
        self.children.reverse();
        self.parts
            .order_by(|a, b| (&a.device, &a.dtype).cmp(&(&b.device, &b.dtype)));
    }
}

pub(crate) fn join(path: &str, name: &str) -> String {
    if path.is_empty() {
        name.to_owned()
    } else {
        format!("{path}.{name}")
    }
}

const MOST_MODELS: usize = 64;

/// The models that a profiler has been told about.
#[derive(Clone, Default)]
pub(crate) struct Footprints {
    pub trees: Vec<FootprintTree>,
    has_refused: bool,
}

impl Footprints {
    /// Each level takes two of the 128 that the JSON reader allows.
    pub const MOST_LEVELS: usize = 32;

    pub fn add(&mut self, tree: FootprintTree) {
        match self.trees.iter().position(|known| known.name == tree.name) {
            Some(at) => self.trees[at] = tree,
            None if self.trees.len() < MOST_MODELS => self.trees.push(tree),
            None => self.has_refused = true,
        }
    }

    pub fn limit(&self) -> Option<String> {
        self.has_refused
            .then(|| format!("Only the first {MOST_MODELS} footprints were kept."))
    }
}
