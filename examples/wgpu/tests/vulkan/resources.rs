//! Buffers, images and memory of known sizes.

use gpumemprof::{Precision, profile_context};
use gpumemprof_tests::{Child, KB, KEEPERS, MB, isolated};

use crate::raw::Raw;
use crate::{figures, gpu, levels};

#[test]
fn bound_resources_are_the_level_and_memory_is_the_reserve() {
    isolated(|| {
        let before = gpumemprof::get_summary();
        assert!(
            !before
                .spaces()
                .iter()
                .any(|it| it.name.starts_with("vulkan"))
        );
        let raw = Raw::open();
        let memory = raw.allocate(64 * MB, 0).unwrap();
        assert_eq!(levels(gpu()), (0, 64 * MB));
        let (buffer, image) = profile_context!("load", {
            (
                raw.buffer(3 * MB, memory, 0),
                raw.image(512, memory, 8 * MB),
            )
        });
        assert_eq!(levels(gpu()), (4 * MB, 64 * MB));
        raw.destroy(buffer);
        assert_eq!(levels(gpu()), (MB, 64 * MB));
        raw.destroy_image(image);
        raw.free(memory);
        let (space, summary) = (figures(gpu()), gpumemprof::get_summary());
        assert_eq!(
            (space.precision, space.peak_bytes, levels(gpu())),
            (Precision::Exact, Some(4 * MB), (0, 0))
        );
        assert_eq!(space.within.unwrap(), "host memory");
        let load = gpumemprof_tests::figures(&summary, &["load"], gpu());
        assert_eq!(
            (load.peak_bytes, load.reserved_peak_bytes),
            (4 * MB, Some(64 * MB))
        );
    });
}

#[test]
fn resources_go_with_their_memory_and_memory_with_its_device() {
    isolated(|| {
        let (raw, other) = (Raw::open(), Raw::open());
        other.buffer(5 * MB, other.allocate(8 * MB, 0).unwrap(), 0);
        let first = raw.allocate(4 * MB, 0).unwrap();
        let orphan = raw.buffer(MB, first, 0);
        raw.free(first);
        // The driver is likely to give the same handle out again.
        raw.buffer(2 * MB, raw.allocate(4 * MB, 0).unwrap(), 0);
        raw.destroy(orphan);
        assert_eq!(levels(gpu()), (7 * MB, 12 * MB));
        drop(raw);
        assert_eq!(levels(gpu()), (5 * MB, 8 * MB));
    });
}

#[test]
fn resources_that_share_bytes_count_once_as_a_lower_bound() {
    isolated(|| {
        let raw = Raw::open();
        let memory = raw.allocate(8 * MB, 0).unwrap();
        raw.buffer(4 * MB, memory, 2 * MB);
        assert_eq!(figures(gpu()).precision, Precision::Exact);
        let aliases = [0, 2, 5].map(|start| raw.buffer(3 * MB, memory, start * MB));
        raw.buffer(2 * MB, memory, 6 * MB);
        assert_eq!(levels(gpu()).0, 6 * MB);
        aliases.into_iter().for_each(|alias| raw.destroy(alias));
        assert_eq!(levels(gpu()).0, 6 * MB);
        let space = figures(gpu());
        assert_eq!(space.precision, Precision::Sampled);
        assert!(space.reason.unwrap().contains("bound over another"));
    });
}

#[test]
fn threads_lose_no_block() {
    isolated(|| {
        let raw = Raw::open();
        let memory = raw.allocate(8 * MB, 0).unwrap();
        std::thread::scope(|threads| {
            for at in 0..8 {
                let raw = &raw;
                threads.spawn(move || {
                    (0..2000).for_each(|_| raw.destroy(raw.buffer(4 * KB, memory, at * MB)));
                    raw.buffer(64 * KB, memory, at * MB);
                });
            }
        });
        assert_eq!(
            (levels(gpu()).0, figures(gpu()).allocations),
            (512 * KB, Some(8 * 2001))
        );
    });
}

#[test]
fn names_are_shown_whenever_they_are_given() {
    isolated(|| {
        let raw = Raw::open();
        let memory = raw.allocate(16 * MB, 0).unwrap();
        let early = raw.unbound_buffer(4 * MB);
        raw.name(early, "weights\x1b[2J");
        raw.bind(early, memory, 0);
        let layers = [4, 5, 6].map(|at| {
            let buffer = raw.buffer(MB, memory, at * MB);
            raw.name(buffer, &format!("cache {at}"));
            buffer
        });
        raw.destroy(layers[0]);
        let summary = gpumemprof::get_summary();
        let json = serde_json::to_value(summary.space(gpu())).unwrap();
        let expected = serde_json::json!([
            { "name": "weights\x1b[2J", "peak_bytes": 4 * MB, "alive_bytes": 4 * MB, "alive_blocks": 1 },
            { "name": "cache #", "peak_bytes": 3 * MB, "alive_bytes": 2 * MB, "alive_blocks": 2 },
        ]);
        assert_eq!(json["objects"], expected);
        let text = summary.to_string();
        assert!(text.contains("cache #") && !text.contains('\x1b'), "{text}");
    });
}

#[test]
fn no_number_on_the_heap_passes_for_a_pointer_to_a_buffer() {
    Child::new().env(KEEPERS.0, KEEPERS.1).run(|| {
        let raw = Raw::open();
        let _sizes: Vec<_> = std::hint::black_box((0..1 << 16).map(|at| at * MB).collect());
        raw.buffer(8 * MB, raw.allocate(8 * MB, 0).unwrap(), 0);
        raw.destroy(raw.buffer(MB, raw.allocate(MB, 0).unwrap(), 0));
        let keepers = serde_json::json!(gpumemprof::get_summary())["keepers"].to_string();
        assert!(
            keepers.contains("\"heap\"") && !keepers.contains("vulkan:0"),
            "{keepers}"
        );
    });
}

#[test]
fn it_can_be_turned_off() {
    Child::new().env("GPUMEMPROF_VULKAN", "off").run(|| {
        let raw = Raw::open();
        raw.buffer(MB, raw.allocate(MB, 0).unwrap(), 0);
        let summary = gpumemprof::get_summary();
        assert_eq!(summary.space(gpu()), None);
        assert!(
            summary.to_string().contains("GPUMEMPROF_VULKAN is off"),
            "{summary}"
        );
    });
}

#[gpumemprof::memory_test(space = "vulkan:0", peak = "1 MB")]
#[should_panic(expected = "peak in vulkan:0 is 2.00 MB")]
fn a_budget_holds_a_test_to_its_peak() {
    let raw = Raw::open();
    raw.buffer(2 * MB, raw.allocate(8 * MB, 0).unwrap(), 0);
}
