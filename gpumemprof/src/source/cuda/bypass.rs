//! Noticing that some code reaches the driver past the hooks, after which no figure is exact.
//!
//! The audit finds only what goes into the pool. This reads where the loader has bound each library's
//! imports.

use std::ffi::CStr;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::loader;
use super::options::options;
use super::{hooks, imports};
use crate::base::{Lock, Once, clock, internal, libraries};

static REASON: Once<String> = Once::new();
/// The clock's ticks when no way past the hooks was last found.
static CLEAR_AT: AtomicU64 = AtomicU64::new(0);

pub(super) fn note(reason: impl FnOnce() -> String) {
    let _own = internal();
    REASON.get_or_init(reason);
}

/// What gets past the hooks, and the clock's ticks since when it may have.
pub(super) fn found() -> Option<(&'static str, u64)> {
    Some((REASON.get()?, CLEAR_AT.load(Relaxed)))
}

/// An import through which a library could reach the driver.
struct Suspect {
    /// Where the loader writes its address: as the library is loaded, or at the first call.
    slot: usize,
    library: Range<usize>,
    reason: String,
}

#[derive(Default)]
struct Survey {
    /// How many libraries had been loaded and unloaded.
    changes: (u64, u64),
    suspects: Vec<Suspect>,
    /// The profiler's own module, and the executable, whose stubs lead to the first definition.
    with_hooks: Vec<Range<usize>>,
}

impl Survey {
    /// # Safety
    /// The library must stay loaded meanwhile.
    unsafe fn add(&mut self, library: &libc::dl_phdr_info, is_executable: bool) {
        // SAFETY: the caller keeps it loaded.
        let (span, file) = unsafe { (imports::span(library), loader::file_name(library)) };
        if is_executable || span.contains(&(look as *const ()).addr()) {
            self.with_hooks.push(span.clone());
        }
        // What the driver's own parts allocate is the context's.
        if file.starts_with(b"libcuda.so") || file.starts_with(b"libnvidia-") {
            return;
        }
        let who = match file {
            [] => "the executable".into(),
            file => String::from_utf8_lossy(file),
        };
        let mut suspect = |slot, reason| {
            let library = span.clone();
            self.suspects.push(Suspect {
                slot,
                library,
                reason,
            });
        };
        let (mut dlsym, mut marks) = (None, [false; 2]);
        let visit = |name: &CStr, slot| match name.to_bytes() {
            b"dlsym" => dlsym = Some(slot),
            b"dlmopen" => marks[0] = true,
            b"dlvsym" => marks[1] = true,
            bytes if hooks::moves_memory(bytes) => {
                suspect(slot, format!("{who} calls {name:?} past the hooks"));
            }
            _ => {}
        };
        // SAFETY: as above.
        unsafe { imports::each(library, visit) };
        // The runtime imports both of those, which little else does. A static one has no other sign.
        if let Some(slot) = dlsym.filter(|_| marks == [true; 2]) {
            let reason = format!("the CUDA runtime in {who} looks the driver up past the hooks");
            suspect(slot, reason);
        }
    }

    /// # Safety
    /// Every library of the survey must still be loaded.
    unsafe fn culprit(&self) -> Option<String> {
        let is_bound_elsewhere = |suspect: &&Suspect| {
            let slot = std::ptr::with_exposed_provenance::<usize>(suspect.slot);
            // SAFETY: the slot is in a loaded library's table of addresses.
            let address = unsafe { slot.read_volatile() };
            // Until its first call, an import leads back into its own library.
            let mut harmless = self.with_hooks.iter().chain([&suspect.library]);
            address != 0 && !harmless.any(|span| span.contains(&address))
        };
        let culprit = self.suspects.iter().find(is_bound_elsewhere)?;
        Some(culprit.reason.clone())
    }
}

/// Call it as internal work, and not in a forked child.
pub(super) fn look() {
    static SURVEY: Lock<Option<Survey>> = Lock::new(None);
    if REASON.get().is_some() || !options().hooks_are_on() {
        return;
    }
    let (started, mut survey) = (clock::now(), SURVEY.lock());
    // A new survey is read in a second pass, which proves that nothing was unloaded since.
    for _ in 0..2 {
        let (survey, mut is_first, mut verdict) = (survey.get_or_insert_default(), true, None);
        libraries::each(|library| {
            let changes = (library.dlpi_adds, library.dlpi_subs);
            if is_first && survey.changes == changes {
                // SAFETY: nothing has been unloaded since the survey, nor is during the visit.
                verdict = Some(unsafe { survey.culprit() });
                return ControlFlow::Break(());
            } else if is_first {
                *survey = Survey {
                    changes,
                    ..Survey::default()
                };
            }
            // SAFETY: the library stays loaded during the visit.
            unsafe { survey.add(library, std::mem::take(&mut is_first)) };
            ControlFlow::Continue(())
        });
        match verdict {
            Some(Some(reason)) => return note(|| reason),
            Some(None) => return CLEAR_AT.store(started, Relaxed),
            None => {}
        }
    }
}
