//! pprof's `profile.proto`. Each space has sample types of its own, so spaces are never added.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::protobuf::Message;
use super::stacks;
use super::stacks::Stack;
use crate::record::Profile;
use crate::report::page::printable;

// The fields of `Profile` in the schema.
const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const COMMENT: u64 = 13;
const DEFAULT_SAMPLE_TYPE: u64 = 14;

const MAPPING_ID: u64 = 1;

struct Column {
    name: String,
    unit: &'static str,
    stacks: Vec<Stack>,
}

#[derive(Default)]
struct Strings(FxHashMap<String, u64>);

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(text.into()).or_insert(next)
    }

    fn write(self, out: Message) -> Message {
        let mut table: Vec<_> = self.0.into_iter().collect();
        table.sort_by_key(|(_, index)| *index);
        table.iter().fold(out, |out, (text, _)| {
            out.bytes(STRING_TABLE, text.as_bytes())
        })
    }
}

pub fn render(profile: &Profile) -> Vec<u8> {
    let (mut out, mut strings) = (Message::default(), Strings::default());
    // The schema wants the empty string first.
    strings.index("");
    let columns = columns(profile);
    let mut samples: BTreeMap<&[String], Vec<u64>> = BTreeMap::new();
    for (at, column) in columns.iter().enumerate() {
        let (name, unit) = (strings.index(&column.name), strings.index(column.unit));
        out = out.message(SAMPLE_TYPE, value_type(name, unit));
        if at == 0 {
            out = out.number(DEFAULT_SAMPLE_TYPE, name);
        }
        for (frames, amount) in &column.stacks {
            let values = samples
                .entry(frames)
                .or_insert_with(|| vec![0; columns.len()]);
            values[at] = values[at].saturating_add(*amount);
        }
    }

    // A name's index in the string table serves as the id of its function and of its location.
    let mut ids = Vec::new();
    for (frames, values) in samples {
        let innermost_first: Vec<_> = frames
            .iter()
            .rev()
            .map(|name| strings.index(name))
            .collect();
        ids.extend_from_slice(&innermost_first);
        out = out.message(SAMPLE, sample(innermost_first, values));
    }
    ids.sort_unstable();
    ids.dedup();
    for id in ids {
        out = out
            .message(LOCATION, location(id))
            .message(FUNCTION, function(id, id));
    }

    let program = profile
        .process
        .as_ref()
        .map_or("", |process| &process.program);
    out = out.message(MAPPING, mapping(strings.index(&printable(program))));
    for comment in comments(profile) {
        out = out.number(COMMENT, strings.index(&printable(&comment)));
    }
    strings.write(out).0
}

fn columns(profile: &Profile) -> Vec<Column> {
    let of_space = |space: &str| {
        [
            ("at_peak", "bytes", stacks::held(&profile.at_peak, space)),
            ("alive", "bytes", stacks::held(&profile.alive, space)),
            (
                "allocated",
                "bytes",
                stacks::own(profile, space, |memory| memory.allocated_bytes),
            ),
            (
                "allocations",
                "count",
                stacks::own(profile, space, |memory| memory.allocations),
            ),
        ]
        .map(|(figure, unit, stacks)| Column {
            name: format!("{}_{figure}", printable(space)),
            unit,
            stacks,
        })
    };
    stacks::exact_spaces(profile)
        .into_iter()
        .flat_map(|space| of_space(&space.name))
        .collect()
}

/// What the profile leaves out.
fn comments(profile: &Profile) -> impl Iterator<Item = String> {
    profile
        .spaces
        .iter()
        .filter(|space| space.is_measured() && space.precision != crate::Precision::Exact)
        .map(|space| {
            format!(
                "{} is left out: it is {}, not exact.",
                space.name, space.precision
            )
        })
        .chain(profile.limits.iter().cloned())
}

fn value_type(name: u64, unit: u64) -> Message {
    Message::default().number(1, name).number(2, unit)
}

fn sample(location_ids: Vec<u64>, values: Vec<u64>) -> Message {
    Message::default()
        .numbers(1, location_ids)
        .numbers(2, values)
}

/// It says that it has its functions, or pprof would look for the executable.
fn mapping(file_name: u64) -> Message {
    let has_functions = 7;
    Message::default()
        .number(1, MAPPING_ID)
        .number(5, file_name)
        .number(has_functions, 1)
}

fn location(id: u64) -> Message {
    let line = Message::default().number(1, id);
    Message::default()
        .number(1, id)
        .number(2, MAPPING_ID)
        .message(4, line)
}

/// Without a system name, which pprof would demangle as C++, cutting whatever is in brackets.
fn function(id: u64, name: u64) -> Message {
    Message::default().number(1, id).number(2, name)
}
