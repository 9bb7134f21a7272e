//! The functions that a loaded library imports, from its relocations in memory.

use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::ptr::with_exposed_provenance;
use std::slice::from_raw_parts;

use elf::abi;
use libc::{Elf64_Sym, dl_phdr_info};

/// The addresses from its first segment to its last.
///
/// # Safety
/// The library must stay loaded meanwhile.
pub(super) unsafe fn span(library: &dl_phdr_info) -> Range<usize> {
    // SAFETY: the caller keeps it loaded.
    let segments = unsafe { segments(library, libc::PT_LOAD) };
    let whole = segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    whole.unwrap_or_default()
}

unsafe fn segments(library: &dl_phdr_info, kind: u32) -> impl Iterator<Item = Range<usize>> {
    // SAFETY: a loaded library has so many headers there.
    let headers = unsafe { from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
    let of_kind = headers.iter().filter(move |header| header.p_type == kind);
    of_kind.map(|header| {
        let start = library.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
        start..start + header.p_memsz as usize
    })
}

/// Gives each import's name, and the address at which the loader stores where it is.
///
/// # Safety
/// The library must stay loaded meanwhile.
pub(super) unsafe fn each(library: &dl_phdr_info, mut visit: impl FnMut(&CStr, usize)) {
    /// `Elf64_Rela`.
    #[repr(C)]
    struct Relocation {
        offset: u64,
        info: u64,
        addend: i64,
    }
    const IMPORTS: [u32; 2] = if cfg!(target_arch = "aarch64") {
        [abi::R_AARCH64_GLOB_DAT, abi::R_AARCH64_JUMP_SLOT]
    } else {
        [abi::R_X86_64_GLOB_DAT, abi::R_X86_64_JUMP_SLOT]
    };

    // SAFETY: the caller keeps it loaded.
    let (span, dynamic) = unsafe { (span(library), segments(library, libc::PT_DYNAMIC).next()) };
    // Elsewhere there are no hooks to get past, and the tables may have another layout.
    let Some(dynamic) = dynamic.filter(|_| cfg!(can_interpose)) else {
        return;
    };
    // SAFETY: the segment is mapped, and holds pairs of a tag and a value.
    let entries: &[[usize; 2]] =
        unsafe { from_raw_parts(with_exposed_provenance(dynamic.start), dynamic.len() / 16) };
    let value = |wanted: i64| {
        let mut entries = entries.iter().take_while(|[tag, _]| *tag != 0);
        entries.find_map(|&[tag, value]| (tag as i64 == wanted).then_some(value))
    };
    let base = library.dlpi_addr as usize;
    // The loader adds the base to these in place, unless the segment is read-only.
    let address = |tag| {
        let candidates = value(tag).map(|value| [value, value.wrapping_add(base)])?;
        candidates.into_iter().find(|it| span.contains(it))
    };
    let Some((symbols, names)) = address(abi::DT_SYMTAB).zip(address(abi::DT_STRTAB)) else {
        return;
    };
    // Most of the first table needs no symbol, and comes first.
    let relative = value(abi::DT_RELACOUNT).unwrap_or(0);
    for (table, size, skipped) in [
        (abi::DT_RELA, abi::DT_RELASZ, relative),
        (abi::DT_JMPREL, abi::DT_PLTRELSZ, 0),
    ] {
        let Some((table, size)) = address(table).zip(value(size)) else {
            continue;
        };
        let count = size / size_of::<Relocation>();
        // SAFETY: the loader has relied on the same tables.
        let table: &[Relocation] = unsafe { from_raw_parts(with_exposed_provenance(table), count) };
        for relocation in table.iter().skip(skipped) {
            if !IMPORTS.contains(&(relocation.info as u32)) {
                continue;
            }
            let index = (relocation.info >> 32) as usize;
            // SAFETY: as above.
            unsafe {
                let symbol = &*with_exposed_provenance::<Elf64_Sym>(symbols).add(index);
                if symbol.st_shndx == abi::SHN_UNDEF {
                    let name = with_exposed_provenance::<c_char>(names + symbol.st_name as usize);
                    let slot = base.wrapping_add(relocation.offset as usize);
                    visit(CStr::from_ptr(name), slot);
                }
            }
        }
    }
}
