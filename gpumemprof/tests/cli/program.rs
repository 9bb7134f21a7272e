//! Programs for the command to run: this executable again, in the test that asks for one.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use gpumemprof::profile_context;

const ROLE: &str = "GPUMEMPROF_TEST_ROLE";

/// A command line for a program that plays `role`. Call it first in a test: in that program, it
/// plays the role and does not return.
pub fn playing(role: &str) -> Vec<String> {
    if let Ok(role) = env::var(ROLE) {
        if role == "plain" {
            plain()
        } else {
            main()
        }
        process::exit(0);
    }
    let (executable, test) = (env::current_exe().unwrap(), thread::current());
    let role = format!("{ROLE}={role}");
    [
        "env",
        &role,
        executable.to_str().unwrap(),
        "--exact",
        test.name().unwrap(),
        "--include-ignored",
    ]
    .map(Into::into)
    .into()
}

/// The same for a shell, on one line.
pub fn quoted(words: &[String]) -> String {
    words
        .iter()
        .map(|word| format!("'{}' ", word.replace('\'', "'\\''")))
        .collect()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let end = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < end, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn megabytes(count: usize) -> Vec<u8> {
    black_box(vec![1; count << 20])
}

/// Says that the program has got this far, and waits for the test to remove the file.
fn meet() {
    let name = format!("{}.ready", process::id());
    fs::write(&name, "").unwrap();
    wait_until("the test", || !fs::exists(&name).unwrap());
}

fn plain() {
    let _held = profile_context!("hold", { megabytes(200) });
    if env::var_os("MEET").is_some() {
        meet();
    }
}

/// As cudarc does, by names that it looks up.
fn use_the_driver() {
    type Call = unsafe extern "C" fn(usize, usize) -> u32;
    let (mut context, mut address) = (0usize, 0usize);
    // SAFETY: each function takes at most two integers or pointers, as given.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
        let call = |name: &std::ffi::CStr, first, second| {
            let function =
                std::mem::transmute::<*mut libc::c_void, Call>(libc::dlsym(driver, name.as_ptr()));
            assert_eq!(function(first, second), 0);
        };
        call(c"cuInit", 0, 0);
        call(
            c"cuDevicePrimaryCtxRetain",
            (&raw mut context).expose_provenance(),
            0,
        );
        call(c"cuCtxSetCurrent", context, 0);
        call(
            c"cuMemAlloc_v2",
            (&raw mut address).expose_provenance(),
            48 << 20,
        );
    }
}

#[gpumemprof::main(install = false)]
fn main() {
    let _weights = profile_context!("load", { megabytes(16) });
    let is_odd_one = env::var("OMPI_COMM_WORLD_RANK").is_ok_and(|rank| rank == "2");
    for i in 0..10 {
        profile_context!("batch_{i}", {
            profile_context!("forward", { megabytes(if is_odd_one { 40 } else { 8 }) });
        });
    }
    let _scope = gpumemprof::profile_context("serve");
    match env::var(ROLE).unwrap().as_str() {
        "exit" => process::exit(7),
        "gpu" => use_the_driver(),
        "wait" => {
            meet();
            let _more = profile_context!("grow", { megabytes(64) });
            meet();
        }
        _ => {}
    }
}
