//! A snapshot for PyTorch's memory_viz.
//!
//! The viewer replays blocks, and a timeline has levels by owner. So each rise of an owner becomes
//! a block, in a segment of its own at an invented address, and each fall frees its latest blocks.

use std::collections::{BTreeMap, BTreeSet};

use super::pickle::Object;
use super::pickle::Object::{Dict, Int, List, Pair, Shared, Text};
use super::{pickle, space_title, stacks};
use crate::record::timeline::{LevelPoint, Levels, Timeline};
use crate::record::{Profile, Space};

/// A GPU keeps its number, unless a damaged file gives it one that would need a huge list.
const MAX_GPUS: usize = 256;

/// A path's index, or `None` for the part of a level that has no known owner.
type Owner = Option<usize>;

#[derive(Clone, Copy)]
struct Block {
    owner: Owner,
    address: u64,
    bytes: u64,
}

/// The viewer's events for one change.
type Actions = &'static [&'static str];
const ALLOC: Actions = &["segment_alloc", "alloc"];
const FREE: Actions = &["free_requested", "free_completed", "segment_free"];

#[derive(Default)]
struct Replay {
    changes: Vec<(Actions, Block, u64)>,
    /// Each owner's level, and its blocks from the oldest.
    alive: BTreeMap<Owner, (u64, Vec<Block>)>,
    next_address: u64,
}

impl Replay {
    fn advance(&mut self, point: &LevelPoint) {
        let (mut wanted, mut rest) = (BTreeMap::<Owner, u64>::new(), point.bytes);
        for &(path, bytes) in &point.held {
            let bytes = bytes.min(rest);
            *wanted.entry(Some(path)).or_default() += bytes;
            rest -= bytes;
        }
        wanted.insert(None, rest);
        // Frees come first, so that the replay never stands above a level that was measured.
        self.alive.retain(|owner, (level, blocks)| {
            let wanted = wanted.get(owner).copied().unwrap_or(0);
            while let Some(block) = blocks.pop_if(|_| *level > wanted) {
                *level -= block.bytes;
                self.changes.push((FREE, block, point.ns));
            }
            *level > 0
        });
        for (owner, wanted) in wanted {
            let (level, blocks) = self.alive.entry(owner).or_default();
            if wanted > *level {
                let block = Block {
                    owner,
                    address: self.next_address,
                    bytes: wanted - *level,
                };
                self.next_address = self.next_address.saturating_add(block.bytes);
                *level = wanted;
                blocks.push(block);
                self.changes.push((ALLOC, block, point.ns));
            }
        }
    }
}

/// One space, which the viewer calls a device.
struct Device {
    number: usize,
    title: String,
    replay: Replay,
    /// The names of each owner that appears, outermost first.
    names: BTreeMap<Owner, Vec<String>>,
}

fn devices(profile: &Profile, timeline: &Timeline) -> Vec<Device> {
    let gpu = |levels: &Levels| {
        let number = Space::built_in(&levels.space)?.ordinal()? as usize;
        (number < MAX_GPUS).then_some(number)
    };
    let last_gpu = timeline.levels.iter().filter_map(gpu).max();
    let mut next_number = last_gpu.map_or(0, |last| last + 1);
    let mut next_address = 0;
    let device = |levels: &Levels| {
        let mut replay = Replay {
            next_address,
            ..Replay::default()
        };
        levels.points.iter().for_each(|point| replay.advance(point));
        next_address = replay.next_address;
        let names_of = |owner: Owner| match owner {
            Some(path) => stacks::frames(&timeline.paths[path]),
            None => vec!["(no known owner)".to_owned()],
        };
        let owners: BTreeSet<_> = replay.changes.iter().map(|change| change.1.owner).collect();
        let number = gpu(levels).unwrap_or_else(|| {
            next_number += 1;
            next_number - 1
        });
        Device {
            number,
            title: space_title(profile, &levels.space),
            replay,
            names: owners.into_iter().map(|it| (it, names_of(it))).collect(),
        }
    };
    timeline.levels.iter().map(device).collect()
}

pub fn render(profile: &Profile) -> Vec<u8> {
    let timeline = profile
        .timeline
        .as_ref()
        .map(crate::report::sites::with_bands);
    let devices = timeline.map_or_else(Vec::new, |timeline| devices(profile, &timeline));
    let frames: Vec<_> = devices.iter().map(frames_by_owner).collect();
    let (mut segments, mut traces, mut legend) = (Vec::new(), Vec::new(), Vec::new());
    for (device, frames) in devices.iter().zip(&frames) {
        let alive = device.replay.alive.values().flat_map(|(_, blocks)| blocks);
        segments.extend(alive.map(|block| segment(device.number, block, &frames[&block.owner])));
        let mut events = Vec::new();
        for (actions, block, ns) in &device.replay.changes {
            let frames = &frames[&block.owner];
            for action in *actions {
                events.push(event(action, block, *ns, frames));
            }
        }
        traces.resize_with(traces.len().max(device.number + 1), || List(Vec::new()));
        traces[device.number] = List(events);
        legend.push(Dict(vec![
            ("device", Int(device.number as u64)),
            ("space", Text(&device.title)),
        ]));
    }
    let settings = Dict(vec![("gpumemprof_spaces", List(legend))]);
    pickle::dumps(&Dict(vec![
        ("segments", List(segments)),
        ("device_traces", List(traces)),
        // The one place where the viewer shows free text.
        ("allocator_settings", settings),
    ]))
}

fn frames_by_owner<'a>(device: &'a Device) -> BTreeMap<Owner, Object<'a>> {
    let frame = |name: &'a String| {
        Dict(vec![
            ("name", Text(name)),
            ("filename", Text(&device.title)),
            ("line", Int(0)),
        ])
    };
    let stack = |names: &'a Vec<String>| List(names.iter().rev().map(frame).collect());
    let names = device.names.iter();
    names.map(|(owner, names)| (*owner, stack(names))).collect()
}

fn event<'a>(action: &'a str, block: &Block, ns: u64, frames: &'a Object<'a>) -> Object<'a> {
    Dict(vec![
        ("action", Text(action)),
        ("addr", Int(block.address)),
        ("size", Int(block.bytes)),
        ("stream", Int(0)),
        ("time_us", Int(ns / 1000)),
        // Keeps the viewer from showing the time since the start as a date in 1970.
        ("timestamp", Object::None),
        ("frames", Shared(frames)),
    ])
}

fn segment<'a>(device: usize, block: &Block, frames: &'a Object<'a>) -> Object<'a> {
    let whole = Dict(vec![
        ("address", Int(block.address)),
        ("size", Int(block.bytes)),
        ("requested_size", Int(block.bytes)),
        ("state", Text("active_allocated")),
        ("frames", Shared(frames)),
    ]);
    Dict(vec![
        ("device", Int(device as u64)),
        ("address", Int(block.address)),
        ("total_size", Int(block.bytes)),
        ("allocated_size", Int(block.bytes)),
        ("active_size", Int(block.bytes)),
        ("requested_size", Int(block.bytes)),
        ("stream", Int(0)),
        ("segment_type", Text("large")),
        ("segment_pool_id", Pair(0, 0)),
        ("frames", Shared(frames)),
        ("blocks", List(vec![whole])),
    ])
}
