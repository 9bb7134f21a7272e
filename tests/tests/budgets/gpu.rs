//! Budgets on a simulated GPU.

use std::sync::mpsc::channel;
use std::sync::{Arc, LazyLock};
use std::thread;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use gpumemprof::memory_test;
use gpumemprof_tests::{MB, Sim, sim};

use crate::harness::{Run, command, run_with};

static STREAM: LazyLock<Arc<CudaStream>> = LazyLock::new(|| stream(0));

pub fn stream(ordinal: usize) -> Arc<CudaStream> {
    CudaContext::new(ordinal).unwrap().default_stream()
}

pub fn tensor(stream: &Arc<CudaStream>, bytes: u64) -> CudaSlice<u8> {
    stream.alloc_zeros(bytes as usize).unwrap()
}

pub fn unhooked() -> Sim {
    Sim::new().env("GPUMEMPROF_CUDA", "no-hooks")
}

fn run_on(machine: &Sim, test: &str) -> Run {
    run_with(machine.configure(&mut command()), &format!("gpu::{test}"))
}

fn hold(bytes: u64) {
    drop(tensor(&STREAM, bytes));
    assert_eq!(sim::ledger(0).peak_bytes, bytes);
}

#[memory_test(peak = "64 MB", net = "0 B", space = "cuda:0")]
#[ignore = "needs the simulated driver"]
fn within() {
    hold(64 * MB);
}

#[memory_test(peak = "63 MB", space = "cuda:0")]
#[ignore = "fails on purpose"]
fn over() {
    hold(64 * MB);
}

#[memory_test(peak = "1 TB", space = "cuda:1")]
#[ignore = "fails on purpose"]
fn on_another_device() {
    hold(MB);
}

#[test]
fn exact_and_watermark_figures_are_held_to_the_budget() {
    run_on(&Sim::new(), "within")
        .passes_with(&[])
        .and_not("again");
    run_on(&unhooked(), "within").passes_with(&["again, alone"]);
    for machine in [Sim::new(), unhooked()] {
        run_on(&machine, "over")
            .fails_with(&["peak in cuda:0 is 64.00 MB, over the budget of 63.00 MB by 1.00 MB"]);
        run_on(&machine, "on_another_device").fails_with(&["cuda:1 was not measured"]);
    }
}

#[test]
fn nvml_alone_proves_nothing() {
    run_on(&unhooked().pools(false), "within").fails_with(&["cuda:0 was only sampled"]);
}

#[memory_test(peak = "64 MB", net = "0 B", space = "cuda:0")]
#[ignore = "needs the simulated driver"]
fn with_a_context_of_its_own() {
    let stream = stream(0);
    gpumemprof::profile_context!("step", { drop(tensor(&stream, 64 * MB)) });
}

#[test]
fn a_context_that_ends_in_the_test_takes_only_a_watermark_with_it() {
    run_on(&Sim::new(), "with_a_context_of_its_own").passes_with(&[]);
    run_on(&unhooked(), "with_a_context_of_its_own").fails_with(&["keep the CUDA context alive"]);
}

/// Stands for another test in the same process, which the subprocess does not have.
fn neighbour_holds(bytes: u64) {
    if std::env::var_os("GPUMEMPROF_RERUN").is_none() {
        let (done, finished) = channel();
        thread::spawn(move || {
            drop(tensor(&stream(0), bytes));
            done.send(())
        });
        finished.recv().unwrap();
    }
}

#[memory_test(peak = "8 MB", space = "cuda:0")]
#[ignore = "needs the simulated driver"]
fn beside_a_neighbour() {
    let _held = tensor(&STREAM, 8 * MB);
    neighbour_holds(500 * MB);
}

#[test]
fn another_tests_memory_is_not_held_against_a_test() {
    for machine in [Sim::new(), unhooked()] {
        run_on(&machine, "beside_a_neighbour").passes_with(&[]);
    }
}
