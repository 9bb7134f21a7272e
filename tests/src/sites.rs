//! A summary's sites, as a reader of its JSON finds them.

use gpumemprof::Summary;
use serde_json::Value;

/// Some entries of `sites`.
#[derive(Clone, Debug)]
pub struct Sites(pub Vec<Value>);

impl Sites {
    /// Those of one space.
    pub fn of(summary: &Summary, space: &str) -> Self {
        let json: Value = serde_json::from_str(&summary.to_json()).unwrap();
        let all = json["sites"].as_array().unwrap().iter();
        Self(all.filter(|site| site["space"] == space).cloned().collect())
    }

    /// Those with a frame whose function ends in `name`.
    pub fn through(&self, name: &str) -> Self {
        let has_it = |site: &&Value| functions(site).iter().any(|it| it.ends_with(name));
        Self(self.0.iter().filter(has_it).cloned().collect())
    }

    /// The one site.
    #[track_caller]
    pub fn only(&self) -> &Value {
        assert_eq!(self.0.len(), 1, "{:#?}", self.0);
        &self.0[0]
    }

    /// The sum of one key.
    pub fn sum(&self, key: &str) -> u64 {
        self.0.iter().map(|site| site[key].as_u64().unwrap()).sum()
    }

    /// `at_peak` or `alive`, with its stated error.
    pub fn estimate(&self, moment: &str) -> (u64, u64) {
        let key = format!("{moment}_error_bytes");
        let squares = self
            .0
            .iter()
            .map(|site| site[&key].as_f64().unwrap().powi(2));
        (
            self.sum(&format!("{moment}_bytes")),
            squares.sum::<f64>().sqrt() as u64,
        )
    }

    /// Fails unless the truth is within twice the stated error, which chance does once in a million.
    #[track_caller]
    pub fn assert_near(&self, moment: &str, truth: u64) {
        let (bytes, error) = self.estimate(moment);
        assert!(
            bytes.abs_diff(truth) <= 2 * error && error < truth / 3,
            "{bytes} ± {error}, not {truth}"
        );
    }
}

/// The functions of the `stack` of a site or a failure, innermost first.
pub fn functions(site: &Value) -> Vec<&str> {
    let frames = site["stack"].as_array().unwrap().iter();
    frames
        .map(|frame| frame["function"].as_str().unwrap())
        .collect()
}
