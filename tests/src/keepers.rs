//! A summary's keepers, as a reader of its JSON finds them.

use gpumemprof::Summary;
use serde_json::Value;

use crate::sites::functions;

/// The variable that turns them on, and its value.
pub const KEEPERS: (&str, &str) = ("GPUMEMPROF_KEEPERS", "1");

/// The entries of `keepers` for one space, the largest first.
#[derive(Clone, Debug)]
pub struct Keepers {
    /// As in the JSON.
    pub all: Vec<Value>,
    /// The report, with its lines joined.
    pub text: String,
    report: String,
}

impl Keepers {
    /// Those of one space.
    pub fn of(summary: &Summary, space: &str) -> Self {
        let (json, report) = (serde_json::to_value(summary).unwrap(), summary.to_string());
        let all = json["keepers"].as_array().expect("there are keepers");
        assert!(all.iter().map(|it| it["bytes"].as_u64()).rev().is_sorted());
        Self {
            all: Vec::from_iter(all.iter().filter(|it| it["space"] == space).cloned()),
            text: Vec::from_iter(report.split_whitespace()).join(" "),
            report,
        }
    }

    /// The largest with a frame whose function ends in `name`.
    #[track_caller]
    pub fn through(&self, name: &str) -> &Value {
        let has_it = |keeper: &&Value| functions(keeper).iter().any(|it| it.ends_with(name));
        let found = self.all.iter().find(has_it);
        found.unwrap_or_else(|| panic!("no keeper in {name}:\n{}", self.report))
    }

    /// Fails unless that one keeps from nine tenths of `bytes` to `most`.
    #[track_caller]
    pub fn assert_keeps(&self, name: &str, bytes: u64, most: u64) -> &Value {
        let (keeper, report) = (self.through(name), &self.report);
        let kept = keeper["bytes"].as_u64().unwrap();
        assert!(
            (bytes / 10 * 9..=most).contains(&kept),
            "{name} keeps {kept}, not {bytes}:\n{report}"
        );
        keeper
    }

    /// Fails unless the first keeper that the report names has these phrases, in this order.
    #[track_caller]
    pub fn assert_says(&self, phrases: &[&str]) {
        let section = self.text.split("Who keeps ").nth(1).unwrap_or("");
        let mut rest = section.split(" - ").nth(1).unwrap_or("");
        for phrase in phrases {
            let found = rest.split_once(phrase);
            rest = found
                .unwrap_or_else(|| panic!("no {phrase:?} in\n{}", self.report))
                .1;
        }
    }

    /// What those that nothing refers to hold themselves.
    pub fn lost_bytes(&self) -> u64 {
        let lost = self.all.iter().filter(|it| it["held_by"] == "nothing");
        lost.map(|it| it["own_bytes"].as_u64().unwrap()).sum()
    }
}
