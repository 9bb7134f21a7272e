//! `gpumemprof top`.

pub(super) mod view;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use view::View;

use super::args::Top;
use super::{Outcome, PASSED, merge, notable};
use crate::Summary;
use crate::api::session::capture::LIVE_BYTES;

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(100);

pub(super) fn run(arguments: &Top) -> Outcome {
    if !io::stdout().is_terminal() {
        return Err("`top` needs a terminal; `report` prints the same file once".into());
    }
    // A file that is not there yet is waited for, but one of the wrong kind never gets better.
    if arguments.file.is_file() {
        Summary::load(&arguments.file)?;
    }
    let stop = Arc::new(AtomicBool::new(false));
    #[cfg(unix)]
    for signal in [libc::SIGTERM, libc::SIGINT] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }
    let watched =
        ratatui::try_init().and_then(|mut terminal| watch(&mut terminal, arguments, &stop));
    watched.and(ratatui::try_restore())?;
    Ok(PASSED)
}

fn load(path: &Path) -> Result<Summary, String> {
    let mut file = path.to_owned();
    if path.is_dir() {
        // By birth, since the captures of running programs all keep changing.
        let born = |file: &std::path::PathBuf| {
            let data = file.metadata().ok()?;
            data.created().or_else(|_| data.modified()).ok()
        };
        // The tools that a program starts under `run` each leave a capture with no live section.
        let is_watched = |file: &Path| {
            !notable::is_preloaded(file) || file.metadata().is_ok_and(|it| it.len() >= LIVE_BYTES)
        };
        let files = merge::profiles_in(path)?.into_iter();
        let newest = files.max_by_key(|file| (is_watched(file), born(file)));
        file = newest.ok_or_else(|| format!("{} holds no capture yet", path.display()))?;
    }
    Summary::load(file).map_err(|error| error.to_string())
}

fn watch(terminal: &mut DefaultTerminal, arguments: &Top, stop: &AtomicBool) -> io::Result<()> {
    let (mut view, mut due, mut is_stale) = (View::default(), Instant::now(), true);
    while !stop.load(Relaxed) {
        if Instant::now() >= due && !view.is_paused {
            view.update(load(&arguments.file));
            (due, is_stale) = (Instant::now() + arguments.interval, true);
        }
        if is_stale {
            terminal.draw(|frame| view.draw(frame))?;
        }
        is_stale = event::poll(TICK.min(arguments.interval))?;
        if is_stale && let Some(key) = event::read()?.as_key_press_event() {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
                code => view.press(code),
            }
        }
    }
    Ok(())
}
