//! The sessions and arenas that are watched.
//!
//! A session leaves here before its owner frees it. So no reading meets a freed session, and the
//! sampler is never the one to free it, which would be late, and in no scope.

use std::any::TypeId;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{process, thread};

use ort::AsPointer;
use ort::session::{Session, SharedSessionInner};
use ort::sys::OrtSession;

use super::arena::{Arena, Place};
use super::shrink;
use crate::api::model::watch::{Use, WATCHERS, Watch, Watched, Watcher};
use crate::api::toolbox::caches;
use crate::base::{Lock, LockGuard, internal};
use crate::meter::Reading;
use crate::source::custom::Publish;

const METHOD: &str = "the arenas' own statistics, in whole chunks of up to twice a tensor's size";

/// Taken before an arena's lock or a meter's. Its contents are the profiler's own memory.
static REGISTRY: Lock<Registry> = Lock::new(Registry {
    sessions: Vec::new(),
    arenas: Vec::new(),
    places: Vec::new(),
    last_id: 0,
});

pub(super) struct Registry {
    pub sessions: Vec<WatchedSession>,
    pub arenas: Vec<Arena>,
    /// Those that have a space.
    pub places: Vec<Place>,
    last_id: u64,
}

pub(super) struct WatchedSession {
    pub id: u64,
    pub session: Handle,
    /// The name of any of its outputs.
    pub output: CString,
    /// The identities of its arenas.
    pub arenas: Vec<usize>,
    pub state: State,
    /// ONNX Runtime does not tell. But a replay makes no outputs, so a plain `run` rules it out.
    pub may_replay_graph: bool,
}

pub(super) enum Handle {
    Program(Arc<SharedSessionInner>),
    Own(super::ffi::Owned<OrtSession>),
}

impl Handle {
    pub fn pointer(&self) -> *mut OrtSession {
        match self {
            Self::Program(session) => session.ptr().cast_mut(),
            Self::Own(session) => session.pointer,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    Running,
    Lent,
    Shrinking,
}

/// The registry, except after a `fork`: a thread that is gone may hold its lock, or an arena's.
pub(super) fn lock() -> Option<LockGuard<'static, Registry>> {
    static PROCESS: AtomicU32 = AtomicU32::new(0);
    let this = process::id();
    let first = PROCESS.compare_exchange(0, this, Relaxed, Relaxed);
    (first.is_ok() || first == Err(this)).then(|| REGISTRY.lock())
}

/// The registry and the entry's index, once no cleanup uses its session.
fn lock_unshrinking(id: u64) -> Option<(LockGuard<'static, Registry>, usize)> {
    loop {
        let registry = lock()?;
        let index = registry.sessions.iter().position(|entry| entry.id == id)?;
        if registry.sessions[index].state != State::Shrinking {
            return Some((registry, index));
        }
        drop(registry);
        thread::sleep(Duration::from_micros(100));
    }
}

pub(super) fn set_state(id: u64, state: State) {
    if let Some(entry) = lock().as_mut().and_then(|registry| registry.session(id)) {
        entry.state = state;
    }
}

/// Watches a session's arenas in `places`, and returns its id.
pub(super) fn add(
    session: Handle,
    output: &str,
    places: impl Iterator<Item = Place>,
) -> Option<u64> {
    let own = internal();
    // SAFETY: the handle keeps the session alive.
    let found = places.filter_map(|place| unsafe { Arena::of(session.pointer(), place) });
    let found: Vec<Arena> = found.collect();
    let mut registry = lock()?;
    registry.last_id += 1;
    let id = registry.last_id;
    registry.sessions.push(WatchedSession {
        id,
        session,
        output: CString::new(output).unwrap_or_default(),
        arenas: found.iter().map(|arena| arena.identity).collect(),
        state: State::Idle,
        may_replay_graph: true,
    });
    for arena in found {
        let is_it = |known: &Arena| known.identity == arena.identity;
        if !registry.arenas.iter().any(is_it) {
            registry.arenas.push(arena);
        }
    }
    drop((registry, own));
    while let Some((place, space)) = next_new_place() {
        let space = space.within(place.outer_space()).measured_by(METHOD);
        space.publish_with(move |publish| sample(place, publish));
    }
    caches::register("ort", shrink::all);
    Some(id)
}

fn next_new_place() -> Option<(Place, crate::Space)> {
    let _own = internal();
    let mut registry = lock()?;
    let mut used = registry.arenas.iter().map(|arena| arena.place);
    let place = used.find(|place| !registry.places.contains(place))?;
    registry.places.push(place);
    Some((place, place.space()))
}

fn remove(id: u64) -> Option<()> {
    let own = internal();
    let (mut registry, index) = lock_unshrinking(id)?;
    // The rest of the entry is dropped here, and the session below, as the program's memory.
    let WatchedSession { session, .. } = registry.sessions.swap_remove(index);
    let Registry {
        sessions, arenas, ..
    } = &mut *registry;
    arenas.retain(|arena| {
        let uses = |entry: &WatchedSession| entry.arenas.contains(&arena.identity);
        sessions.iter().any(uses)
    });
    drop((registry, own));
    drop(session);
    Some(())
}

fn sample(place: Place, publish: Publish<'_>) {
    if let Some(mut registry) = lock()
        && let Some((used, reserved)) = registry.read(place)
    {
        publish(used, Reading::of(reserved));
    }
}

impl Registry {
    pub fn session(&mut self, id: u64) -> Option<&mut WatchedSession> {
        self.sessions.iter_mut().find(|entry| entry.id == id)
    }

    /// The used and reserved bytes of a place's arenas together.
    fn read(&mut self, place: Place) -> Option<(Reading, u64)> {
        let (mut now, mut reserved, mut resting, mut record) = (0, 0, 0, 0);
        for arena in self.arenas.iter_mut().filter(|arena| arena.place == place) {
            let stats = arena.read()?;
            now += stats.used;
            reserved += stats.reserved;
            // Two records need not have been set at one moment. But an arena that has allocated
            // nothing since the last reading held at least what it does now, all that time.
            if stats.highest > arena.last.highest {
                record = stats.highest.max(record);
            } else if stats.allocations == arena.last.allocations {
                resting += stats.used;
            }
            arena.last = stats;
        }
        let high = now.max(record + resting);
        Some((Reading { now, high }, reserved))
    }
}

crate::base::register!(always WATCHERS, Watcher {
    model: TypeId::of::<Session>,
    // SAFETY: it is given the address of a `Session`.
    start: |session| watch(unsafe { &*session.cast() }),
});

/// Under `off` too, since a cleanup is the program's behaviour, not a measurement.
fn watch(session: &Session) -> Watch {
    let output = session.outputs().first().map_or("", |output| output.name());
    let handle = Handle::Program(session.inner());
    let id = add(handle, output, Place::of_sessions());
    Watch(id.map(|id| Watched {
        id,
        identity: session.ptr().addr(),
        tell,
    }))
}

fn tell(id: u64, what: Use) {
    let state = match what {
        Use::Idle => State::Idle,
        Use::Running => State::Running,
        Use::Lent => State::Lent,
        Use::Ended => return remove(id).unwrap_or_default(),
    };
    if let Some((mut registry, index)) = lock_unshrinking(id) {
        registry.sessions[index].state = state;
    }
}

impl Watch {
    /// A watch on `session`, unless this is one already.
    pub(super) fn renewed(&self, session: &Session) -> Option<Self> {
        (self.0.as_ref()?.identity != session.ptr().addr()).then(|| watch(session))
    }

    /// What to call once the session has made a plain `run`.
    pub(super) fn ruling_out_graph(&self) -> impl FnOnce() + use<> {
        let id = self.0.as_ref().map(|watched| watched.id);
        move || {
            if let Some((mut registry, index)) = id.and_then(lock_unshrinking) {
                registry.sessions[index].may_replay_graph = false;
            }
        }
    }
}
