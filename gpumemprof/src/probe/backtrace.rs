//! The call stacks of large blocks, for those who ask for them.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use gpumemprof_cpu::Lock;
use rustc_hash::{FxBuildHasher, FxHashMap};

const VARIABLE: &str = "GPUMEMPROF_BACKTRACES";
const MAX_SITES: usize = 4096;
const MAX_FRAMES: usize = 64;

const UNKNOWN: u8 = 0;
const OFF: u8 = 1;
const ON: u8 = 2;
static WANTED: AtomicU8 = AtomicU8::new(UNKNOWN);
static FULL: AtomicBool = AtomicBool::new(false);
static SITES: Lock<FxHashMap<&'static [usize], &'static Site>> =
    Lock::new(FxHashMap::with_hasher(FxBuildHasher));

/// A call stack, innermost first. Equal stacks are one `Site`.
pub(crate) struct Site(Box<[usize]>);

/// Reads the variable. Not done from the allocator, which may be called with the environment locked.
pub(super) fn configure() {
    if WANTED.load(Relaxed) == UNKNOWN {
        let wanted =
            std::env::var_os(VARIABLE).is_some_and(|value| !value.is_empty() && value != "0");
        WANTED.store(if wanted { ON } else { OFF }, Relaxed);
    }
}

/// The caller's stack, if backtraces are on. Call it untracked.
#[inline]
pub(crate) fn capture() -> Option<&'static Site> {
    (cfg!(feature = "backtraces") && WANTED.load(Relaxed) == ON).then(intern_current)?
}

#[inline(never)]
fn intern_current() -> Option<&'static Site> {
    let mut addresses = [0; MAX_FRAMES];
    let length = unwinder::walk(&mut addresses);
    let mut sites = SITES.lock();
    if let Some(site) = sites.get(&addresses[..length]) {
        return Some(site);
    }
    if sites.len() >= MAX_SITES {
        FULL.store(true, Relaxed);
        return None;
    }
    let site: &Site = Box::leak(Box::new(Site(addresses[..length].into())));
    sites.insert(&site.0, site);
    Some(site)
}

impl Site {
    /// Each frame as `function at file:line`, from the allocator's caller outwards.
    pub fn frames(&self) -> Vec<String> {
        let mut frames: Vec<String> = self
            .0
            .iter()
            .flat_map(|&address| unwinder::resolve(address))
            .collect();
        let is_ours = |frame: &String| {
            [
                "gpumemprof::feed",
                "gpumemprof_cpu::",
                "__rust_alloc",
                "__rust_realloc",
            ]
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
        format!("Blocks came from over {MAX_SITES} call stacks; the later ones have no backtrace.")
    })
}

pub(crate) fn freeze() -> impl Sized {
    SITES.lock()
}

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
