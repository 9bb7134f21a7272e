//! Keeping a program that was started by a profiled one from writing over that one's files.
//!
//! Both have the same `GPUMEMPROF`. A process shows its descendants which files are its own by the
//! name of an empty mapping, since the environment and the descriptors are the program's.

use std::path::{Path, PathBuf};

use super::settings::Name;

/// The named file, or one with this process's id if an ancestor has that.
pub(super) fn take(name: &Name) -> PathBuf {
    let path = name.path();
    if is_taken(&path) {
        return name.path_of_child();
    }
    claim(&path);
    path
}

#[cfg(all(target_os = "linux", not(miri)))]
fn mark(path: &Path) -> String {
    format!(
        "gpumemprof-{:08x}",
        crc32fast::hash(path.as_os_str().as_encoded_bytes())
    )
}

#[cfg(all(target_os = "linux", not(miri)))]
fn is_taken(path: &Path) -> bool {
    use crate::base::disk::read_proc;
    /// Shells and launchers may lie between.
    const MOST_ANCESTORS: usize = 8;
    let parent_of = |pid: &u32| {
        let status = read_proc(format!("/proc/{pid}/status"))?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:"))?
            .trim()
            .parse()
            .ok()
    };
    let mark = mark(path);
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of)
        .take(MOST_ANCESTORS)
        .any(|pid| read_proc(format!("/proc/{pid}/maps")).is_some_and(|maps| maps.contains(&mark)))
}

#[cfg(all(target_os = "linux", not(miri)))]
fn claim(path: &Path) {
    let name = mark(path) + "\0";
    // SAFETY: the name is terminated, the descriptor is closed once and by nobody else, and the
    // mapping, whose place the kernel chooses, is never touched.
    unsafe {
        let file = libc::syscall(libc::SYS_memfd_create, name.as_ptr(), libc::MFD_CLOEXEC);
        if let Ok(file @ 0..) = libc::c_int::try_from(file) {
            libc::mmap(
                std::ptr::null_mut(),
                1,
                libc::PROT_NONE,
                libc::MAP_PRIVATE,
                file,
                0,
            );
            libc::close(file);
        }
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn is_taken(_: &Path) -> bool {
    false
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn claim(_: &Path) {}
