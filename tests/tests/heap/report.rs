//! The text report.

use gpumemprof::{Space, Summary, profile_context};
use gpumemprof_tests::{Child, KB, MB, block, isolated};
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
        report.contains("layer_#") && !report.contains("worst:"),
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

/// The cell of a row of the first tree under this heading. Names must have no double spaces.
fn cell(report: &str, row: &str, heading: &str) -> String {
    let cells = |line: &str| -> Vec<String> {
        let cells = line
            .trim_start_matches(['├', '└', '│', '─', ' '])
            .split("  ");
        cells
            .map(|cell| cell.trim().to_owned())
            .filter(|cell| !cell.is_empty())
            .collect()
    };
    let mut lines = report
        .lines()
        .map(cells)
        .skip_while(|cells| cells.first().is_none_or(|it| it != "scope"));
    let column = lines
        .next()
        .unwrap()
        .iter()
        .position(|it| it == heading)
        .unwrap();
    lines.find(|cells| cells[0] == row).unwrap()[column].clone()
}

#[test]
fn the_tree_shows_what_each_scope_holds_now() {
    isolated(|| {
        let mut outputs = Vec::with_capacity(10);
        profile_context!("model", {
            (0..10).for_each(|i| outputs.push(profile_context!("layer_{i}", { block(MB) })));
            std::mem::forget(block(2 * MB));
        });
        outputs.truncate(3);
        let _names: Vec<_> = (0..40_000)
            .map(|_| profile_context!("name", { block(100) }))
            .collect();
        let report = gpumemprof::get_summary().to_string();
        assert_eq!(cell(&report, "layer_#", "net"), "+10.00 MB");
        assert_eq!(cell(&report, "layer_#", "holds"), "3.00 MB");
        assert_eq!(cell(&report, "model", "holds"), "5.00 MB");
        let estimate = cell(&report, "name", "holds");
        let megabytes = estimate
            .strip_prefix('~')
            .and_then(|it| it.strip_suffix(" MB"));
        assert!(
            (3.4..4.2).contains(&megabytes.unwrap().parse::<f64>().unwrap()),
            "{report}"
        );
        assert!(
            report.contains("estimated from a sample, within"),
            "{report}"
        );
    });
}

#[test]
fn what_a_scope_holds_is_bounded_without_stacks_and_unknown_in_a_sampled_space() {
    Child::new().env("GPUMEMPROF_STACKS", "off").run(|| {
        let small = || (0..4000).map(|_| block(100)).collect::<Vec<_>>();
        let _kept = profile_context!("load", { (block(MB), small()) });
        let report = gpumemprof::get_summary().to_string();
        assert_eq!(cell(&report, "load", "holds"), "≥1.09 MB");
        Space::custom("device").sample_with(|| Some((1 << 30, 1 << 30)));
        profile_context!("step", {});
        assert_eq!(
            cell(&gpumemprof::get_summary().to_string(), "step", "holds"),
            "–"
        );
    });
}
