//! `native` against heaptrack, both watching the same run of ResNet-18.
//!
//! The executable's `malloc` forwards to heaptrack's, so each sees every call of libtorch's.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::HashMap;
use std::ffi::c_void;
use std::hint::black_box;
use std::process::Command;
use std::{env, fs};

use gpumemprof::{Space, Summary, get_summary, profile_context};
use gpumemprof_tests::figures;

/// Goes straight to glibc, so that heaptrack sees neither the Rust heap nor the profiler's blocks.
struct Unseen;

unsafe extern "C" {
    fn __libc_memalign(alignment: usize, bytes: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

// SAFETY: glibc's allocator gives blocks of the size and alignment that are asked for.
unsafe impl GlobalAlloc for Unseen {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a layout's alignment is a power of two.
        unsafe { __libc_memalign(layout.align(), layout.size()).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { __libc_free(block.cast()) }
    }
}

gpumemprof::install!(native, allocator = Unseen);

const PHASES: [&str; 4] = ["loading", "inference", "forward", "backward"];
const LARGE: u64 = 4096;
/// A block of this size marks each edge of a phase in heaptrack's record.
const MARKER: u64 = 1_234_567;
const FIGURES_VARIABLE: &str = "WATCHED_FIGURES";

/// Peak and net are above the level at the phase's start. All are of the whole process.
#[derive(Default)]
struct Phase {
    peak: i64,
    net: i64,
    allocated: i64,
}

/// What is held in blocks from 4 KiB, and what has been allocated in blocks of any size.
fn totals(summary: &Summary) -> (i64, i64) {
    let holders = summary.alive().iter();
    let large = holders.filter(|holder| holder.space == "native" && holder.path.is_some());
    let held: u64 = large.map(|holder| holder.bytes).sum();
    let allocated = summary.space(Space::NATIVE).unwrap().allocated_bytes;
    (held as i64, allocated.unwrap() as i64)
}

fn phase<T>(name: &str, phases: &mut Vec<[i64; 3]>, work: impl FnOnce() -> T) -> T {
    // SAFETY: the block is freed once, and never used.
    let mark = || unsafe { libc::free(black_box(libc::malloc(MARKER as usize))) };
    mark();
    let before = totals(&get_summary());
    let result = profile_context!(name, { work() });
    let summary = get_summary();
    mark();
    let after = totals(&summary);
    let peak = figures(&summary, &[name], Space::NATIVE).process_rise_bytes;
    phases.push([peak as i64, after.0 - before.0, after.1 - before.1]);
    result
}

/// The profiler's peak, net and allocated bytes for each phase.
fn watched_run() -> Vec<[i64; 3]> {
    tch::set_num_threads(2);
    let (weights, images) = (resnet::weights().unwrap(), resnet::images(8));
    let mut all = Vec::new();
    let (_variables, network) = phase(PHASES[0], &mut all, || resnet::load(&weights).unwrap());
    let forward = |train| network.forward_t(&images, train);
    phase(PHASES[1], &mut all, || {
        drop(tch::no_grad(|| forward(false)))
    });
    let loss = phase(PHASES[2], &mut all, || forward(true).square().mean(None));
    phase(PHASES[3], &mut all, || loss.backward());
    all
}

/// Replays the blocks from 4 KiB. The raw record has `+ size trace address` and `- address`.
fn replay(record: &str) -> Vec<Phase> {
    let (mut phases, mut open, mut live) = (Vec::new(), None::<Phase>, HashMap::new());
    let number = |text| u64::from_str_radix(text, 16).unwrap();
    for line in record.lines() {
        let change = match line.split(' ').collect::<Vec<_>>()[..] {
            ["+", size, _, address] => match number(size) {
                ..LARGE => continue,
                MARKER => {
                    match open.take() {
                        Some(phase) => phases.push(phase),
                        None => open = Some(Phase::default()),
                    }
                    continue;
                }
                size => *live.entry(address).insert_entry(size as i64).get(),
            },
            ["-", address] => -live.remove(address).unwrap_or(0),
            _ => continue,
        };
        if let Some(phase) = &mut open {
            phase.net += change;
            phase.peak = phase.peak.max(phase.net);
            phase.allocated += change.max(0);
        }
    }
    phases
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn native_is_within_two_percent_of_heaptrack() {
    if let Some(file) = env::var_os(FIGURES_VARIABLE) {
        return fs::write(file, serde_json::to_vec(&watched_run()).unwrap()).unwrap();
    }
    resnet::weights().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = |name| folder.path().join(name);
    output_of(
        Command::new("heaptrack")
            .args(["--raw", "--output"])
            .args([file("record"), env::current_exe().unwrap()])
            .env(FIGURES_VARIABLE, file("figures.json")),
    );
    let record = output_of(Command::new("zstd").arg("-dc").arg(file("record.raw.zst")));
    let ours = fs::read(file("figures.json")).unwrap();
    let ours: [[i64; 3]; PHASES.len()] = serde_json::from_slice(&ours).unwrap();

    let theirs = replay(&record);
    assert_eq!(theirs.len(), PHASES.len());
    let mut misses = Vec::new();
    for ((name, [peak, net, allocated]), theirs) in PHASES.into_iter().zip(ours).zip(theirs) {
        for (figure, ours, theirs) in [
            ("peak", peak, theirs.peak),
            ("net", net, theirs.net),
            ("allocated", allocated, theirs.allocated),
        ] {
            let percent = 100.0 * (ours - theirs) as f64 / theirs.abs() as f64;
            println!("{name} {figure}: {ours} against {theirs}, {percent:+.2}%");
            misses.extend((percent.abs() > 2.0).then_some((name, figure)));
        }
    }
    assert_eq!(misses, []);
}
