//! The Vulkan source on Mesa's software driver.
#![cfg(target_os = "linux")]

mod discrete;
mod history;
mod programs;
mod raw;
mod resources;
mod through_wgpu;

use std::path::{Path, PathBuf};
use std::process::Command;

use gpumemprof::{Space, SpaceSummary};

gpumemprof::install!();

fn gpu() -> Space {
    Space::custom("vulkan:0")
}

#[track_caller]
fn figures(space: Space) -> SpaceSummary {
    let summary = gpumemprof::get_summary();
    let found = summary.space(space).cloned();
    found.unwrap_or_else(|| panic!("no {space} in\n{summary}"))
}

/// What is bound, and what is allocated.
#[track_caller]
fn levels(space: Space) -> (u64, u64) {
    let figures = figures(space);
    (figures.live_bytes.unwrap(), figures.reserved_bytes.unwrap())
}

/// Builds a library from a C file beside this one.
fn compile(name: &str, folder: &Path, libraries: &[&str]) -> PathBuf {
    let source = format!("{}/tests/vulkan/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let library = folder.join(format!("lib{name}.so"));
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "-Werror", &source, "-o"]);
    assert!(cc.arg(&library).args(libraries).status().unwrap().success());
    library
}
