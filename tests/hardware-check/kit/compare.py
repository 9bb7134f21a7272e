"""A workload's own counters against the profiler's summaries of the same moments."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

SPACE = "cuda:0"
# What cuBLAS and the like allocate beside PyTorch's allocator.
LIBRARIES = 96 << 20
# What the driver may add for its own purposes between two readings of NVML.
DRIFT = 16 << 20


@dataclass
class Moment:
    counters: Json
    summary: Json


def within(subject: str, found: int | None, least: int, most: int) -> Json:
    is_right = found is not None and least <= found <= most
    return {"subject": subject, "state": "passed" if is_right else "failed", "found": found, "expected": [least, most]}


def equal(subject: str, found: object, expected: object) -> Json:
    state = "passed" if found == expected else "failed"
    return {"subject": subject, "state": state, "found": found, "expected": expected}


def skipped(subject: str, why: str) -> Json:
    return {"subject": subject, "state": "skipped", "why": why}


def device(summary: Json) -> Json:
    return next((space for space in summary["spaces"] if space["name"] == SPACE), {})


def live_blocks(summary: Json) -> set[tuple[int, int]]:
    sizes = {}
    for history in summary.get("timeline", {}).get("block_histories", []):
        for event in history["before"] + history["events"] if history["space"] == SPACE else []:
            if event["action"] == "alloc":
                sizes[event["address"]] = event["bytes"]
            elif event["action"] == "free":
                sizes.pop(event["address"], None)
    return set(sizes.items())


def at_pause(name: str, moment: Moment) -> list[Json]:
    counters, space = moment.counters, device(moment.summary)
    reserved, highest, nvml = counters["reserved"], counters["max_reserved"], counters["nvml"]
    found = [
        equal(f"{name}: precision", space.get("precision"), "exact"),
        within(f"{name}: level, against memory_reserved", space.get("live_bytes"), reserved, reserved + LIBRARIES),
        within(f"{name}: peak, against max_memory_reserved", space.get("peak_bytes"), highest, highest + LIBRARIES),
    ]
    subject, segments = f"{name}: segments missing from the block history", counters["segments"]
    if segments:
        found.append(equal(subject, sorted(set(map(tuple, segments)) - live_blocks(moment.summary)), []))
    else:
        found.append(skipped(subject, "the allocator has no plain segments"))
    subject = f"{name}: the process, against NVML"
    if nvml is None:
        return [*found, skipped(subject, "NVML does not give the process's memory")]
    terms = {term["key"]: term["bytes"] for term in space.get("reconciliation", {}).get("terms", [])}
    return [*found, within(subject, terms.get("process"), nvml - DRIFT, nvml + DRIFT)]


def fall(before: int | None, after: int | None) -> int | None:
    return None if before is None or after is None else before - after


def comparisons(alone: list[Json], full: Moment, emptied: Moment, at_exit: Json) -> list[Json]:
    """`alone` has the counters of a run without the profiler."""
    found = at_pause("full", full) + at_pause("emptied", emptied)
    # Libraries keep what they have, so here no allowance is needed.
    seen = fall(*(device(moment.summary).get("live_bytes") for moment in (full, emptied)))
    released = full.counters["reserved"] - emptied.counters["reserved"]
    found.append(equal("the cache held something to release", released > 0, True))
    found.append(equal("bytes released, against memory_reserved", seen, released))
    subject, in_nvml = "bytes released, against NVML", fall(full.counters["nvml"], emptied.counters["nvml"])
    if in_nvml is None:
        found.append(skipped(subject, "NVML does not give the process's memory"))
    else:
        found.append(within(subject, seen, in_nvml - DRIFT, in_nvml + DRIFT))
    peak = device(emptied.summary).get("peak_bytes")
    found.append(equal("the peak in the report at exit", device(at_exit).get("peak_bytes"), peak))
    for key in ("result", "reserved", "max_reserved"):
        with_profiler = [moment.counters[key] for moment in (full, emptied)]
        found.append(equal(f"{key}, against a run alone", with_profiler, [counters[key] for counters in alone]))
    return found
