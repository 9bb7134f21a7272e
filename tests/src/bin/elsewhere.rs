//! A profiled program whose memory is not where its `main` is: in children, or kept by `malloc`.

use std::hint::black_box;
use std::time::Duration;

use gpumemprof::profile_context;

fn touched(bytes: usize) -> Vec<u8> {
    black_box(vec![1; bytes])
}

fn serve() {
    let request = |_| profile_context!("request", { touched(1 << 20) });
    std::mem::forget((0..100).map(request).collect::<Vec<_>>());
}

/// Each of the threads has an arena, whose top a small reply pins after the buffers are freed.
fn leave_slack() {
    let end = std::sync::Barrier::new(7);
    std::thread::scope(|threads| {
        for _ in 0..6 {
            let (done, wait) = std::sync::mpsc::channel();
            let end = &end;
            threads.spawn(move || {
                let _reply = profile_context!("rerank", {
                    let _buffers: Vec<_> = (0..600).map(|_| touched(64 << 10)).collect();
                    touched(32 << 10)
                });
                done.send(()).unwrap();
                end.wait();
            });
            wait.recv().unwrap();
        }
        profile_context!("bystander", {
            std::thread::sleep(Duration::from_millis(400))
        });
        end.wait();
    });
}

#[gpumemprof::main]
fn main() {
    let mode = std::env::args().nth(1).unwrap_or_default();
    match &*mode {
        "worker" => serve(),
        "spawn" => {
            let program = std::env::current_exe().unwrap();
            // One directly, and one through a shell that stays.
            for script in ["exec $0 worker", "$0 worker; true"] {
                let mut shell = std::process::Command::new("sh");
                assert!(
                    shell
                        .args(["-c", script])
                        .arg(&program)
                        .status()
                        .unwrap()
                        .success()
                );
            }
        }
        "slack" => leave_slack(),
        "freed" => {
            // The last block keeps the others' pages resident after they are freed.
            let blocks: Vec<_> = (0..3000).map(|_| touched(64 << 10)).collect();
            let _pin = touched(100 << 10);
            std::thread::sleep(Duration::from_millis(100));
            drop(blocks);
            let _a_little_more = touched(3 << 20);
            std::thread::sleep(Duration::from_millis(800));
        }
        // SAFETY: the child goes on as an ordinary program, and owns its descriptors.
        #[cfg(target_os = "linux")]
        _ => unsafe {
            if libc::fork() != 0 {
                return;
            }
            match &*mode {
                "daemon without scopes" => std::mem::forget(touched(100 << 20)),
                "daemon with a file" => {
                    libc::close(libc::STDERR_FILENO);
                    std::mem::forget(std::fs::File::create("own.txt").unwrap());
                    serve();
                }
                "daemon that is ended" => {
                    serve();
                    libc::raise(libc::SIGTERM);
                }
                "helper" => {}
                _ => serve(),
            }
        },
        #[cfg(not(target_os = "linux"))]
        _ => {}
    }
}
