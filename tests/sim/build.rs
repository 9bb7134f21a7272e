//! Links the library the way that the real driver is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("linux") {
        // `nodelete` keeps the state across `dlclose`. `-Bsymbolic` keeps an executable's hooks out
        // of the addresses that `cuGetProcAddress` returns.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic");
    }
}
