//! Runs known allocation patterns through each of gpumemprof's GPU sources, and compares the figures
//! with the driver and NVML. The program that calls [`run`] must have `gpumemprof::install!()`.

mod conduct;
mod cost;
mod gpu;
mod sources;
mod unknowns;

use std::ffi::OsString;
use std::fmt::{Debug, Display};
use std::ops::RangeInclusive;
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use gpu::{Gpu, Result};

/// How the check ended. Its value is the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Every figure that could be compared agrees.
    Agrees = 0,
    /// A figure is wrong, or a stage could not finish.
    Mismatch = 1,
    /// There is no driver, or it shows no device.
    NoGpu = 2,
    /// The arguments were not understood.
    Usage = 64,
}

impl From<Outcome> for ExitCode {
    fn from(outcome: Outcome) -> Self {
        Self::from(outcome as u8)
    }
}

/// A part of the check. Each runs in a process of its own, since a device's source is chosen once.
struct Stage {
    name: &'static str,
    /// The value of `GPUMEMPROF_CUDA`.
    options: &'static str,
    needs_pools: bool,
    run: fn(&Gpu, &mut Report) -> Result,
}

const EXIT: &str = "exit";
/// A stage that hangs has found a fault too.
const DEADLINE: Duration = Duration::from_secs(60);

#[rustfmt::skip]
const STAGES: [Stage; 11] = [
    Stage { name: "unknowns", options: "off", needs_pools: true, run: unknowns::find },
    Stage { name: "hooks", options: "", needs_pools: false, run: sources::hooks },
    Stage { name: "audit", options: "", needs_pools: true, run: sources::audit },
    Stage { name: "watermarks", options: "no-hooks", needs_pools: true, run: sources::watermarks },
    Stage { name: "nvml", options: "no-hooks", needs_pools: false, run: sources::nvml },
    Stage { name: "nvml-timing", options: "no-hooks", needs_pools: false, run: conduct::nvml_timing },
    Stage { name: "capture", options: "", needs_pools: true, run: conduct::capture },
    Stage { name: "capture-unhooked", options: "no-hooks", needs_pools: true, run: conduct::capture },
    Stage { name: "busy", options: "", needs_pools: true, run: conduct::busy },
    Stage { name: EXIT, options: "", needs_pools: false, run: conduct::exit },
    Stage { name: "cost", options: "", needs_pools: true, run: cost::measure },
];

/// Runs the whole check, or the one stage that `arguments` name, and prints what it finds.
///
/// It starts this executable again for each stage, with `prefix` and then the stage's arguments.
pub fn run(prefix: &[&str], arguments: &[OsString]) -> Outcome {
    let stage = |name: &OsString| STAGES.iter().find(|stage| name == stage.name);
    let outcome = match arguments {
        [] => Some(every_stage(prefix)),
        [flag, name, ordinal] if flag == "--stage" => stage(name)
            .zip(ordinal.to_str().and_then(|ordinal| ordinal.parse().ok()))
            .map(|(stage, ordinal)| one_stage(stage, ordinal)),
        _ => None,
    };
    outcome.unwrap_or_else(|| {
        eprintln!("The check takes no arguments. Choose devices with CUDA_VISIBLE_DEVICES.");
        Outcome::Usage
    })
}

fn every_stage(prefix: &[&str]) -> Outcome {
    let count = match gpu::count() {
        Ok(count) => count,
        Err(why) => {
            eprintln!("no GPU to check: {why}");
            return Outcome::NoGpu;
        }
    };
    let mut failed = Vec::new();
    for ordinal in 0..count {
        for stage in &STAGES {
            println!("cuda:{ordinal} {}", stage.name);
            let status = std::env::current_exe().and_then(|program| {
                Command::new(program)
                    .args(prefix)
                    .args(["--stage", stage.name, &ordinal.to_string()])
                    .env("GPUMEMPROF_CUDA", stage.options)
                    .spawn()
                    .and_then(wait_for)
            });
            let how = match status {
                Ok(status) if status.success() => continue,
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
            failed.push(format!("cuda:{ordinal} {} ({how})", stage.name));
        }
    }
    if failed.is_empty() {
        println!("Every figure that was compared agrees.");
        Outcome::Agrees
    } else {
        println!("FAILED: {}", failed.join(", "));
        Outcome::Mismatch
    }
}

fn wait_for(mut stage: Child) -> std::io::Result<ExitStatus> {
    let started = Instant::now();
    while started.elapsed() < DEADLINE {
        if let Some(status) = stage.try_wait()? {
            return Ok(status);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    // It is not waited for, since a process that is stuck in the driver may never end.
    stage.kill()?;
    let why = format!("it had not ended after {DEADLINE:?}");
    Err(std::io::Error::other(why))
}

fn one_stage(stage: &Stage, ordinal: u32) -> Outcome {
    if stage.name == EXIT {
        conduct::linger_at_exit();
    }
    let mut report = Report::default();
    let finished = Gpu::open(ordinal).and_then(|gpu| {
        if stage.needs_pools && !gpu.has_pools {
            report.skip(stage.name, "the device has no memory pools");
            return Ok(());
        }
        (stage.run)(&gpu, &mut report)
    });
    if let Err(why) = finished {
        report.fail("the stage stopped", &why);
    }
    if report.has_failed {
        Outcome::Mismatch
    } else {
        Outcome::Agrees
    }
}

/// The lines that a stage prints.
#[derive(Default)]
struct Report {
    has_failed: bool,
}

impl Report {
    fn line(&self, verdict: &str, subject: &str, text: impl Display) {
        println!("  {verdict:8} {subject}: {text}");
    }

    fn note(&self, subject: &str, text: impl Display) {
        self.line("", subject, text);
    }

    fn skip(&self, subject: &str, why: &str) {
        self.line("skipped", subject, why);
    }

    fn fail(&mut self, subject: &str, why: &str) {
        self.has_failed = true;
        self.line("MISMATCH", subject, why);
    }

    fn equal<T: Debug + PartialEq>(&mut self, subject: &str, found: T, expected: T) {
        if found == expected {
            self.line("ok", subject, format_args!("{found:?}"));
        } else {
            self.fail(subject, &format!("{found:?}, expected {expected:?}"));
        }
    }

    fn within(&mut self, subject: &str, found: u64, expected: RangeInclusive<u64>) {
        if expected.contains(&found) {
            self.line("ok", subject, found);
        } else {
            self.fail(subject, &format!("{found}, expected {expected:?}"));
        }
    }
}
