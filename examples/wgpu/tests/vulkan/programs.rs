//! The example, and a library that the hooks cannot reach.

use std::process::Command;

use gpumemprof::{Precision, Summary};
use gpumemprof_tests::{MB, isolated};

use crate::raw::Raw;
use crate::{compile, figures, gpu};

/// Its profile, and all that it printed.
fn smooth(arguments: &[&str], variables: &[(&str, &str)]) -> (Summary, String) {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("run.json");
    let mut command = Command::new(env!("CARGO_BIN_EXE_smooth"));
    command.args(arguments).envs(variables.iter().copied());
    let output = command.env("GPUMEMPROF", &json).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (Summary::load(json).unwrap(), printed)
}

#[test]
fn a_planted_leak_is_found_at_its_line() {
    let growth = |arguments: &[&str]| {
        let (summary, _) = smooth(arguments, &[]);
        let json = serde_json::to_value(summary.findings()).unwrap();
        let mut all = json.as_array().unwrap().clone();
        all.retain(|it| it["kind"] == "growth" && it["space"] == "vulkan:0");
        all
    };
    assert!(growth(&[]).is_empty());
    let [leak] = &growth(&["--leak"])[..] else {
        panic!("there is not one leak")
    };
    assert_eq!(leak["bytes"], 40 * MB);
    let mut source = include_str!("../../src/main.rs").lines();
    let line = source
        .position(|it| it.contains("self.buffer(\"frame\")"))
        .unwrap()
        + 1;
    let is_there = |frame: &serde_json::Value| {
        frame["function"] == "smooth::Gpu::smooth" && frame["line"] == line
    };
    assert!(
        leak["stack"].as_array().unwrap().iter().any(is_there),
        "{leak}"
    );
}

#[test]
fn the_validation_layer_reports_nothing_new() {
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("vk_layer_settings.txt");
    let log = "khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG\n\
               khronos_validation.report_flags = error,warn,perf,info\n";
    std::fs::write(&settings, log).unwrap();
    let messages = |hooks| {
        // The layer says when it has no cache yet.
        let cache = tempfile::tempdir().unwrap();
        let variables = [
            ("XDG_CACHE_HOME", cache.path().to_str().unwrap()),
            ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"),
            ("VK_LAYER_SETTINGS_PATH", settings.to_str().unwrap()),
            ("GPUMEMPROF_VULKAN", hooks),
        ];
        let (summary, printed) = smooth(&[], &variables);
        assert_eq!(summary.space(gpu()).is_some(), hooks == "on");
        let ids = printed.lines().filter_map(|line| line.split_once("msgNum"));
        ids.map(|(id, _)| id.to_owned()).collect::<Vec<_>>()
    };
    let without = messages("off");
    assert!(
        !without.is_empty(),
        "the layer did not say that it is active"
    );
    assert_eq!(messages("on"), without);
}

#[test]
fn a_library_that_calls_the_loader_past_the_hooks_ends_exactness() {
    isolated(|| {
        let (_raw, folder) = (Raw::open(), tempfile::tempdir().unwrap());
        assert_eq!(figures(gpu()).precision, Precision::Exact);
        let path = compile("linked", folder.path(), &["-lvulkan"]);
        // SAFETY: the library has no constructor, and that is the function's signature.
        let (_library, status) = unsafe {
            let library = libloading::Library::new(path).unwrap();
            let status = library
                .get::<extern "C" fn() -> i32>(b"allocate_one_megabyte")
                .unwrap()();
            (library, status)
        };
        let space = figures(gpu());
        assert_eq!((status, space.precision), (0, Precision::Sampled));
        assert!(space.reason.unwrap().contains("past the hooks"));
    });
}
