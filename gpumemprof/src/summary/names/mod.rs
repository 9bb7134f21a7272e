//! Naming the frames of stacks, from the files of their modules.

mod container;
mod debug_info;
mod file;
pub(crate) mod function;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rustc_hash::{FxBuildHasher, FxHashMap};

pub(super) use self::container::Made;
use crate::base::system::KeepErrno;
use crate::base::{Lock, fork, reserve};
use crate::meter::stacks;
use crate::record::Frame;
use crate::record::stack::{Frames, INNER_LOST, Location, Module, StackId, StackTable};

const MOST_REMEMBERED: usize = 8192;
/// About what one frame takes in a report that is being written.
const FRAME_BYTES: usize = 256;

/// The frames at an offset of a module with a fingerprint, innermost first.
static REMEMBERED: Lock<FxHashMap<(u32, u64), Frames>> =
    Lock::new(FxHashMap::with_hasher(FxBuildHasher));

fork::keep!(Lists, REMEMBERED);

/// Stacks of this process. Call it as internal work.
pub(crate) fn of_own(stacks: &[StackId]) -> Vec<Frames> {
    if fork::is_torn() {
        return Vec::new();
    }
    let stacks = affordable(stacks);
    of(&stacks::copy_of(stacks.iter().copied()), stacks)
}

/// The same, each with the container that its hidden frames show.
pub(super) fn with_containers(stacks: &[StackId]) -> Vec<(Frames, Made)> {
    let stacks = affordable(stacks);
    let table = stacks::copy_of(stacks.iter().copied());
    let named = locations(&table, stacks);
    let of_stack = |&stack: &StackId| {
        let inner = table.locations(stack).map_while(|it| named.get(&it));
        let hidden = inner.flat_map(|(_, frames)| frames).take_while(|it| it.1);
        let made = Made::by(hidden.map(|(frame, _)| frame));
        (assemble(&table, &named, stack), made)
    };
    stacks.iter().map(of_stack).collect()
}

/// So many of the first as there is memory to name.
fn affordable(mut stacks: &[StackId]) -> &[StackId] {
    const USUAL_DEPTH: usize = 24;
    // An allocator that may be locked for good is not asked whether it has room.
    let has_room = |bytes| {
        reserve::is_allocator_avoided() && !reserve::was_needed() || reserve::has_room_for(bytes)
    };
    while !stacks.is_empty() && !has_room(stacks.len() * USUAL_DEPTH * FRAME_BYTES) {
        stacks = &stacks[..stacks.len() / 2];
    }
    stacks
}

/// The frames that mean something, innermost first. Call it as internal work.
pub(crate) fn of(table: &StackTable, stacks: &[StackId]) -> Vec<Frames> {
    let named = locations(table, stacks);
    let of_stack = |&stack: &StackId| assemble(table, &named, stack);
    stacks.iter().map(of_stack).collect()
}

fn locations(table: &StackTable, stacks: &[StackId]) -> Named {
    let _errno = KeepErrno::new();
    let mut offsets: BTreeMap<usize, BTreeSet<u64>> = BTreeMap::new();
    let locations = stacks.iter().flat_map(|&stack| table.locations(stack));
    for location in locations.filter(|&it| it != Location::CUT) {
        offsets
            .entry(location.module())
            .or_default()
            .insert(location.offset());
    }
    let mut named = FxHashMap::default();
    for (number, offsets) in offsets {
        if let Some(module) = table.modules.get(number) {
            let library = Library::of(module);
            for (offset, frames) in in_module(module, offsets, library) {
                let is_hidden =
                    |frame: &Frame| library == Library::Preloaded || function::is_hidden(frame);
                let frames: Vec<_> = frames
                    .iter()
                    .map(|frame| (frame.clone(), is_hidden(frame)))
                    .collect();
                named.insert(Location::new(number, offset), (library, frames));
            }
        }
    }
    named
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Library {
    /// The C library or the loader, in which threads start.
    System,
    Preloaded,
    Other,
}

impl Library {
    fn of(module: &Module) -> Self {
        let name = file_name(module);
        if name.starts_with("libc.so") || name.starts_with("libpthread") || module.is_loader() {
            Self::System
        } else if name == "libgpumemprof" {
            Self::Preloaded
        } else {
            Self::Other
        }
    }
}

fn file_name(module: &Module) -> &str {
    let name = Path::new(&module.path)
        .file_name()
        .and_then(|name| name.to_str());
    name.unwrap_or("?")
}

/// Each location's library and its frames, with whether they are hidden.
type Named = FxHashMap<Location, (Library, Vec<(Frame, bool)>)>;

fn assemble(table: &StackTable, named: &Named, stack: StackId) -> Frames {
    let (mut frames, mut is_cut) = (Vec::new(), false);
    for location in table.locations(stack) {
        match named.get(&location) {
            Some((library, inlined)) => {
                frames.extend(inlined.iter().map(|frame| (*library, frame)))
            }
            None => is_cut = true,
        }
    }
    if let Some(start) = frames
        .iter()
        .position(|(_, (frame, _))| function::is_rust_start(frame))
    {
        frames.truncate(start);
        is_cut = false;
    }
    let is_start = |&mut (library, (frame, _)): &mut (Library, &(Frame, bool))| {
        library == Library::System || &*frame.function == "_start"
    };
    // A stripped executable's `_start` has no name.
    if !is_cut
        && frames
            .iter()
            .nth_back(1)
            .is_some_and(|(library, _)| *library == Library::System)
    {
        frames.pop();
    }
    let mut outer = None;
    while let Some((_, (frame, _))) = frames.pop_if(is_start) {
        outer = Some(frame);
    }
    // Of the C library's, only the function that was called.
    frames.reverse();
    frames.dedup_by(|(inner, _), (outer, _)| [*inner, *outer] == [Library::System; 2]);
    frames.reverse();
    let mut shown: Vec<Frame> = Vec::new();
    shown.extend((stack & INNER_LOST != 0).then(|| Frame::of(Frame::LOST)));
    shown.extend(
        frames
            .iter()
            .filter(|(_, (_, is_hidden))| !is_hidden)
            .map(|(_, (frame, _))| frame.clone()),
    );
    if shown.is_empty() {
        let mut hidden = frames.iter().map(|(_, (frame, _))| frame);
        shown.extend(
            hidden
                .find(|frame| function::is_standard_service(frame))
                .or(outer)
                .cloned(),
        );
    }
    if is_cut {
        let starts_in_loader = outermost_module(table, stack).is_some_and(Module::is_loader);
        shown.push(Frame::of(if starts_in_loader {
            Frame::LOADING
        } else {
            Frame::CUT
        }));
    }
    shown.into()
}

fn outermost_module(table: &StackTable, stack: StackId) -> Option<&Module> {
    let modules = table.locations(stack).map(Location::module);
    modules
        .filter_map(|number| table.modules.get(number))
        .last()
}

fn in_module(module: &Module, offsets: BTreeSet<u64>, library: Library) -> Vec<(u64, Frames)> {
    let (mut known, mut wanted) = (Vec::new(), Vec::new());
    for offset in offsets {
        match REMEMBERED.lock().get(&(module.fingerprint, offset)) {
            Some(frames) => known.push((offset, frames.clone())),
            None => wanted.push(offset),
        }
    }
    let found = match library {
        _ if wanted.is_empty() => return known,
        _ if module.path.is_empty() => in_this_process(module, &wanted),
        Library::Preloaded => Vec::new(),
        // Distributions compress the C library's, and reading that would take longer than all the rest.
        _ => file::frames_at(module, &wanted, library == Library::Other && !is_dying()),
    };
    let mut found = found.into_iter();
    for offset in wanted {
        let frames: Frames = match found.next() {
            Some(frames) if !frames.is_empty() => frames.into(),
            _ => [Frame::of(&format!("{}+{offset:#x}", file_name(module)))].into(),
        };
        let mut remembered = REMEMBERED.lock();
        if remembered.len() >= MOST_REMEMBERED {
            remembered.clear();
        }
        if remembered.try_reserve(1).is_ok() {
            remembered.insert((module.fingerprint, offset), frames.clone());
        }
        known.push((offset, frames));
    }
    known
}

/// A fatal signal leaves too little time for debug information.
fn is_dying() -> bool {
    #[cfg(unix)]
    return crate::base::halt::signal().is_some();
    #[cfg(not(unix))]
    false
}

/// For the stacks that the system's unwinder has walked, whose modules are not known.
fn in_this_process(stretch: &Module, offsets: &[u64]) -> Vec<Vec<Frame>> {
    let at = |&offset: &u64| {
        let address = u64::from(stretch.fingerprint) << Location::OFFSET_BITS | offset;
        #[cfg_attr(
            not(all(feature = "backtraces", not(has_unwinder))),
            expect(unused_mut)
        )]
        let mut frames = Vec::new();
        #[cfg(all(feature = "backtraces", not(has_unwinder)))]
        backtrace::resolve(
            std::ptr::without_provenance_mut(address as usize),
            |symbol| {
                frames.extend(symbol.name().map(|name| Frame {
                    function: function::demangled(&String::from_utf8_lossy(name.as_bytes())).into(),
                    file: symbol.filename().map(|file| file.to_string_lossy().into()),
                    line: symbol.lineno(),
                }));
            },
        );
        let _ = address;
        frames
    };
    offsets.iter().map(at).collect()
}
