//! The text report.

use gpumemprof::{Summary, profile_context};
use gpumemprof_tests::{KB, block};
use unicode_width::UnicodeWidthStr;

use crate::profile;

#[test]
fn a_saved_summary_gives_the_expected_report() {
    let summary = Summary::from_json(include_str!("../../fixtures/summary-v1.json")).unwrap();
    assert_eq!(
        summary.to_string(),
        include_str!("../../fixtures/summary-v1.txt")
    );
}

#[test]
fn hostile_names_stay_text_and_columns_stay_aligned() {
    let long = "wide 語".repeat(20);
    let names = [
        "a\"b/c;d",
        "</script>",
        "two\nlines",
        "\x1b[31mred",
        "=1+1",
        "\u{202e}reversed",
        "模型",
        "",
        &long,
    ];
    let summary = profile(|profiler| {
        names
            .iter()
            .for_each(|name| profile_context!(profiler, *name, { drop(block(KB)) }))
    });
    let read_back = Summary::from_json(&summary.to_json()).unwrap();
    assert!(names.iter().all(|name| read_back.scope(&[name]).is_some()));

    let report = summary.to_string();
    assert!(
        !report.contains(['\x1b', '\u{202e}']) && report.contains("two\\nlines"),
        "{report}"
    );
    assert!(report.lines().all(|line| line.width() <= 100), "{report}");
    let columns: Vec<usize> = report
        .lines()
        .filter_map(|line| Some(line[..line.find("  1.00 KB ")?].width()))
        .collect();
    assert_eq!(columns, [columns[0]; 9], "{report}");
}

#[test]
fn long_families_collapse_and_many_siblings_go_heaviest_first() {
    let summary = profile(|profiler| {
        (0..50).for_each(|i| {
            profile_context!(profiler, "batch_{i}", {
                drop(block(100 * KB + i % 40 * KB))
            })
        });
        for letter in 'a'..='z' {
            profile_context!(profiler, "part_{letter}", { drop(block(letter as u64)) });
        }
    });
    let report = summary.to_string();
    let names: Vec<&str> = report
        .lines()
        .skip_while(|line| !line.starts_with("scope"))
        .filter_map(|line| line.split("  ").find(|cell| !cell.is_empty()))
        .collect();
    assert_eq!(
        names[1..5],
        ["batch_#", " worst: batch_39", "part_z", "part_y"],
        "{report}"
    );
    assert!(
        report.contains("… 8 more, none with a peak above 104 B"),
        "{report}"
    );
}

#[test]
fn a_family_of_like_members_names_no_worst() {
    let summary = profile(|profiler| {
        (0..9).for_each(|i| profile_context!(profiler, "layer_{i}", { drop(block(100 * KB + i)) }))
    });
    let report = summary.to_string();
    assert!(
        report.contains("layer_#") && !report.contains("worst"),
        "{report}"
    );
}

#[test]
fn colour_only_adds_escapes() {
    let summary = profile(|profiler| profile_context!(profiler, "scope", {}));
    let coloured = format!("{summary:#}");
    assert!(coloured.contains("\x1b[1m"));
    let stripped = ["0", "1", "2", "33"].iter().fold(coloured, |text, code| {
        text.replace(&format!("\x1b[{code}m"), "")
    });
    assert_eq!(stripped, summary.to_string());
}
