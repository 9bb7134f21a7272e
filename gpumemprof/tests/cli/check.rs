use serde_json::{Value, json};

use crate::support::{Folder, MB, Ran, batches, fixture, replaced, row, summary, unfinished};

const CHECK: &[&str] = &["check", "run", "--budgets", "budgets.toml"];

fn check(run: &Value, budget: &str) -> Ran {
    let budgets = format!("version = 1\n[[budget]]\n{}", budget.replace("; ", "\n"));
    Folder::new()
        .save("run", run)
        .write("budgets.toml", budgets)
        .run(CHECK)
}

#[test]
fn the_version_1_file_is_read_however_it_was_saved() {
    let text = std::fs::read_to_string(fixture("budgets-v1.toml")).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let pasted = text.replace('\n', "\r").replace(' ', "\u{a0}");
    for bytes in [
        pasted.into_bytes(),
        text.into_bytes(),
        windows.into_bytes(),
        utf16,
    ] {
        let ran = Folder::new().write("b", bytes).run(&[
            "check",
            &fixture("summary-v1.json"),
            "--budgets",
            "b",
            "--json",
        ]);
        let found = ran.expect(0, &[]).json();
        let figures = found["budgets"]
            .as_array()
            .unwrap()
            .iter()
            .map(|budget| ["line", "limit_bytes"].map(|key| budget[key].as_u64().unwrap()));
        assert_eq!(
            figures.collect::<Vec<_>>(),
            [
                [5, 64 * MB],
                [8, 3 * MB / 2],
                [8, 0],
                [13, MB],
                [17, 5 * MB]
            ]
        );
        assert_eq!(found["budgets"][4]["worst_path"], json!(["finish", "step"]));
    }
}

#[test]
fn a_budget_holds_to_the_byte() {
    let run = summary(9 * MB, [row("step", 2, 4 * MB + 1, 1)]);
    check(&run, "scope = 'step'; peak = 4194305").expect(0, &["1 budget kept"]);
    check(&run, "scope = 'step'; peak = '4 MB'").expect(
        1,
        &["line 2, step: peak in heap is 4.00 MB, over the budget of 4.00 MB by 1 B"],
    );
    check(&run, "scope = 'step'; net_per_call = 0").expect(1, &["OVER"]);
    check(&run, "peak = '8 MB'").expect(1, &["(whole process): peak in heap is 9.00 MB"]);
}

#[test]
fn a_family_is_judged_alike_at_any_size() {
    for count in [1, 4, 256, 257, 100_000] {
        let run = batches(count, 8 * MB, 1000);
        for scope in ["batch_#", "batch_*", "** > forward", "* > f?rward"] {
            let budget = |less| {
                format!(
                    "scope = '{scope}'; peak = {}; net = {}; net_per_call = {}",
                    8 * MB - less,
                    count * 1000 - less,
                    1000 - less
                )
            };
            check(&run, &budget(0)).expect(0, &["3 budgets kept"]);
            check(&run, &budget(1)).expect(1, &["3 of 3 budgets failed"]);
        }
    }
}

#[test]
fn a_budget_that_matches_nothing_fails() {
    let run = batches(300, MB, 0);
    check(&run, "scope = 'backward'; peak = '1 GB'").expect(1, &["no scope matches", "NO MATCH"]);
    check(&run, "scope = 'forward'; peak = '1 GB'").expect(1, &["\"** > forward\" would"]);
    check(&run, "scope = 'batch_7'; peak = '1 GB'").expect(1, &["\"batch_#\" would"]);
    let generic = summary(MB, [row("Stack<T>::push/a > b", 1, MB, 0)]);
    check(&generic, "scope = 'Stack<T>::push > *'; peak = '1 GB'").expect(0, &[]);
    check(&generic, "scope = ['*', 'a > b']; peak = '1 GB'").expect(0, &[]);
}

#[test]
fn what_was_not_measured_never_passes() {
    let (run, budget) = (batches(2, MB, 0), "scope = 'batch_*'; peak = '2 MB'");
    let mut partial = run.clone();
    partial["scopes"][2]["memory"] = json!({});
    check(&partial, budget).expect(1, &["batch_1 was not measured in heap"]);
    check(&run, "space = 'cuda:*'; peak = '1 GB'")
        .expect(1, &["no NVIDIA driver is loaded", "UNCHECKED"]);
    check(&unfinished(run.clone()), budget).expect(1, &["killed"]);
    let overflowing = summary(MB, [row("batch_a", 1, MB, 0), row("(other)", 1, 3 * MB, 0)]);
    check(&overflowing, budget).expect(1, &["folded into (other)"]);

    let sampled = replaced(&run, "exact", "sampled");
    check(&sampled, budget).expect(1, &["only a lower bound"]);
    check(&sampled, &format!("{budget}; allow_sampled = true")).expect(0, &["≥1.00 MB"]);
    check(&sampled, "peak = '1 MB'; allow_sampled = true").expect(1, &["OVER"]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let run = batches(1, MB, 0);
    for (budget, phrases) in [
        (
            "peak = '1 MB'; paek = '1 MB'",
            ["line 4", "unknown field `paek`"],
        ),
        (
            "peak = '1 MB'; [[budgets]]",
            ["line 4", "unknown field `budgets`"],
        ),
        ("peak = '1,5 GB'", ["line 3", "a comma could mean"]),
        ("peak = 64 MB", ["line 3", "quote"]),
        ("peak = “64 MB”", ["line 3", "quote"]),
        ("peak = 1.5", ["line 3", "a size in quotes"]),
        ("peak = -1", ["line 3", "negative"]),
        ("peak = 1; peak = 2", ["line 4", "duplicate key"]),
        ("scope = 7", ["line 3", "a list of names"]),
        ("scope = ''; peak = 1", ["line 2", "empty name"]),
        ("scope = 'step'", ["line 2", "sets none of"]),
        ("net = 0", ["line 2", "need a `scope`"]),
    ] {
        check(&run, budget)
            .expect(2, &["budgets.toml: "])
            .expect(2, &phrases);
    }
    for (file, cause) in [
        (String::new(), "empty"),
        ("version = '1'".into(), "starts with `version = 1`"),
        ("version = 1".into(), "no [[budget]]"),
        ("[[budget]]\npeak = 1".into(), "starts with `version = 1`"),
        ("version = 2\nnovelty = 1".into(), "newer"),
        (run.to_string(), "this is JSON"),
        ("#".repeat(2 << 20), "over 1 MB"),
        (
            format!("version = 1\n{}", "[[budget]]\npeak = 1\n".repeat(1001)),
            "over 1000 budgets",
        ),
        (format!("version = {}", "[".repeat(100_000)), "line 1"),
    ] {
        Folder::new()
            .save("run", &run)
            .write("budgets.toml", file)
            .run(CHECK)
            .expect(2, &[cause]);
    }
}

#[test]
fn a_layers_passes_with_and_without_a_position_share_one_budget() {
    let rows = ["block", "block[0]", "block[1]"].map(|name| row(name, 1, MB, 10 << 20));
    let run = summary(30 * MB, rows);
    check(&run, "scope = 'block'; net = '25 MB'").expect(1, &["is 30.00 MB"]);
    check(&run, "scope = 'block[#]'; net = '25 MB'").expect(0, &[]);
}
