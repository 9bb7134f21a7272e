//! pprof's `profile.proto`. Each space has sample types of its own, so spaces are never added.

use std::collections::BTreeMap;
use std::io::Write;

use rustc_hash::FxHashMap;

use super::stacks::{self, Stack};
use crate::base::Order;
use crate::record::{Frame, Moment, Precision, Profile, SpaceSummary};
use crate::report::page::printable;

// The fields of `Profile` in the schema.
const SAMPLE_TYPE: u64 = 1;
const SAMPLE: u64 = 2;
const MAPPING: u64 = 3;
const LOCATION: u64 = 4;
const FUNCTION: u64 = 5;
const STRING_TABLE: u64 = 6;
const PERIOD_TYPE: u64 = 11;
const PERIOD: u64 = 12;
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
const LINE_NUMBER: u64 = 2;
const NAME: u64 = 2;
const SOURCE_FILE: u64 = 4;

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
        table.order_by_key(|(_, index)| *index);
        for (text, _) in table {
            out.bytes(STRING_TABLE, text.as_bytes());
        }
    }
}

/// Every exact space.
pub fn render(profile: &Profile) -> Vec<u8> {
    gzipped(&encode(profile, &columns(profile), 0))
}

fn gzipped(message: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Neither can fail, since a `Vec` takes any write.
    let _ = gzip.write_all(message);
    gzip.finish().unwrap_or_default()
}

/// One space as Go's heap profiles are, which is what continuous profilers collect.
pub fn heap_profile(profile: &Profile, space: &SpaceSummary) -> Vec<u8> {
    let sites = profile.sites.of(&space.name);
    let column = |name: &str, unit, stacks| Column {
        name: name.into(),
        unit,
        stacks,
    };
    let columns = [
        column(
            "alloc_objects",
            "count",
            stacks::allocated(profile, space, &sites, &stacks::BLOCKS),
        ),
        column(
            "alloc_space",
            "bytes",
            stacks::allocated(profile, space, &sites, &stacks::BYTES),
        ),
        column(
            "inuse_objects",
            "count",
            stacks::alive_blocks(profile, &space.name, &sites),
        ),
        column(
            "inuse_space",
            "bytes",
            stacks::held(profile, &space.name, &sites, Moment::Now),
        ),
    ];
    gzipped(&encode(profile, &columns, columns.len() - 1))
}

fn encode(profile: &Profile, columns: &[Column], default: usize) -> Vec<u8> {
    let (mut out, mut strings) = (Message::default(), Strings::default());
    // The schema wants the empty string first.
    strings.index("");
    let mut samples: BTreeMap<&[Frame], Vec<u64>> = BTreeMap::new();
    for (at, column) in columns.iter().enumerate() {
        let (name, unit) = (strings.index(&column.name), strings.index(column.unit));
        out.message(SAMPLE_TYPE, Message::of([(TYPE, name), (UNIT, unit)]));
        if at == default {
            out.number(DEFAULT_SAMPLE_TYPE, name);
        }
        for (frames, amount) in &column.stacks {
            let values = samples.entry(frames).or_default();
            values.resize(columns.len(), 0);
            values[at] = values[at].saturating_add(*amount);
        }
    }

    let mut ids: BTreeMap<&Frame, u64> = BTreeMap::new();
    for (frames, values) in samples {
        let locations = frames.iter().rev().map(|frame| {
            let next = ids.len() as u64 + 1;
            (LOCATION_ID, *ids.entry(frame).or_insert(next))
        });
        let values = values.into_iter().map(|value| (VALUE, value));
        out.message(SAMPLE, Message::of(locations.chain(values)));
    }
    let mut functions = BTreeMap::new();
    for (frame, id) in ids {
        let key = (
            strings.index(&frame.function),
            strings.index(frame.file.as_deref().unwrap_or("")),
        );
        let line = [
            (FUNCTION_ID, *functions.entry(key).or_insert(id)),
            (LINE_NUMBER, frame.line.unwrap_or(0).into()),
        ];
        let mut location = Message::of([(ID, id), (MAPPING_ID, ONLY_MAPPING)]);
        location.message(LINE, Message::of(line));
        out.message(LOCATION, location);
    }
    for ((name, file), id) in functions {
        // Without a system name, which pprof would demangle as C++, cutting whatever is in brackets.
        out.message(
            FUNCTION,
            Message::of([(ID, id), (NAME, name), (SOURCE_FILE, file)]),
        );
    }
    // The values are scaled already, so the period is one byte.
    let period = [
        (TYPE, strings.index("space")),
        (UNIT, strings.index("bytes")),
    ];
    out.message(PERIOD_TYPE, Message::of(period));
    out.number(PERIOD, 1);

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
        let (name, sites) = (&space.name, profile.sites.of(&space.name));
        let mut add = |figure, unit, stacks| {
            let name = format!("{}_{figure}", printable(name));
            columns.push(Column { name, unit, stacks });
        };
        add(
            "at_peak",
            "bytes",
            stacks::held(profile, name, &sites, Moment::Peak),
        );
        add(
            "alive",
            "bytes",
            stacks::held(profile, name, &sites, Moment::Now),
        );
        add(
            "allocated",
            "bytes",
            stacks::allocated(profile, space, &sites, &stacks::BYTES),
        );
        add(
            "allocations",
            "count",
            stacks::allocated(profile, space, &sites, &stacks::BLOCKS),
        );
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
