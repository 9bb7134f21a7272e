//! The call stacks of large blocks, for those who ask for them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::{Lock, fork};

const VARIABLE: &str = "GPUMEMPROF_BACKTRACES";
const MAX_STACKS: usize = 4096;
const MAX_FRAMES: usize = 64;

const UNKNOWN: u8 = 0;
const OFF: u8 = 1;
const ON: u8 = 2;
static WANTED: AtomicU8 = AtomicU8::new(UNKNOWN);
static FULL: AtomicBool = AtomicBool::new(false);
static STACKS: Lock<FxHashMap<&'static [usize], &'static CallStack>> =
    Lock::new(FxHashMap::with_hasher(FxBuildHasher));

/// A call stack, innermost first. Equal stacks are one `CallStack`.
pub(crate) struct CallStack(Box<[usize]>);

/// Reads the variable. Not done from the allocator, which may be called with the environment locked.
pub(super) fn configure() {
    if WANTED.load(Relaxed) == UNKNOWN {
        let wanted =
            std::env::var_os(VARIABLE).is_some_and(|value| !value.is_empty() && value != "0");
        WANTED.store(if wanted { ON } else { OFF }, Relaxed);
    }
}

/// The caller's stack, if backtraces are on. Call it as internal work.
#[inline]
pub(crate) fn capture() -> Option<&'static CallStack> {
    (cfg!(feature = "backtraces") && WANTED.load(Relaxed) == ON).then(intern_current)?
}

#[inline(never)]
fn intern_current() -> Option<&'static CallStack> {
    let mut addresses = [0; MAX_FRAMES];
    let length = unwinder::walk(&mut addresses);
    let mut stacks = STACKS.lock();
    if let Some(stack) = stacks.get(&addresses[..length]) {
        return Some(stack);
    }
    if stacks.len() >= MAX_STACKS || crate::base::reserve::is_low() {
        FULL.store(true, Relaxed);
        return None;
    }
    let stack: &CallStack = Box::leak(Box::new(CallStack(addresses[..length].into())));
    stacks.insert(&stack.0, stack);
    Some(stack)
}

impl CallStack {
    /// Each frame as `function at file:line`, from the allocator's caller outwards.
    pub fn frames(&self) -> Vec<String> {
        let mut frames: Vec<String> = self
            .0
            .iter()
            .flat_map(|&address| unwinder::resolve(address))
            .collect();
        let is_ours = |frame: &String| {
            ["gpumemprof::source", "__rust_alloc", "__rust_realloc"]
                .iter()
                .any(|name| frame.contains(name))
        };
        frames.drain(..frames.iter().rposition(is_ours).map_or(0, |last| last + 1));
        frames.truncate(
            frames
                .iter()
                .position(|frame| frame.contains("__rust_begin_short_backtrace"))
                .unwrap_or(frames.len()),
        );
        frames
    }
}

pub(crate) fn limit() -> Option<String> {
    if WANTED.load(Relaxed) == ON && !cfg!(feature = "backtraces") {
        return Some(format!(
            "{VARIABLE} is set, but gpumemprof was built without its `backtraces` feature."
        ));
    }
    FULL.load(Relaxed).then(|| {
        format!("Blocks came from over {MAX_STACKS} call stacks; the later ones have no backtrace.")
    })
}

fork::keep!(Lists, STACKS);

#[cfg(feature = "backtraces")]
mod unwinder {
    pub fn walk(addresses: &mut [usize]) -> usize {
        let mut length = 0;
        let visit = |frame: &backtrace::Frame| {
            addresses[length] = frame.ip().addr();
            length += 1;
            length < addresses.len()
        };
        // SAFETY: the system's unwinder is thread-safe. The crate's own lock is avoided because its
        // holder may be what is allocating.
        #[cfg(unix)]
        unsafe {
            backtrace::trace_unsynchronized(visit);
        }
        #[cfg(not(unix))]
        backtrace::trace(visit);
        length
    }

    /// Several frames where functions were inlined.
    pub fn resolve(address: usize) -> Vec<String> {
        let mut frames = Vec::new();
        backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
            let name = symbol
                .name()
                .map_or_else(|| format!("{address:#x}"), |name| format!("{name:#}"));
            frames.push(match symbol.filename().zip(symbol.lineno()) {
                Some((file, line)) => format!("{name} at {}:{line}", file.display()),
                None => name,
            });
        });
        frames
    }
}

#[cfg(not(feature = "backtraces"))]
mod unwinder {
    pub fn walk(_: &mut [usize]) -> usize {
        0
    }

    pub fn resolve(_: usize) -> Vec<String> {
        Vec::new()
    }
}
