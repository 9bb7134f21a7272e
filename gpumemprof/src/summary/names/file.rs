//! A module's file, and the symbols in it.

use std::fs::File;
use std::path::{Path, PathBuf};

use elf::endian::NativeEndian;
use elf::{ElfBytes, abi};
use memmap2::Mmap;

use super::{debug_info, function};
use crate::base::apart;
use crate::base::bulge::Bulge;
use crate::record::Frame;
use crate::record::stack::Module;

pub(super) type Elf<'a> = ElfBytes<'a, NativeEndian>;

/// The frames at each offset, innermost first. The offsets rise.
pub(super) fn frames_at(module: &Module, offsets: &[u64], with_lines: bool) -> Vec<Vec<Frame>> {
    let _bulge = Bulge::start();
    // A running program's own file is still there after a build has replaced it.
    let paths = [Path::new(&module.path), Path::new("/proc/self/exe")];
    let is_it = |file: &Mmap| fingerprint(file) == Some(module.fingerprint);
    let file = paths.into_iter().filter_map(map).find(is_it);
    let Some(elf) = file.as_ref().and_then(|file| Elf::minimal_parse(file).ok()) else {
        return Vec::new();
    };
    let debug_file = (!debug_info::is_in(&elf))
        .then(|| debug_file(&elf, paths[0]))
        .flatten();
    let debug = debug_file
        .as_ref()
        .and_then(|file| Elf::minimal_parse(file).ok());
    let mut symbols = vec![None; offsets.len()];
    // The exported names first, since they are the ones that callers wrote.
    find_symbols(&elf, true, offsets, &mut symbols);
    for elf in debug.iter().chain([&elf]) {
        find_symbols(elf, false, offsets, &mut symbols);
    }
    let lines = with_lines.then(|| debug_info::frames_at(debug.as_ref().unwrap_or(&elf), offsets));
    let mut lines = lines.flatten().unwrap_or_default().into_iter();
    let complete = |symbol: Option<&str>| {
        let mut frames = lines.next().unwrap_or_default();
        // Line tables alone have only the last word of a function's path.
        if let Some(function) = symbol.map(function::demangled) {
            match frames.last_mut() {
                Some(outermost) => outermost.function = function.into(),
                None => frames.push(Frame::of(&function)),
            }
        }
        frames.retain(|frame| !frame.function.is_empty());
        frames
    };
    symbols.into_iter().map(complete).collect()
}

fn map(path: &Path) -> Option<Mmap> {
    // SAFETY: the file is only read. One that is cut short meanwhile would end a program that has
    // it loaded in any case. Opening a pipe could wait for ever.
    apart::run(|| unsafe { Mmap::map(&path.is_file().then(|| File::open(path))?.ok()?).ok() })
}

fn fingerprint(file: &[u8]) -> Option<u32> {
    let elf = Elf::minimal_parse(file).ok()?;
    let telling = elf
        .segments()?
        .iter()
        .filter(|it| Module::is_telling(it.p_type));
    Some(Module::fingerprint(
        telling.filter_map(|it| elf.segment_data(&it).ok()),
    ))
}

pub(super) fn section<'a>(
    elf: &Elf<'a>,
    name: &str,
) -> Option<(&'a [u8], Option<elf::compression::CompressionHeader>)> {
    elf.section_data(&elf.section_header_by_name(name).ok()??)
        .ok()
}

/// Where debuggers look: under the build id, and for the name in `.gnu_debuglink`.
fn debug_file(elf: &Elf<'_>, path: &Path) -> Option<Mmap> {
    const NOTE_HEADER_BYTES: usize = 16;
    let by_build_id = || {
        let id = section(elf, ".note.gnu.build-id")?
            .0
            .get(NOTE_HEADER_BYTES..)?;
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (folder, name) = hex.split_at_checked(2)?;
        map(&PathBuf::from(format!(
            "/usr/lib/debug/.build-id/{folder}/{name}.debug"
        )))
    };
    let by_link = || {
        let link = section(elf, ".gnu_debuglink")?.0;
        let name = std::ffi::CStr::from_bytes_until_nul(link)
            .ok()?
            .to_str()
            .ok()?;
        let checksum = u32::from_ne_bytes(*link.last_chunk()?);
        let places = [
            path.with_file_name(name),
            path.with_file_name(".debug").join(name),
        ];
        places
            .iter()
            .filter_map(|place| map(place))
            .find(|file| crc32fast::hash(file) == checksum)
    };
    by_build_id().or_else(by_link)
}

/// One pass over the table, which for a large library is far quicker than sorting it.
fn find_symbols<'a>(
    elf: &Elf<'a>,
    is_dynamic: bool,
    offsets: &[u64],
    found: &mut [Option<&'a str>],
) {
    let table = if is_dynamic {
        elf.dynamic_symbol_table()
    } else {
        elf.symbol_table()
    };
    let Some((symbols, names)) = table.ok().flatten().filter(|_| found.contains(&None)) else {
        return;
    };
    for symbol in symbols
        .iter()
        .filter(|symbol| symbol.st_symtype() == abi::STT_FUNC)
    {
        let first = offsets.partition_point(|&offset| offset < symbol.st_value);
        let within = offsets[first..]
            .iter()
            .take_while(|&&offset| offset - symbol.st_value < symbol.st_size);
        for (name, _) in found[first..].iter_mut().zip(within) {
            // Of a function's aliases, those with underscores are for its library's own use.
            if name.is_none_or(|name| is_dynamic && name.starts_with("__")) {
                *name = names.get(symbol.st_name as usize).ok();
            }
        }
    }
}
