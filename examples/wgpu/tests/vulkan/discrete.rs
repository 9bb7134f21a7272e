//! A card with memory of its own and a budget of 100 MB, which a layer makes of the software GPU.

use std::sync::mpsc;

use gpumemprof::{Space, Watchdog, profile_context};
use gpumemprof_tests::{Child, MB, is_child};

use crate::raw::Raw;
use crate::{compile, figures, gpu, levels};

fn on_card(test: impl FnOnce(Raw)) {
    let folder = tempfile::tempdir().unwrap();
    if !is_child() {
        let manifest = serde_json::json!({ "file_format_version": "1.0.0", "layer": {
            "name": "VK_LAYER_TEST_discrete", "type": "GLOBAL", "api_version": "1.3.0", "implementation_version": "1",
            "description": "a card", "library_path": compile("discrete", folder.path(), &[]),
        }});
        std::fs::write(folder.path().join("discrete.json"), manifest.to_string()).unwrap();
    }
    let child = Child::new().env("VK_LAYER_PATH", folder.path().to_str().unwrap());
    child
        .env("VK_INSTANCE_LAYERS", "VK_LAYER_TEST_discrete")
        .run(|| test(Raw::open()));
}

#[test]
fn the_terms_add_up_to_the_drivers_budget_and_leave_the_hosts_heap_out() {
    on_card(|raw| {
        raw.buffer(10 * MB, raw.allocate(64 * MB, 0).unwrap(), 0);
        raw.buffer(2 * MB, raw.allocate(200 * MB, 1).unwrap(), 0);
        assert_eq!(levels(Space::custom("vulkan-host:0")), (2 * MB, 200 * MB));
        let card = figures(gpu());
        assert_eq!((card.capacity_bytes, &card.within), (Some(100 * MB), &None));
        let terms = card.reconciliation.unwrap();
        let keys = ["live", "pool_slack", "context", "process", "free", "total"];
        assert_eq!(
            keys.map(|key| terms.bytes(key).unwrap() >> 20),
            [10, 54, 7, 71, 29, 100]
        );
    });
}

#[test]
fn a_failure_has_its_scope_and_the_holders() {
    on_card(|raw| {
        profile_context!("load", {
            raw.buffer(60 * MB, raw.allocate(60 * MB, 0).unwrap(), 0)
        });
        let refused = profile_context!("attention", { raw.allocate(40 * MB, 0) });
        assert_eq!(refused, Err(ash::vk::Result::ERROR_OUT_OF_DEVICE_MEMORY));
        let summary = gpumemprof::get_summary();
        let [failure] = summary.failures() else {
            panic!("{summary}")
        };
        assert_eq!(
            (&*failure.space, failure.requested_bytes, failure.live_bytes),
            ("vulkan:0", 40 * MB, 60 * MB)
        );
        assert_eq!(failure.open_scopes[0].to_string(), "attention");
        assert_eq!(failure.holders[0].path.as_ref().unwrap(), &["load"]);
    });
}

#[test]
fn a_fragmented_pool_is_told_from_a_full_device() {
    on_card(|raw| {
        let memory = raw.allocate(80 * MB, 0).unwrap();
        let buffers = [0, 20, 40, 60].map(|start| raw.buffer(20 * MB, memory, start * MB));
        assert!(raw.allocate(30 * MB, 0).is_err());
        raw.destroy(buffers[0]);
        raw.destroy(buffers[2]);
        assert!(raw.allocate(30 * MB, 0).is_err());
        let summary = gpumemprof::get_summary();
        let failures = &serde_json::json!(summary)["failures"];
        let expected = serde_json::json!([
            { "verdict": "full", "reserved_bytes": 80 * MB, "free_bytes": 0, "largest_gap_bytes": 0 },
            { "verdict": "fragmented", "reserved_bytes": 80 * MB, "free_bytes": 40 * MB, "largest_gap_bytes": 20 * MB },
        ]);
        assert_eq!(
            serde_json::json!([failures[0]["room"], failures[1]["room"]]),
            expected
        );
        assert!(summary.to_string().contains("the pool was fragmented"));
    });
}

#[test]
fn the_watchdog_warns_as_the_budget_fills() {
    on_card(|raw| {
        let (warn, warnings) = mpsc::channel();
        let on_warning = move |alert: &gpumemprof::Alert| {
            _ = warn.send((alert.space, alert.used_bytes, alert.limit_bytes))
        };
        let watchdog = Watchdog::on_devices()
            .on_warning(on_warning)
            .start()
            .unwrap();
        raw.allocate(70 * MB, 0).unwrap();
        watchdog.check();
        assert!(warnings.try_recv().is_err());
        raw.allocate(5 * MB, 0).unwrap();
        watchdog.check();
        assert_eq!(warnings.try_recv(), Ok((Some(gpu()), 82 * MB, 100 * MB)));
    });
}
