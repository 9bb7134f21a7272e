//! Reading a stack without ever faulting, whatever the unwinding tables claim.

use std::cell::Cell;
use std::ops::Range;

use super::WORD;
use crate::base::system::KeepErrno;

const PAGE: usize = 4096;
/// Further below a thread's top than this is taken to be some other stack, such as a coroutine's.
const DEEPEST_BYTES: usize = 64 << 20;

unsafe extern "C" {
    /// Near the top of the first thread's stack.
    safe static __libc_stack_end: usize;
}

thread_local! {
    /// The start and the end of the part of this thread's own stack that has been found readable.
    static OWN: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Asks the kernel to read the word, in a call that every sandbox allows and that wakes nobody.
pub fn can_read(address: usize) -> bool {
    let (_errno, other) = (KeepErrno::new(), 0u32);
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    let word = address - address % 4;
    mute_valgrind(1);
    // SAFETY: with no waiter to wake or move, the call only compares the word.
    let status = unsafe { libc::syscall(libc::SYS_futex, word, operation, 0, 0usize, &other, 0) };
    mute_valgrind(-1);
    status == 0 || std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}

/// Otherwise memcheck would blame the program for the probe of a word that was never written.
fn mute_valgrind(by: isize) {
    const CHANGE_ERR_DISABLEMENT: isize = 0x1801;
    let request = [CHANGE_ERR_DISABLEMENT, by, 0, 0, 0, 0];
    // SAFETY: the rotations add up to two whole turns, so only valgrind, which knows them, sees a request.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") &request, inout("rdx") 0 => _, options(nostack, readonly),
        );
    }
}

/// Addresses that can be read, which grow as a walk needs more.
pub struct Readable(Range<usize>);

impl Readable {
    #[inline(always)]
    pub fn from(sp: usize) -> Self {
        let (start, end) = OWN.get();
        Self(if (start..end).contains(&sp) {
            sp..end
        } else {
            Self::find(sp)
        })
    }

    #[cold]
    fn find(sp: usize) -> Range<usize> {
        // SAFETY: the call only reads a register. glibc puts a thread's record at its stack's top.
        let tops = [__libc_stack_end, unsafe { libc::pthread_self() } as usize];
        let is_near = |top: &usize| top.wrapping_sub(sp) < DEEPEST_BYTES;
        if let Some(top) = tops.into_iter().filter(is_near).min() {
            let (start, end) = OWN.get();
            let mut start = if end == top { start } else { top - top % PAGE };
            // A guard page or a gap ends it, so that another stack is not taken for a part of this.
            while start > sp && can_read(start - PAGE) {
                start -= PAGE;
            }
            OWN.set((start, top));
            if start <= sp {
                return sp..top;
            }
        }
        sp..sp.next_multiple_of(PAGE)
    }

    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        let is_readable = address >= self.0.start && address <= self.0.end - WORD;
        (is_readable || self.extend_to(address)).then(|| {
            let word;
            // SAFETY: the address is mapped. Rust has no pointer to it, and may think it unwritten.
            unsafe {
                std::arch::asm!(
                    "mov {word}, [{address}]", word = lateout(reg) word, address = in(reg) address,
                    options(readonly, nostack, preserves_flags),
                );
            }
            word
        })
    }

    #[cold]
    fn extend_to(&mut self, address: usize) -> bool {
        let is_readable = address.is_multiple_of(WORD) && can_read(address);
        if is_readable {
            let page = address - address % PAGE;
            self.0 = page..page + PAGE;
        }
        is_readable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_read_gives_nothing_and_leaves_errno() {
        let (open, local) = (Box::new(77usize), 5usize);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping, and this thread's `errno`.
        let shut = unsafe {
            let shut = libc::mmap(std::ptr::null_mut(), PAGE, libc::PROT_NONE, flags, -1, 0);
            *libc::__errno_location() = 42;
            shut.addr()
        };
        let address = |word: &usize| std::ptr::from_ref(word).expose_provenance();
        let mut stack = Readable::from(address(&local));
        assert_eq!(stack.word(address(&local)), Some(5));
        for wild in [0, 8, shut, shut + PAGE - WORD, usize::MAX - 7, 1 << 62] {
            assert_eq!(stack.word(wild), None, "{wild:#x}");
        }
        assert_eq!(stack.word(address(&open)), Some(77));
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(42));
    }
}
