//! The Trace Event Format, which Perfetto and Chrome read.

use serde_json::{Value, json};

use super::space_title;
use crate::record::Profile;
use crate::record::timeline::{Slice, Timeline};

pub fn render(profile: &Profile) -> Vec<u8> {
    let pid = profile.process.as_ref().map_or(1, |process| process.pid);
    let mut text = String::from("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
    let mut separator = "";
    let mut write = |mut event: Value| {
        event["pid"] = pid.into();
        text += std::mem::replace(&mut separator, ",\n");
        text += &event.to_string();
    };
    // Perfetto shows no process labels, so the name has to say it.
    let is_thinned = profile.timeline.as_ref().is_some_and(|it| it.is_thinned);
    let note = if is_thinned {
        ", thinned: short calls are left out"
    } else {
        ""
    };
    let name = json!({ "name": process_name(profile) + note });
    write(metadata("process_name", 0, name));
    if let Some(timeline) = &profile.timeline {
        // Numbered afresh: viewers take 32 bits, and would join two threads that had one id.
        for (thread, tid) in timeline.threads.iter().zip(1..) {
            write(metadata("thread_name", tid, json!({ "name": thread.name })));
            for slice in &thread.slices {
                write(call(timeline, slice, tid));
            }
        }
        for levels in &timeline.levels {
            let name = space_title(profile, &levels.space);
            for point in &levels.points {
                write(json!({
                    "ph": "C", "cat": "memory", "name": name, "tid": 0,
                    "ts": microseconds(point.ns), "args": { "bytes": point.bytes },
                }));
            }
        }
    }
    (text + "\n]}\n").into()
}

fn process_name(profile: &Profile) -> String {
    match &profile.process {
        Some(process) => match process.rank {
            Some(rank) => format!("{} (rank {rank})", process.program),
            None => process.program.clone(),
        },
        None => "gpumemprof".into(),
    }
}

fn metadata(name: &str, tid: u32, args: Value) -> Value {
    json!({ "ph": "M", "cat": "__metadata", "name": name, "tid": tid, "ts": 0, "args": args })
}

fn call(timeline: &Timeline, slice: &Slice, tid: u32) -> Value {
    let path = &timeline.paths[slice.path];
    let mut args = json!({ "path": super::joined(path) });
    if slice.is_open {
        args["open"] = true.into();
    }
    if slice.is_poll {
        args["poll"] = true.into();
    }
    json!({
        "ph": "X", "cat": "scope", "tid": tid, "args": args,
        "name": slice.name.as_ref().or(path.last()).map_or("", String::as_str),
        "ts": microseconds(slice.start_ns),
        "dur": microseconds(slice.end_ns.saturating_sub(slice.start_ns)),
    })
}

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1000.0
}
