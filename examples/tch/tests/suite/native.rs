//! libtorch on the CPU, as `native` sees it.

use std::process::Command;

use gpumemprof::{Space, Summary, get_summary, is_out_of_memory, profile_context};
use gpumemprof_tests::{Child, KB, KEEPERS, Keepers, MB, figures, isolated};
use tch::{Device, Kind, Tensor};

use crate::tensor;

#[test]
fn a_tensor_is_in_its_scope_at_its_size() {
    isolated(|| {
        drop(tensor(1, Device::Cpu));
        let _kept = profile_context!("step", {
            profile_context!("scratch", { drop(tensor(64 * MB, Device::Cpu)) });
            profile_context!("kept", { tensor(3 * MB, Device::Cpu) })
        });
        let summary = get_summary();
        let row = |name, space| figures(&summary, &["step", name], space);
        // A page of rounding, and the tensor's own description.
        let near = |found: u64, bytes| (bytes..bytes + 5 * KB).contains(&found);
        let (scratch, kept) = (row("scratch", Space::NATIVE), row("kept", Space::NATIVE));
        assert!(near(scratch.peak_bytes, 64 * MB), "{scratch:?}");
        assert_eq!(scratch.net_bytes, 0);
        assert!(near(kept.net_bytes as u64, 3 * MB), "{kept:?}");
        assert_eq!(row("scratch", Space::HEAP).peak_bytes, 0);
    });
}

#[test]
fn a_list_of_tensors_keeps_their_storage() {
    #[inline(never)]
    fn remember(list: &mut Vec<Tensor>, tensor: Tensor) {
        list.push(tensor);
    }
    Child::new().env(KEEPERS.0, KEEPERS.1).run(|| {
        let mut list = Vec::new();
        (0..100).for_each(|_| remember(&mut list, tensor(MB, Device::Cpu)));
        let keepers = Keepers::of(&get_summary(), "native");
        keepers.assert_keeps("::remember", 100 * MB, 101 * MB);
        keepers.assert_says(&["the `Vec` grown at"]);
    });
}

#[test]
fn the_cpu_allocators_error_is_out_of_memory() {
    isolated(|| {
        let empty = |size: i64| Tensor::f_empty([size], (Kind::Uint8, Device::Cpu)).unwrap_err();
        assert!(is_out_of_memory(&empty(1 << 60)), "{}", empty(1 << 60));
        assert!(!is_out_of_memory(&empty(-1)));
    });
}

#[test]
fn without_libtorchs_cuda_libraries_there_is_no_cache() {
    isolated(|| {
        drop(tensor(MB, Device::Cpu));
        assert_eq!(gpumemprof::clear_cuda_cache().caches, []);
        let loaded = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(loaded.contains("libc10.so") && !loaded.contains("libc10_cuda.so"));
    });
}

fn classify(arguments: &[&str]) -> Summary {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("summary.json");
    let mut command = Command::new(env!("CARGO_BIN_EXE_classify"));
    let output = command.args(arguments).env("GPUMEMPROF", &file).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    Summary::from_json(&std::fs::read_to_string(file).unwrap()).unwrap()
}

#[test]
fn the_examples_leak_is_found_and_is_not_there_without_it() {
    let growth = |summary: &Summary| {
        let findings = summary.findings().iter();
        Vec::from_iter(findings.filter(|it| it.kind == "growth").cloned())
    };
    let summary = classify(&["--leak"]);
    let [finding] = &growth(&summary)[..] else {
        panic!("{summary}")
    };
    assert_eq!(finding.space, "native");
    assert_eq!(finding.path.as_ref().unwrap(), &["batch", "resnet_forward"]);
    assert_eq!(growth(&classify(&[])), []);
}
