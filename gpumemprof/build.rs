//! Tells the crate what it cannot find out itself: whether names can be interposed, and the versions
//! of the compiler and of the frameworks built in.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

#[cfg(feature = "tch")]
#[path = "src/adapter/tch/build.rs"]
mod torch;

/// Each adapter's feature, and its framework's package.
const ADAPTERS: [(&str, &str); 5] = [
    ("candle", "candle-core"),
    ("burn", "burn-core"),
    ("tch", "tch"),
    ("ort", "ort"),
    ("tensorflow", "tensorflow"),
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Some(version) = rust_version() {
        println!("cargo::rustc-env=GPUMEMPROF_RUST_VERSION={version}");
    }
    println!("cargo::rustc-check-cfg=cfg(can_interpose, can_preload, has_unwinder, torch_shim)");
    if can_interpose() {
        println!("cargo::rustc-cfg=can_interpose");
    }
    if has_unwinder() {
        println!("cargo::rustc-cfg=has_unwinder");
    }
    if can_interpose() && has_unwinder() {
        println!("cargo::rustc-cfg=can_preload");
        link_as_library();
    }
    #[cfg(feature = "tch")]
    torch::compile_shim();
    let frameworks: Vec<String> = ADAPTERS
        .iter()
        .filter(|(name, _)| env::var_os(format!("CARGO_FEATURE_{}", name.to_uppercase())).is_some())
        .map(|(name, package)| format!("{name}={}", locked_version(package).unwrap_or_default()))
        .collect();
    println!(
        "cargo::rustc-env=GPUMEMPROF_FRAMEWORKS={}",
        frameworks.join(",")
    );
}

/// Makes a shared library of the program `libgpumemprof`, which exports only its hooks.
fn link_as_library() {
    let folder = env::var("CARGO_MANIFEST_DIR").unwrap_or_default();
    let exports = format!("--version-script={folder}/src/bin/libgpumemprof.map");
    println!("cargo::rerun-if-changed=src/bin/libgpumemprof.map");
    for argument in ["-shared", "-Wl,-e,gpumemprof_entry", "-Xlinker", &exports] {
        println!("cargo::rustc-link-arg-bin=libgpumemprof={argument}");
    }
}

fn cfg(name: &str) -> String {
    env::var(format!("CARGO_CFG_{name}")).unwrap_or_default()
}

/// Whether the crate's own unwinder knows this system.
fn has_unwinder() -> bool {
    [
        "TARGET_OS",
        "TARGET_ENV",
        "TARGET_ARCH",
        "TARGET_POINTER_WIDTH",
    ]
    .map(cfg)
        == ["linux", "gnu", "x86_64", "64"]
        && env::var_os("CARGO_CFG_MIRI").is_none()
}

/// Whether `install!` can take over a shared library's names by defining them in the executable.
fn can_interpose() -> bool {
    cfg("TARGET_OS") == "linux"
        && cfg("TARGET_ENV") == "gnu"
        && matches!(&*cfg("TARGET_ARCH"), "x86_64" | "aarch64")
        && !cfg("TARGET_FEATURE").contains("crt-static")
        // A sanitizer's runtime defines the same names, and needs them while it starts.
        && ["CARGO_CFG_MIRI", "CARGO_CFG_SANITIZE", "CARGO_FEATURE_OFF"]
            .iter()
            .all(|name| env::var_os(name).is_none())
}

fn rust_version() -> Option<String> {
    let output = Command::new(env::var_os("RUSTC")?)
        .arg("-V")
        .output()
        .ok()?;
    let line = String::from_utf8(output.stdout).ok()?;
    Some(line.split_whitespace().nth(1)?.into())
}

/// Cargo tells a build script no versions, but the lock file usually lies above the target directory.
fn locked_version(package: &str) -> Option<String> {
    let out = PathBuf::from(env::var_os("OUT_DIR")?);
    let path = out
        .ancestors()
        .map(|dir| dir.join("Cargo.lock"))
        .find(|path| path.is_file())?;
    println!("cargo::rerun-if-changed={}", path.display());
    let lock = fs::read_to_string(path).ok()?;
    let entry = |name: &str| {
        let line = format!("name = \"{name}\"");
        lock.split("[[package]]")
            .find(|entry| entry.trim_start().starts_with(&line))
    };
    let after = |entry: &str, prefix: &str| {
        let rest = entry
            .lines()
            .find_map(|line| line.trim().strip_prefix(prefix))?;
        Some(rest.split(['"', ' ']).next()?.to_owned())
    };
    // A dependency is listed with its version only where the lock holds several.
    after(entry("gpumemprof")?, &format!("\"{package} "))
        .or_else(|| after(entry(package)?, "version = \""))
}
