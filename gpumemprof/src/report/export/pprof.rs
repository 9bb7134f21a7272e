//! pprof's `profile.proto`. Each space has sample types of its own, so spaces are never added.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::stacks::{self, Stack};
use crate::record::{Precision, Profile};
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

// Those of `ValueType`, `Sample`, `Mapping`, `Location`, `Line` and `Function`.
const TYPE: u64 = 1;
const UNIT: u64 = 2;
const LOCATION_ID: u64 = 1;
const VALUE: u64 = 2;
const ID: u64 = 1;
const FILE_NAME: u64 = 5;
const HAS_FUNCTIONS: u64 = 7;
const MAPPING_ID: u64 = 2;
const LINE: u64 = 4;
const FUNCTION_ID: u64 = 1;
const NAME: u64 = 2;

const ONLY_MAPPING: u64 = 1;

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

    fn write(self, out: &mut Message) {
        let mut table: Vec<_> = self.0.into_iter().collect();
        table.sort_by_key(|(_, index)| *index);
        for (text, _) in table {
            out.bytes(STRING_TABLE, text.as_bytes());
        }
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
        out.message(SAMPLE_TYPE, Message::of([(TYPE, name), (UNIT, unit)]));
        if at == 0 {
            out.number(DEFAULT_SAMPLE_TYPE, name);
        }
        for (frames, amount) in &column.stacks {
            let values = samples.entry(frames).or_default();
            values.resize(columns.len(), 0);
            values[at] = values[at].saturating_add(*amount);
        }
    }

    // A name's index in the string table serves as the id of its function and of its location.
    let mut ids = BTreeSet::new();
    for (frames, values) in samples {
        let innermost_first = frames.iter().rev();
        let locations: Vec<_> = innermost_first.map(|name| strings.index(name)).collect();
        ids.extend(&locations);
        let locations = locations.into_iter().map(|id| (LOCATION_ID, id));
        let values = values.into_iter().map(|value| (VALUE, value));
        out.message(SAMPLE, Message::of(locations.chain(values)));
    }
    for id in ids {
        let mut location = Message::of([(ID, id), (MAPPING_ID, ONLY_MAPPING)]);
        location.message(LINE, Message::of([(FUNCTION_ID, id)]));
        out.message(LOCATION, location);
        // Without a system name, which pprof would demangle as C++, cutting whatever is in brackets.
        out.message(FUNCTION, Message::of([(ID, id), (NAME, id)]));
    }

    let program = profile.process.as_ref().map(|process| &*process.program);
    let file = strings.index(&printable(program.unwrap_or("")));
    // It says that it has its functions, or pprof would look for the executable.
    let mapping = [(ID, ONLY_MAPPING), (FILE_NAME, file), (HAS_FUNCTIONS, 1)];
    out.message(MAPPING, Message::of(mapping));
    for comment in comments(profile) {
        out.number(COMMENT, strings.index(&printable(&comment)));
    }
    strings.write(&mut out);
    out.0
}

fn columns(profile: &Profile) -> Vec<Column> {
    let mut columns = Vec::new();
    for space in stacks::exact_spaces(profile) {
        let space = &space.name;
        let mut add = |figure, unit, stacks| {
            let name = format!("{}_{figure}", printable(space));
            columns.push(Column { name, unit, stacks });
        };
        let own = |total| stacks::own(profile, space, total);
        add("at_peak", "bytes", stacks::held(&profile.at_peak, space));
        add("alive", "bytes", stacks::held(&profile.alive, space));
        add("allocated", "bytes", own(|memory| memory.allocated_bytes));
        add("allocations", "count", own(|memory| memory.allocations));
    }
    columns
}

/// What the profile leaves out.
fn comments(profile: &Profile) -> impl Iterator<Item = String> {
    let inexact = profile.spaces.iter().filter_map(|space| {
        let (name, precision) = (&space.name, space.precision);
        (space.is_measured() && precision != Precision::Exact)
            .then(|| format!("{name} is left out: it is {precision}, not exact."))
    });
    inexact.chain(profile.limits.iter().cloned())
}

/// The two wire types of Protocol Buffers that pprof's schema needs.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    /// A value beyond `int64` is written as its largest, rather than turn negative.
    fn number(&mut self, field: u64, value: u64) {
        self.varint(field << 3);
        self.varint(value.min(i64::MAX.unsigned_abs()));
    }

    fn bytes(&mut self, field: u64, bytes: &[u8]) {
        self.varint(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// A message of numbers, each after its field.
    fn of(numbers: impl IntoIterator<Item = (u64, u64)>) -> Self {
        let mut message = Self::default();
        for (field, value) in numbers {
            message.number(field, value);
        }
        message
    }

    fn message(&mut self, field: u64, inner: Self) {
        self.bytes(field, &inner.0);
    }
}
