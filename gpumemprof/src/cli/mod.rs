//! The `gpumemprof` command.

mod args;
mod check;
mod console;
mod diff;
mod doctor;
#[cfg(test)]
mod fuzz;
mod info;
mod merge;
mod notable;
mod report;
mod run;
mod sheet;
mod top;

use std::process::ExitCode;

use args::{Arguments, Command};
use clap::{CommandFactory, Parser};

/// The exit status, or why the command could not do its job.
type Outcome = Result<u8, Box<dyn std::error::Error>>;

const PASSED: u8 = 0;
const FAILED: u8 = 1;
const TROUBLE: u8 = 2;

/// Does what the process's arguments say.
pub fn run_command() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Report(arguments) => report::run(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Top(arguments) => top::run(&arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Merge(arguments) => merge::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::HardwareCheck { arguments } => doctor::hardware_check(&arguments),
        Command::Completions { shell } => completions(shell),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        console::say(&error.to_string());
        TROUBLE
    }))
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "gpumemprof", &mut script);
    console::print(&String::from_utf8_lossy(&script))?;
    Ok(PASSED)
}
