//! `gpumemprof run`.

mod captures;
mod ending;
mod gpus;
pub(super) mod preload;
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
use super::{Outcome, PASSED, TROUBLE, console, merge};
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
    let named_files = named_files();
    let mut command = Command::new(&arguments.command[0]);
    command
        .args(&arguments.command[1..])
        .env("GPUMEMPROF", folder.variable(&named_files)?);
    if arguments.keepers {
        command.env(&*crate::base::keepers::VARIABLE.to_string_lossy(), "1");
    }
    let obstacle = if arguments.no_preload {
        Some(("--no-preload was given".into(), preload::ANNOTATE))
    } else {
        preload::arrange(&mut command, &folder.path, folder.temporary.path()).err()
    };
    let spawned = command.spawn();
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
    let sampled = sampler.summary(&program, child.id(), obstacle);
    let reported = captures::report(arguments, &named_files, &folder.new_captures(), sampled);
    let (code, explanation) = ending.explain(status);
    explanation.inspect(|explanation| console::say(&format!("{program} {explanation}")));
    Ok(match code {
        PASSED if !reported => TROUBLE,
        code => code,
    })
}

/// Those that the user's own `GPUMEMPROF` asks for, which are still written.
fn named_files() -> Vec<String> {
    let theirs = env::var("GPUMEMPROF").unwrap_or_default();
    let (captures, files): (Vec<_>, Vec<_>) = (theirs.split(',').map(|it| it.trim().to_owned()))
        .filter(|item| item.contains('.'))
        .partition(|item| item.to_ascii_lowercase().ends_with(".gmp"));
    if let Some(capture) = captures.first() {
        console::say(&format!(
            "{capture} in GPUMEMPROF is not written; --keep FOLDER keeps the captures"
        ));
    }
    files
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

/// Where the captures go: one for each process, since the command may be a wrapper or a launcher.
struct Folder {
    path: PathBuf,
    earlier: BTreeMap<PathBuf, Option<SystemTime>>,
    temporary: tempfile::TempDir,
}

impl Folder {
    fn new(keep: Option<&Path>) -> Result<Self, String> {
        let make = || {
            let temporary = tempfile::TempDir::with_prefix("gpumemprof-")?;
            let path = keep.unwrap_or(temporary.path());
            fs::create_dir_all(path)?;
            io::Result::Ok((std::path::absolute(path)?, temporary))
        };
        let (path, temporary) =
            make().map_err(|error| format!("cannot make a folder for the captures: {error}"))?;
        Ok(Self {
            earlier: captures_in(&path),
            path,
            temporary,
        })
    }

    fn variable(&self, named_files: &[String]) -> Result<OsString, String> {
        // Ranks on different machines may have the same id.
        let ours = self.path.join("{rank}-{pid}.gmp");
        let ours = ours.to_str().filter(|path| !path.contains(',')).ok_or_else(|| {
            format!("GPUMEMPROF cannot name {}, which has a comma or is not Unicode; choose a folder with --keep", self.path.display())
        })?;
        Ok([&[ours.into()], named_files].concat().join(",").into())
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
