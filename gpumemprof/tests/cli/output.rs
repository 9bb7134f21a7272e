//! Awkward names, and outputs that are closed or full.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;

use crate::support::{Folder, MB, fixture, row, summary};

/// Each name, and how it must read.
const NAMES: [(&str, &str); 9] = [
    ("a|b", "a|b"),
    ("a\\|b\\", "a\\|b\\"),
    ("`tick``", "`tick``"),
    ("two\nlines", "two\\nlines"),
    ("\x1b[2Jclear", "\\u{1b}[2Jclear"),
    ("<script>&amp;|", "<script>&amp;|"),
    ("**bold** _it_ ~~no~~", "**bold** _it_ ~~no~~"),
    ("![x](y) | $z$", "![x](y) | $z$"),
    ("=幅広い", "=幅広い"),
];

#[test]
fn names_stay_text() {
    for (name, shown) in NAMES {
        let folder = Folder::new();
        let run = |size| summary(size, [row(name, 1, size, 0)]);
        let budgets = format!(
            "version = 1\n[[budget]]\nscope = [{}]\npeak = 1",
            json!(name)
        );
        folder
            .save("old", &run(MB))
            .save("new", &run(9 * MB))
            .write("budgets", budgets);
        for (arguments, rows) in [
            (&["diff", "old", "new"][..], 2),
            (&["merge", "old", "new"], 2),
            (&["check", "new", "--budgets", "budgets"], 1),
        ] {
            let text = folder.run(arguments).out;
            assert!(text.contains(shown) && !text.contains('\x1b'), "{text}");

            let markdown = folder.run(&[arguments, &["--markdown"]].concat()).out;
            let (mut pieces, mut rows_read) = (vec![String::new()], 0);
            for event in Parser::new_ext(
                &markdown,
                Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH,
            ) {
                match event {
                    Event::Text(text) | Event::Code(text) => {
                        pieces.last_mut().unwrap().push_str(&text)
                    }
                    Event::Start(Tag::TableRow) => rows_read += 1,
                    Event::Start(_) | Event::End(_) => pieces.push(String::new()),
                    other => panic!("{other:?} in\n{markdown}"),
                }
            }
            assert_eq!(rows_read, rows, "{markdown}");
            assert!(pieces.iter().any(|cell| cell == shown), "{markdown}");
            assert_eq!(
                pieces.iter().filter(|piece| piece.contains(shown)).count(),
                text.matches(shown).count(),
                "{markdown}"
            );
        }
    }
}

#[test]
fn a_closed_output_keeps_the_exit_status() {
    let (folder, file) = (Folder::new(), fixture("summary-v1.json"));
    folder.write("tight", "version = 1\n[[budget]]\npeak = 1");
    for (arguments, code) in [
        (&["report", &file][..], 0),
        (&["diff", &file, &file, "--markdown"], 0),
        (&["merge", &file, "--json"], 0),
        (&["check", &file, "--budgets", "tight"], 1),
        (&["report", "missing"], 2),
        (&["completions", "bash"], 0),
        (&["info"], 0),
        (&["doctor", "--no-hardware-check"], 0),
        (&["--help"], 0),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let status = folder
            .command(arguments)
            .stderr(closed.try_clone().unwrap())
            .stdout(closed)
            .status();
        assert_eq!(status.unwrap().code(), Some(code), "{arguments:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_output_is_an_error() {
    let (folder, full) = (Folder::new(), std::fs::File::create("/dev/full").unwrap());
    let output = folder
        .command(&["report", &fixture("summary-v1.json")])
        .stdout(full)
        .output();
    crate::support::Ran::from(output.unwrap()).expect(2, &["cannot write to standard output"]);
}
