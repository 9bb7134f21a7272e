//! Making a capture and keeping it current.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Summary;
use crate::base::disk;
use crate::meter::{live, meters};
use crate::record::Profile;
use crate::report::capture::{DESCRIPTORS, Descriptor, MAGIC, VERSION, checksum};

const LIVE_BYTES: u64 = 8 * crate::record::live_layout::WORDS as u64;
const MAX_SUMMARY_BYTES: usize = 48 << 20;

pub(crate) struct Capture {
    pub path: PathBuf,
    file: File,
    newest: Descriptor,
}

impl Capture {
    /// Makes the file, with `summary` in it from the moment that it has its name.
    pub fn create(path: &Path, summary: &Summary) -> io::Result<Self> {
        let mut path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if live::get().is_some() || fs::metadata(&path).is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other(
                "a process has one capture, which must be a plain file",
            ));
        }
        // A running process has it, such as the parent from which this one inherited the variable.
        if File::open(&path)
            .is_ok_and(|other| matches!(other.try_lock(), Err(fs::TryLockError::WouldBlock)))
        {
            path.set_extension(format!("{}.gmp", std::process::id()));
        }
        let draft = disk::draft_of(&path);
        let made = Self::fill(&draft, path, summary)
            .and_then(|capture| fs::rename(&draft, &capture.path).map(|()| capture));
        let capture = made.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        capture.map_live_section()?;
        Ok(capture)
    }

    fn fill(draft: &Path, path: PathBuf, summary: &Summary) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(draft)?;
        // Elsewhere the lock would keep readers out too.
        if cfg!(unix) {
            let _ = file.try_lock();
        }
        let mut capture = Self {
            path,
            file,
            newest: Descriptor::default(),
        };
        // Really written, so that a full disk is an error here and not a SIGBUS later.
        let mut blank = vec![0; LIVE_BYTES as usize];
        blank[..16].copy_from_slice([MAGIC, VERSION.to_le_bytes()].as_flattened());
        capture.write_at(0, &blank)?;
        capture.update(summary, false)?;
        Ok(capture)
    }

    fn map_live_section(&self) -> io::Result<()> {
        let mapping = memmap2::MmapOptions::new()
            .len(LIVE_BYTES as usize)
            .map_raw(&self.file)?;
        // SAFETY: the mapping is aligned to a page, as long as the array, and never unmapped. This
        // process reaches it only through atomics, and the file is never cut short.
        live::install(unsafe { &*Box::leak(Box::new(mapping)).as_ptr().cast() });
        if let Some(section) = live::get() {
            crate::scope::name_holders(section);
            meters::all().for_each(|meter| meter.show_in(section));
        }
        Ok(())
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        disk::check_size_limit(offset + bytes.len() as u64)?;
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)
    }

    /// Writes a newer summary. If that fails, the one before is still whole.
    pub fn update(&mut self, summary: &Summary, is_final: bool) -> io::Result<()> {
        let json = within_bounds(summary)?;
        let length = json.len() as u64;
        let fits_before = self.newest.sequence == 0 || LIVE_BYTES + length <= self.newest.offset;
        let next = Descriptor {
            sequence: self.newest.sequence + 1,
            offset: if fits_before {
                LIVE_BYTES
            } else {
                self.newest.offset + self.newest.length
            },
            length,
            checksum: checksum(&json),
            unix_ns: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos() as u64,
            is_final,
        };
        self.write_at(next.offset, &json)?;
        self.write_at(
            8 * DESCRIPTORS[next.sequence as usize % 2] as u64,
            next.to_words().map(u64::to_le_bytes).as_flattened(),
        )?;
        self.newest = next;
        Ok(())
    }
}

/// The summary as JSON, without its deepest scopes if it is too large with them.
fn within_bounds(summary: &Summary) -> io::Result<Vec<u8>> {
    let mut json = serde_json::to_vec(summary)?;
    let mut depth = summary
        .scopes()
        .iter()
        .map(|scope| scope.path.len())
        .max()
        .unwrap_or(0);
    while json.len() > MAX_SUMMARY_BYTES && depth > 0 {
        depth /= 2;
        let mut profile = Profile {
            timeline: None,
            ..summary.profile().clone()
        };
        profile.scopes.retain(|scope| scope.path.len() <= depth);
        profile.limits.push(format!(
            "The capture had no room for the timeline, or for scopes deeper than {depth}."
        ));
        json = serde_json::to_vec(&Summary::adopt(profile))?;
    }
    if json.len() > MAX_SUMMARY_BYTES {
        Err(io::Error::other("the summary is too large"))
    } else {
        Ok(json)
    }
}
