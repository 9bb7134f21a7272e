//! The HTML report: one file that holds its data, its style and the script that draws it.

mod blocks;
mod data;
mod keepers;

use crate::record::Profile;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("style.css");

/// Each module after those that it imports. They become one, so their top-level names must differ.
const MODULES: &[&str] = &[
    include_str!("script/format.js"),
    include_str!("script/dom.js"),
    include_str!("script/owners.js"),
    include_str!("script/table.js"),
    include_str!("script/overview.js"),
    include_str!("script/chart.js"),
    include_str!("script/timeline.js"),
    include_str!("script/flame.js"),
    include_str!("script/scopes.js"),
    include_str!("script/sites.js"),
    include_str!("script/keepers.js"),
    include_str!("script/blocks.js"),
    include_str!("script/details.js"),
    include_str!("script/main.js"),
];

pub(super) fn render(profile: &Profile) -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines());
    let script: Vec<&str> = lines.filter(|line| !line.starts_with("import ")).collect();
    // It cannot fail: every map has text keys.
    let json = serde_json::to_string(&data::Report::of(profile)).unwrap_or_default();
    // Only `<` can end a script element or start a comment in it. The data go in last, so that
    // no name is taken for a placeholder.
    PAGE.replacen("/* style */", STYLE, 1)
        .replacen("/* script */", &script.join("\n"), 1)
        .replacen("/* data */", &json.replace('<', "\\u003c"), 1)
}
