//! Reading a capture, which may be damaged, cut off or still being written.

use std::collections::BTreeMap;

use super::overlay::{Latest, Level, Rows};
use super::{DESCRIPTORS, Descriptor, MAGIC, VERSION, checksum, overlay};
use crate::Summary;
use crate::base::Order;
use crate::record::live_layout::{
    HOLDERS, METERS, MODULES, NAMES, NODES, PEAKS, SITES, THREADS, Table,
};
use crate::record::stack::{INNER_LOST, Module, Node, StackId, StackTable};
use crate::record::{
    Amount, Holder, OpenScope, Precision, Profile, Stack, TagValue, Trace, live_layout,
};
use crate::summary::names;
use crate::summary::sites::Observed;

/// Deeper, or longer, than any that a profiler writes.
const MAX_DEPTH: usize = 128;
const MAX_NAME_BYTES: usize = 4096;

pub(crate) fn is_capture(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().zip(&MAGIC).all(|(byte, magic)| byte == magic)
}

#[inline]
pub(crate) fn read(bytes: &[u8]) -> Result<Profile, String> {
    let file = Words(bytes.as_chunks().0);
    match file.0.get(1).map(|_| file.word(1)) {
        Some(0) => return Err("the capture is damaged: it has no format version".into()),
        Some(newer @ 2..) => {
            return Err(format!(
                "the capture has format version {newer}, newer than this gpumemprof, which reads up to {VERSION}"
            ));
        }
        _ if file.0.len() < live_layout::WORDS_WITHOUT_STACKS => {
            return Err("the capture is cut off".into());
        }
        _ => {}
    }
    let mut descriptors = DESCRIPTORS
        .map(|at| Descriptor::from_words(std::array::from_fn(|word| file.word(at + word))));
    descriptors.order_by_key(|descriptor| std::cmp::Reverse(descriptor.sequence));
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
    let saved = profile.stack_table.take();
    if !descriptor.is_final {
        overlay::apply(&mut profile, file.latest(), descriptor.unix_ns);
    }
    let stacks: Vec<StackId> = profile
        .stacks_mut()
        .filter_map(|stack| stack.id())
        .collect();
    // It is freed with the stacks, as the profiler's own memory.
    let own = crate::base::internal();
    let table = saved.clone().unwrap_or_else(|| file.stack_table(&stacks));
    drop(own);
    Stack::name_later(profile.stacks_mut(), move |stacks| {
        names::of(&table, stacks)
    });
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

    fn has_stacks(&self) -> bool {
        self.word(live_layout::HAS_STACKS_WORD) != 0 && self.0.len() >= live_layout::WORDS
    }

    /// As much of it as these stacks need.
    fn stack_table(&self, stacks: &[StackId]) -> StackTable {
        let mut table = StackTable::default();
        for &stack in stacks.iter().filter(|_| self.has_stacks()) {
            let mut id = stack & !INNER_LOST;
            while (1..NODES.length).contains(&(id as usize)) && !table.nodes.contains_key(&id) {
                let node = Node(self.word(NODES.record(id as usize).start));
                table.nodes.insert(id, node);
                id = node.caller();
            }
        }
        let module = |(_, [name, fingerprint]): (usize, [u64; 2])| Module {
            path: self
                .path(name)
                .and_then(|mut path| path.pop())
                .filter(|path| !path.is_empty())
                .unwrap_or("?".into()),
            fingerprint: fingerprint as u32,
        };
        let count = table
            .nodes
            .values()
            .map(|node| node.location().module() + 1)
            .max();
        table
            .modules
            .extend(self.records(&MODULES).take(count.unwrap_or(0)).map(module));
        table
    }

    /// The ledgers' rows, by meter.
    fn rows(&self) -> BTreeMap<usize, Rows> {
        let (mut all, mut paths) = (BTreeMap::<usize, Rows>::new(), BTreeMap::new());
        for (_, words) in
            self.records::<11>(&SITES)
                .take(if self.has_stacks() { SITES.length } else { 0 })
        {
            let (meter, scope) = ((words[0] >> 32) as usize, words[0] & 0xffff_ffff);
            let amount =
                |at: usize| Amount::from_words(std::array::from_fn(|word| words[at + word]));
            let is_at_peak =
                meter < PEAKS.length && words[6] == self.word(PEAKS.record(meter).start);
            let (now, at_peak) = (amount(2), amount(if is_at_peak { 7 } else { 2 }));
            if meter < PEAKS.length && now.blocks | at_peak.blocks != 0 {
                let rows = all.entry(meter).or_default();
                let path = *paths.entry((meter, scope)).or_insert_with(|| {
                    rows.paths.push(self.path(scope).unwrap_or_default());
                    rows.paths.len() - 1
                });
                let trace = Trace::from_word(words[1] as u32);
                rows.observed.push(Observed {
                    path,
                    trace,
                    at_peak,
                    now,
                    allocated: (0, 0),
                });
            }
        }
        all
    }

    fn latest(&self) -> Latest {
        let mut rows = self.rows();
        let level = |(meter, (_, [name, precision, bytes, peak])): (usize, (usize, [u64; 4]))| {
            let precision = *live_layout::PRECISIONS
                .get(usize::try_from(precision).ok()?)
                .filter(|precision| **precision != Precision::Unavailable)?;
            Some(Level {
                space: self.path(name)?.pop()?,
                precision,
                bytes,
                peak,
                rows: rows.remove(&meter).unwrap_or_default(),
            })
        };
        let levels: Vec<Option<Level>> = self.records(&METERS).enumerate().map(level).collect();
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
            lacks_sites: self.word(live_layout::SITES_OVERFLOW_WORD) != 0,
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
