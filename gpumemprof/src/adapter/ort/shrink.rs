//! Handing the arenas' unused regions back.
//!
//! ONNX Runtime shrinks an arena only at the end of a run. It does so after a cancelled run too, so
//! one that is cancelled beforehand, and has no inputs, shrinks it without running an operator.

use std::ffi::CStr;
use std::ptr;

use ort::sys::{OrtLoggingLevel, OrtSession};

use super::arena::Place;
use super::ffi::{Owned, check};
use super::registry::{self, State};
use crate::CacheCleanup;
use crate::base::internal;

const CANCELLED: &str = "terminate flag";

pub(super) fn all() -> Vec<CacheCleanup> {
    let places = registry::lock().map(|registry| registry.places.clone());
    places.into_iter().flatten().map(clear).collect()
}

fn clear(place: Place) -> CacheCleanup {
    let before = reserved_bytes(place);
    let mut skipped = None;
    for (id, is_safe) in sessions_in(place) {
        let refusal = if is_safe {
            shrink_session(id, place).err()
        } else {
            Some("a session that has made no plain `run` may replay a CUDA graph".into())
        };
        skipped = skipped.or(refusal);
    }
    let change = before.zip(reserved_bytes(place));
    CacheCleanup {
        space: place.space().to_string(),
        released_bytes: change.map(|(before, after)| before.cast_signed() - after.cast_signed()),
        skipped,
    }
}

fn reserved_bytes(place: Place) -> Option<u64> {
    let _own = internal();
    let registry = registry::lock()?;
    let arenas = registry.arenas.iter().filter(|arena| arena.place == place);
    arenas.map(|arena| Some(arena.read()?.reserved)).sum()
}

/// The sessions that have an arena in `place`, each with whether it is safe to shrink.
fn sessions_in(place: Place) -> Vec<(u64, bool)> {
    let Some(registry) = registry::lock() else {
        return Vec::new();
    };
    let mut sessions = Vec::new();
    for arena in registry.arenas.iter().filter(|arena| arena.place == place) {
        let users = registry.sessions.iter();
        let users = users.filter(|entry| entry.arenas.contains(&arena.identity));
        // A CUDA graph goes on using chunks that the arena takes to be free.
        let is_safe =
            !matches!(place, Place::Cuda(_)) || users.clone().all(|entry| !entry.may_replay_graph);
        sessions.extend(users.map(|entry| (entry.id, is_safe)));
    }
    sessions
}

fn shrink_session(id: u64, place: Place) -> Result<(), String> {
    let mut registry = registry::lock();
    let Some(entry) = registry.as_mut().and_then(|registry| registry.session(id)) else {
        return Ok(());
    };
    match entry.state {
        State::Idle => entry.state = State::Shrinking,
        State::Running => return Err("a session is running".into()),
        State::Lent => return Err("`inner_mut` has lent a session until its next pass".into()),
        State::Shrinking => return Err("another cleanup is shrinking it".into()),
    }
    let (session, output) = (entry.session.pointer(), entry.output.clone());
    drop(registry);
    // SAFETY: an entry keeps its session alive, and is not removed while it is `Shrinking`.
    let outcome = unsafe { run_cancelled(session, &output, &place.device()) };
    registry::set_state(id, State::Idle);
    outcome.map_err(|why| format!("ONNX Runtime refused: {why}"))
}

/// # Safety
/// `session` is alive.
unsafe fn run_cancelled(
    session: *mut OrtSession,
    output: &CStr,
    device: &CStr,
) -> Result<(), String> {
    let api = ort::api();
    let settings = [
        (c"memory.enable_memory_arena_shrinkage", device),
        // Or it would replay the session's CUDA graph, or be captured as that.
        (c"gpu_graph_id", c"-1"),
    ];
    // SAFETY: every pointer outlives its call, and the counts are those of the arrays.
    unsafe {
        let owned = Owned::new(api.ReleaseRunOptions, |out| (api.CreateRunOptions)(out))?;
        let options = owned.pointer;
        for (key, value) in settings {
            let (key, value) = (key.as_ptr(), value.as_ptr());
            check((api.AddRunConfigEntry)(options, key, value))?;
        }
        let quiet = OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL as _;
        check((api.RunOptionsSetRunLogSeverityLevel)(options, quiet))?;
        check((api.RunOptionsSetTerminate)(options))?;
        let (names, inputs, outputs) = (ptr::null(), ptr::null(), [output.as_ptr()]);
        // A graph without operators has nothing to cancel, and so gives its output.
        let outcome = Owned::new(api.ReleaseValue, |out| {
            (api.Run)(session, options, names, inputs, 0, outputs.as_ptr(), 1, out)
        });
        match outcome {
            Err(why) if !why.contains(CANCELLED) => Err(why),
            _ => Ok(()),
        }
    }
}
