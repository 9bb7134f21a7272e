//! Getting the library into the program, and saying why it did not get there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use elf::endian::AnyEndian;

use crate::base::role::RUN_VARIABLE;

const LIBRARY: &str = "libgpumemprof";
const UNSUPPORTED: &str = "the profiler can be preloaded only on x86-64 Linux with glibc";

/// Why there is no capture, and what to do about it.
pub(in crate::cli) type Obstacle = (String, &'static str);

pub(super) const ANNOTATE: &str =
    "for exact figures, put #[gpumemprof::main] on a Rust program's main";

/// `links` is a folder that lasts as long as the program.
pub(super) fn arrange(
    command: &mut Command,
    captures: &Path,
    links: &Path,
) -> Result<(), Obstacle> {
    if !cfg!(can_preload) {
        return Err((UNSUPPORTED.into(), ANNOTATE));
    }
    misfit(command.get_program().as_ref()).map_or(Ok(()), Err)?;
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

/// The library, if this system can preload it.
pub(in crate::cli) fn installed() -> Result<PathBuf, Obstacle> {
    if !cfg!(can_preload) {
        return Err((UNSUPPORTED.into(), ANNOTATE));
    }
    let path = env::current_exe()
        .unwrap_or_default()
        .with_file_name(LIBRARY);
    if !path.is_file() {
        let remedy = "keep it beside the command, where `cargo install` and `cargo build` put it";
        return Err((format!("{} is missing", path.display()), remedy));
    }
    Ok(path)
}

fn library(links: &Path) -> Result<PathBuf, Obstacle> {
    let path = installed()?;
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

/// The file that a command's name stands for.
fn located(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return Some(program.into());
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn mapped(path: &Path) -> Option<memmap2::Mmap> {
    // SAFETY: the file is only read, and for a moment.
    unsafe { memmap2::Mmap::map(&fs::File::open(path).ok()?) }.ok()
}

/// Why the program's loader would complain of the library, or refuse to start the program.
fn misfit(program: &Path) -> Option<Obstacle> {
    let file = mapped(&located(program)?)?;
    let elf = elf::ElfBytes::<AnyEndian>::minimal_parse(&file).ok()?;
    let mut segments = elf.segments()?.iter();
    let loader = segments.find(|segment| segment.p_type == elf::abi::PT_INTERP)?;
    let loader = String::from_utf8_lossy(elf.segment_data(&loader).ok()?);
    let why = format!(
        "{} is not a 64-bit program on glibc, so nothing was preloaded",
        program.display()
    );
    (elf.ehdr.class != elf::file::Class::ELF64 || loader.contains("ld-musl"))
        .then_some((why, ANNOTATE))
}

/// Why the loader preloads nothing into this executable, if that is so.
pub(super) fn obstacle_in(program: &Path) -> Option<Obstacle> {
    let path = located(program)?;
    let name = path.file_name()?.to_string_lossy();
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o6000 != 0 {
        let remedy = "profile a copy without that bit";
        return Some((
            format!("{name} is setuid or setgid, so the loader preloads nothing into it"),
            remedy,
        ));
    }
    let file = mapped(&path)?;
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
