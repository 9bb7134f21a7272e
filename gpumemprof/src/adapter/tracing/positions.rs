//! Telling apart the layers of a model whose spans have one name.
//!
//! A span that is entered as soon as it is made is *fresh*, and may be a layer or a turn of a loop.
//! What tells them apart is that a model has as many layers in each pass. So fresh spans get
//! positions from their parent's third call on, and lose them for good when their number varies.
//! Each thread learns that for itself, and so shares nothing.

use std::cell::RefCell;
use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::kept::{Key, Place};
use crate::base::{family, internal};
use crate::scope::Waiting;

const MOST_FRESH_LAYERS: usize = 128;
/// The most that positions, nested, may multiply a row by.
const MOST_COPIES: usize = 256;
/// Of what a thread remembers.
const MOST_NAMES: usize = 1024;
const MOST_ENTERED: usize = 128;

/// A name's hash.
type Name = u64;

/// What a span knows of its position.
#[derive(Clone, Copy)]
pub struct Position {
    key: Key,
    may_be_kept: bool,
    /// Whether it was made straight after another that may be kept, as in a model that is being built.
    is_in_burst: bool,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    NotEntered,
    Fresh,
    Kept(Place),
    Neither,
}

/// The fresh spans of one name in the calls of one parent.
#[derive(Default)]
struct Run {
    /// The parent's latest call, and how many there have been in it.
    call: u64,
    count: usize,
    /// How many there were in each earlier call, or 0 before the second.
    layers: usize,
    /// Whether two calls have had the same number, and whether two have not.
    is_steady: bool,
    is_loop: bool,
}

#[derive(Default)]
struct Local {
    /// The span that the thread has just made.
    newest: Option<Position>,
    entered: Vec<(Key, Place)>,
    /// By parent and span.
    runs: FxHashMap<(Name, Name), Run>,
    /// What positions below a scope of this name multiply rows by.
    copies: FxHashMap<Name, usize>,
}

thread_local!(static LOCAL: RefCell<Local> = RefCell::default());

fn with_local<R>(work: impl FnOnce(&mut Local) -> R) -> Option<R> {
    let _own = internal();
    LOCAL
        .try_with(|local| Some(work(&mut *local.try_borrow_mut().ok()?)))
        .ok()?
}

fn hash(name: &str) -> Name {
    FxBuildHasher.hash_one(family::without_position(name))
}

impl Position {
    /// For a span that is being made.
    pub fn new(name: &'static str, may_be_kept: bool) -> Self {
        let key = if may_be_kept {
            Key::new(name)
        } else {
            Key::of_fresh(name)
        };
        let mut new = Self {
            key,
            may_be_kept,
            is_in_burst: false,
            state: State::NotEntered,
        };
        with_local(|local| {
            new.is_in_burst = may_be_kept && local.newest.is_some_and(|it| it.may_be_kept);
            // The last span of a model must not wait for this thread, which may never use it.
            if new.is_in_burst {
                key.remember();
            }
            local.replace_newest(Some(new));
        });
        new
    }

    /// The position of the call that this entry begins. Tags tell calls apart already, and a fit
    /// needs them in one row.
    pub fn enter(&mut self, has_tags: bool) -> Option<u16> {
        let parent = Waiting::parent(hash);
        with_local(|local| {
            let is_first = matches!(self.state, State::NotEntered);
            let is_fresh = local
                .newest
                .take_if(|it| is_first && it.key == self.key)
                .is_some();
            local.replace_newest(None);
            if is_first {
                self.state = match self.may_be_kept {
                    _ if is_fresh => State::Fresh,
                    true => State::Kept(self.key.place(local.entered.last().copied())),
                    false => State::Neither,
                };
            }
            let name = hash(self.key.name);
            let (position, siblings) = match (self.state, parent) {
                (State::Kept(place), _) => {
                    if local.entered.len() == MOST_ENTERED {
                        // Spans that were exited on other threads.
                        local.entered.remove(0);
                    }
                    local.entered.push((self.key, place));
                    (place.position, place.siblings)
                }
                (_, Some((call, parent))) if is_fresh && !has_tags => {
                    local.count(parent, call, name)
                }
                _ => (None, 1),
            };
            let copies = siblings.saturating_mul(local.copies_below(name));
            if let Some((_, parent)) =
                parent.filter(|_| copies > 1 && local.copies.len() < MOST_NAMES)
            {
                let known = local.copies.entry(parent).or_default();
                *known = copies.max(*known);
            }
            position
        })?
    }

    pub fn exit(&self) {
        if matches!(self.state, State::Kept(_)) {
            with_local(|local| {
                let at = local.entered.iter().rposition(|(key, _)| *key == self.key);
                at.map(|at| local.entered.remove(at))
            });
        }
    }

    pub fn close(&self) {
        if self.is_in_burst || self.may_be_kept && !matches!(self.state, State::Fresh) {
            let _own = internal();
            with_local(|local| local.newest.take_if(|it| it.key == self.key));
            self.key.forget();
        }
    }
}

impl Local {
    /// Only a span that was not entered at once is shown to other threads.
    fn replace_newest(&mut self, new: Option<Position>) {
        let earlier = std::mem::replace(&mut self.newest, new);
        earlier
            .filter(|it| it.may_be_kept && !it.is_in_burst)
            .inspect(|it| it.key.remember());
    }

    fn copies_below(&self, name: Name) -> usize {
        self.copies.get(&name).copied().unwrap_or(1)
    }

    /// The position of one more fresh span in this call of its parent, and how many there are.
    fn count(&mut self, parent: Name, call: u64, name: Name) -> (Option<u16>, usize) {
        let most = MOST_FRESH_LAYERS.min(MOST_COPIES / self.copies_below(name));
        let has_room = self.runs.len() < MOST_NAMES || self.runs.contains_key(&(parent, name));
        if parent == name || !has_room {
            return (None, 1);
        }
        let run = self.runs.entry((parent, name)).or_default();
        if run.call != call {
            run.is_steady = run.count == run.layers;
            run.is_loop |= run.layers > 0 && run.count != run.layers;
            (run.call, run.layers, run.count) = (call, run.count, 0);
        }
        run.count = run.count.saturating_add(1);
        let are_layers = run.is_steady && !run.is_loop;
        match are_layers && (2..=most).contains(&run.layers) && run.count <= run.layers {
            true => (Some(run.count as u16 - 1), run.layers),
            false => (None, 1),
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let _own = internal();
        (self.entered, self.runs, self.copies) = Default::default();
    }
}
