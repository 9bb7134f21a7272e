//! A profiled program that does not end by itself. It prints `ready` once it has started.

use std::time::Duration;

use gpumemprof::{Space, profile_context};
use gpumemprof_tests::{KB, MB, block};

fn serve(seed: u64) -> ! {
    let mut random = fastrand::Rng::with_seed(seed);
    for request in 0.. {
        profile_context!("request_{request}", size = request % 7, {
            let _input = block(random.u64(1..MB));
            let name = format!("handler {}", random.lowercase());
            profile_context!(name, { drop(block(random.u64(1..64 * KB))) });
        });
    }
    unreachable!()
}

#[cfg(unix)]
fn shut_down_gracefully() {
    use tokio::signal::unix::{SignalKind, signal};

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()
        .unwrap();
    runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate()).unwrap();
        println!("ready");
        terminate.recv().await;
    });
    profile_context!("drain", { std::thread::sleep(Duration::from_millis(200)) });
}

#[gpumemprof::main]
fn main() {
    let _weights = profile_context!("load", { block(40 * MB) });
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "busy" => {
            std::thread::spawn(|| serve(1));
            println!("ready");
            serve(2)
        }
        "asked" => {
            println!("ready");
            for line in std::io::stdin().lines() {
                profile_context!("request", {
                    let _working = block(9 * MB);
                    std::mem::forget(block(line.unwrap().parse().unwrap()));
                });
                println!("done");
            }
        }
        #[cfg(unix)]
        "graceful" => shut_down_gracefully(),
        #[cfg(target_os = "linux")]
        "killed" => {
            let kept: Vec<_> = (0..300)
                .map(|i| profile_context!("batch_{i}", { block(64 * KB) }))
                .collect();
            let _batch =
                gpumemprof::profile_context(format!("batch_{}", kept.len())).tag("seq_len", 4096);
            let _attention = gpumemprof::profile_context("attention").tag("dtype", "f16");
            Space::custom("arena").record_alloc(1, 777);
            let _scores = block(500 * MB);
            // SAFETY: it touches no memory.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        "task" => {
            let request = async {
                let _cache = profile_context!("prefill", { block(30 * MB) });
                std::future::pending::<()>().await
            };
            let mut request = std::pin::pin!(gpumemprof::FutureExt::in_scope(request, "request"));
            profile_context!("request", {});
            assert!(gpumemprof_tests::poll_once(request.as_mut()).is_pending());
            println!("ready");
            loop {
                std::thread::park();
            }
        }
        #[cfg(target_os = "linux")]
        // SAFETY: the child only profiles and sends itself a signal.
        "forked" => unsafe {
            if libc::fork() == 0 {
                let _child = gpumemprof::profile_context("child");
                let _held = block(900 * MB);
                std::thread::sleep(Duration::from_millis(300));
                libc::raise(libc::SIGTERM);
                libc::_exit(0);
            }
            let mut status = 0;
            libc::wait(&raw mut status);
            assert_eq!(libc::WTERMSIG(status), libc::SIGTERM);
            libc::raise(libc::SIGKILL);
        },
        _ => {
            let _idle = gpumemprof::profile_context("idle");
            println!("ready");
            loop {
                profile_context!("tick", { std::thread::sleep(Duration::from_millis(5)) });
            }
        }
    }
}
