//! Reading and replacing files safely, whatever is in them.

use std::io::{self, Read};
use std::path::Path;
use std::{fs, process};

/// More than any profiler writes within its limits.
pub(crate) const MAX_FILE_BYTES: u64 = 256 << 20;

pub(crate) fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (fs::File::open(path)?, Vec::new());
    // A pipe or a device has no size to ask for.
    if file.metadata()?.len() > MAX_FILE_BYTES
        || file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES
    {
        return Err(io::Error::other(
            "the file is over 256 MB, the most that gpumemprof reads",
        ));
    }
    Ok(bytes)
}

/// UTF-8, or the UTF-16 that Windows shells write, with or without a byte order mark. A character
/// that is cut off at the end is left out, for the parser to say that the text is.
pub(crate) fn decode_text(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => utf16(u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Err(error) if error.error_len().is_some() => return None,
            _ => bytes
                .utf8_chunks()
                .next()
                .map_or("", |chunk| chunk.valid())
                .to_owned(),
        },
    };
    Some(text.trim_start_matches('\u{feff}').to_owned())
}

/// Where a file is written before it is renamed into place.
pub(crate) fn draft_of(path: &Path) -> std::path::PathBuf {
    static DRAFTS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    path.with_file_name(format!(
        ".gpumemprof-{}-{}.tmp",
        process::id(),
        DRAFTS.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    ))
}

/// Writes beside the file and renames, so that a reader or a full disk finds the earlier one whole.
pub(crate) fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    super::apart::run(|| replace_here(&followed(path), contents))
}

/// The file that a link leads to. Only then is the C library asked, since it allocates.
pub(crate) fn followed(path: &Path) -> std::path::PathBuf {
    let target = path.is_symlink().then(|| fs::canonicalize(path).ok());
    target.flatten().unwrap_or_else(|| path.to_owned())
}

fn replace_here(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return fs::write(path, contents);
    }
    check_size_limit(contents.len() as u64)?;
    let draft = draft_of(path);
    let written = fs::write(&draft, contents).and_then(|()| {
        if let Ok(earlier) = fs::metadata(path) {
            let _ = fs::set_permissions(&draft, earlier.permissions());
        }
        fs::rename(&draft, path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}

/// A write beyond the process's limit on file size would end it with SIGXFSZ.
pub(crate) fn check_size_limit(file_bytes: u64) -> io::Result<()> {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: 0,
        };
        // SAFETY: `limit` is writable.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
        if libc::rlim_t::try_from(file_bytes).is_ok_and(|bytes| bytes > limit.rlim_cur) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
    }
    let _ = file_bytes;
    Ok(())
}

/// Reads a file of the kernel's in one call. Names in such files need not be UTF-8.
#[cfg(target_os = "linux")]
pub(crate) fn read_proc(path: impl AsRef<std::path::Path>) -> Option<String> {
    let (path, mut bytes) = (path.as_ref(), Vec::with_capacity(3072));
    super::apart::run(|| fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The value, in bytes, of a line like `VmHWM:  1024 kB`.
#[cfg(target_os = "linux")]
pub(crate) fn kibibytes(text: &str, key: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value
        .split_whitespace()
        .next()?
        .parse::<u64>()
        .ok()?
        .checked_mul(1024)
}
