//! Part of the build script: compiles `shim.cpp` against the libtorch that torch-sys found.

use std::env;
use std::path::PathBuf;

const SOURCE: &str = "src/adapter/tch/shim.cpp";

/// Without the shim, only the cache cannot be emptied. So a failure never stops the build.
pub fn compile_shim() {
    println!("cargo::rerun-if-changed={SOURCE}");
    // torch-sys names it except on Windows, and under `doc-only`, when there is no libtorch.
    let Some(libraries) = env::var_os("DEP_TCH_LIBTORCH_LIB").map(PathBuf::from) else {
        return;
    };
    let root = variable("LIBTORCH_INCLUDE").or_else(|| variable("LIBTORCH"));
    let headers = root
        .filter(|_| variable("LIBTORCH_USE_PYTORCH").is_none())
        .map_or_else(|| libraries.join(".."), PathBuf::from);
    let abi = variable("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".into());
    let compiled = cc::Build::new()
        .cpp(true)
        .std("c++20")
        .warnings(false)
        .include(headers.join("include"))
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        .file(SOURCE)
        .try_compile("gpumemprof_torch");
    match compiled {
        Ok(()) => println!("cargo::rustc-cfg=torch_shim"),
        Err(error) => println!("cargo::warning=libtorch's cache will not be emptied: {error}"),
    }
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}
