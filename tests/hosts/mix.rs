//! A random program, whose output and end depend on its seed alone.
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a plain call of the C library"
)]

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use fastrand::Rng;

use crate::cases::{argument, block, in_child, load, scope, summary};

static HANDLED: AtomicU32 = AtomicU32::new(0);
static IS_OVER: AtomicBool = AtomicBool::new(false);

extern "C" fn count_signal(_: libc::c_int) {
    HANDLED.fetch_add(1, SeqCst);
}

extern "C" fn leave(_: libc::c_int) {
    std::process::exit(9);
}

/// Work that any thread or child may do, and a number that shows it was done right.
fn compute(random: &mut Rng, depth: u32) -> u64 {
    let _scope = scope(&format!(
        "{}_{}",
        ["load", "step", "save"][random.usize(..3)],
        random.u8(..4)
    ));
    let mut data = block(1 << random.u8(..18));
    match random.u8(..8) {
        0 => data.extend(block(random.usize(..70_000))),
        1 => assert!(data.try_reserve(1 << 50).is_err()),
        2 => unsafe { libc::free(black_box(libc::malloc(random.usize(..50_000)))) },
        3 if random.u8(..8) == 0 => drop(summary()),
        _ => {}
    }
    let inner: u64 = (0..random.u32(..=depth))
        .map(|_| compute(random, depth - 1))
        .sum();
    inner + data.len() as u64
}

pub fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let library = argument(3);
    for _ in 0..random.u8(..3) {
        let mut random = random.fork();
        thread::spawn(move || {
            while !IS_OVER.load(SeqCst) {
                compute(&mut random, 1);
                thread::yield_now();
            }
        });
    }
    for _ in 0..random.u8(3..9) {
        let mut own = random.fork();
        let result = match random.u8(..6) {
            0 => thread::spawn(move || compute(&mut own, 2)).join().unwrap(),
            1 => in_child(|| (compute(&mut own, 2) % 100) as i32) as u64,
            2 => unsafe {
                let signal = *random
                    .choice(&[libc::SIGUSR1, libc::SIGINT, libc::SIGHUP])
                    .unwrap();
                libc::signal(signal, count_signal as *const () as usize);
                libc::raise(signal);
                HANDLED.load(SeqCst).into()
            },
            3 => {
                let (library, work) = load(&library);
                work();
                unsafe { libc::dlclose(library) as u64 }
            }
            _ => compute(&mut own, 3),
        };
        println!("{result}");
    }
    let _open = scope("ending");
    match random.u8(..6) {
        0 => std::process::exit(3),
        1 => unsafe { _ = libc::raise(libc::SIGTERM) },
        2 => unsafe {
            libc::signal(libc::SIGTERM, leave as *const () as usize);
            libc::raise(libc::SIGTERM);
        },
        3 => std::panic::resume_unwind(Box::new(())),
        _ => IS_OVER.store(true, SeqCst),
    }
    println!("returned");
}
