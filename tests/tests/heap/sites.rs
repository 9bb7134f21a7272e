//! Call stacks, against functions whose sizes are known.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Duration;

use gpumemprof::{Profiler, Space, Summary, get_summary, profile_context};
use gpumemprof_tests::sites::functions;
use gpumemprof_tests::{Child, KB, MB, Sites, block, isolated};
use serde_json::{Value, json};

#[inline(never)]
fn read_weights() -> (Vec<u8>, u32) {
    (black_box(Vec::with_capacity(8 << 20)), line!())
}

#[inline(never)]
fn fill_table() -> HashMap<u64, u64> {
    black_box(HashMap::with_capacity(100_000))
}

/// The list has its room already, so these allocate only their blocks.
#[inline(never)]
fn keep_words(list: &mut Vec<Vec<u8>>, count: u64, bytes: u64) {
    (0..count).for_each(|_| list.push(block(bytes)));
}

#[inline(never)]
fn keep_pages(list: &mut Vec<Vec<u8>>, count: u64, bytes: u64) {
    (0..count).for_each(|_| list.insert(list.len(), block(bytes)));
}

#[inline(never)]
fn churn(count: u64) {
    (0..count).for_each(|_| drop(block(3000)));
}

fn heap_sites() -> Sites {
    Sites::of(&get_summary(), "heap")
}

#[test]
fn a_large_block_has_its_scope_its_line_and_no_frame_of_a_container() {
    isolated(|| {
        let (weights, line) = profile_context!("load", { read_weights() });
        let _table = fill_table();
        drop(weights);
        let (summary, sites) = (get_summary(), heap_sites());
        let site = sites.through("read_weights").only().clone();
        let keys = [
            "path",
            "at_peak_bytes",
            "alive_bytes",
            "estimated",
            "at_peak_error_bytes",
        ];
        assert_eq!(
            json!(keys.map(|key| &site[key])),
            json!([["load"], 8 * MB, 0, false, 0])
        );
        let innermost = &site["stack"][0];
        assert_eq!(
            (&innermost["function"], &innermost["line"]),
            (&json!("heap::sites::read_weights"), &json!(line))
        );
        assert!(
            innermost["file"]
                .as_str()
                .unwrap()
                .ends_with("heap/sites.rs")
        );
        assert_eq!(
            functions(sites.through("fill_table").only())[0],
            "heap::sites::fill_table"
        );
        let text = summary.to_string();
        assert!(
            text.contains("read_weights") && text.contains(&format!("sites.rs:{line}\n")),
            "{text}"
        );
        assert!(
            !text.contains("outside any scope") && !text.contains("below 4 KiB"),
            "{text}"
        );
    });
}

#[test]
fn sampled_sites_are_near_the_truth_and_add_up_to_the_exact_figures() {
    isolated(|| {
        let [mut words, mut pages] = [(); 2].map(|()| Vec::with_capacity(100_000));
        keep_words(&mut words, 80_000, 100);
        profile_context!("index", { keep_pages(&mut pages, 4000, 5000) });
        keep_pages(&mut pages, 3000, 2000);
        drop(block(MB));
        words.truncate(40_000);
        let summary = get_summary();
        let (sites, heap) = (
            Sites::of(&summary, "heap"),
            summary.space(Space::HEAP).unwrap(),
        );
        sites
            .through("keep_words")
            .assert_near("at_peak", 8_000_000);
        sites.through("keep_words").assert_near("alive", 4_000_000);
        sites.through("keep_pages").assert_near("alive", 26_000_000);
        assert_eq!(sites.through("keep_words").only()["estimated"], true);
        assert_eq!(Some(sites.sum("at_peak_bytes")), heap.peak_bytes);
        assert_eq!(Some(sites.sum("alive_bytes")), heap.live_bytes);
        let in_scope = Sites(
            sites
                .0
                .iter()
                .filter(|site| site["path"] == json!(["index"]))
                .cloned()
                .collect(),
        );
        assert_eq!(in_scope.sum("alive_bytes"), 20_000_000);
        drop((words, pages));
        assert_eq!(heap_sites().through("keep_words").sum("alive_bytes"), 0);
    });
}

#[test]
fn a_sample_follows_its_block_through_realloc_and_to_another_thread() {
    isolated(|| {
        #[inline(never)]
        fn lengthen(list: &mut [Vec<u8>]) {
            list.iter_mut().for_each(|word| word.reserve_exact(700));
        }
        let mut words = Vec::with_capacity(10_000);
        keep_words(&mut words, 10_000, 300);
        lengthen(&mut words);
        let sites = heap_sites();
        assert_eq!(sites.through("keep_words").sum("alive_bytes"), 0);
        sites.through("lengthen").assert_near("alive", 7_000_000);
        std::thread::spawn(move || drop(words)).join().unwrap();
        assert_eq!(heap_sites().through("lengthen").sum("alive_bytes"), 0);
    });
}

/// The churn between the two changes the distance between samples in the middle of each round.
#[test]
fn over_many_rounds_estimates_are_unbiased_and_within_their_error() {
    const ROUNDS: u64 = 100;
    isolated(|| {
        let (mut misses, mut within) = (Vec::new(), 0);
        for round in 0..ROUNDS {
            let [mut words, mut pages] = [(); 2].map(|()| Vec::with_capacity(4000));
            keep_words(&mut words, 3000, 600);
            churn(round % 4 * 2000);
            keep_pages(&mut pages, 1000, 3000);
            let (bytes, error) = heap_sites().through("keep_words").estimate("alive");
            within += u64::from(bytes.abs_diff(1_800_000) <= error);
            misses.push(bytes as f64 - 1_800_000.0);
        }
        // The stated error holds about 99 times in 100, so chance alone does not fail this.
        assert!(within >= ROUNDS * 93 / 100, "{within}");
        let mean = misses.iter().sum::<f64>() / ROUNDS as f64;
        let error_of_mean =
            misses.iter().map(|miss| miss * miss).sum::<f64>().sqrt() / ROUNDS as f64;
        assert!(mean.abs() < 4.5 * error_of_mean, "{mean} ± {error_of_mean}");
    });
}

#[test]
fn one_variable_turns_stacks_off_and_leaves_the_holders() {
    Child::new().env("GPUMEMPROF_STACKS", "off").run(|| {
        let _weights = profile_context!("load", { read_weights() });
        let summary = get_summary();
        assert!(Sites::of(&summary, "heap").0.is_empty());
        assert_eq!(summary.alive()[0].bytes, 8 * MB);
        assert!(summary.to_string().contains("Still alive in heap"));
    });
}

/// Each number below 2 to the power `depth` takes a way of its own.
#[inline(never)]
fn descend(way: u64, depth: u32, bytes: u64) -> Vec<u8> {
    match depth {
        0 => block(bytes),
        _ if way.is_multiple_of(2) => black_box(descend(way / 2, depth - 1, bytes)),
        _ => black_box([descend(way / 2, depth - 1, bytes)])
            .into_iter()
            .next()
            .unwrap(),
    }
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_inner_frames_and_is_marked() {
    isolated(|| {
        let _deep = descend(0, 1000, 3 * MB);
        let site = heap_sites().through("descend").only().clone();
        assert_eq!(
            (functions(&site).pop(), &site["alive_bytes"]),
            (Some("(stack cut)"), &json!(3 * MB))
        );
    });
}

#[test]
fn the_stack_table_is_bounded_and_says_so_and_totals_stay_right() {
    isolated(|| {
        let mut random = fastrand::Rng::with_seed(1);
        (0..12_000).for_each(|_| drop(descend(random.u64(..), 60, 64 * KB)));
        let _kept = descend(random.u64(..), 60, 5 * MB);
        let summary = get_summary();
        assert!(
            summary
                .limits()
                .iter()
                .any(|limit| limit.contains("stack table is full"))
        );
        assert!(
            summary.profiler_bytes() < Some(8 * MB),
            "{:?}",
            summary.profiler_bytes()
        );
        let sites = Sites::of(&summary, "heap");
        assert_eq!(
            Some(sites.sum("alive_bytes")),
            summary.space(Space::HEAP).unwrap().live_bytes
        );
        // Inner frames are kept while there is room for them, and either kind of loss is marked.
        let kept = functions(&sites.0[0]);
        assert!(
            kept[0] == "(stack table full)" || kept.ends_with(&["(stack cut)"]),
            "{kept:?}"
        );
        assert_eq!(sites.0[0]["alive_bytes"], 5 * MB);
    });
}

#[test]
fn a_failure_names_who_asked_and_who_held() {
    #[inline(never)]
    fn ask_too_much() -> bool {
        Vec::<u8>::new().try_reserve(1 << 60).is_err()
    }
    isolated(|| {
        let _weights = read_weights();
        assert!(ask_too_much());
        let summary = get_summary();
        let json: Value = serde_json::from_str(&summary.to_json()).unwrap();
        let failure = &json["failures"][0];
        assert!(functions(failure)[0].ends_with("ask_too_much"));
        assert_eq!(
            functions(&failure["sites"][0])[0],
            "heap::sites::read_weights"
        );
        let text = summary.to_string();
        let report = text.split_once("asked for by").unwrap().1;
        assert!(
            report.lines().next().unwrap().ends_with("ask_too_much"),
            "{text}"
        );
    });
}

#[test]
fn the_timeline_has_a_band_for_each_large_site() {
    isolated(|| {
        let profiler = Profiler::builder().timeline(true).build();
        let _weights = read_weights();
        std::thread::sleep(Duration::from_millis(5));
        let _table = fill_table();
        let json: Value = serde_json::from_str(&profiler.get_summary().to_json()).unwrap();
        let timeline = &json["timeline"];
        let levels = timeline["levels"].as_array().unwrap().iter();
        let points = &levels.rev().find(|it| it["space"] == "heap").unwrap()["points"];
        let bands = |point: &Value| -> HashMap<String, u64> {
            let band = |pair: &Value| {
                let site = &timeline["sites"][pair[0].as_u64().unwrap() as usize];
                Some((functions(site).first()?.to_string(), pair[1].as_u64()?))
            };
            point["sites"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(band)
                .collect()
        };
        let all: Vec<_> = points.as_array().unwrap().iter().map(bands).collect();
        let has = |name: &str| {
            all.iter()
                .position(|it| it.contains_key(&format!("heap::sites::{name}")))
        };
        assert!(has("read_weights") < has("fill_table"));
        assert_eq!(all.last().unwrap()["heap::sites::read_weights"], 8 * MB);
    });
}

#[test]
fn naming_is_the_profilers_own_work_and_a_summary_survives_its_file() {
    isolated(|| {
        let _weights = read_weights();
        let (summary, profiler) = (get_summary(), Profiler::new());
        {
            let _scope = profiler.profile_context("read");
            drop(summary.to_pprof(Space::HEAP).unwrap());
            assert_eq!(Summary::from_json(&summary.to_json()).unwrap(), summary);
        }
        assert_eq!(crate::heap(&profiler.get_summary(), &["read"]).net_bytes, 0);
        let error = summary.to_pprof(Space::RSS).unwrap_err().to_string();
        assert!(error.contains("rss was not measured exactly"), "{error}");
    });
}

#[test]
fn a_heap_profile_is_gzip_with_the_usual_sample_types() {
    isolated(|| {
        let (_weights, folder) = (read_weights(), tempfile::tempdir().unwrap());
        get_summary()
            .save(folder.path().join("heap.pb.gz"))
            .unwrap();
        let mut gzip = std::process::Command::new("gzip");
        let plain = gzip
            .arg("-dc")
            .arg(folder.path().join("heap.pb.gz"))
            .output()
            .unwrap();
        assert!(plain.status.success());
        for name in [
            "alloc_objects",
            "alloc_space",
            "inuse_objects",
            "inuse_space",
            "sites::read_weights",
        ] {
            assert!(
                String::from_utf8_lossy(&plain.stdout).contains(name),
                "{name}"
            );
        }
    });
}

#[test]
fn a_functions_name_stays_text_in_every_format() {
    const NAME: &str = "</script><img src=x>;\u{1b}[2J\n=1+1 7";
    let frame = json!({"function": NAME, "file": NAME, "line": 3});
    let file = json!({"format": "gpumemprof", "version": 1, "peak_memory_mb": 1, "peak_space": "heap", "scopes": [],
        "spaces": [{"name": "heap", "precision": "exact", "peak_bytes": MB}],
        "sites": [{"space": "heap", "path": [], "at_peak_bytes": MB, "stack": [frame]}]});
    let (summary, folder) = (
        Summary::from_json(&file.to_string()).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let saved = |name: &str| {
        summary.save(folder.path().join(name)).unwrap();
        let mut bytes = std::fs::read(folder.path().join(name)).unwrap();
        if name.ends_with(".pprof") {
            let zipped = std::mem::take(&mut bytes);
            std::io::copy(&mut flate2::read::GzDecoder::new(&zipped[..]), &mut bytes).unwrap();
        }
        String::from_utf8_lossy(&bytes).into_owned()
    };
    for name in ["a.txt", "a.folded", "a.pprof", "a.html"] {
        let text = saved(name);
        assert!(
            text.contains("img src=x") && !text.contains("\u{1b}[") && !text.contains("\n=1"),
            "{name}"
        );
    }
    assert!(!saved("a.html").contains("<img"));
    assert_eq!(saved("a.folded").matches([';', '\n']).count(), 2);
    assert_eq!(functions(Sites::of(&summary, "heap").only()), [NAME]);
}
