//! Where the program's threads stand, and so which memory outside blocks is in use.

use std::ops::Range;
use std::time::Duration;

use super::gate;
use super::memory::{PAGE, Reader, WORD};
use super::modules::Layout;
use crate::base::system::{clock_ns, own_threads, sleep, thread_id};
use crate::record::Hold;

/// A function that calls none may use so much below the stack pointer.
const RED_ZONE: usize = 128;
/// Those that a call keeps, and all general and vector registers.
const REGISTERS_ASLEEP: usize = 6;
const REGISTERS_RUNNING: usize = 16 + 64;
/// Of a thread whose stack pointer is not known, no more is read.
const DEEPEST_BYTES: usize = 256 << 20;

/// The thread that wants the scan.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    id: i32,
    stack_pointer: usize,
    /// Where in a thread's record glibc keeps the list that the kernel knows of.
    list_offset: Option<usize>,
}

impl Caller {
    pub fn this_thread(stack_pointer: usize) -> Self {
        // SAFETY: the call only reads a register.
        let (id, record) = (thread_id(), unsafe { libc::pthread_self() } as usize);
        Self {
            id,
            stack_pointer,
            list_offset: robust_list(id).and_then(|list| list.checked_sub(record)),
        }
    }
}

/// The one address in another thread's record that the kernel tells.
fn robust_list(id: i32) -> Option<usize> {
    let (mut list, mut bytes) = (0usize, 0usize);
    // SAFETY: the call writes the two words.
    unsafe { libc::syscall(libc::SYS_get_robust_list, id, &raw mut list, &raw mut bytes) };
    (list != 0).then_some(list)
}

fn cpu_ns(id: i32) -> u64 {
    const OF_A_THREAD: i32 = 6;
    clock_ns(!id << 3 | OF_A_THREAD)
}

struct Thread {
    id: i32,
    cpu_ns: u64,
    /// Its thread-locals lie below, and its stack below those unless it is the first thread.
    record: Option<usize>,
    stack_pointer: Option<usize>,
    /// The arguments of the system call that it sleeps in.
    arguments: Vec<usize>,
    unread_registers: usize,
}

impl Thread {
    /// Also says whether it is running.
    fn find(id: i32, caller: Caller) -> (Self, bool) {
        let record = robust_list(id).zip(caller.list_offset);
        let mut thread = Self {
            id,
            cpu_ns: cpu_ns(id),
            record: record.map(|(list, offset)| list.wrapping_sub(offset)),
            stack_pointer: Some(caller.stack_pointer),
            arguments: Vec::new(),
            unread_registers: 0,
        };
        if id == caller.id {
            return (thread, false);
        }
        // The call's number and arguments if there is one, then the stack pointer and the address.
        let state = std::fs::read_to_string(format!("/proc/self/task/{id}/syscall"));
        let state = state.unwrap_or_default();
        let number = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        thread.arguments = state.split_whitespace().filter_map(number).collect();
        thread.arguments.pop();
        let stack_pointer = thread.arguments.pop();
        thread.stack_pointer = stack_pointer.map(|it| it.saturating_sub(RED_ZONE));
        thread.unread_registers = match thread.arguments.first() {
            Some(&word) if word == gate::address() => 0,
            Some(_) => REGISTERS_ASLEEP,
            None => REGISTERS_RUNNING,
        };
        (thread, state.starts_with("running"))
    }

    /// `None` if it has a stack that cannot be found.
    fn add_ranges(&self, roots: &mut Roots, layout: &Layout, reader: &mut Reader) -> Option<()> {
        let in_use = |stack: Range<usize>| {
            let start = self.stack_pointer.filter(|pointer| stack.contains(pointer));
            start.unwrap_or(stack.start.max(stack.end.saturating_sub(DEEPEST_BYTES)))..stack.end
        };
        let record = self.record?;
        let mapping = layout.mapping_of(record)?;
        let locals = record
            .saturating_sub(layout.thread_local_bytes)
            .max(mapping.start);
        let end = (record + PAGE / 2 + PAGE / 8).min(mapping.end);
        roots.ranges.push((Hold::ThreadLocal, locals..end));
        // Those of libraries that were loaded later are listed in a vector of pairs, after its length.
        let vector = reader.word(record + WORD)?;
        let pairs = reader.word(vector.wrapping_sub(2 * WORD))?.min(PAGE);
        roots.words.extend(reader.words(vector, 2 * (pairs + 1))?);

        let is_below_record = |pointer: usize| (mapping.start..record).contains(&pointer);
        // In a forked child the first thread may have been any.
        let is_first = self.id.cast_unsigned() == std::process::id()
            && !self.stack_pointer.is_some_and(is_below_record);
        let stack = match is_first {
            true => in_use(layout.first_stack()?),
            false => in_use(mapping.start..record),
        };
        let end = if is_first { stack.end } else { locals };
        roots
            .ranges
            .push((Hold::Stack, stack.start..end.max(stack.start)));
        Some(())
    }
}

pub(super) struct Threads {
    all: Vec<Thread>,
    caller: i32,
}

#[derive(Default)]
pub(super) struct Roots {
    pub ranges: Vec<(Hold, Range<usize>)>,
    /// Values that threads hold.
    pub words: Vec<usize>,
    pub unread_registers: usize,
}

impl Threads {
    /// Gives those that run a few milliseconds to reach the gate or fall asleep.
    pub fn once_still(caller: Caller) -> Option<Self> {
        let (mut all, mut waits) = (Vec::new(), 0);
        for task in std::fs::read_dir("/proc/self/task").ok()? {
            let id = task.ok()?.file_name().to_str()?.parse().ok()?;
            if own_threads::contains(id) {
                continue;
            }
            all.push(loop {
                match Thread::find(id, caller) {
                    (_, true) if waits < 20 => waits += 1,
                    (thread, _) => break thread,
                }
                sleep(Duration::from_micros(200));
            });
        }
        Some(Self {
            all,
            caller: caller.id,
        })
    }

    pub fn has_any_run(&self) -> bool {
        let mut others = self.all.iter().filter(|it| it.id != self.caller);
        others.any(|it| it.stack_pointer.is_none() || cpu_ns(it.id) != it.cpu_ns)
    }

    pub fn roots(&self, layout: &Layout, reader: &mut Reader) -> Roots {
        let mut roots = Roots::default();
        let statics = layout.statics.iter().cloned();
        roots
            .ranges
            .extend(statics.map(|range| (Hold::Static, range)));
        for thread in &self.all {
            // The pointer leads to a coroutine's stack, if the thread is on one.
            roots
                .words
                .extend(thread.arguments.iter().chain(&thread.stack_pointer));
            let unread = match thread.add_ranges(&mut roots, layout, reader) {
                Some(()) => thread.unread_registers,
                // It has ended.
                None if thread.record.is_none() && robust_list(self.caller).is_some() => 0,
                None => usize::MAX,
            };
            roots.unread_registers = roots.unread_registers.saturating_add(unread);
        }
        roots
    }
}
