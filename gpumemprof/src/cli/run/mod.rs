//! `gpumemprof run`.

mod ending;
mod gpus;
mod sampler;
#[cfg_attr(not(unix), path = "no_signals.rs")]
mod signals;
mod tree;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, io, thread};

use ending::Ending;
use sampler::Sampler;
use signals::Relay;

use super::args::Run;
use super::{Outcome, PASSED, TROUBLE, console, merge, report};
use crate::Summary;
use crate::api::session::outputs::wants_colour;
use crate::report::compare::is_unfinished;
use crate::report::compare::merge::Merger;
use crate::report::format::{Format, unwritable};

const TICK: Duration = Duration::from_millis(10);
/// How long the programs that a dead wrapper leaves behind get to end.
const GRACE: Duration = Duration::from_secs(10);
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

pub(super) fn run(arguments: &Run) -> Outcome {
    // Before the run, which may take hours.
    for path in &arguments.output {
        check_output(path)?;
    }
    let folder = Folder::new(arguments.keep.as_deref())?;
    let program = arguments.command[0].to_string_lossy();
    let (mut relay, ending) = (Relay::new()?, Ending::watch());
    let mut sampler = Sampler::new();
    let spawned = Command::new(&arguments.command[0])
        .args(&arguments.command[1..])
        .env("GPUMEMPROF", folder.variable()?)
        .spawn();
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => {
            console::say(&format!("cannot run {program}: {error}"));
            return Ok(match error.kind() {
                io::ErrorKind::NotFound => NOT_FOUND,
                _ => CANNOT_EXECUTE,
            });
        }
    };
    let status = supervise(&mut child, &mut relay, &mut sampler, arguments.interval)?;
    let sampled = sampler.summary(&program, child.id());
    let reported = report(arguments, &folder.new_captures(), sampled);
    let (code, explanation) = ending.explain(status);
    explanation.inspect(|explanation| console::say(&format!("{program} {explanation}")));
    Ok(match code {
        PASSED if !reported => TROUBLE,
        code => code,
    })
}

fn check_output(path: &Path) -> crate::Result<()> {
    Format::for_output(path)?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let name = folder.to_string_lossy();
    if name.is_empty() || name.contains('{') || folder.is_dir() {
        return Ok(());
    }
    Err(unwritable(path, "there is no such folder"))
}

fn supervise(
    child: &mut Child,
    relay: &mut Relay,
    sampler: &mut Sampler,
    interval: Duration,
) -> io::Result<ExitStatus> {
    let (root, mut due) = (child.id(), Instant::now());
    let status = loop {
        let start = Instant::now();
        if start >= due {
            sampler.sample(root);
            // On a machine with very many processes, sampling still takes at most a fifth of a core.
            due = start + interval.max(start.elapsed() * 5);
        }
        // The tree is read first: once a wrapper is dead, its children cannot be found.
        relay.pass_on(root, || sampler.sample(root));
        if let Some(status) = child.try_wait()? {
            break status;
        }
        thread::sleep(TICK);
    };
    if relay.pass_on_to_orphans(status, || sampler.tree.pids(root)) {
        let end = Instant::now() + GRACE;
        while !sampler.tree.pids(root).is_empty() && Instant::now() < end {
            thread::sleep(TICK);
        }
    }
    Ok(status)
}

/// Returns whether everything could be read and written.
fn report(arguments: &Run, captures: &[PathBuf], sampled: Summary) -> bool {
    let mut is_whole = true;
    let mut attempt = |result: Result<(), String>| {
        if let Err(error) = result {
            console::say(&error);
            is_whole = false;
        }
    };
    let save = |summary: &Summary, path: &Path| {
        let saved = summary.save(filled_in(path, summary));
        saved.map_err(|error| error.to_string())
    };
    let (each, once): (Vec<_>, Vec<_>) = arguments.output.iter().partition(|path| {
        let path = path.to_string_lossy();
        path.contains("{pid}") || path.contains("{rank}")
    });
    let (mut merger, mut count, mut foremost) = (Merger::default(), 0, None::<Summary>);
    let mut add = |capture: &PathBuf| {
        let summary = Summary::load(capture).map_err(|error| error.to_string())?;
        count += 1;
        let process = summary.process();
        let name = process.map(|process| format!("{} {}", process.program, process.pid));
        let merged = merger.add(&name.unwrap_or_default(), summary.profile());
        let saved = each.iter().try_for_each(|path| save(&summary, path));
        if Some(urgency(&summary)) > foremost.as_ref().map(urgency) {
            foremost = Some(summary);
        }
        merged.and(saved)
    };
    captures.iter().for_each(|capture| attempt(add(capture)));
    let summary = foremost.unwrap_or_else(|| {
        each.iter().for_each(|path| attempt(save(&sampled, path)));
        sampled
    });
    once.iter().for_each(|path| attempt(save(&summary, path)));
    let colour = wants_colour(&io::stderr());
    if count > 1 {
        if !arguments.quiet {
            let job = merge::sheet(&merger.finish()).text(colour);
            console::print_aside(&format!("\n{job}\n"));
        }
        let pid = summary.process().map_or(0, |process| process.pid);
        console::say(&format!(
            "{count} processes were captured, and the full report is of process {pid}; `-o run-{{pid}}.json` writes one for each"
        ));
    }
    if !arguments.quiet {
        console::print_aside(&format!("\n{}", report::text(&summary, colour)));
    }
    is_whole
}

/// Of several processes, one that came to grief matters most, and then the largest.
fn urgency(summary: &Summary) -> (bool, bool, Option<f64>) {
    let has_failed = !summary.failures().is_empty();
    let is_unfinished = is_unfinished(summary.profile());
    (has_failed, is_unfinished, summary.peak_memory_mb())
}

fn filled_in(path: &Path, summary: &Summary) -> PathBuf {
    match path.to_str().zip(summary.process()) {
        Some((path, process)) => path
            .replace("{pid}", &process.pid.to_string())
            .replace("{rank}", &process.rank.unwrap_or(0).to_string())
            .into(),
        None => path.into(),
    }
}

/// Where the captures go: one for each process, since the command may be a wrapper or a launcher.
struct Folder {
    path: PathBuf,
    earlier: BTreeMap<PathBuf, Option<SystemTime>>,
    _temporary: Option<tempfile::TempDir>,
}

impl Folder {
    fn new(keep: Option<&Path>) -> Result<Self, String> {
        let made = match keep {
            Some(path) => {
                fs::create_dir_all(path).and_then(|()| Ok((std::path::absolute(path)?, None)))
            }
            None => tempfile::TempDir::with_prefix("gpumemprof-")
                .map(|folder| (folder.path().into(), Some(folder))),
        };
        let (path, temporary) =
            made.map_err(|error| format!("cannot make a folder for the captures: {error}"))?;
        Ok(Self {
            earlier: captures_in(&path),
            path,
            _temporary: temporary,
        })
    }

    /// Files that the user's own `GPUMEMPROF` asks for are still written.
    fn variable(&self) -> Result<OsString, String> {
        // Ranks on different machines may have the same id.
        let ours = self.path.join("{rank}-{pid}.gmp");
        let ours = ours.to_str().filter(|path| !path.contains(',')).ok_or_else(|| {
            format!("GPUMEMPROF cannot name {}, which has a comma or is not Unicode; choose a folder with --keep", self.path.display())
        })?;
        let theirs = env::var("GPUMEMPROF").unwrap_or_default();
        let (captures, files): (Vec<_>, Vec<_>) = (theirs.split(',').map(str::trim))
            .filter(|item| item.contains('.'))
            .partition(|item| item.to_ascii_lowercase().ends_with(".gmp"));
        if let Some(capture) = captures.first() {
            console::say(&format!(
                "{capture} in GPUMEMPROF is not written; --keep FOLDER keeps the captures"
            ));
        }
        Ok([&[ours], &files[..]].concat().join(",").into())
    }

    fn new_captures(&self) -> Vec<PathBuf> {
        let mut captures = captures_in(&self.path);
        captures.retain(|path, changed| self.earlier.get(path) != Some(changed));
        captures.into_keys().collect()
    }
}

/// Each with the time of its last change.
fn captures_in(folder: &Path) -> BTreeMap<PathBuf, Option<SystemTime>> {
    let mut files = merge::profiles_in(folder).unwrap_or_default();
    files.retain(|file| file.extension().is_some_and(|ending| ending == "gmp"));
    let changed = |file: &Path| file.metadata().ok()?.modified().ok();
    files.iter().map(|it| (it.clone(), changed(it))).collect()
}
