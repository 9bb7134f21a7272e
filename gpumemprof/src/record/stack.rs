//! Call stacks: as hooks keep them, and with names.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::internal;

/// A stack's innermost [`Node`]. With the bit [`INNER_LOST`] it is only an outer part of the stack.
pub(crate) type StackId = u32;

pub(crate) const MAX_NODES: usize = 1 << 18;
pub(crate) const INNER_LOST: StackId = MAX_NODES as StackId;
pub(crate) const MAX_MODULES: usize = 1 << 10;
/// How many frames a walk follows.
pub(crate) const MAX_DEPTH: usize = 256;

/// A place in a module's code, wherever that module is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Location(u64);

impl Location {
    pub const OFFSET_BITS: u32 = 36;
    const BITS: u32 = Self::OFFSET_BITS + MAX_MODULES.ilog2();
    /// Stands for the frames that could not be walked, and for one in no known module.
    pub const CUT: Self = Self((1 << Self::BITS) - 1);

    pub fn new(module: usize, offset: u64) -> Self {
        if module < MAX_MODULES - 1 && offset >> Self::OFFSET_BITS == 0 {
            Self((module as u64) << Self::OFFSET_BITS | offset)
        } else {
            Self::CUT
        }
    }

    pub fn module(self) -> usize {
        (self.0 >> Self::OFFSET_BITS) as usize
    }

    pub fn offset(self) -> u64 {
        self.0 % (1 << Self::OFFSET_BITS)
    }
}

/// A frame and its caller's node, in one word. Stacks share the nodes of their outer frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node(pub u64);

impl Node {
    /// The caller of an outermost frame is 0.
    pub fn new(caller: StackId, location: Location) -> Self {
        Self(u64::from(caller) << Location::BITS | location.0)
    }

    pub fn caller(self) -> StackId {
        (self.0 >> Location::BITS) as StackId
    }

    pub fn location(self) -> Location {
        Location(self.0 & Location::CUT.0)
    }
}

/// An executable or a shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Module {
    pub path: String,
    /// Tells the file that was loaded from a later one of its name.
    pub fingerprint: u32,
}

impl Module {
    pub fn is_loader(&self) -> bool {
        self.path.contains("/ld-linux")
    }

    /// `segments` are those for which [`is_telling`](Self::is_telling) holds, in their order.
    pub fn fingerprint<'a>(segments: impl Iterator<Item = &'a [u8]>) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for segment in segments {
            hasher.update(&(segment.len() as u64).to_le_bytes());
            hasher.update(&segment[..segment.len().min(4096)]);
        }
        hasher.finalize()
    }

    /// The notes have the build id, if there is one, and the unwinder's index moves with any function.
    pub fn is_telling(segment_type: u32) -> bool {
        [elf::abi::PT_NOTE, elf::abi::PT_GNU_EH_FRAME].contains(&segment_type)
    }
}

/// Stacks that have no names yet, with all that it takes to name them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StackTable {
    pub modules: Vec<Module>,
    pub nodes: std::collections::BTreeMap<StackId, Node>,
}

impl StackTable {
    /// Innermost first. A damaged table gives a shorter stack.
    pub fn locations(&self, stack: StackId) -> impl Iterator<Item = Location> {
        let node = |id| self.nodes.get(&id).copied();
        std::iter::successors(node(stack & !INNER_LOST), move |inner| node(inner.caller()))
            .take(MAX_DEPTH + 1)
            .map(Node::location)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub function: Arc<str>,
    #[serde(default)]
    pub file: Option<Arc<str>>,
    #[serde(default)]
    pub line: Option<u32>,
}

impl Frame {
    /// Outermost in a stack that could not be walked to its end.
    pub const CUT: &str = "(stack cut)";
    /// Outermost before `main`, where the loader's entry has no unwinding table.
    pub const LOADING: &str = "(loading libraries)";
    /// Innermost in a stack for which the table had no room.
    pub const LOST: &str = "(stack table full)";

    pub fn of(function: &str) -> Self {
        Self {
            function: function.into(),
            file: None,
            line: None,
        }
    }

    /// A copy with memory of its own.
    pub fn unshared(&self) -> Self {
        Self {
            function: Arc::from(&*self.function),
            file: self.file.as_deref().map(Arc::from),
            line: self.line,
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function)?;
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => write!(f, " at {file}:{line}"),
            None => Ok(()),
        }
    }
}

pub(crate) type Frames = Arc<[Frame]>;
type Name = dyn Fn(&[StackId]) -> Vec<Frames> + Send + Sync + RefUnwindSafe;

/// Names all the stacks of a summary at once, when the first is looked at. That reads files, which
/// a summary that is only asked for figures must not wait for.
struct Namer {
    stacks: Vec<StackId>,
    name: Box<Name>,
    named: OnceBox<Vec<Frames>>,
}

#[derive(Clone, Default)]
enum Form {
    #[default]
    Unknown,
    Named(Frames),
    /// As gathered, and as a capture keeps it.
    Numbered(StackId),
    /// By its place in the namer's list.
    Nameable(Arc<Namer>, usize),
}

/// A call stack. Its memory is the profiler's own, wherever a copy goes.
#[derive(Clone, Default)]
pub(crate) struct Stack(Form);

impl Stack {
    pub fn numbered(id: StackId) -> Self {
        Self(Form::Numbered(id))
    }

    pub fn of(frames: &[Frame]) -> Self {
        let _own = internal();
        Self(Form::Named(frames.iter().map(Frame::unshared).collect()))
    }

    /// Its number, unless it came with names.
    pub fn id(&self) -> Option<StackId> {
        match &self.0 {
            Form::Numbered(id) => Some(*id),
            Form::Nameable(namer, at) => Some(namer.stacks[*at]),
            Form::Unknown | Form::Named(_) => None,
        }
    }

    /// Whether it is only a number, with nothing to name it.
    pub fn is_numbered(&self) -> bool {
        matches!(self.0, Form::Numbered(_))
    }

    /// Innermost first.
    pub fn frames(&self) -> &[Frame] {
        match &self.0 {
            Form::Unknown | Form::Numbered(_) => &[],
            Form::Named(frames) => frames,
            Form::Nameable(namer, at) => {
                let _own = internal();
                let named = namer
                    .named
                    .get_or_init(|| Box::new((namer.name)(&namer.stacks)));
                named.get(*at).map_or(&[], |frames| frames)
            }
        }
    }

    /// Has `name` give the numbered ones their frames, once those are wanted. It gets the stacks in
    /// this order, and may stop early.
    pub fn name_later<'a>(
        stacks: impl Iterator<Item = &'a mut Self>,
        name: impl Fn(&[StackId]) -> Vec<Frames> + Send + Sync + RefUnwindSafe + 'static,
    ) {
        let (mut ids, mut places) = (Vec::new(), rustc_hash::FxHashMap::default());
        let mut place_of = |id| {
            *places.entry(id).or_insert_with(|| {
                ids.push(id);
                ids.len() - 1
            })
        };
        let numbered: Vec<_> = stacks
            .filter_map(|stack| Some((place_of(stack.id()?), stack)))
            .collect();
        let own = internal();
        let namer = Arc::new(Namer {
            stacks: ids.clone(),
            name: Box::new(name),
            named: OnceBox::new(),
        });
        let first = Self(Form::Nameable(namer, 0));
        drop(own);
        for (at, stack) in numbered {
            *stack = first.clone();
            if let Form::Nameable(_, place) = &mut stack.0 {
                *place = at;
            }
        }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let _own = internal();
        self.0 = Form::Unknown;
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.frames() == other.frames()
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let functions = self.frames().iter().map(|frame| &frame.function);
        f.debug_list().entries(functions).finish()
    }
}

impl Serialize for Stack {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Form::Numbered(id) => id.serialize(serializer),
            _ => self.frames().serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Stack {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a stack is not a list of frames")]
        enum Saved {
            Frames(Vec<Frame>),
            Number(StackId),
        }
        /// Inlined functions make a stack deeper than its walk.
        const MAX_FRAMES: usize = 16 * MAX_DEPTH;
        match Saved::deserialize(deserializer)? {
            Saved::Number(id) => Ok(Self::numbered(id)),
            Saved::Frames(frames) if frames.len() > MAX_FRAMES => Err(serde::de::Error::custom(
                format!("a stack has over {MAX_FRAMES} frames"),
            )),
            Saved::Frames(frames) if frames.is_empty() => Ok(Self::default()),
            Saved::Frames(frames) => Ok(Self::of(&frames)),
        }
    }
}
