//! Reading and writing summaries as files.

use std::path::Path;

use crate::base::disk::{decode_text, read_bounded, replace_file};
use crate::report::capture;
use crate::report::format::Format;
use crate::{Error, Result, Summary};

impl Summary {
    /// Reads a JSON summary or a `.gmp` capture, whatever the file is called.
    ///
    /// # Errors
    /// [`Error::Unreadable`], saying whether the file is missing, empty, cut off, newer, foreign or
    /// over 256 MB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            Self::from_bytes(
                &read_bounded(path).map_err(|error| Error::Unreadable(error.to_string()))?,
            )
        };
        // A running program may rewrite both of a capture's summaries while it is being read.
        let is_changing =
            |error: &Error| error.to_string().starts_with("the capture is") && path.is_file();
        let summary = read().or_else(|error| {
            if is_changing(&error) {
                read()
            } else {
                Err(error)
            }
        });
        summary.map_err(|error| Error::Unreadable(format!("{}: {error}", path.display())))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if capture::is_capture(bytes) {
            return capture::read(bytes)
                .map(|profile| Self::copy_of(&profile))
                .map_err(Error::Unreadable);
        }
        Self::from_json(&decode_text(bytes).ok_or_else(|| {
            Error::Unreadable("this is not a gpumemprof summary or capture".into())
        })?)
    }

    /// Writes the summary in the format that the file's name ends in, replacing the file whole or
    /// not at all.
    ///
    /// # Errors
    /// [`Error::Unwritable`], for an unknown ending, a format that needs what was not recorded, or
    /// a failure to write.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let unknown = || {
            unwritable(
                path,
                format!("its name must end in one of {}", Format::endings()),
            )
        };
        self.save_as(
            path,
            Format::of(&path.to_string_lossy()).ok_or_else(unknown)?,
        )
    }

    pub(crate) fn save_as(&self, path: &Path, format: Format) -> Result<()> {
        let own = crate::base::internal();
        if let Some(cause) = format.refusal(self) {
            drop(own);
            return Err(unwritable(path, cause));
        }
        let written = replace_file(path, &format.render(self));
        drop(own);
        written.map_err(|error| unwritable(path, error))
    }
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Unwritable(format!("cannot write {}: {cause}", path.display()))
}
