//! A snapshot for PyTorch's memory_viz, which replays blocks and the segments that they lie in.

mod from_history;
mod from_levels;

use super::pickle::Object;
use super::pickle::Object::{Dict, Int, List, Pair, Shared, Text};
use super::{pickle, space_title};
use crate::base::Order;
use crate::record::timeline::{Levels, Timeline};
use crate::record::{Frame, Profile, Space};

/// A GPU keeps its number, unless a damaged file gives it one that would need a huge list.
const MAX_GPUS: usize = 256;

/// A block or a segment.
#[derive(Clone, Copy)]
struct Piece {
    address: u64,
    bytes: u64,
    /// Its place among the replay's stacks.
    stack: usize,
}

impl Piece {
    fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }
}

/// The viewer's events for one change.
type Actions = &'static [&'static str];
const ALLOC_WITH_SEGMENT: Actions = &["segment_alloc", "alloc"];
const FREE_WITH_SEGMENT: Actions = &["free_requested", "free_completed", "segment_free"];

/// What the viewer is given of one space.
#[derive(Default)]
struct Replay {
    /// With their times, in nanoseconds.
    changes: Vec<(Actions, Piece, u64)>,
    /// Those that are left at the end, each with its blocks by address.
    segments: Vec<(Piece, Vec<Piece>)>,
    /// Outermost first. A frame with no file is shown under the space's name.
    stacks: Vec<Vec<Frame>>,
    /// How far the addresses and segments can be believed.
    notes: Vec<String>,
}

/// One space, which the viewer calls a device.
struct Device {
    number: usize,
    title: String,
    replay: Replay,
}

fn devices(profile: &Profile, timeline: &Timeline) -> Vec<Device> {
    let gpu = |levels: &Levels| {
        let number = Space::built_in(&levels.space)?.ordinal()? as usize;
        (number < MAX_GPUS).then_some(number)
    };
    let last_gpu = timeline.levels.iter().filter_map(gpu).max();
    let mut next_number = last_gpu.map_or(0, |last| last + 1);
    let banded = crate::report::sites::with_bands(timeline);
    // The viewer knows a block by its address alone, so invented ones lie above all that are true.
    let histories = timeline.block_histories.iter();
    let mut next_address = histories.map(from_history::end).max().unwrap_or(0);
    let device = |levels: &Levels| {
        let mut histories = timeline.block_histories.iter();
        let replay = match histories.find(|history| history.space == levels.space) {
            Some(history) => from_history::replay(history, &timeline.paths, &mut next_address),
            None => from_levels::replay(levels, &banded.paths, &mut next_address),
        };
        let number = gpu(levels).unwrap_or_else(|| {
            next_number += 1;
            next_number - 1
        });
        Device {
            number,
            title: space_title(profile, &levels.space),
            replay,
        }
    };
    banded.levels.iter().map(device).collect()
}

pub fn render(profile: &Profile) -> Vec<u8> {
    let timeline = profile.timeline.as_ref();
    let devices = timeline.map_or_else(Vec::new, |timeline| devices(profile, timeline));
    let stacks: Vec<_> = devices.iter().map(stacks_of).collect();
    let (mut segments, mut traces, mut legend) = (Vec::new(), Vec::new(), Vec::new());
    for (device, stacks) in devices.iter().zip(&stacks) {
        let left = device.replay.segments.iter();
        segments.extend(left.map(|(whole, blocks)| segment(device.number, whole, blocks, stacks)));
        let mut events = Vec::new();
        for (actions, piece, ns) in &device.replay.changes {
            for action in *actions {
                events.push(event(action, piece, *ns, &stacks[piece.stack]));
            }
        }
        traces.resize_with(traces.len().max(device.number + 1), || List(Vec::new()));
        traces[device.number] = List(events);
        let notes = device.replay.notes.iter().map(|note| Text(note));
        legend.push(Dict(vec![
            ("device", Int(device.number as u64)),
            ("space", Text(&device.title)),
            ("notes", List(notes.collect())),
        ]));
    }
    let settings = Dict(vec![("gpumemprof_spaces", List(legend))]);
    pickle::dumps(&Dict(vec![
        ("segments", List(segments)),
        ("device_traces", List(traces)),
        (
            "external_annotations",
            List(annotations(timeline, &devices)),
        ),
        // The one place where the viewer shows free text.
        ("allocator_settings", settings),
    ]))
}

/// Where each call starts and ends, on the first device.
fn annotations<'a>(timeline: Option<&'a Timeline>, devices: &[Device]) -> Vec<Object<'a>> {
    let Some((timeline, device)) = timeline.zip(devices.iter().map(|it| it.number).min()) else {
        return Vec::new();
    };
    let mut edges = Vec::new();
    for slice in timeline.threads.iter().flat_map(|thread| &thread.slices) {
        let name = slice.name.as_ref().or(timeline.paths[slice.path].last());
        let name = name.map_or("", String::as_str);
        edges.extend([(slice.start_ns, "START", name), (slice.end_ns, "END", name)]);
    }
    edges.order_by_key(|&(ns, ..)| ns);
    let annotation = |(ns, stage, name): (u64, _, _)| {
        Dict(vec![
            ("name", Text(name)),
            ("stage", Text(stage)),
            ("device", Int(device as u64)),
            ("time_us", Int(ns / 1000)),
        ])
    };
    edges.into_iter().map(annotation).collect()
}

fn stacks_of<'a>(device: &'a Device) -> Vec<Object<'a>> {
    let frame = |frame: &'a Frame| {
        let file = frame.file.as_deref().unwrap_or(&device.title);
        Dict(vec![
            ("name", Text(&frame.function)),
            ("filename", Text(file)),
            ("line", Int(frame.line.unwrap_or(0).into())),
        ])
    };
    let stack = |frames: &'a Vec<Frame>| List(frames.iter().rev().map(frame).collect());
    device.replay.stacks.iter().map(stack).collect()
}

fn event<'a>(action: &'a str, piece: &Piece, ns: u64, frames: &'a Object<'a>) -> Object<'a> {
    Dict(vec![
        ("action", Text(action)),
        ("addr", Int(piece.address)),
        ("size", Int(piece.bytes)),
        ("stream", Int(0)),
        ("time_us", Int(ns / 1000)),
        // Keeps the viewer from showing the time since the start as a date in 1970.
        ("timestamp", Object::None),
        ("frames", Shared(frames)),
    ])
}

/// The viewer finds a block by adding up those before it, so gaps are listed too, and of blocks
/// that overlap the later has only what is left.
fn segment<'a>(
    device: usize,
    whole: &Piece,
    blocks: &[Piece],
    stacks: &'a [Object<'a>],
) -> Object<'a> {
    let (mut parts, mut reached, mut used) = (Vec::new(), whole.address, 0);
    let mut fill_to = |end: u64, frames: Option<&'a Object<'a>>| {
        let bytes = end.min(whole.end()).saturating_sub(reached);
        if bytes > 0 {
            let state = frames.map_or("inactive", |_| "active_allocated");
            parts.push(Dict(vec![
                ("address", Int(reached)),
                ("size", Int(bytes)),
                ("requested_size", Int(bytes)),
                ("state", Text(state)),
                ("frames", frames.map_or(List(Vec::new()), Shared)),
            ]));
            reached += bytes;
            used += frames.map_or(0, |_| bytes);
        }
    };
    for block in blocks {
        fill_to(block.address, None);
        fill_to(block.end(), Some(&stacks[block.stack]));
    }
    fill_to(whole.end(), None);
    Dict(vec![
        ("device", Int(device as u64)),
        ("address", Int(whole.address)),
        ("total_size", Int(whole.bytes)),
        ("allocated_size", Int(used)),
        ("active_size", Int(used)),
        ("requested_size", Int(used)),
        ("stream", Int(0)),
        ("segment_type", Text("large")),
        ("segment_pool_id", Pair(0, 0)),
        ("frames", Shared(&stacks[whole.stack])),
        ("blocks", List(parts)),
    ])
}
