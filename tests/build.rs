//! Links the program `linked` to a stub of the driver, as the CUDA toolkit's stub would. The
//! simulator has the same name, and takes its place at run time.

use std::path::PathBuf;
use std::process::Command;

const FUNCTIONS: [&str; 5] = [
    "cuInit",
    "cuDevicePrimaryCtxRetain",
    "cuCtxSetCurrent",
    "cuMemAllocAsync",
    "cuMemFreeAsync",
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    let stub = PathBuf::from(std::env::var_os("OUT_DIR").unwrap()).join("libcuda.so");
    let source = stub.with_extension("c");
    std::fs::write(
        &source,
        FUNCTIONS
            .map(|name| format!("void {name}(void) {{}}\n"))
            .concat(),
    )
    .unwrap();
    let linker = std::env::var_os("RUSTC_LINKER").unwrap_or("cc".into());
    let status = Command::new(linker)
        .args(["-shared", "-Wl,-soname,libcuda.so.1", "-o"])
        .args([&stub, &source])
        .status();
    assert!(status.unwrap().success(), "the stub driver does not build");
    println!("cargo::rustc-link-arg-bin=linked={}", stub.display());
}
