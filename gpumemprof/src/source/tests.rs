//! A source that tells of its segments.

use serde_json::json;

use super::{Hook, Source};
use crate::base::internal;
use crate::meter::Spec;
use crate::record::{Class, Precision, Room, Space};

fn with_hook<R>(work: impl FnOnce(Hook<'_>) -> R) -> R {
    let own = internal();
    work(Hook::of(&own).unwrap())
}

/// A cache on a device, which no other test's summary takes for its main space.
fn pool(name: &str) -> Source {
    let spec = Spec::new(Space::custom(name), Class::Cache, Precision::Exact, "");
    with_hook(|_| Source::register(spec)).unwrap()
}

fn room(source: Source, request: u64) -> Option<Room> {
    with_hook(|_| source.room_for(request, source.reserved()))
}

#[test]
#[cfg_attr(miri, ignore = "it is slow there")]
fn a_request_is_set_against_the_gaps_in_the_segments() {
    let source = pool("gaps");
    assert_eq!(room(source, 1), None);
    with_hook(|hook| {
        for start in [3000, 1000, 2000] {
            source.segment_added(hook, start, 100);
        }
        for (address, bytes) in [(1000, 30), (1030, 40), (1070, 20), (2025, 75)] {
            source.alloc(hook, address, bytes);
        }
        source.free(hook, 1030);
        source.segment_removed(hook, 3000);
    });
    for (request, verdict, sentence) in [
        (76, "full", "too full: 75 B of the 200 B reserved was free"),
        (75, "fragmented", "but the largest gap was 40 B"),
        (41, "fragmented", "the pool was fragmented: 75 B of"),
        (40, "not_full", "with a gap of 40 B that"),
    ] {
        let room = room(source, request).unwrap();
        let expected = json!({"verdict": verdict, "reserved_bytes": 200, "free_bytes": 75, "largest_gap_bytes": 40});
        assert_eq!(json!(room), expected);
        assert!(room.to_string().contains(sentence), "{room}");
    }
}
