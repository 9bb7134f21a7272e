//! The loaded executable and libraries.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;

use libc::{Elf64_Ehdr, Elf64_Phdr, PT_LOAD};

use super::readable::can_read;
use crate::base::system::executable_headers;
use crate::base::{Lock, fork, weak};
use crate::meter::stacks::table;
use crate::record::stack::{Location, Module};

/// glibc's `struct dl_find_object`.
#[repr(C)]
pub struct Found {
    _flags: u64,
    start: *const Elf64_Ehdr,
    _end: usize,
    link: *const Link,
    _eh_frame_and_reserved: [usize; 8],
}

/// The start of `struct link_map`.
#[repr(C)]
struct Link {
    bias: usize,
    name: *const c_char,
}

weak! {
    FIND_OBJECT = "_dl_find_object": unsafe extern "C" fn(usize, *mut Found) -> c_int;
}

/// A module in memory.
pub struct Loaded<'a> {
    /// What is added to the addresses in its file.
    bias: usize,
    /// Empty for the executable.
    name: &'a CStr,
    headers: &'a [Elf64_Phdr],
}

/// The addresses, the bias and the number of each module that a stack has been found in.
static PLACES: Lock<Vec<(Range<usize>, usize, usize)>> = Lock::new(Vec::new());

fork::keep!(Lists, PLACES);

/// The module that has this address.
///
/// # Safety
/// It must stay loaded while the result is used.
pub unsafe fn find<'a>(address: usize) -> Option<Loaded<'a>> {
    let Some(find_object) = FIND_OBJECT else {
        // SAFETY: the caller keeps the same contract.
        return unsafe { find_in_list(address) };
    };
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: the call takes no lock, and fills `found` when it succeeds. A library's first mapping
    // is checked to hold its headers.
    unsafe {
        let found = (find_object(address, found.as_mut_ptr()) == 0).then(|| found.assume_init())?;
        let (bias, name) = ((*found.link).bias, CStr::from_ptr((*found.link).name));
        let header = can_read(found.start.addr()).then(|| &*found.start);
        let headers = match header.filter(|header| header.e_ident.starts_with(b"\x7fELF")) {
            Some(header) => {
                let first = found
                    .start
                    .byte_add(header.e_phoff as usize)
                    .cast::<Elf64_Phdr>();
                let count = usize::from(header.e_phnum);
                let last = first.addr() + count * size_of::<Elf64_Phdr>() - 1;
                (can_read(first.addr()) && can_read(last))
                    .then(|| std::slice::from_raw_parts(first, count))?
            }
            // An executable with gaps between its segments is found one segment at a time.
            None => name.is_empty().then(executable_headers)?,
        };
        Some(Loaded {
            bias,
            name,
            headers,
        })
    }
}

/// For a glibc before 2.35.
unsafe fn find_in_list<'a>(address: usize) -> Option<Loaded<'a>> {
    let mut found = None;
    crate::base::libraries::each_without_waiting(|info| {
        // SAFETY: the record is valid, and the caller keeps the one module that is returned loaded.
        let module = unsafe {
            Loaded {
                bias: info.dlpi_addr as usize,
                name: CStr::from_ptr(info.dlpi_name),
                headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
            }
        };
        found = module.segment_of(address).map(|_| module);
        found
            .as_ref()
            .map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
    });
    found
}

impl<'a> Loaded<'a> {
    fn addresses(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start.wrapping_add(header.p_filesz as usize)
    }

    fn segment_of(&self, address: usize) -> Option<&'a Elf64_Phdr> {
        let mut loaded = self
            .headers
            .iter()
            .filter(|header| header.p_type == PT_LOAD);
        loaded.find(|header| self.addresses(header).contains(&address))
    }

    /// From this address to the end of its segment.
    pub fn bytes_from(&self, address: usize) -> Option<&'a [u8]> {
        let segment = self
            .segment_of(address)
            .filter(|it| it.p_flags & libc::PF_R != 0)?;
        let start = std::ptr::with_exposed_provenance(address);
        // SAFETY: the segment is mapped and readable for as long as the module is loaded.
        Some(unsafe { std::slice::from_raw_parts(start, self.addresses(segment).end - address) })
    }

    fn bytes_of(&self, header: &Elf64_Phdr) -> Option<&'a [u8]> {
        let addresses = self.addresses(header);
        self.bytes_from(addresses.start)?.get(..addresses.len())
    }

    /// `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<&'a [u8]> {
        let mut headers = self.headers.iter();
        self.bytes_of(headers.find(|header| header.p_type == libc::PT_GNU_EH_FRAME)?)
    }

    fn describe(&self) -> Module {
        let path = if self.name.is_empty() {
            std::env::current_exe()
        } else {
            std::path::absolute(OsStr::from_bytes(self.name.to_bytes()))
        };
        let telling = self
            .headers
            .iter()
            .filter(|header| Module::is_telling(header.p_type));
        Module {
            path: path.map_or_else(|_| "?".into(), |path| path.to_string_lossy().into_owned()),
            fingerprint: Module::fingerprint(telling.filter_map(|header| self.bytes_of(header))),
        }
    }
}

/// `addresses` must be those of this thread's calls.
pub fn locate(addresses: &[usize]) -> Vec<Location> {
    let mut latest = (0..0, 0, 0);
    let mut locate = |address: usize| {
        if !latest.0.contains(&address) {
            let known = (PLACES.lock().iter())
                .find(|(addresses, ..)| addresses.contains(&address))
                .cloned();
            latest = known.or_else(|| add_place(address))?;
        }
        Some(Location::new(
            latest.2,
            address.wrapping_sub(latest.1) as u64,
        ))
    };
    addresses
        .iter()
        .filter_map(|&address| locate(address))
        .collect()
}

fn add_place(address: usize) -> Option<(Range<usize>, usize, usize)> {
    // SAFETY: this thread is to return to the address, so its module stays loaded meanwhile.
    let module = unsafe { find(address) }?;
    let addresses = module.addresses(module.segment_of(address)?);
    let place = (addresses, module.bias, table::number_of(module.describe()));
    PLACES.lock().push(place.clone());
    Some(place)
}

pub fn forget_addresses() {
    PLACES.lock().clear();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_glibcs_list_gives_the_same_modules() {
        for address in [
            locate as *const (),
            libc::getpid as *const (),
            0x1000 as *const (),
        ] {
            // SAFETY: neither module is ever unloaded.
            let [found, listed] = unsafe { [find(address.addr()), find_in_list(address.addr())] }
                .map(|module| module.map(|it| (it.bias, it.describe(), it.unwind_index())));
            assert_eq!(found.is_some(), address.addr() != 0x1000);
            assert!(found == listed);
        }
    }
}
