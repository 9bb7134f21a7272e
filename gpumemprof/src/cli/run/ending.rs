//! How the program ended, in words and as an exit status.

use std::process::ExitStatus;

const SIGKILL: i32 = 9;
/// A shell gives this plus a signal's number for a program that the signal ended.
const SIGNALLED: i32 = 128;
const KILLED: i32 = SIGNALLED + SIGKILL;
const AS_A_WRAPPER: &str = "as a wrapper does when its program is killed by SIGKILL";

pub(super) struct Ending {
    earlier_kills: Option<u64>,
}

impl Ending {
    pub fn watch() -> Self {
        Self {
            earlier_kills: out_of_memory_kills(),
        }
    }

    pub fn explain(&self, status: ExitStatus) -> (u8, Option<String>) {
        let (code, mut explanation) = match (signal_of(status), status.code().unwrap_or(1)) {
            (Some((SIGKILL, name)), _) => (KILLED, format!("was killed by {name}")),
            (Some((signal, name)), _) => (SIGNALLED + signal, format!("was ended by {name}")),
            (None, 0) => return (0, None),
            (None, KILLED) => (
                KILLED,
                format!("exited with status {KILLED}, {AS_A_WRAPPER}"),
            ),
            (None, code) => (code, format!("exited with status {code}")),
        };
        if code == KILLED {
            explanation += self.suspicion();
        }
        // Windows has wider statuses, whose low byte may be 0.
        (u8::try_from(code).unwrap_or(u8::MAX), Some(explanation))
    }

    fn suspicion(&self) -> &'static str {
        match self.earlier_kills.zip(out_of_memory_kills()) {
            Some((before, after)) if after > before => {
                ": very likely out of memory, since the kernel's out-of-memory killer struck during the run"
            }
            Some(_) => {
                ": often a sign of running out of memory, but the kernel counts no such kill, so suspect systemd-oomd, a scheduler or a time limit"
            }
            None => ": likely out of memory",
        }
    }
}

/// On the whole machine, cgroups included.
fn out_of_memory_kills() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    counters
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

#[cfg(unix)]
fn signal_of(status: ExitStatus) -> Option<(i32, String)> {
    let signal = std::os::unix::process::ExitStatusExt::signal(&status)?;
    let name = signal_hook::low_level::signal_name(signal);
    let name = name.map_or_else(|| format!("signal {signal}"), Into::into);
    Some((signal, name))
}

#[cfg(not(unix))]
fn signal_of(_: ExitStatus) -> Option<(i32, String)> {
    None
}
