//! Keeping the set of live blocks still during a scan.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::base::fork;
use crate::base::system::{KeepErrno, futex, sleep};

const OPEN: u32 = 0;
const SHUT: u32 = 1;

static STATE: AtomicU32 = AtomicU32::new(OPEN);
static MOVES: AtomicU32 = AtomicU32::new(0);

fork::after!(InChild, || [&STATE, &MOVES]
    .iter()
    .for_each(|word| word.store(0, SeqCst)));

pub(super) struct Shut(());

/// `None` if another thread has.
pub(super) fn shut() -> Option<Shut> {
    (STATE.swap(SHUT, SeqCst) == OPEN).then(|| Shut(()))
}

impl Drop for Shut {
    fn drop(&mut self) {
        STATE.store(OPEN, SeqCst);
        futex(&STATE, libc::FUTEX_WAKE, i32::MAX as u32);
    }
}

/// What a thread at the gate sleeps on.
pub(super) fn address() -> usize {
    STATE.as_ptr().addr()
}

#[inline]
pub fn wait_for_scan() {
    while STATE.load(SeqCst) == SHUT {
        let _errno = KeepErrno::new();
        with_registers_on_stack(|_| futex(&STATE, libc::FUTEX_WAIT, SHUT));
    }
}

/// Gives `work` the address from which the stack has all that the thread's callers hold.
#[inline(never)]
pub(super) fn with_registers_on_stack<R>(work: impl FnOnce(usize) -> R) -> R {
    let mut saved = [0usize; 6];
    // SAFETY: it writes only the six words.
    unsafe {
        std::arch::asm!(
            "mov [rax], rbx", "mov [rax + 8], rbp", "mov [rax + 16], r12",
            "mov [rax + 24], r13", "mov [rax + 32], r14", "mov [rax + 40], r15",
            in("rax") saved.as_mut_ptr(), options(nostack, preserves_flags),
        );
    }
    let result = work(saved.as_ptr().addr());
    std::hint::black_box(&saved);
    result
}

/// A `realloc` under way. Its block is in no table, so all that it points to would seem lost.
pub(crate) struct Moving(());

impl Moving {
    pub fn start() -> Self {
        loop {
            MOVES.fetch_add(1, SeqCst);
            let moving = Self(());
            if STATE.load(SeqCst) == OPEN {
                return moving;
            }
            drop(moving);
            wait_for_scan();
        }
    }
}

impl Drop for Moving {
    fn drop(&mut self) {
        MOVES.fetch_sub(1, SeqCst);
    }
}

/// `None` after a second, since the mover may have been stopped.
pub(super) fn wait_for_moves() -> Option<()> {
    let is_still = |_| {
        let is_still = MOVES.load(SeqCst) == 0;
        if !is_still {
            sleep(Duration::from_micros(200));
        }
        is_still
    };
    (0..4000).any(is_still).then_some(())
}
