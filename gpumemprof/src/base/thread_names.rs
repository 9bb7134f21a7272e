//! Threads by the names that the system knows them under.

use std::collections::BTreeMap;

use super::Flow;

const MAX_NAMES: usize = 256;
const UNNAMED: &str = "(unnamed)";

/// A running thread.
#[derive(Clone, Copy, Debug)]
pub struct OsThread(#[cfg(target_os = "linux")] u32);

#[cfg(target_os = "linux")]
impl OsThread {
    /// The calling thread.
    pub fn current() -> Self {
        // SAFETY: the call has no arguments and cannot fail.
        Self(unsafe { libc::syscall(libc::SYS_gettid) } as u32)
    }

    /// Its name now, which Linux cuts to 15 bytes. Allocates.
    pub fn name(self) -> String {
        static PROGRAM: once_cell::race::OnceBox<String> = once_cell::race::OnceBox::new();
        let of = |thread| {
            super::disk::read_proc(format!("/proc/self/task/{thread}/comm"))
                .map(|name| name.trim_end().to_owned())
        };
        if self.0 == std::process::id() {
            return "main".into();
        }
        let name = if self.0 == Self::current().0 {
            own_name()
        } else {
            of(self.0)
        };
        // A thread that was given no name has its creator's.
        let program = PROGRAM.get_or_try_init(|| of(std::process::id()).map(Box::new).ok_or(()));
        name.filter(|name| Ok(name) != program)
            .unwrap_or_else(|| UNNAMED.into())
    }
}

#[cfg(target_os = "linux")]
fn own_name() -> Option<String> {
    let mut name = [0u8; 17];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    Some(
        std::ffi::CStr::from_bytes_until_nul(&name)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

#[cfg(not(target_os = "linux"))]
impl OsThread {
    /// The calling thread.
    pub fn current() -> Self {
        Self()
    }

    /// Names are read on Linux only. Allocates.
    pub fn name(self) -> String {
        UNNAMED.into()
    }
}

/// What the threads of one name have done in one space.
#[derive(Clone, Copy, Debug, Default)]
pub struct NamedThreads {
    /// How many are running.
    pub running: u64,
    /// How many have ended.
    pub ended: u64,
    /// Their sums, and the highest peak of any one.
    pub flow: Flow,
}

/// Sums by thread name. Names beyond a limit share the row `(other)`.
#[derive(Clone, Debug, Default)]
pub struct ByThreadName(pub BTreeMap<String, NamedThreads>);

impl ByThreadName {
    /// Adds one thread, and returns its row.
    pub fn add(&mut self, name: String, flow: &Flow, has_ended: bool) -> &mut NamedThreads {
        let name = if self.0.len() < MAX_NAMES || self.0.contains_key(&name) {
            name
        } else {
            "(other)".into()
        };
        let row = self.0.entry(name).or_default();
        *(if has_ended {
            &mut row.ended
        } else {
            &mut row.running
        }) += 1;
        let peak = row.flow.peak.max(flow.peak);
        row.flow.extend(flow);
        row.flow.peak = peak;
        row
    }
}
