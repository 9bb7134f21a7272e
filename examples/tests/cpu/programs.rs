//! Runs the two programs as a user would.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::process::Command;

use gpumemprof::{Memory, Space, Summary};
use gpumemprof_examples::encoder::FILES;

use crate::common::{EMBED, TRAIN, model, profile, weight_bytes};

fn calls(summary: &Summary) -> BTreeMap<String, u64> {
    let scopes = summary.scopes().iter();
    scopes
        .map(|scope| (scope.path.join("/"), scope.calls))
        .collect()
}

fn heap(summary: &Summary, path: &[&str]) -> Memory {
    summary.scope(path).unwrap().memory(Space::HEAP).unwrap()
}

/// What a program that must fail says.
fn complaint(program: &mut Command) -> String {
    let output = program.env_remove("GPUMEMPROF").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    stderr
}

#[test]
fn embed_pairs_the_sentences_and_profiles_each_stage() {
    // With the model cached, the default command must find it there.
    model();
    let (stdout, summary) = profile(&mut Command::new(EMBED));

    let line = |sentence| {
        stdout
            .lines()
            .find(|line| line.starts_with(sentence))
            .unwrap()
    };
    assert!(line("He drove to the stadium.").contains("He took his car to the match."));
    assert!(line("The GPU ran out of memory.").contains("My graphics card is full."));
    // The Sentence Transformers quickstart gives 0.6660 for this pair and model.
    let weather = line("The weather is lovely today.");
    assert!(
        weather.contains("It's so sunny outside!") && weather.ends_with(" 0.666"),
        "{weather}"
    );

    let expected = [
        ("load", 1),
        ("load/tokenizer", 1),
        ("load/weights", 1),
        ("batch", 3),
        ("batch/tokenise", 3),
        ("batch/bert_forward", 3),
        ("batch/bert_forward/embeddings", 3),
        ("batch/pool", 3),
        ("compare", 1),
    ];
    let layers = (0..6).flat_map(|layer| {
        ["attention", "feed_forward"]
            .map(|part| (format!("batch/bert_forward/layers.{layer}.{part}"), 3))
    });
    let expected = expected.map(|(path, calls)| (path.to_owned(), calls));
    assert_eq!(calls(&summary), layers.chain(expected).collect());
    assert!(stdout.starts_with(&format!("{} parameters in ", weight_bytes() / 4)));

    let (load, weights) = (
        heap(&summary, &["load"]),
        heap(&summary, &["load", "weights"]),
    );
    // Each of the 101 tensors also has a shape, strides and two reference counts.
    let bookkeeping = weights.net_bytes - weight_bytes();
    assert!((0..101 * 512).contains(&bookkeeping), "{bookkeeping}");
    let tokenizer = heap(&summary, &["load", "tokenizer"]);
    assert_eq!(load.net_bytes, weights.net_bytes + tokenizer.net_bytes);
    let file = fs::metadata(model().join("model.safetensors"))
        .unwrap()
        .len();
    let beyond_file_and_tensors = weights.peak_bytes as i64 - file as i64 - weights.net_bytes;
    assert!(
        (0..128 << 10).contains(&beyond_file_and_tensors),
        "{beyond_file_and_tensors}"
    );
}

#[test]
fn train_learns_and_keeps_nothing_from_step_to_step() {
    let (stdout, summary) = profile(&mut Command::new(TRAIN));

    let loss = |line: &str| line.rsplit(' ').next().unwrap().parse().unwrap();
    let losses: Vec<f32> = stdout.lines().map(loss).collect();
    // Always answering 0 scores 0.25.
    assert!(
        losses.len() == 3 && losses[2] < losses[0] / 2.0 && losses[2] < 0.125,
        "{losses:?}"
    );

    let mut expected =
        BTreeMap::from([("make_data".to_owned(), 1), ("Trainer::new".to_owned(), 1)]);
    for epoch in 1..=3 {
        expected.insert(format!("epoch_{epoch}"), 1);
        for part in [
            "",
            "/Trainer::forward",
            "/Trainer::backward",
            "/Trainer::update",
        ] {
            expected.insert(format!("epoch_{epoch}/Trainer::step{part}"), 20);
        }
    }
    assert_eq!(calls(&summary), expected);

    let parameter_bytes = 4 * ((2 + 1) * 128 + (128 + 1) * 128 + 128 + 1);
    let bookkeeping = heap(&summary, &["Trainer::new"]).net_bytes - 3 * parameter_bytes;
    assert!((0..16 << 10).contains(&bookkeeping), "{bookkeeping}");
    let last_epoch = heap(&summary, &["epoch_3"]);
    assert!(
        last_epoch.net_bytes.abs() < parameter_bytes,
        "{last_epoch:?}"
    );
}

#[test]
fn without_a_network_embed_says_so_and_names_train() {
    let closed = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let cache = tempfile::tempdir().unwrap();
    let stderr = complaint(
        Command::new(EMBED)
            .env("HF_ENDPOINT", format!("http://{closed}"))
            .env("HF_HOME", cache.path())
            .env("NO_PROXY", "127.0.0.1"),
    );
    assert!(
        stderr.contains(&format!("cannot reach http://{closed}")),
        "{stderr}"
    );
    assert!(stderr.contains("--bin train"), "{stderr}");
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    for bad in FILES {
        let folder = tempfile::tempdir().unwrap();
        for name in FILES.into_iter().take_while(|&name| name != bad) {
            fs::copy(model().join(name), folder.path().join(name)).unwrap();
        }
        let bad = folder.path().join(bad);
        let run = || complaint(Command::new(EMBED).arg("--model").arg(folder.path()));
        let stderr = run();
        assert!(
            stderr.contains(&format!("{} is missing", bad.display())),
            "{stderr}"
        );

        for file in FILES.map(|name| folder.path().join(name)) {
            if !file.exists() {
                fs::write(file, "<html>").unwrap();
            }
        }
        let stderr = run();
        assert!(
            stderr.contains(&format!("cannot load {}", bad.display())),
            "{stderr}"
        );
    }
}

#[test]
fn unknown_arguments_are_refused() {
    assert!(complaint(Command::new(EMBED).arg("--model")).contains("usage: embed [--model DIR]"));
    assert!(complaint(Command::new(TRAIN).arg("--fast")).contains("takes no arguments"));
}
