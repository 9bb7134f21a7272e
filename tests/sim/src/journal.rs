//! Call counts, the log of intrusive calls, and the `SIM_LEDGER` file.
//!
//! A line of the file has tab-separated fields: sequence number, thread id, CUDA ordinal (or -1), and
//! then one of:
//!
//! | Event | Further fields |
//! |---|---|
//! | `alloc`, `free`, `fail` | Kind (`pool`, `plain`, `pitched`, `managed`, `virtual`, `pinned`, `graph`), requested bytes |
//! | `log` | Reason, function |
//! | `mark` | Label |

use std::ffi::CStr;
use std::fmt::Arguments;
use std::fs::File;
use std::io::Write;
use std::sync::OnceLock;

use crate::abi::Reason;
use crate::config::fatal;
use crate::state::State;
use crate::thread::{self, MAX_FUNCTIONS};

/// An entry point. It gets a slot in the counters at its first call.
pub struct Function {
    name: &'static CStr,
    slot: OnceLock<usize>,
}

impl Function {
    pub const fn new(name: &'static CStr) -> Self {
        let slot = OnceLock::new();
        Self { name, slot }
    }
}

pub struct Logged {
    pub function: &'static CStr,
    pub reason: Reason,
    pub thread: i32,
    pub device: i32,
}

pub struct Journal {
    /// The entry point that holds the lock.
    pub function: &'static CStr,
    pub log: Vec<Logged>,
    calls: Vec<(&'static CStr, u64)>,
    file: Option<File>,
    sequence: u64,
}

impl Journal {
    pub fn from_env() -> Self {
        let file = std::env::var_os("SIM_LEDGER").map(|path| {
            File::create(&path)
                .unwrap_or_else(|error| fatal(&format!("SIM_LEDGER={path:?}: {error}")))
        });
        Self {
            function: c"",
            log: Vec::new(),
            calls: Vec::with_capacity(MAX_FUNCTIONS),
            file,
            sequence: 0,
        }
    }

    pub fn enter(&mut self, function: &Function) {
        let slot = *function.slot.get_or_init(|| {
            self.calls.push((function.name, 0));
            self.calls.len() - 1
        });
        self.function = function.name;
        self.calls[slot].1 += 1;
        thread::CALLS.with(|calls| calls[slot].set(calls[slot].get() + 1));
    }

    /// Calls of one function or of all, by this thread or by all.
    pub fn calls(&self, function: Option<&CStr>, this_thread: bool) -> u64 {
        let slots = self.calls.iter().enumerate();
        slots
            .filter(|(_, (name, _))| function.is_none_or(|wanted| wanted == *name))
            .map(|(slot, &(_, total))| match this_thread {
                true => thread::CALLS.with(|calls| calls[slot].get()),
                false => total,
            })
            .sum()
    }
}

impl State {
    /// Logs the present call as one that a passive profiler must not make.
    pub fn log(&mut self, reason: Reason, gpu: Option<usize>) {
        let function = self.journal.function;
        let device = gpu.map_or(-1, |gpu| self.ordinal(gpu));
        self.journal.log.push(Logged {
            function,
            reason,
            thread: thread::id(),
            device,
        });
        let name = function.to_string_lossy();
        self.write_line(gpu, format_args!("log\t{reason:?}\t{name}"));
    }

    /// Unbuffered, so that the file is whole when the program is killed.
    pub fn write_line(&mut self, gpu: Option<usize>, event: Arguments) {
        let Some(mut file) = self.journal.file.as_ref() else {
            return;
        };
        let device = gpu.map_or(-1, |gpu| self.ordinal(gpu));
        let (sequence, thread) = (self.journal.sequence, thread::id());
        let line = format!("{sequence}\t{thread}\t{device}\t{event}\n");
        if let Err(error) = file.write_all(line.as_bytes()) {
            fatal(&format!("cannot write to SIM_LEDGER: {error}"));
        }
        self.journal.sequence += 1;
    }
}
