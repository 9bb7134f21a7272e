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
    /// The device and the inode. No descriptor is kept, since the program may close or reuse any.
    identity: (u64, u64),
    newest: Descriptor,
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    #[cfg(unix)]
    use std::os::unix::fs::MetadataExt;
    #[cfg(unix)]
    return file.metadata().map(|file| (file.dev(), file.ino()));
    #[cfg(not(unix))]
    file.metadata().map(|_| (0, 0))
}

fn is_in_use(file: &File) -> bool {
    // Elsewhere the lock would keep readers out too.
    cfg!(unix) && matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
}

fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    disk::check_size_limit(offset + bytes.len() as u64)?;
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

/// Gives the draft the name, or one with the process's id if a running process has that, such as
/// the parent from which this one inherited the variable.
fn publish(draft: &Path, mut path: PathBuf) -> io::Result<PathBuf> {
    // Of processes that start together, only one can make the link, or lock the file that is there.
    if fs::hard_link(draft, &path).is_ok() {
        return fs::remove_file(draft).map(|()| path);
    }
    let earlier = File::open(&path).ok();
    let is_replaced =
        |earlier| File::open(&path).is_ok_and(|now| identity(&now).ok() != identity(earlier).ok());
    if earlier
        .as_ref()
        .is_some_and(|earlier| is_in_use(earlier) || is_replaced(earlier))
    {
        path.set_extension(format!("{}.gmp", std::process::id()));
    }
    fs::rename(draft, &path).map(|()| path)
}

impl Capture {
    /// Makes the file, with `summary` in it from the moment that it has its name.
    pub fn create(path: &Path, summary: &Summary) -> io::Result<Self> {
        let path = disk::followed(path);
        if live::get().is_some() || fs::metadata(&path).is_ok_and(|existing| !existing.is_file()) {
            return Err(io::Error::other(
                "a process has one capture, which must be a plain file",
            ));
        }
        let draft = disk::draft_of(&path);
        let make = || {
            let file = File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .open(&draft)?;
            // The mapping keeps this lock for as long as the process lives.
            is_in_use(&file);
            let mut capture = Self {
                path,
                identity: identity(&file)?,
                newest: Descriptor::default(),
            };
            // Really written, so that a full disk is an error here and not a SIGBUS later.
            let mut blank = vec![0; LIVE_BYTES as usize];
            blank[..16].copy_from_slice([MAGIC, VERSION.to_le_bytes()].as_flattened());
            write_at(&file, 0, &blank)?;
            capture.append(&file, &within_bounds(summary)?, false)?;
            capture.path = publish(&draft, capture.path)?;
            Self::map_live_section(&file).map(|()| capture)
        };
        make().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn map_live_section(file: &File) -> io::Result<()> {
        let mapping = memmap2::MmapOptions::new()
            .len(LIVE_BYTES as usize)
            .map_raw(file)?;
        // SAFETY: the mapping is aligned to a page, as long as the array, and never unmapped. This
        // process reaches it only through atomics, and the file is never cut short.
        live::install(unsafe { &*Box::leak(Box::new(mapping)).as_ptr().cast() });
        if let Some(section) = live::get() {
            crate::scope::name_holders(section);
            meters::all().for_each(|meter| meter.show_in(section));
        }
        Ok(())
    }

    /// Writes a newer summary. If that fails, the one before is still whole.
    pub fn update(&mut self, summary: &Summary, is_final: bool) -> io::Result<()> {
        let json = within_bounds(summary)?;
        crate::base::apart::run(|| {
            let file = File::options().write(true).open(&self.path)?;
            if identity(&file)? != self.identity {
                return Err(io::Error::other("another file has taken its name"));
            }
            self.append(&file, &json, is_final)
        })
    }

    fn append(&mut self, file: &File, json: &[u8], is_final: bool) -> io::Result<()> {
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
            checksum: checksum(json),
            unix_ns: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos() as u64,
            is_final,
        };
        write_at(file, next.offset, json)?;
        write_at(
            file,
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
