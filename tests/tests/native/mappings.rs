//! The space `mmap`. The truth is the kernel's own count of writable private memory.

use std::ffi::c_void;
use std::ptr::null_mut;

use gpumemprof::{Space, get_summary, profile_context};
use gpumemprof_tests::{MB, Sites, block, figures, isolated};
use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, PROT_NONE};

const PAGE: usize = 4096;
const WRITABLE: i32 = libc::PROT_READ | libc::PROT_WRITE;

#[inline(never)]
fn map_arena(at: *mut c_void, bytes: usize, access: i32) -> *mut c_void {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | if at.is_null() { 0 } else { MAP_FIXED };
    // SAFETY: it is a new mapping, or replaces a part of one that the test has made.
    std::hint::black_box(unsafe { libc::mmap(at, bytes, access, flags, -1, 0) })
}

fn mapped_bytes() -> u64 {
    get_summary()
        .space(Space::MMAP)
        .map_or(0, |space| space.live_bytes.unwrap())
}

/// The writable bytes that the kernel lists within a range.
fn kernel_bytes(start: usize, end: usize) -> u64 {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let bytes = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (from, to) = range.split_once('-')?;
        let [from, to] = [from, to].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        rest.starts_with("rw")
            .then(|| to.min(end).saturating_sub(from.max(start)) as u64)
    };
    maps.lines().filter_map(bytes).sum()
}

#[test]
fn mappings_that_are_cut_replaced_and_protected_at_random_add_up_as_the_kernels_do() {
    isolated(|| {
        const PAGES: usize = 64;
        let (mut random, before) = (fastrand::Rng::with_seed(1), mapped_bytes());
        let start = map_arena(null_mut(), PAGES * PAGE, PROT_NONE);
        for step in 0..200 {
            let first = random.usize(..PAGES);
            let (at, bytes) = (
                start.wrapping_byte_add(first * PAGE),
                random.usize(1..=(PAGES - first) * PAGE),
            );
            let access = [PROT_NONE, WRITABLE][random.usize(..2)];
            if random.bool() {
                map_arena(at, bytes, access);
            } else {
                // SAFETY: the range is within the test's mapping.
                assert_eq!(unsafe { libc::mprotect(at, bytes, access) }, 0);
            }
            let truth = kernel_bytes(start.addr(), start.addr() + PAGES * PAGE);
            assert_eq!(mapped_bytes() - before, truth, "step {step}");
        }
        // SAFETY: as above.
        unsafe { libc::munmap(start, PAGES * PAGE) };
        assert_eq!(mapped_bytes(), before);
    });
}

#[test]
fn a_mapping_has_its_scope_and_stack_and_neither_mallocs_nor_a_files_counts() {
    isolated(|| {
        let arena = profile_context!("arena", { map_arena(null_mut(), 8 << 20, WRITABLE) });
        profile_context!("others", {
            // SAFETY: each call is on a mapping that the test has made, or makes a new one.
            unsafe {
                let file = std::fs::File::open("/proc/self/exe").unwrap();
                libc::mmap(
                    null_mut(),
                    1 << 20,
                    libc::PROT_READ,
                    MAP_PRIVATE,
                    std::os::fd::AsRawFd::as_raw_fd(&file),
                    0,
                );
                libc::free(std::hint::black_box(libc::malloc(100 << 20)));
                drop(block(100 * MB));
                libc::munmap(arena.byte_add(1 << 20), 2 << 20);
            }
        });
        let summary = get_summary();
        assert_eq!(
            figures(&summary, &["arena"], Space::MMAP).peak_bytes,
            8 * MB
        );
        let others = figures(&summary, &["others"], Space::MMAP);
        assert_eq!(
            (others.allocated_bytes, others.net_bytes),
            (Some(0), -2 << 20)
        );
        #[cfg(target_arch = "x86_64")]
        {
            let site = Sites::of(&summary, "mmap").through("map_arena");
            assert_eq!(
                ["at_peak_bytes", "alive_bytes", "alive_blocks"].map(|key| site.sum(key)),
                [8 * MB, 6 * MB, 2]
            );
        }
        let before = mapped_bytes();
        assert_ne!(
            // SAFETY: as above.
            unsafe { libc::mremap(arena, 1 << 20, 11 << 20, libc::MREMAP_MAYMOVE) },
            MAP_FAILED
        );
        assert_eq!(mapped_bytes() - before, 10 * MB);
    });
}

#[test]
fn a_refused_mapping_is_a_failure_and_keeps_its_errno() {
    isolated(|| {
        assert_eq!(map_arena(null_mut(), 1 << 60, WRITABLE), MAP_FAILED);
        assert_eq!(
            std::io::Error::last_os_error().raw_os_error(),
            Some(libc::ENOMEM)
        );
        assert_eq!(get_summary().failures()[0].space, "mmap");
    });
}

#[test]
fn addresses_that_are_never_touched_do_not_make_the_headline() {
    isolated(|| {
        let (_heap, arena) = (block(MB), map_arena(null_mut(), 200 << 20, WRITABLE));
        assert_eq!(get_summary().peak_space(), Some("heap"));
        // SAFETY: the mapping is that long.
        unsafe { arena.write_bytes(1, 200 << 20) };
        assert_eq!(get_summary().peak_space(), Some("mmap"));
    });
}

#[test]
fn a_programs_own_space_of_that_name_keeps_working() {
    isolated(|| {
        map_arena(null_mut(), 1 << 20, WRITABLE);
        Space::custom("mmap").record_alloc(1, 77);
        assert_eq!(get_summary().peak_bytes(Space::custom("mmap")), Some(77));
    });
}

#[test]
fn a_try_for_huge_pages_is_no_failure() {
    isolated(|| {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_HUGETLB;
        // SAFETY: it asks for a new mapping.
        let start = unsafe { libc::mmap(null_mut(), 1 << 46, WRITABLE, flags, -1, 0) };
        assert_eq!(start, MAP_FAILED);
        assert_eq!(get_summary().failures(), []);
    });
}
