//! Standard input, output and error. Nothing here panics when one is closed.

use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;

use super::args::Layout;
use super::sheet::Sheet;
use crate::api::session::outputs::wants_colour;
use crate::base::disk::MAX_FILE_BYTES;
use crate::report::page::printable;
use crate::{Error, Summary};

/// A reader that has gone, as `head` does, is no error and leaves the exit status as it is.
pub(super) fn print(text: &str) -> Result<(), String> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}"))
        }
        _ => Ok(()),
    }
}

pub(super) fn print_aside(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// One line on standard error.
pub(super) fn say(message: &str) {
    print_aside(&format!("gpumemprof: {}\n", printable(message)));
}

/// Prints a command's result, under a header that names the format and its version.
pub(super) fn print_json(command: &str, result: &impl Serialize) -> Result<(), String> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: String,
        version: u32,
        #[serde(flatten)]
        result: &'a T,
    }
    let versioned = Versioned {
        format: format!("gpumemprof-{command}"),
        version: 1,
        result,
    };
    print(&(serde_json::to_string_pretty(&versioned).map_err(|error| error.to_string())? + "\n"))
}

pub(super) fn show(
    layout: &Layout,
    command: &str,
    result: &impl Serialize,
    sheet: &Sheet,
) -> Result<(), String> {
    if layout.json {
        print_json(command, result)
    } else if layout.markdown {
        print(&sheet.markdown())
    } else {
        print(&sheet.text(wants_colour(&io::stdout())))
    }
}

/// Reads a file, or standard input for `-`.
pub(super) fn load(path: &Path) -> crate::Result<Summary> {
    if path != Path::new("-") {
        return Summary::load(path);
    }
    let mut bytes = Vec::new();
    let read = match io::stdin().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes) {
        Ok(count) if count as u64 > MAX_FILE_BYTES => {
            Err("it is over 256 MB, the most that gpumemprof reads".into())
        }
        Ok(_) => Summary::from_bytes(&bytes).map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    };
    read.map_err(|cause| Error::Unreadable(format!("standard input: {cause}")))
}
