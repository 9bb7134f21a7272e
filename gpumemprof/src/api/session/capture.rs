//! Making a capture and keeping it current.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::Summary;
use crate::base::{Order, disk};
use crate::meter::{live, meters, stacks};
use crate::record::{Profile, Stack, live_layout};
use crate::report::capture::{DESCRIPTORS, Descriptor, MAGIC, VERSION, checksum};

/// The preloaded profiler cannot recognise every linked one, so its captures have names of their own.
#[cfg(feature = "cli")]
pub(crate) const PRELOADED_EXTENSION: &str = "preloaded.gmp";
pub(crate) const LIVE_BYTES: u64 = 8 * live_layout::WORDS as u64;
const MAX_SUMMARY_BYTES: usize = 48 << 20;

/// When the tree is next rewritten, after a rewrite that began at `started`. That is kept to a
/// fiftieth of the background thread's time.
pub(super) fn next_due(started: Instant) -> Instant {
    started + Duration::from_millis(100).max(started.elapsed() * 50)
}

#[derive(Default)]
pub(crate) struct Capture {
    pub path: PathBuf,
    /// The device and the inode. No descriptor is kept, since the program may close or reuse any.
    identity: (u64, u64),
    newest: Descriptor,
}

pub(super) fn identity(file: &File) -> io::Result<(u64, u64)> {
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

fn write_header(file: &File, has_stacks: bool) -> io::Result<()> {
    write_at(file, 0, [MAGIC, VERSION.to_le_bytes()].as_flattened())?;
    write_at(
        file,
        8 * live_layout::HAS_STACKS_WORD as u64,
        &u64::from(has_stacks).to_le_bytes(),
    )
}

/// Naming takes too long to do at every rewrite, and the live section has what a reader needs for it.
fn numbered(summary: &Summary) -> Summary {
    let mut profile = summary.profile().clone();
    for stack in profile.stacks_mut() {
        *stack = stack.id().map(Stack::numbered).unwrap_or_default();
    }
    Summary::adopt(profile)
}

/// Replaces a file by a finished capture with an empty live section, which takes no room on most
/// disks. Without `with_names`, naming this process's stacks is left to the reader.
pub(crate) fn write_finished(path: &Path, summary: &Summary, with_names: bool) -> io::Result<()> {
    let _own = crate::base::internal();
    let json = if with_names {
        within_bounds(summary)?
    } else {
        let mut profile = summary.profile().clone();
        profile.stack_table = Some(stacks::copy_of(
            profile.stacks_mut().filter_map(|stack| stack.id()),
        ));
        within_bounds(&numbered(&Summary::adopt(profile)))?
    };
    let (draft, mut capture) = (disk::draft_of(path), Capture::default());
    let write = |file: File| {
        write_header(&file, false)?;
        capture.append(
            &file,
            8 * live_layout::WORDS_WITHOUT_STACKS as u64,
            &json,
            true,
        )?;
        fs::rename(&draft, path)
    };
    File::create_new(&draft)
        .and_then(write)
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// As `write_finished`, for a process that can have no live section and may yet be killed.
pub(super) fn write_snapshot(path: &Path, summary: &Summary) -> io::Result<()> {
    let mut profile = summary.profile().clone();
    profile.limits.push(
        "The process had not ended when this was written. A capture after `fork` or a failed `exec` is rewritten whole, and misses the moments before a kill.".into(),
    );
    write_finished(path, &Summary::adopt(profile), false)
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
            static ZEROS: [u8; 64 << 10] = [0; _];
            for offset in (0..LIVE_BYTES).step_by(ZEROS.len()) {
                write_at(&file, offset, &ZEROS)?;
            }
            write_header(&file, true)?;
            capture.append(
                &file,
                LIVE_BYTES,
                &within_bounds(&numbered(summary))?,
                false,
            )?;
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
            stacks::show_in(section);
            crate::scope::name_holders(section);
            meters::all().for_each(|meter| meter.show_in(section));
        }
        Ok(())
    }

    /// Writes a newer summary. If that fails, the one before is still whole.
    pub fn update(&mut self, summary: &Summary, is_final: bool) -> io::Result<()> {
        // A finished capture must not need the program's files, which the next build replaces.
        let json = if is_final {
            within_bounds(summary)
        } else {
            within_bounds(&numbered(summary))
        }?;
        crate::base::apart::run(|| {
            let file = File::options().write(true).open(&self.path)?;
            if identity(&file)? != self.identity {
                return Err(io::Error::other("another file has taken its name"));
            }
            self.append(&file, LIVE_BYTES, &json, is_final)
        })
    }

    /// Summaries lie from `start` on.
    fn append(&mut self, file: &File, start: u64, json: &[u8], is_final: bool) -> io::Result<()> {
        let length = json.len() as u64;
        let fits_before = self.newest.sequence == 0 || start + length <= self.newest.offset;
        let next = Descriptor {
            sequence: self.newest.sequence + 1,
            offset: if fits_before {
                start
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
    let timeline = summary.profile().timeline.as_ref();
    if json.len() > MAX_SUMMARY_BYTES / 2
        && timeline.is_some_and(|timeline| !timeline.block_histories.is_empty())
    {
        let mut profile = summary.profile().clone();
        let timelines = profile.timeline.iter_mut();
        timelines.for_each(|timeline| timeline.block_histories.clear());
        let limit = "The capture had no room for the block history.";
        profile.limits.push(limit.into());
        return within_bounds(&Summary::adopt(profile));
    }
    let mut most_sites = summary.profile().sites.0.len();
    while json.len() > MAX_SUMMARY_BYTES / 2 && most_sites > 100 {
        most_sites /= 2;
        let mut profile = summary.profile().clone();
        profile.sites.0.order_by_key(crate::record::Site::rank);
        profile.sites.0.truncate(most_sites);
        profile.limits.push(format!(
            "The capture had room for only the {most_sites} largest sites."
        ));
        json = serde_json::to_vec(&Summary::adopt(profile))?;
    }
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
            sites: crate::record::Sites::default(),
            ..summary.profile().clone()
        };
        profile.scopes.retain(|scope| scope.path.len() <= depth);
        profile.limits.push(format!(
            "The capture had no room for the timeline and the sites, or for scopes deeper than {depth}."
        ));
        json = serde_json::to_vec(&Summary::adopt(profile))?;
    }
    if json.len() > MAX_SUMMARY_BYTES {
        Err(io::Error::other("the summary is too large"))
    } else {
        Ok(json)
    }
}
