//! A profiled program that ends in the way that its argument names.

use gpumemprof::profile_context;
use gpumemprof_tests::{MB, block};

#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn run() {
        if std::env::var_os("BEFORE_MAIN").is_some() {
            profile_context!("before_main", { drop((block(MB), block(10))) });
        }
    }
    run
};

#[gpumemprof::main]
fn main() -> Result<(), String> {
    let ending = std::env::args().nth(1).unwrap_or_default();
    let _weights = profile_context!("load", { block(4 * MB) });
    for i in 0..300 {
        profile_context!("batch_{i}", {
            profile_context!("forward", { drop(block(MB + i * 1024)) })
        });
    }
    let scope = gpumemprof::profile_context("finish");
    let _held = block(2 * MB);
    match ending.as_str() {
        "error" => return Err("it went wrong".into()),
        "panic" => panic!("it went badly wrong"),
        "exit" => std::process::exit(7),
        "abort" | "refused" | "refused, then error" | "refused, then panic" => {
            let _request = gpumemprof::profile_context("request").tag("tokens", 4096);
            if ending == "abort" {
                block(1 << 50);
            }
            assert!(
                std::hint::black_box(&mut Vec::<u8>::new())
                    .try_reserve(1 << 50)
                    .is_err()
            );
            assert!(!ending.ends_with("panic"));
            if ending.ends_with("error") {
                return Err("no memory".into());
            }
        }
        "exhaust" => loop {
            profile_context!("hoard", { std::mem::forget(block(5000)) });
        },
        "leak" => {
            // What is freed inside a scope has only accumulated there.
            drop(scope);
            let mut losses = Vec::with_capacity(50);
            for n in 0..50 {
                losses.push(profile_context!("step", n = n % 5, {
                    (block(n % 5 * MB), block(MB)).1
                }));
            }
            profile_context!("save", format = "raw", {
                assert!(losses.try_reserve(1 << 50).is_err())
            });
        }
        "spikes" => {
            (4..24).for_each(|size| drop(std::hint::black_box(vec![1u8; size * size * 400_000])))
        }
        "move" => std::env::set_current_dir("..").map_err(|error| error.to_string())?,
        #[cfg(target_os = "linux")]
        // SAFETY: the child only exits.
        "fork" => unsafe {
            if libc::fork() == 0 {
                std::process::exit(0);
            }
            libc::wait(std::ptr::null_mut());
        },
        _ => {}
    }
    println!("done");
    Ok(())
}
