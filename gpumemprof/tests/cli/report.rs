use std::fs;

use gpumemprof::Summary;
use serde_json::json;

use crate::support::{Folder, Ran, fixture, row, summary};

#[test]
fn it_prints_and_converts() {
    let (folder, file) = (Folder::new(), fixture("summary-v1.json"));
    let text = fs::read_to_string(fixture("summary-v1.txt")).unwrap();
    assert_eq!(folder.run(&["report", &file]).expect(0, &[]).out, text);
    let piped = folder
        .command(&["report", "-"])
        .stdin(fs::File::open(&file).unwrap())
        .output();
    assert_eq!(Ran::from(piped.unwrap()).out, text);

    let ran = folder.run(&["report", &file, "-o", "a.txt", "-o", "b.json"]);
    assert_eq!(ran.expect(0, &[]).out, "");
    assert_eq!(fs::read_to_string(folder.path("a.txt")).unwrap(), text);
    assert_eq!(Summary::load(folder.path("b.json")), Summary::load(&file));
    assert_eq!(
        folder.run(&["report", &file, "--json"]).json()["scopes"][0]["memory"]["heap"]["peak_bytes"],
        4 << 20
    );
    folder
        .run(&["report", &file, "-o", "c.docx"])
        .expect(2, &["c.docx: its name must end in one of"]);
}

#[test]
fn every_command_says_what_is_wrong_with_a_file() {
    let (folder, good, budgets) = (
        Folder::new(),
        fixture("summary-v1.json"),
        fixture("budgets-v1.toml"),
    );
    let whole = fs::read_to_string(&good).unwrap();
    let newer = whole.replace("\"version\": 1", "\"version\": 2");
    for (contents, cause) in [
        ("", "empty"),
        (&whole[..900], "cut off"),
        (&newer, "newer"),
        ("a,b\n", "not a gpumemprof"),
    ] {
        folder.write("bad", contents);
        for arguments in [
            &["report", "bad"][..],
            &["diff", &good, "bad"],
            &["merge", &good, "bad"],
            &["check", "bad", "--budgets", &budgets],
        ] {
            folder
                .run(arguments)
                .expect(2, &["gpumemprof: bad: ", cause]);
        }
    }
}

#[test]
fn a_summary_beyond_the_limits_is_refused() {
    let deep = |root: usize, depth| row(&format!("{root}{}", "/a".repeat(depth)), 1, 1, 0);
    let (mut spaces, mut holders) = (summary(1, []), summary(1, []));
    spaces["spaces"] = vec![spaces["spaces"][0].clone(); 257].into();
    holders["alive"] = json!([{"space": "heap", "path": vec!["a"; 513], "bytes": 1}]);
    for (contents, cause) in [
        (spaces, "over 256 spaces"),
        (holders, "a path has 513 names"),
        (
            summary(1, (0..100).map(|root| deep(root, 500))),
            "parents that it does not list",
        ),
    ] {
        Folder::new()
            .save("big", &contents)
            .run(&["report", "big"])
            .expect(2, &[cause]);
    }
    Folder::new()
        .save("filtered", &summary(1, [deep(0, 500)]))
        .run(&["report", "filtered"])
        .expect(0, &[]);
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        Folder::new()
            .run(&["completions", shell])
            .expect(0, &["fail-above", "doctor"]);
    }
}

#[test]
fn top_refuses_a_pipe() {
    Folder::new()
        .run(&["top", "run.gmp"])
        .expect(2, &["needs a terminal"]);
}
