//! Where burn's server thread must not be asked: in a forked child, and while the process exits.
#![cfg(unix)]

use std::process::Command;
use std::{env, process, thread};

use gpumemprof::{Space, get_summary};

use crate::{MB, tensor, turn, wgpu};

#[test]
fn a_cleanup_in_a_forked_child_skips_the_pools() {
    let _turn = turn();
    wgpu();
    let mut status = -1;
    // SAFETY: the child only cleans up and ends; the alarm ends one that hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            let caches = gpumemprof::clear_cuda_cache().caches;
            let is_skipped = caches.len() == 1 && caches[0].skipped.is_some();
            libc::_exit((!is_skipped).into());
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn the_last_reading_comes_before_a_drivers_exit_handler() {
    /// Stands where a driver's would. A reading from now on would show the second tensor.
    extern "C" fn older_handler() {
        let work = || {
            let _second = tensor(8 * MB, &wgpu().0);
            let summary = get_summary();
            let live = summary.space(Space::custom("burn:wgpu"))?.live_bytes?;
            Some(live / MB)
        };
        let megabytes = thread::spawn(work).join().ok().flatten();
        // SAFETY: nothing is left to do.
        unsafe { libc::_exit(megabytes.map_or(-1, |megabytes| megabytes as i32)) }
    }

    if env::var_os("EXITS").is_some() {
        let device = burn::prelude::Device::wgpu(burn::tensor::DeviceKind::DefaultDevice);
        device.sync().unwrap();
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(older_handler) };
        let _first = tensor(4 * MB, &wgpu().0);
        process::exit(0);
    }
    let _turn = turn();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]);
    let output = child.env("EXITS", "1").output().unwrap();
    assert_eq!(output.status.code(), Some(4), "{output:?}");
}
