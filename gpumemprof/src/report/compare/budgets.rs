//! The budgets file.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use super::pattern::Pattern;
use crate::base::disk::decode_text;
use crate::base::units::parse_bytes;

const VERSION: i64 = 1;
const MOST_BYTES: usize = 1 << 20;
const MOST_BUDGETS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Figure {
    Peak,
    Net,
    NetPerCall,
}

#[derive(Debug)]
pub(crate) struct Budget {
    pub line: usize,
    /// `None` for the whole process.
    pub scope: Option<Pattern>,
    pub space: String,
    pub limits: Vec<(Figure, u64)>,
    pub allow_sampled: bool,
}

#[derive(Deserialize)]
struct Header {
    version: Option<toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    space: Option<String>,
    #[serde(default)]
    budget: Vec<Spanned<BudgetEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[budget]] table")]
struct BudgetEntry {
    scope: Option<Scope>,
    space: Option<String>,
    peak: Option<Size>,
    net: Option<Size>,
    net_per_call: Option<Size>,
    #[serde(default)]
    allow_sampled: bool,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a path such as \"train > step\", or a list of names"
)]
enum Scope {
    Text(String),
    Names(Vec<String>),
}

struct Size(u64);

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Size;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a size in quotes, such as \"64 MB\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Size, E> {
                parse_bytes(text).map(Size).map_err(E::custom)
            }

            fn visit_i64<E: de::Error>(self, bytes: i64) -> Result<Size, E> {
                self.visit_str(&bytes.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// The error names the line, where there is one.
pub(crate) fn parse(bytes: &[u8]) -> Result<Vec<Budget>, String> {
    if bytes.len() > MOST_BYTES {
        return Err("the file is over 1 MB, the most that a budgets file may be".into());
    }
    let text =
        decode_text(bytes).ok_or("the file is not text in UTF-8 or UTF-16; save it as UTF-8")?;
    // A no-break space comes with text that was copied from a web page.
    let text = text.replace('\u{a0}', " ");
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if text.trim().is_empty() {
        return Err("the file is empty".into());
    }
    if text.trim_start().starts_with('{') {
        return Err("this is JSON, and a budgets file is TOML".into());
    }
    let line_of = |span: Range<usize>| {
        let before = text.bytes().take(span.start);
        1 + before.filter(|&byte| byte == b'\n').count()
    };
    let explain = |error: toml::de::Error| match error.span().map(line_of) {
        Some(line) => {
            let typed = text.lines().nth(line - 1).unwrap_or("").trim();
            format!("line {line}, `{typed:.80}`: {}", error.message().trim())
        }
        None => error.message().trim().to_owned(),
    };
    // The version is judged alone first, so that a newer file's keys are not called mistakes.
    let header: Header = toml::from_str(&text).map_err(explain)?;
    match header.version.and_then(|version| version.as_integer()) {
        Some(1..=VERSION) => {}
        Some(newer @ 1..) => {
            return Err(format!(
                "the file has format version {newer}, newer than this gpumemprof, which reads up to {VERSION}"
            ));
        }
        _ => return Err(format!("a budgets file starts with `version = {VERSION}`")),
    }
    let file: File = toml::from_str(&text).map_err(explain)?;
    match file.budget.len() {
        0 => return Err("the file has no [[budget]]".into()),
        1..=MOST_BUDGETS => {}
        _ => return Err(format!("the file has over {MOST_BUDGETS} budgets")),
    }
    let usual_space = file.space.as_deref().unwrap_or("heap");
    let budget = |entry: Spanned<BudgetEntry>| {
        let line = line_of(entry.span());
        let budget = entry.into_inner().into_budget(line, usual_space);
        budget.map_err(|cause| format!("line {line}: {cause}"))
    };
    file.budget.into_iter().map(budget).collect()
}

impl BudgetEntry {
    fn into_budget(self, line: usize, usual_space: &str) -> Result<Budget, String> {
        let scope = self.scope.map(|scope| match scope {
            // Without its spaces, `>` is part of a name such as `Stack<T>::push`.
            Scope::Text(text) => {
                let text = text.replace('\t', " ");
                Pattern::new(&text.split(" > ").map(str::trim).collect::<Vec<_>>())
            }
            Scope::Names(names) => {
                Pattern::new(&names.iter().map(String::as_str).collect::<Vec<_>>())
            }
        });
        let limits = [
            (Figure::Peak, self.peak),
            (Figure::Net, self.net),
            (Figure::NetPerCall, self.net_per_call),
        ];
        let given = |(figure, size): (Figure, Option<Size>)| Some((figure, size?.0));
        let limits: Vec<_> = limits.into_iter().filter_map(given).collect();
        if limits.is_empty() {
            return Err("the budget sets none of `peak`, `net` and `net_per_call`".into());
        }
        if scope.is_none() && limits.iter().any(|(figure, _)| *figure != Figure::Peak) {
            return Err("`net` and `net_per_call` need a `scope`".into());
        }
        Ok(Budget {
            line,
            scope: scope.transpose()?,
            space: self.space.as_deref().unwrap_or(usual_space).trim().into(),
            limits,
            allow_sampled: self.allow_sampled,
        })
    }
}
