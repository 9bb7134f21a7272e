//! Reading a capture, which may be damaged, cut off or still being written.

use std::collections::BTreeMap;

use super::overlay::{Latest, Level};
use super::{DESCRIPTORS, Descriptor, MAGIC, VERSION, checksum, overlay};
use crate::Summary;
use crate::record::live_layout::{HOLDERS, METERS, NAMES, THREADS, Table};
use crate::record::{Holder, OpenScope, Precision, Profile, TagValue, live_layout};

/// Deeper, or longer, than any that a profiler writes.
const MAX_DEPTH: usize = 128;
const MAX_NAME_BYTES: usize = 1024;

pub(crate) fn is_capture(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().zip(&MAGIC).all(|(byte, magic)| byte == magic)
}

pub(crate) fn read(bytes: &[u8]) -> Result<Profile, String> {
    let file = Words(bytes.as_chunks().0);
    match file.0.get(1).map(|_| file.word(1)) {
        Some(0) => return Err("the capture is damaged: it has no format version".into()),
        Some(newer @ 2..) => {
            return Err(format!(
                "the capture has format version {newer}, newer than this gpumemprof, which reads up to {VERSION}"
            ));
        }
        _ if file.0.len() < live_layout::WORDS => return Err("the capture is cut off".into()),
        _ => {}
    }
    let mut descriptors = DESCRIPTORS
        .map(|at| Descriptor::from_words(std::array::from_fn(|word| file.word(at + word))));
    descriptors.sort_by_key(|descriptor| std::cmp::Reverse(descriptor.sequence));
    let text_of = |descriptor: &Descriptor| {
        bytes
            .get(usize::try_from(descriptor.offset).ok()?..)?
            .get(..usize::try_from(descriptor.length).ok()?)
    };
    let whole = |descriptor: &Descriptor| {
        text_of(descriptor)
            .filter(|text| descriptor.sequence > 0 && checksum(text) == descriptor.checksum)
    };
    // A finished capture's last summary was written whole, so an older one would hide the damage.
    let candidates = &descriptors[..if descriptors[0].is_final { 1 } else { 2 }];
    let Some((descriptor, text)) = candidates
        .iter()
        .find_map(|descriptor| Some((descriptor, whole(descriptor)?)))
    else {
        return Err(if text_of(&descriptors[0]).is_none() {
            "the capture is cut off"
        } else {
            "the capture is damaged: its summary fails its checksum"
        }
        .into());
    };
    let mut profile = Summary::parse(&String::from_utf8_lossy(text))?;
    if descriptor.sequence < descriptors[0].sequence {
        profile.limits.push(
            "The capture's latest tree is cut off or damaged; this is the one before.".into(),
        );
    }
    if !descriptor.is_final {
        overlay::apply(&mut profile, file.latest(), descriptor.unix_ns);
    }
    Ok(profile)
}

/// A file that is at least as long as its live section.
struct Words<'a>(&'a [[u8; 8]]);

impl Words<'_> {
    fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.0[at])
    }

    fn records<const N: usize>(&self, table: &Table) -> impl Iterator<Item = (usize, [u64; N])> {
        (0..table.length)
            .map(|at| table.record(at).start)
            .map(|start| (start, std::array::from_fn(|word| self.word(start + word))))
    }

    fn text(&self, word: usize, length: u64, most: usize) -> Option<String> {
        let length = usize::try_from(length)
            .ok()
            .filter(|&length| length <= most)?;
        Some(String::from_utf8_lossy(self.0[word..].as_flattened().get(..length)?).into_owned())
    }

    fn path(&self, mut name: u64) -> Option<Vec<String>> {
        let mut path = Vec::new();
        while name != 0 {
            let start = NAMES
                .record(
                    usize::try_from(name)
                        .ok()
                        .filter(|&at| at < NAMES.length && path.len() < MAX_DEPTH)?,
                )
                .start;
            let entry = self.word(start);
            path.push(self.text(start + 1, entry & 0xffff_ffff, MAX_NAME_BYTES)?);
            name = entry >> 32;
        }
        path.reverse();
        Some(path)
    }

    fn latest(&self) -> Latest {
        let level = |(_, [name, precision, bytes, peak]): (usize, [u64; 4])| {
            let precision = *live_layout::PRECISIONS
                .get(usize::try_from(precision).ok()?)
                .filter(|precision| **precision != Precision::Unavailable)?;
            Some(Level {
                space: self.path(name)?.pop()?,
                precision,
                bytes,
                peak,
            })
        };
        let levels: Vec<Option<Level>> = self.records(&METERS).map(level).collect();
        let holder = |(_, [meter, scope, bytes, blocks]): (usize, [u64; 4])| {
            let space = levels
                .get(usize::try_from(meter).ok()?)?
                .as_ref()
                .filter(|level| bytes > 0 && level.precision == Precision::Exact)?
                .space
                .clone();
            Some(Holder {
                space,
                path: Some(self.path(scope)?),
                bytes,
                blocks: Some(blocks),
                ..Holder::default()
            })
        };
        let thread = |(start, [_, scope, length]): (usize, [u64; 3])| {
            let path = self.path(scope).filter(|path| !path.is_empty())?;
            let open = with_labels(
                &path,
                &self
                    .text(start + 3, length, live_layout::LABEL_BYTES)
                    .unwrap_or_default(),
            );
            Some((path, open))
        };
        Latest {
            holders: self.records(&HOLDERS).filter_map(holder).collect(),
            threads: self.records(&THREADS).filter_map(thread).collect(),
            levels: levels.into_iter().flatten().collect(),
            has_overflowed: self.word(live_layout::OVERFLOW_WORD) != 0,
        }
    }
}

/// Each label is four terminated fields: depth, kind, key and value. Innermost come first.
fn with_labels(path: &[String], labels: &str) -> Vec<OpenScope> {
    let mut open: Vec<OpenScope> = path
        .iter()
        .map(|name| OpenScope {
            name: name.clone(),
            tags: BTreeMap::new(),
        })
        .collect();
    let mut fields: Vec<&str> = labels.split('\0').collect();
    fields.pop();
    for &[depth, kind, key, value] in fields.as_chunks().0.iter().rev() {
        let Some(scope) = depth
            .parse::<usize>()
            .ok()
            .and_then(|depth| open.get_mut(depth.checked_sub(1)?))
        else {
            continue;
        };
        match (kind, value.parse::<f64>()) {
            ("", _) => scope.name = value.into(),
            ("n", Ok(number)) if number.is_finite() => {
                drop(scope.tags.insert(key.into(), TagValue::Number(number)))
            }
            _ => drop(scope.tags.insert(key.into(), TagValue::Text(value.into()))),
        }
    }
    open
}
