//! How the hooks and the exported `dlsym` sit among other libraries.

use std::ffi::{CString, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpumemprof::{Precision, Space};
use gpumemprof_tests::{Child, MB, Sim, is_child};

use crate::{now, stream, tensor};

/// Gives 40, or 2 more than the next library's `answer`.
const ANSWER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
int answer(void) {
    int (*next)(void) = dlsym(RTLD_NEXT, "answer");
    return next == answer ? -1 : next ? next() + 2 : 40;
}
"#;

/// A `dlsym` of its own, such as GPU sharing layers have, which counts its calls.
const INTERPOSER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
static int seen;
int lookups(void) { return seen; }
void *dlsym(void *handle, const char *name) {
    const char *versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    void *(*real)(void *, const char *) = 0;
    for (int i = 0; !real; i++) real = dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    seen += !strcmp(name, "cuMemAllocAsync");
    return real(handle, name);
}
"#;

pub fn library(name: &str, source: &str, needs: &[&Path]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("lib{name}.so"));
    if !is_child() {
        std::fs::write(path.with_extension("c"), source).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wl,-Bsymbolic,--no-as-needed", "-o"])
            .arg(&path);
        assert!(
            cc.arg(path.with_extension("c"))
                .args(needs)
                .arg("-ldl")
                .status()
                .unwrap()
                .success()
        );
    }
    path
}

fn call(handle: *mut c_void, name: &str) -> c_int {
    let name = CString::new(name).unwrap();
    // SAFETY: the name is terminated, and is that of a function above, which has this signature.
    let function: Option<extern "C" fn() -> c_int> =
        unsafe { std::mem::transmute(libc::dlsym(handle, name.as_ptr())) };
    function.unwrap()()
}

#[test]
fn dlsym_is_defined_and_exported() {
    let defined = |flags: &[&str]| {
        let mut nm = Command::new("nm");
        let output = nm
            .arg("--defined-only")
            .args(flags)
            .arg(std::env::current_exe().unwrap())
            .output()
            .unwrap();
        assert!(output.status.success());
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .any(|line| line.ends_with(" dlsym"))
    };
    assert_eq!((defined(&[]), defined(&["-D"])), (true, true));
}

#[test]
fn rtld_next_keeps_its_meaning_in_loaded_and_preloaded_libraries() {
    let last = library("last", ANSWER, &[]);
    let first = library("first", ANSWER, &[&last]);
    Child::new().run(|| {
        let path = CString::new(first.to_str().unwrap()).unwrap();
        // SAFETY: the path is terminated, and the library has no initialiser.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert_eq!(call(handle, "answer"), 42);
    });
    Child::new().env("LD_PRELOAD", &first).run(|| {
        assert_eq!(
            [libc::RTLD_DEFAULT, libc::RTLD_NEXT].map(|handle| call(handle, "answer")),
            [42; 2]
        );
    });
}

#[test]
fn a_preloaded_dlsym_keeps_its_turn() {
    Sim::new()
        .env("LD_PRELOAD", library("interposer", INTERPOSER, &[]))
        .run(|| {
            let _live = tensor(&stream(0), MB);
            assert_eq!(now(Space::cuda(0)).precision, Precision::Exact);
            assert!(call(libc::RTLD_DEFAULT, "lookups") > 0);
        });
}

#[test]
fn a_missing_symbol_is_still_missing() {
    Sim::new().without_symbol("cuMemCreate").run(|| {
        // SAFETY: the names are terminated.
        unsafe {
            let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            assert!(libc::dlsym(driver, c"cuMemCreate".as_ptr()).is_null());
            assert!(!libc::dlerror().is_null());
        }
    });
}

#[test]
fn a_program_that_links_the_driver_gets_the_hooks() {
    let output = Sim::new()
        .command(env!("CARGO_BIN_EXE_linked"))
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "Exact 3000 1000\n",
        "{output:?}"
    );
}
