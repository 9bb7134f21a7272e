//! The lines that a stage prints.

use std::fmt::{Debug, Display};
use std::ops::RangeInclusive;

#[derive(Default)]
pub struct Report {
    has_failed: bool,
}

impl Report {
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn line(&self, verdict: &str, subject: &str, text: impl Display) {
        println!("  {verdict:8} {subject}: {text}");
    }

    pub fn note(&self, subject: &str, text: impl Display) {
        self.line("", subject, text);
    }

    pub fn skip(&self, subject: &str, why: &str) {
        self.line("skipped", subject, why);
    }

    pub fn fail(&mut self, subject: &str, why: &str) {
        self.has_failed = true;
        self.line("MISMATCH", subject, why);
    }

    pub fn equal<T: Debug + PartialEq>(&mut self, subject: &str, found: T, expected: T) {
        if found == expected {
            self.line("ok", subject, format_args!("{found:?}"));
        } else {
            self.fail(subject, &format!("{found:?}, expected {expected:?}"));
        }
    }

    pub fn within(&mut self, subject: &str, found: u64, expected: RangeInclusive<u64>) {
        if expected.contains(&found) {
            self.line("ok", subject, found);
        } else {
            self.fail(subject, &format!("{found}, expected {expected:?}"));
        }
    }
}
