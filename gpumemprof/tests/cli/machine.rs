//! `info` and `doctor`, on the simulated driver.

use gpumemprof_tests::Sim;

use crate::support::{COMMAND, Ran};

fn on(machine: Sim, arguments: &[&str]) -> Ran {
    machine
        .command(COMMAND)
        .args(arguments)
        .output()
        .unwrap()
        .into()
}

#[test]
fn info_lists_each_gpu() {
    let machine = || {
        Sim::new()
            .devices(3)
            .capacity(24 << 30)
            .other_process(1 << 30)
    };
    on(machine(), &["info"]).expect(0, &["cuda:2", "24.00 GB 1.00 GB"]);
    let found = on(machine(), &["info", "--json"]).json();
    assert_eq!(found["system"]["cuda_device_count"], 3);
    assert_eq!(found["gpus"][1]["total_memory"], 24u64 << 30);
    on(machine().without_nvml(), &["info"]).expect(0, &["24.00 GB – – – –"]);
}

#[test]
fn doctor_runs_the_hardware_check() {
    on(Sim::new().devices(1), &["doctor"]).expect(
        0,
        &[
            "heap: exact",
            "cuda:0 watermarks",
            "Every figure that was compared agrees",
        ],
    );
    let found = on(
        Sim::new().devices(1).capacity(310 << 20),
        &["doctor", "--json"],
    )
    .expect(1, &["MISMATCH"])
    .json();
    let items = found["items"].as_array().unwrap();
    assert!(
        items
            .iter()
            .any(|item| item["subject"] == "hardware check" && item["state"] == "wrong")
    );
}

#[test]
fn doctor_gives_reasons_and_remedies() {
    on(Sim::new().visible_devices(""), &["doctor"])
        .expect(0, &["Not available", "Check CUDA_VISIBLE_DEVICES"]);
    let machine = Sim::new()
        .without_nvml()
        .env("GPUMEMPROF", "run.jsno")
        .env("GPUMEMPROF_CUDA", "no-hooks");
    on(machine, &["doctor", "--no-hardware-check"]).expect(
        0,
        &[
            "NVIDIA_DRIVER_CAPABILITIES",
            "`run.jsno`",
            "hooks: GPUMEMPROF_CUDA turns them off",
        ],
    );
}

#[test]
fn run_leaves_out_the_gpu_memory_of_strangers() {
    let ran = on(
        Sim::new().other_process(1 << 30),
        &["run", "--no-preload", "sleep", "0.2"],
    );
    ran.expect(
        0,
        &["in rss", "NVML listed none of the program's processes"],
    );
}
