//! The command line. The comments here are its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueHint};

use crate::base::units::parse_bytes;
use crate::report::compare::diff::Allowance;

/// Reports, watches and compares the GPU and host memory of programs
#[derive(Parser)]
#[command(name = "gpumemprof", version)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print or convert a capture or a JSON summary
    Report(Report),
    /// Profile any program, without rebuilding it, and report however it ends
    #[command(after_help = "Exits with the program's status, or 128 + n if signal n ended it.")]
    Run(Run),
    /// Watch a running program's capture
    Top(Top),
    /// Show what changed between two runs
    #[command(
        after_help = "Exits with 1 on a regression, and with 2 on an error or on figures that cannot be compared."
    )]
    Diff(Diff),
    /// Hold a run against a file of budgets
    #[command(
        after_help = "Exits with 1 if a budget is exceeded, matches nothing or cannot be checked, and with 2 on an error."
    )]
    Check(Check),
    /// Report on a job of many processes, and name the outlying rank
    Merge(Merge),
    /// Describe this machine and its GPUs
    Info(Info),
    /// Say what can be measured here, and check the figures against the GPU's driver
    #[command(after_help = "Exits with 1 if a figure is wrong. Having no GPU is no failure.")]
    Doctor(Doctor),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// The processes that `doctor` starts
    #[command(hide = true)]
    HardwareCheck {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

#[derive(Args)]
#[group(multiple = false)]
pub(super) struct Layout {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print Markdown, for a pull request or a job summary
    #[arg(long)]
    pub markdown: bool,
}

#[derive(Args)]
pub(super) struct Report {
    /// A .gmp capture or a JSON summary; `-` for standard input
    pub file: PathBuf,
    /// Write this file instead, in the format that its name ends in; may be repeated
    #[arg(short, long, value_name = "OUT")]
    pub output: Vec<PathBuf>,
    /// Print the JSON summary
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct Run {
    /// Also write this file, in the format that its name ends in; takes {pid} and {rank}; may be repeated
    #[arg(short, long, value_name = "OUT")]
    pub output: Vec<PathBuf>,
    /// Keep the captures in this folder, as RANK-PID.gmp, where `top` can watch them
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub keep: Option<PathBuf>,
    /// Print no report
    #[arg(short, long)]
    pub quiet: bool,
    /// Preload nothing: a program without annotations is only sampled from outside
    #[arg(long)]
    pub no_preload: bool,
    /// Record every block, and say who keeps the memory; slower
    #[arg(long)]
    pub keepers: bool,
    /// Seconds between samples from outside
    #[arg(long, value_name = "SECONDS", default_value = "0.05", value_parser = seconds)]
    pub interval: Duration,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub(super) struct Top {
    /// A capture, a JSON summary that is being rewritten, or a folder for its newest one
    pub file: PathBuf,
    /// Seconds between readings
    #[arg(long, value_name = "SECONDS", default_value = "0.5", value_parser = seconds)]
    pub interval: Duration,
}

#[derive(Args)]
pub(super) struct Diff {
    /// The capture or summary to compare with
    pub old: PathBuf,
    /// The capture or summary to judge
    pub new: PathBuf,
    /// Fail if a figure rises by more than this: `10%` or `64MB`
    #[arg(long, value_name = "RISE")]
    pub fail_above: Option<Allowance>,
    /// Ignore changes smaller than this [default: 1MB]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    pub floor: Option<u64>,
    /// Compare only this space; may be repeated
    #[arg(long)]
    pub space: Vec<String>,
    /// Compare the peaks of the whole process, and no scopes
    #[arg(long)]
    pub process_only: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub(super) struct Check {
    /// A .gmp capture or a JSON summary; `-` for standard input
    pub file: PathBuf,
    /// The budgets
    #[arg(long, value_name = "FILE.toml")]
    pub budgets: PathBuf,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub(super) struct Merge {
    /// One capture or summary for each process, or folders of them
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub(super) struct Info {
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Args)]
pub(super) struct Doctor {
    /// Leave out the hardware check, which allocates on each visible GPU
    #[arg(long)]
    pub no_hardware_check: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.01..=3600.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds from 0.01 to 3600")
}
