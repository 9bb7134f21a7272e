//! Holding figures against a budget.

use crate::{Memory, Precision, Space, Summary, format_bytes, parse_bytes};

const LOST_MARK: &str = "\n  its high-water mark could not be read at the test's start or end\
                         \n  keep the CUDA context alive beyond the test, as in a static";

pub(super) struct Budget {
    pub space: Space,
    peak: Option<u64>,
    net: Option<u64>,
}

impl Budget {
    pub fn parse(space: &str, peak: Option<&str>, net: Option<&str>) -> Result<Self, String> {
        let size = |key: &str, text: Option<&str>| {
            let bytes = text.map(parse_bytes).transpose();
            bytes.map_err(|error| format!("invalid memory budget `{key}`: {error}"))
        };
        Ok(Self {
            space: Space::custom(space),
            peak: size("peak", peak)?,
            net: size("net", net)?,
        })
    }

    /// Why the test fails, if it does.
    pub fn complaint(&self, usage: Option<Memory>, summary: &Summary) -> Option<String> {
        let space = self.space;
        let Some(usage) = usage else {
            let why = self.explanation(summary);
            return Some(format!(
                "memory budget cannot be checked: {space} was not measured{why}"
            ));
        };
        let (peak, kept) = (usage.peak_bytes, usage.net_bytes.max(0).unsigned_abs());
        let lines = if usage.precision > Precision::Watermark {
            let why = match summary.space(space).map(|entry| entry.precision) {
                Some(Precision::Watermark) => LOST_MARK.into(),
                _ => self.explanation(summary),
            };
            vec![format!(
                "memory budget cannot be checked: {space} was only sampled, which gives a lower bound{why}"
            )]
        } else {
            [("peak", peak, self.peak), ("net", kept, self.net)]
                .into_iter()
                .filter_map(|(figure, used, limit)| self.excess(figure, used, limit?))
                .collect()
        };
        let hint = if self.net.is_some_and(|limit| kept > limit) {
            "\n  what is kept from a first use, as in a static, is left out by `warmup = 1`"
        } else {
            ""
        };
        (!lines.is_empty()).then(|| format!("{}{hint}\n\n{summary}", lines.join("\n")))
    }

    fn excess(&self, figure: &str, used: u64, limit: u64) -> Option<String> {
        let excess = used.checked_sub(limit).filter(|&excess| excess > 0)?;
        let [used, limit, excess] = [used, limit, excess].map(format_bytes);
        Some(format!(
            "memory budget exceeded: {figure} in {} is {used}, over the budget of {limit} by {excess}",
            self.space
        ))
    }

    /// The reason and the remedy that the summary gives for the space, on lines of their own.
    fn explanation(&self, summary: &Summary) -> String {
        let spaces = summary.spaces();
        // With feature `off`, every entry gives the same reason.
        let stand_in = || {
            let mut entries = spaces.iter();
            entries.find(|entry| crate::base::OFF || entry.stands_in_for(&self.space.to_string()))
        };
        let Some(entry) = summary.space(self.space).or_else(stand_in) else {
            let measured = spaces.iter().filter(|entry| entry.is_measured());
            let names: Vec<&str> = measured.map(|entry| entry.name.as_str()).collect();
            let names = names.join(", ");
            return format!("\n  nothing has used it; the spaces in use are {names}");
        };
        let notes = [&entry.reason, &entry.remedy].into_iter().flatten();
        notes.map(|note| format!("\n  {note}")).collect()
    }
}
