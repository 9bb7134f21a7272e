//! `gpumemprof report`.

use std::io;

use super::args::Report;
use super::{Outcome, PASSED, console};
use crate::Summary;
use crate::api::session::outputs::wants_colour;

pub(super) fn run(arguments: &Report) -> Outcome {
    let summary = console::load(&arguments.file)?;
    for path in &arguments.output {
        summary.save(path)?;
    }
    if arguments.json {
        console::print(&(summary.to_json() + "\n"))?;
    } else if arguments.output.is_empty() {
        console::print(&text(&summary, wants_colour(&io::stdout())))?;
    }
    Ok(PASSED)
}

pub(super) fn text(summary: &Summary, colour: bool) -> String {
    if colour {
        format!("{summary:#}")
    } else {
        summary.to_string()
    }
}
