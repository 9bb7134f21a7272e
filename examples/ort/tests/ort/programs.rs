//! The two programs, on the pretrained network.

use std::path::Path;
use std::process::Command;
use std::{fs, process};

use gpumemprof::{Profiled, ScopeSummary, Space, Summary, share_ort_arena};
use gpumemprof_ort_example::{NETWORK, SENTENCES, model};
use gpumemprof_tests::{figures, isolated};
use ort::session::builder::SessionBuilder;
use ort::value::Tensor;

use crate::models::{ENVIRONMENT, builder};
use crate::{cpu, shared};

fn profile(program: &str, name: &str) -> Summary {
    let file = format!("{name}-{}.json", process::id());
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
    let output = Command::new(program)
        .env("GPUMEMPROF", &file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(printed.lines().count(), SENTENCES.len());
    for (index, line) in printed.lines().enumerate() {
        assert!(line.contains(SENTENCES[index ^ 1]), "{line}");
    }
    let json = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    Summary::from_json(&json).unwrap()
}

#[test]
fn both_programs_find_meanings_and_account_for_their_memory() {
    let weights = model().unwrap().join(NETWORK).metadata().unwrap().len();
    let direct = profile(env!("CARGO_BIN_EXE_through-ort"), "ort");
    let hidden = profile(env!("CARGO_BIN_EXE_through-fastembed"), "fastembed");

    for (summary, space) in [(&direct, cpu()), (&hidden, shared())] {
        assert!(figures(summary, &["load"], Space::NATIVE).net_bytes > weights.cast_signed());
        assert!(figures(summary, &["cleanup"], Space::NATIVE).net_bytes < 0);
        let passages = summary.scope(&["passages", "minilm_forward"]).unwrap();
        assert_eq!(passages.calls, 3);
        let memory = passages.memory(space).unwrap();
        assert!(
            memory.peak_bytes > 0 && memory.reserved_peak_bytes >= Some(memory.process_peak_bytes)
        );
        // Findings without a scope go by the clock, and so by how busy the machine is.
        let mut blamed = summary
            .findings()
            .iter()
            .filter(|finding| finding.path.is_some());
        assert!(blamed.all(|finding| finding.kind != "growth"), "{summary}");
    }
}

/// The scope of a first pass over 8 texts of 128 tokens.
fn first_pass(mut builder: SessionBuilder, network: &Path) -> ScopeSummary {
    let mut session = Profiled::new(builder.commit_from_file(network).unwrap(), "minilm");
    let ones = || Tensor::from_array(([8, 128], vec![1_i64; 1024])).unwrap();
    let inputs = ort::inputs![ones(), ones(), ones()];
    gpumemprof::measure(|| drop(session.run(inputs).unwrap())).1
}

#[test]
fn the_arenas_peaks_agree_with_mallocs_where_there_is_no_arena() {
    let network = model().unwrap().join(NETWORK);
    isolated(|| {
        let peak = |builder, space| {
            let pass = first_pass(builder, &network);
            pass.memory(space).unwrap().peak_bytes
        };
        let no_arena = ort::ep::CPU::default().with_arena_allocator(false).build();
        let truth = peak(
            builder().with_execution_providers([no_arena]).unwrap(),
            Space::NATIVE,
        );
        let sampled = peak(builder(), cpu());
        share_ort_arena(&ENVIRONMENT, None).unwrap();
        let exact = peak(builder().with_env_allocators().unwrap(), shared());
        println!("native {truth}, ort:shared {exact}, ort:cpu {sampled}");
        assert!(exact.abs_diff(truth) < truth / 50);
        // The arena hands out a whole chunk unless that is twice the request.
        assert!((exact..2 * exact).contains(&sampled));
    });
}
