//! Files, lines and inlined functions, from DWARF.

use std::borrow::Cow;
use std::io::Read;

use gimli::{DwarfSections, EndianSlice, NativeEndian, SectionId};

use super::file::{Elf, section};
use super::function;
use crate::base::scratch;
use crate::record::Frame;

pub(super) fn is_in(elf: &Elf<'_>) -> bool {
    section(elf, ".debug_info").is_some_and(|(bytes, _)| !bytes.is_empty())
}

/// The frames at each offset, innermost first. One whose name is not known has an empty one.
pub(super) fn frames_at(elf: &Elf<'_>, offsets: &[u64]) -> Option<Vec<Vec<Frame>>> {
    let size = |name| {
        let (bytes, compression) = section(elf, name)?;
        usize::try_from(compression.map_or(bytes.len() as u64, |it| it.ch_size)).ok()
    };
    let sizes = size(".debug_info")?.saturating_add(size(".debug_line")?);
    let copy = |found: &Option<Vec<Vec<Frame>>>| {
        let copy = |frames: &Vec<Frame>| frames.iter().map(Frame::unshared).collect();
        Some(found.as_ref()?.iter().map(copy).collect())
    };
    // SAFETY: the readers keep nothing between calls, and the copy shares nothing with their result.
    unsafe {
        scratch::run(
            sizes.saturating_mul(8).saturating_add(8 << 20),
            || read(elf, offsets),
            copy,
        )
    }?
}

fn contents<'a>(elf: &Elf<'a>, id: SectionId) -> Option<Cow<'a, [u8]>> {
    let is_for_variables = matches!(
        id,
        SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro
    );
    let (bytes, compression) = section(elf, id.name()).filter(|_| !is_for_variables)?;
    let Some(compression) = compression else {
        return Some(bytes.into());
    };
    let mut plain = Vec::new();
    plain
        .try_reserve_exact(compression.ch_size.try_into().ok()?)
        .ok()?;
    let mut decoder = flate2::bufread::ZlibDecoder::new(bytes).take(compression.ch_size);
    decoder.read_to_end(&mut plain).ok()?;
    Some(plain.into())
}

fn read(elf: &Elf<'_>, offsets: &[u64]) -> Option<Vec<Vec<Frame>>> {
    let load = |id| Ok::<_, ()>(contents(elf, id).unwrap_or_default());
    let sections = DwarfSections::load(load).ok()?;
    let dwarf = sections.borrow(|bytes| EndianSlice::new(bytes, NativeEndian));
    let context = addr2line::Context::from_dwarf(dwarf).ok()?;
    let at = |offset: u64| {
        let (mut found, mut frames) = (
            context.find_frames(offset).skip_all_loads().ok()?,
            Vec::new(),
        );
        while let Some(frame) = found.next().ok()? {
            let name = frame.function.as_ref().and_then(|it| it.raw_name().ok());
            let place = frame.location.as_ref();
            frames.push(Frame {
                function: function::demangled(&name.unwrap_or_default()).into(),
                file: place.and_then(|place| place.file).map(Into::into),
                line: place.and_then(|place| place.line),
            });
        }
        Some(frames)
    };
    Some(
        offsets
            .iter()
            .map(|&offset| at(offset).unwrap_or_default())
            .collect(),
    )
}
