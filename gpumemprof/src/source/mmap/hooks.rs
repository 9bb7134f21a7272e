//! The hooked functions.
#![expect(
    clippy::missing_safety_doc,
    reason = "each has the contract of its namesake in C"
)]

use std::ffi::{CStr, c_int, c_long, c_void};
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::{MAP_FAILED, PROT_NONE};

use super::regions::REGIONS;
use crate::base::role::{self, Role};
use crate::base::system::KeepErrno;
use crate::base::{internal, local, reserve};
use crate::meter::stacks;
use crate::source::{Hook, rise};

const CALLS: [(&CStr, c_long); 4] = [
    (c"mmap", libc::SYS_mmap),
    (c"munmap", libc::SYS_munmap),
    (c"mremap", libc::SYS_mremap),
    (c"mprotect", libc::SYS_mprotect),
];

static NEXT: [AtomicPtr<c_void>; CALLS.len()] = [const { AtomicPtr::new(std::ptr::null_mut()) }; _];

// Not at first use, which may be by an allocator that is starting, and which `dlsym` would call.
crate::base::at_load!(for (next, (name, _)) in NEXT.iter().zip(CALLS) {
    // SAFETY: the name is terminated.
    next.store(
        unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) },
        Relaxed,
    );
});

/// Calls the next definition, or before that is known the kernel.
unsafe fn forward(call: usize, [a, b, c, d, e, f]: [usize; 6]) -> usize {
    type Call = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
    // SAFETY: all four take only integers, in registers, and ignore those that they do not need.
    unsafe {
        match std::mem::transmute::<*mut c_void, Option<Call>>(NEXT[call].load(Relaxed)) {
            Some(next) => next(a, b, c, d, e, f),
            None => libc::syscall(CALLS[call].1, a, b, c, d, e, f) as usize,
        }
    }
}

/// Runs `work`, unless the call is the profiler's own.
fn counted<R>(work: impl FnOnce(Hook<'_>) -> R) -> Option<R> {
    let own = internal();
    let hook = Hook::of(&own).filter(|_| role::get() != Role::Bystander)?;
    // The caller may be an allocator, with its locks held.
    let (_errno, before) = (KeepErrno::new(), reserve::prefer(true));
    let result = work(hook);
    reserve::prefer(before);
    Some(result)
}

fn page_bytes() -> usize {
    // SAFETY: the call only reads what the kernel passed to the process.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

fn pages(start: *mut c_void, bytes: usize) -> Range<usize> {
    let bytes = bytes.checked_next_multiple_of(page_bytes()).unwrap_or(0);
    start.addr()..start.addr().saturating_add(bytes)
}

fn note_failure(bytes: usize) {
    if std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM) {
        counted(|hook| super::source().map(|source| source.failed(hook, bytes as u64)));
    }
}

/// Counts `mmap`.
pub unsafe extern "C" fn mmap(
    wanted: *mut c_void,
    bytes: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: libc::off_t,
) -> *mut c_void {
    let arguments = [
        wanted.addr(),
        bytes,
        access as usize,
        flags as usize,
        file as usize,
        offset as usize,
    ];
    // SAFETY: the caller keeps the same contract.
    let start = std::ptr::with_exposed_provenance_mut(unsafe { forward(0, arguments) });
    // What the allocator of a counted space maps is counted there.
    let is_ours = flags & libc::MAP_ANONYMOUS != 0 && !local::is_shielded();
    let is_accessible = access != PROT_NONE;
    if start == MAP_FAILED {
        // Programs try for huge pages, of which most machines have none, and do without.
        if is_ours && is_accessible && flags & libc::MAP_HUGETLB == 0 {
            note_failure(bytes);
        }
    } else if is_ours || flags & libc::MAP_FIXED != 0 {
        counted(|hook| {
            let (range, trace) = (
                pages(start, bytes),
                (is_ours && is_accessible).then(stacks::trace),
            );
            let mut regions = REGIONS.lock();
            regions.remove(hook, &range);
            if is_ours {
                regions.add(hook, range, is_accessible, trace.flatten());
            }
            drop(regions);
            rise::note(trace.map_or(0, |_| bytes as i64));
        });
    }
    start
}

pub use mmap as mmap64;

/// Counts `munmap`.
pub unsafe extern "C" fn munmap(start: *mut c_void, bytes: usize) -> c_int {
    // First, since another thread may get the addresses at once. Only a misaligned call fails.
    if start.addr().is_multiple_of(page_bytes()) && bytes < 1 << 47 {
        counted(|hook| REGIONS.lock().remove(hook, &pages(start, bytes)));
    }
    // SAFETY: the caller keeps the same contract.
    unsafe { forward(1, [start.addr(), bytes, 0, 0, 0, 0]) as c_int }
}

/// Counts `mremap`. Its last argument is optional, and is passed as a fixed one would be.
pub unsafe extern "C" fn mremap(
    old: *mut c_void,
    old_bytes: usize,
    bytes: usize,
    flags: c_int,
    wanted: *mut c_void,
) -> *mut c_void {
    let call = || {
        // SAFETY: the caller keeps the same contract.
        let new = unsafe {
            forward(
                2,
                [
                    old.addr(),
                    old_bytes,
                    bytes,
                    flags as usize,
                    wanted.addr(),
                    0,
                ],
            )
        };
        (std::ptr::with_exposed_provenance_mut(new), KeepErrno::new())
    };
    let moved = counted(|hook| {
        // Held over the call, after which another thread may get the old addresses.
        let (trace, mut regions) = (stacks::trace(), REGIONS.lock());
        let (is_accessible, (new, errno)) = (regions.is_accessible(old.addr()), call());
        if new != MAP_FAILED {
            if flags & libc::MREMAP_DONTUNMAP == 0 {
                regions.remove(hook, &pages(old, old_bytes));
            }
            regions.remove(hook, &pages(new, bytes));
            is_accessible.inspect(|&is_accessible| {
                regions.add(hook, pages(new, bytes), is_accessible, trace)
            });
        }
        (new, errno, is_accessible == Some(true))
    });
    let Some((new, errno, is_counted)) = moved else {
        return call().0;
    };
    drop(errno);
    // Without leave to move, a failure only means that there is a neighbour.
    if new == MAP_FAILED && is_counted && flags & libc::MREMAP_MAYMOVE != 0 {
        note_failure(bytes);
    }
    new
}

/// Counts `mprotect`, by which runtimes take memory within addresses that they have reserved.
pub unsafe extern "C" fn mprotect(start: *mut c_void, bytes: usize, access: c_int) -> c_int {
    // SAFETY: the caller keeps the same contract.
    let status = unsafe { forward(3, [start.addr(), bytes, access as usize, 0, 0, 0]) } as c_int;
    let (range, is_accessible) = (pages(start, bytes), access != PROT_NONE);
    counted(|hook| {
        if status == 0 && REGIONS.lock().has_part(range.clone(), !is_accessible) {
            let trace = is_accessible.then(stacks::trace);
            REGIONS
                .lock()
                .protect(hook, range, is_accessible, trace.flatten());
            rise::note(trace.map_or(0, |_| bytes as i64));
        }
    });
    status
}
