//! Programs whose behaviour a profiler could change. The first argument chooses one.
#![expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each is a plain call of the C library"
)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_void};
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use gpumemprof::{ScopeGuard, Summary};

use crate::IS_PROFILED;

pub fn argument(at: usize) -> String {
    std::env::args().nth(at).unwrap_or_default()
}

pub fn scope(name: &str) -> Option<ScopeGuard> {
    IS_PROFILED.then(|| gpumemprof::profile_context(name))
}

pub fn summary() -> Option<Summary> {
    IS_PROFILED.then(gpumemprof::get_summary)
}

pub fn block(bytes: usize) -> Vec<u8> {
    black_box(vec![1; bytes])
}

fn pause(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

fn repeat_for(milliseconds: u64, mut work: impl FnMut()) {
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(milliseconds) {
        work();
    }
}

fn forever(threads: usize, work: impl Fn() + Copy + Send + 'static) {
    for _ in 0..threads {
        thread::spawn(move || {
            loop {
                work()
            }
        });
    }
}

/// A library, and its function `work`.
pub fn load(path: &str) -> (*mut c_void, extern "C" fn()) {
    let library = unsafe { libc::dlopen(CString::new(path).unwrap().as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "{path}");
    (library, unsafe {
        std::mem::transmute::<*mut c_void, extern "C" fn()>(libc::dlsym(library, c"work".as_ptr()))
    })
}

/// The wait status of a child that does `work`.
pub fn in_child(work: impl FnOnce() -> i32) -> i32 {
    let (child, mut status) = (unsafe { libc::fork() }, -1);
    if child == 0 {
        unsafe {
            libc::alarm(20);
            libc::_exit(work())
        }
    }
    while unsafe { libc::waitpid(child, &raw mut status, 0) } != child {}
    status
}

fn status_kb(key: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(key))
        .unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn work_in_a_scope() {
    let _scope = scope("work");
    drop((block(100), block(9000), block(70_000)));
}

pub fn run() {
    match &*argument(1) {
        "mix" => crate::mix::run(argument(2).parse().unwrap()),
        "plugin" => (0..3).for_each(|_| {
            let (library, work) = load(&argument(2));
            work();
            unsafe { libc::dlclose(library) };
            pause(50);
        }),
        "fork" => fork_beside(&argument(2)),
        "fork often" => fork_profiled_children(),
        "fork beside tools" => fork_beside_tools(),
        "fork beside a stall" => fork_beside_a_stall(&argument(2)),
        "mapped" => predict_beside_mapped_weights(),
        "wait" => wait_for_a_signal(&argument(2)),
        "kill self" => kill_self(&argument(2)),
        "exit in handler" => exit_in_a_handler(),
        "close all" => {
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
            let mut file = std::fs::File::create("own.txt").unwrap();
            (0..4).for_each(|_| {
                (
                    writeln!(file, "line").unwrap(),
                    work_in_a_scope(),
                    pause(100),
                )
                    .0
            });
        }
        "lowest descriptor" => {
            forever(1, || (work_in_a_scope(), pause(5)).0);
            repeat_for(1500, || unsafe {
                libc::close(0);
                assert_eq!(libc::open(c"/dev/null".as_ptr(), libc::O_RDONLY), 0);
            });
        }
        "errors" => keep_errors(),
        "threads" => println!("{}", (work_in_a_scope(), status_kb("Threads:")).1),
        "address space" => println!(
            "{}",
            (work_in_a_scope(), pause(600), status_kb("VmSize:")).2
        ),
        "fill" => fill(),
        "fill a pool" => fill_a_pool(),
        "everything" => use_everything(),
        "fragment" => fragment(),
        "slack" => leave_slack(),
        "names" => names(&argument(2)),
        "small blocks" => {
            let all_hold = Barrier::new(200);
            let hold = || drop(([(); 30].map(|()| block(1000)), all_hold.wait()));
            thread::scope(|threads| (0..200).for_each(|_| _ = threads.spawn(hold)));
        }
        "child" => assert_eq!(in_child(|| block(200 << 20)[0].into()), 1 << 8),
        other => panic!("no case {other}"),
    }
}

/// Forks while other threads allocate under a lock that `fork` takes after the profiler's handler.
fn fork_beside(library: &str) {
    if library.is_empty() {
        forever(4, || unsafe {
            let file = libc::fopen(c"/dev/null".as_ptr(), c"w".as_ptr());
            libc::fputs(c"x".as_ptr(), file);
            libc::fflush(ptr::null_mut());
            libc::fclose(file);
        });
    } else {
        let work = load(library).1;
        forever(2, move || (work(), thread::yield_now()).0);
    }
    repeat_for(1500, || {
        assert_eq!(in_child(|| (work_in_a_scope(), summary(), 0).2), 0)
    });
}

/// Each child runs long enough for a background thread of its own to take a reading.
fn fork_profiled_children() {
    work_in_a_scope();
    repeat_for(2000, || {
        let status = in_child(|| {
            drop((scope("child"), pause(30)));
            let has_row =
                |summary: Summary| summary.scopes().iter().any(|row| row.path == ["child"]);
            (!summary().is_some_and(has_row)).into()
        });
        assert_eq!(status, 0);
    });
}

fn fork_beside_tools() {
    use tracing_subscriber::layer::SubscriberExt;

    let subscriber = tracing_subscriber::registry().with(gpumemprof::TracingLayer::new());
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let span = &*Box::leak(Box::new(tracing::info_span!("span")));
    let time = || gpumemprof::AccumulatingTimer::global().time("step", || ());
    let work = move || {
        span.in_scope(time);
        gpumemprof::register_cleanup(|| ()).unregister();
    };
    work();
    forever(2, work);
    repeat_for(1500, || assert_eq!(in_child(|| (work(), 0).1), 0));
}

/// While it is set, the allocator keeps the profiler's own requests waiting.
pub static IS_STALLED: AtomicBool = AtomicBool::new(false);
/// How many requests it still serves first.
pub static BEFORE_STALL: AtomicU64 = AtomicU64::new(0);

/// Forks while another thread cannot get out of the profiler: over a new name, or over a block after
/// so many requests, at some of which it holds no lock.
fn fork_beside_a_stall(over: &str) {
    let is_over_a_name = over == "name";
    BEFORE_STALL.store(over.parse().unwrap_or(0), Relaxed);
    let thread = thread::spawn(move || {
        work_in_a_scope();
        let _holder = scope("has held nothing yet");
        IS_STALLED.store(true, Relaxed);
        if is_over_a_name {
            drop(scope("needs a new row"));
        } else {
            drop(block(1 << 20));
        }
    });
    while !IS_STALLED.load(Relaxed) {
        pause(1);
    }
    pause(500);
    let status = in_child(|| {
        IS_STALLED.store(false, Relaxed);
        work_in_a_scope();
        gpumemprof::global().add_footprint(&gpumemprof::Footprint::footprint(&vec![0f32; 4]));
        gpumemprof::global().reset();
        let says_why = summary().unwrap().to_string().contains("was forked while");
        (is_over_a_name && !says_why).into()
    });
    IS_STALLED.store(false, Relaxed);
    thread.join().unwrap();
    assert_eq!(status, 0);
}

/// Prints the heap's limit in a prediction, and the memory that is available beside the weights.
fn predict_beside_mapped_weights() {
    const WEIGHTS: usize = 256 << 20;
    let mut file = std::fs::File::create_new("weights").unwrap();
    (0..256).for_each(|_| file.write_all(&block(WEIGHTS / 256)).unwrap());
    let (descriptor, flags) = (file.as_raw_fd(), libc::MAP_PRIVATE | libc::MAP_POPULATE);
    unsafe {
        libc::mmap(
            ptr::null_mut(),
            WEIGHTS,
            libc::PROT_READ,
            flags,
            descriptor,
            0,
        )
    };
    for batch in 1..9usize {
        gpumemprof::profile_context!("step", batch = batch, { drop(block(batch << 20)) });
    }
    let summary = gpumemprof::get_summary();
    let terms = &summary
        .space(gpumemprof::Space::RSS)
        .unwrap()
        .reconciliation;
    let free = terms.as_ref().unwrap().bytes("free").unwrap();
    let fit = summary.fit(&["step"], gpumemprof::Space::HEAP).unwrap();
    println!("{} {}", fit.limit_bytes().unwrap(), free - WEIGHTS as i64);
}

/// Stands for an arena's lock, which a request of one size holds for long.
#[allow(dead_code, reason = "only one twin has an allocator of its own")]
pub fn pass_the_allocators_lock(bytes: usize) {
    if bytes == SLOW_BYTES {
        IS_ALLOCATOR_LOCKED.store(true, Relaxed);
        pause(500);
        IS_ALLOCATOR_LOCKED.store(false, Relaxed);
    }
    while IS_ALLOCATOR_LOCKED.load(Relaxed) && SHARES_THE_ARENA.get() {
        pause(1);
    }
}

const SLOW_BYTES: usize = 123_457;
static IS_ALLOCATOR_LOCKED: AtomicBool = AtomicBool::new(false);
thread_local!(static SHARES_THE_ARENA: Cell<bool> = const { Cell::new(false) });

/// One thread holds the allocator's lock, and a new scope of another's waits for it.
fn contend_for_the_allocator() {
    thread::spawn(|| {
        drop(scope("first"));
        thread::spawn(|| block(SLOW_BYTES));
        while !IS_ALLOCATOR_LOCKED.load(Relaxed) {
            pause(1);
        }
        SHARES_THE_ARENA.set(true);
        drop(scope("second"));
    });
}

fn wait_for_a_signal(state: &str) {
    let _scope = scope("wait");
    match state {
        "busy" => forever(64, work_in_a_scope),
        "stderr full" => forever(1, || eprintln!("{}", "text ".repeat(100))),
        "reading" => {}
        "in the allocator" => contend_for_the_allocator(),
        library => drop(load(library)),
    }
    let (mut socket, _other) = std::os::unix::net::UnixStream::pair().unwrap();
    // With a timeout, any handler makes the call fail.
    socket
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    pause(200);
    println!("ready");
    println!("{:?}", socket.read(&mut [0]));
}

fn kill_self(then: &str) {
    static STEPS: AtomicU64 = AtomicU64::new(0);
    if then == "other thread" {
        // It speaks only if it has run on for a while after the signal.
        forever(1, || {
            work_in_a_scope();
            if STEPS.load(Relaxed) > 0 {
                pause(100);
                println!("ran on");
            }
        });
        // This many rows make the report slow.
        (0..3000).for_each(|at| {
            drop((
                scope(&format!("row {}", at % 200)),
                scope(&format!("in {}", at / 200)),
            ))
        });
    }
    STEPS.store(1, Relaxed);
    unsafe { libc::raise(libc::SIGTERM) };
    if then == "exec" {
        let _ = std::process::Command::new("echo").arg("ran on").exec();
    }
    println!("ran on");
}

fn exit_in_a_handler() {
    extern "C" fn leave(_: libc::c_int) {
        std::process::exit(0);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let soon = libc::itimerval {
        it_interval: unsafe { std::mem::zeroed() },
        it_value: libc::timeval {
            tv_sec: 0,
            tv_usec: 20_000,
        },
    };
    let (_scope, mut ring) = (scope("loop"), [const { Vec::<u8>::new() }; 64]);
    unsafe {
        libc::signal(libc::SIGALRM, leave as *const () as usize);
        libc::syscall(libc::SYS_setitimer, 0, &raw const soon, 0);
    }
    loop {
        // The C allocator's own work is most of this loop's time.
        let at = random.usize(..64);
        ring[at] = black_box(Vec::with_capacity(random.usize(1100..3000)));
        (0..20).for_each(|_| unsafe { libc::free(black_box(libc::malloc(2000))) });
    }
}

fn keep_errors() {
    let steps: [fn(); 4] = [
        work_in_a_scope,
        || drop(summary()),
        || unsafe { libc::free(black_box(libc::malloc(1 << 20))) },
        || (pause(30), work_in_a_scope()).1,
    ];
    let check = move || {
        for step in steps {
            unsafe {
                libc::dlopen(c"libnot-there.so".as_ptr(), libc::RTLD_NOW);
                *libc::__errno_location() = libc::EDOM;
                step();
                let errno = *libc::__errno_location();
                println!(
                    "{errno} {:?}",
                    libc::dlerror().as_ref().map(|text| CStr::from_ptr(text))
                );
            }
        }
    };
    check();
    thread::spawn(check).join().unwrap();
}

/// Takes all the memory that the process may have.
fn exhaust() -> Vec<Vec<u8>> {
    let limit = (status_kb("VmSize:") + 300_000) * 1024;
    let mut kept = Vec::<Vec<u8>>::with_capacity(1 << 20);
    println!("filling");
    unsafe {
        libc::setrlimit(
            libc::RLIMIT_AS,
            &libc::rlimit {
                rlim_cur: limit,
                rlim_max: limit,
            },
        )
    };
    for bytes in [1 << 20, 8192, 200, 8] {
        let mut one = Vec::new();
        while kept.len() < kept.capacity() && one.try_reserve_exact(bytes).is_ok() {
            kept.push(std::mem::take(&mut one));
        }
    }
    kept
}

/// Goes on working with no memory left, as a cache does.
fn fill() {
    let (mut name, _scope) = (String::with_capacity(99), scope("cache"));
    let kept = exhaust();
    for at in 0..20_000 {
        name.clear();
        name.extend(
            [at % 26, at / 26 % 26, at / 676].map(|letter: u32| char::from(b'a' + letter as u8)),
        );
        drop((scope(&name[..2]), scope(&name)));
    }
    pause(400);
    drop((summary(), kept));
    println!("survived");
}

/// Tells of more blocks than there is memory left to record.
fn fill_a_pool() {
    let pool = gpumemprof::Space::custom("pool");
    pool.record_alloc(1, 1);
    let kept = exhaust();
    (2..=500_000).for_each(|address| pool.record_alloc(address, 1));
    drop(kept);
}

fn use_everything() {
    let _outer = scope("outer");
    let (kept, parent) = (block(50_000), gpumemprof::current());
    thread::spawn(parent.wrap(work_in_a_scope)).join().unwrap();
    gpumemprof::tag("size", 3);
    gpumemprof::Space::custom("pool").record_alloc(1, 100);
    assert!(Vec::<u8>::new().try_reserve(1 << 50).is_err());
    let mut task = Box::pin(gpumemprof::FutureExt::in_scope(
        gpumemprof_tests::yield_once(),
        "task",
    ));
    while gpumemprof_tests::poll_once(task.as_mut()).is_pending() {}
    let summary = summary().unwrap();
    let work = gpumemprof_tests::figures(&summary, &["outer", "work"], gpumemprof::Space::HEAP);
    let says_so = summary
        .limits()
        .iter()
        .any(|limit| limit.starts_with("Memory ran short"));
    println!("{} {} {says_so}", work.peak_bytes, kept.len());
}

/// Prints the most processor time that a summary takes once half a million blocks lie free.
fn fragment() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut kept: Vec<_> = (0..1_000_000)
        .map(|_| block(random.usize(140..200)))
        .collect();
    summary();
    random.shuffle(&mut kept);
    kept.truncate(500_000);
    // glibc sorts freed blocks in its next calls, whoever makes them.
    (0..200).for_each(|_| drop(block(2000)));
    let microseconds = || unsafe {
        let mut time = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
        time.tv_sec * 1_000_000 + time.tv_nsec / 1000
    };
    let walk = || {
        (
            microseconds(),
            black_box(unsafe { libc::mallinfo2() }),
            microseconds(),
        )
    };
    let summarise = |_| (microseconds(), summary(), microseconds());
    let longest = (0..5)
        .map(summarise)
        .map(|(before, _, after)| after - before)
        .max()
        .unwrap();
    let (before, _, after) = walk();
    println!("{longest} {}", after - before);
    std::mem::forget(kept);
}

/// Prints the profiler's bytes, its rows, and the lines of its report.
/// Holds 50 MB from `malloc`, and frees 96 MB of the heap so that no page can be handed back.
fn leave_slack() {
    let held = unsafe { libc::reallocarray(libc::malloc(100), 50, 1_000_000) };
    unsafe { black_box(held).write_bytes(1, 50_000_000) };
    let mut blocks: Vec<_> = (0..400_000).map(|_| block(256)).collect();
    let mut index = 0;
    blocks.retain(|_| (index % 16 == 0, index += 1).0);
    println!("{}", summary().unwrap().to_json());
}

fn names(kind: &str) {
    fn descend(random: &mut fastrand::Rng, depth: u32) {
        let _scope = scope(
            random
                .choice([
                    "expression",
                    "statement",
                    "block",
                    "call",
                    "operator",
                    "primary",
                ])
                .unwrap(),
        );
        black_box(block(48));
        (0..u32::from(depth > 0) * (1 + u32::from(random.u8(..16) == 0)))
            .for_each(|_| descend(random, depth - 1));
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = |length| {
        std::iter::repeat_with(|| random.lowercase())
            .take(length)
            .collect::<String>()
    };
    for at in 0..40_000u64 {
        let id = at.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let _scopes: Vec<_> = match kind {
            "recursion" if at < 300 => {
                (descend(&mut fastrand::Rng::with_seed(at), 50), Vec::new()).1
            }
            "recursion" => break,
            "hexadecimal" => [
                scope(&format!("connection {}", at / 50)),
                scope(&format!("request_{id:x}")),
            ]
            .into_iter()
            .rev()
            .collect(),
            "uuid" => vec![scope(&format!(
                "job {:08x}-{:04x}-4abc-8def-{:012x}",
                id >> 32,
                id >> 48,
                id >> 16
            ))],
            _ => {
                let lengths: &[usize] = match kind {
                    "short words" => &[1, 1, 1],
                    "deep words" if at < 2000 => &[190; 100],
                    "deep words" => break,
                    _ => &[1, 1, 2, 150],
                };
                let mut scopes: Vec<_> = lengths.iter().map(|&n| scope(&word(n))).collect();
                scopes.reverse();
                scopes
            }
        };
        block(6000);
    }
    let summary = summary().unwrap();
    let own_bytes = summary.profiler_bytes().unwrap();
    println!(
        "{own_bytes} {} {}",
        summary.scopes().len(),
        summary.to_string().lines().count()
    );
}
