//! Links the stand-in for LLVM that `run test-cuda` makes.

fn main() {
    println!("cargo::rerun-if-env-changed=LLVM_STAND_IN");
    if let Ok(object) = std::env::var("LLVM_STAND_IN") {
        println!("cargo::rustc-link-arg={object}");
    }
}
