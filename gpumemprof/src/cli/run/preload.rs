//! Getting the library into the program, and saying why it did not get there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use elf::endian::AnyEndian;

use crate::base::role::RUN_VARIABLE;

const LIBRARY: &str = "libgpumemprof";

/// Why there is no capture, and what to do about it.
pub(super) type Obstacle = (String, &'static str);

pub(super) const ANNOTATE: &str =
    "for exact figures, put #[gpumemprof::main] on a Rust program's main";

/// `links` is a folder that lasts as long as the program.
pub(super) fn arrange(
    command: &mut Command,
    captures: &Path,
    links: &Path,
) -> Result<(), Obstacle> {
    if !cfg!(can_preload) {
        return Err((
            "the profiler can be preloaded only on x86-64 Linux with glibc".into(),
            ANNOTATE,
        ));
    }
    let mut value = OsString::from(format!("{}:", std::process::id()));
    value.push(captures);
    command.env(&*RUN_VARIABLE.to_string_lossy(), value);
    let mut list = library(links)?.into_os_string();
    // First, so that it sees each call before another allocator does.
    if let Some(theirs) = env::var_os("LD_PRELOAD") {
        list.extend([":".as_ref(), &*theirs]);
    }
    // AddressSanitizer refuses to start behind another library.
    let mut options = OsString::from("verify_asan_link_order=0:");
    options.push(env::var_os("ASAN_OPTIONS").unwrap_or_default());
    command.env("LD_PRELOAD", list).env("ASAN_OPTIONS", options);
    Ok(())
}

fn library(links: &Path) -> Result<PathBuf, Obstacle> {
    let path = env::current_exe()
        .unwrap_or_default()
        .with_file_name(LIBRARY);
    if !path.is_file() {
        let remedy = "keep it beside the command, where `cargo install` and `cargo build` put it";
        return Err((format!("{} is missing", path.display()), remedy));
    }
    // The loader splits its list at both, and has no escapes.
    let is_usable = |path: &Path| !path.to_string_lossy().contains([' ', ':']);
    let link = links.join(LIBRARY);
    #[cfg(unix)]
    if !is_usable(&path) && is_usable(&link) && std::os::unix::fs::symlink(&path, &link).is_ok() {
        return Ok(link);
    }
    let unusable = || {
        (
            format!("the loader cannot take {}", link.display()),
            "set TMPDIR to a path without spaces or colons",
        )
    };
    Some(path)
        .filter(|path| is_usable(path))
        .ok_or_else(unusable)
}

/// Why the loader preloads nothing into this executable, if that is so.
pub(super) fn obstacle_in(program: &Path) -> Option<Obstacle> {
    let on_path = || {
        env::split_paths(&env::var_os("PATH")?)
            .map(|folder| folder.join(program))
            .find(|path| path.is_file())
    };
    let path = if program.components().count() > 1 {
        program.into()
    } else {
        on_path()?
    };
    let name = path.file_name()?.to_string_lossy();
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o6000 != 0 {
        let remedy = "profile a copy without that bit";
        return Some((
            format!("{name} is setuid or setgid, so the loader preloads nothing into it"),
            remedy,
        ));
    }
    // SAFETY: the file is only read, and for a moment.
    let file = unsafe { memmap2::Mmap::map(&fs::File::open(&path).ok()?) }.ok()?;
    let elf = elf::ElfBytes::<AnyEndian>::minimal_parse(&file).ok()?;
    if elf
        .segments()?
        .iter()
        .all(|segment| segment.p_type != elf::abi::PT_INTERP)
    {
        let remedy = "link it dynamically, or if it is Rust put #[gpumemprof::main] on its main";
        return Some((
            format!("{name} is linked statically, so nothing can be preloaded into it"),
            remedy,
        ));
    }
    let (symbols, names) = elf.dynamic_symbol_table().ok()??;
    let mut names = symbols
        .iter()
        .filter_map(|symbol| names.get(symbol.st_name as usize).ok());
    let has_sanitizer =
        names.any(|name| ["__asan_init", "__msan_init", "__tsan_init"].contains(&name));
    has_sanitizer.then(|| {
        (
            format!("in {name} a sanitizer serves malloc"),
            "build it without one",
        )
    })
}
