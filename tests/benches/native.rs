//! What counting C's `malloc` costs, as a ratio to glibc's own in the same run.
//!
//! `cargo bench -p gpumemprof-tests --bench native`

gpumemprof::install!(native);

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn main() {
    use std::ffi::c_void;
    use std::hint::black_box;

    use gpumemprof_tests::race::{headings, race, repeat, row};

    unsafe extern "C" {
        fn __libc_malloc(bytes: usize) -> *mut c_void;
        fn __libc_free(block: *mut c_void);
    }

    // Through pointers, as a shared library calls them.
    let pairs = |malloc: unsafe extern "C" fn(usize) -> *mut c_void,
                 free: unsafe extern "C" fn(*mut c_void)| {
        let (malloc, free) = black_box((malloc, free));
        // SAFETY: each block is freed once, by its own allocator.
        repeat(move |_| unsafe { free(malloc(64)) })
    };
    headings();
    for threads in [1, 2] {
        let [ours, bare] = race(
            threads,
            1,
            [
                &pairs(libc::malloc, libc::free),
                &pairs(__libc_malloc, __libc_free),
            ],
        );
        row(
            &format!("malloc and free 64 B, {threads} thread(s)"),
            ours,
            bare,
            "glibc",
        );
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn main() {
    println!("C's malloc can be counted only on Linux with glibc");
}
