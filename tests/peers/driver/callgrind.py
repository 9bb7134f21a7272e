"""Counts what the working thread executes, which does not depend on the machine's load."""

import re
from collections import Counter
from dataclasses import dataclass

from .programs import SCRATCH
from .race import Entry


@dataclass
class Counts:
    """For one repeat."""

    instructions: float
    atomics: float
    system_calls: float
    allocations: float
    by_function: dict[str, float]


def count(entry: Entry, repeats: int) -> Counts:
    """Counts a second round, after one that sets things up."""
    name = re.sub(r"\W+", "-", f"{entry.work} {entry.program.label} {entry.depth}")
    profile = SCRATCH / f"callgrind.{name}"
    valgrind = [
        "valgrind",
        "--tool=callgrind",
        f"--callgrind-out-file={profile}",
        "--toggle-collect=timed_work",
        "--dump-after=timed_work",
        "--collect-bus=yes",
        "--collect-systime=yes",
        "--compress-strings=no",
    ]
    process = entry.program.start(under=valgrind)
    entry.program.finish(process, 2 * entry.request(repeats))

    events: list[str] = []
    totals: Counter[str] = Counter()
    by_function: Counter[str] = Counter()
    function = callee = ""
    allocations = 0
    lines = iter((SCRATCH / f"{profile.name}.2").read_text().splitlines())
    for line in lines:
        if line.startswith("events:"):
            events = line.split()[1:]
        elif line.startswith("fn="):
            function = re.sub(r"'\d+$", "", line[3:])
        elif line.startswith("cfn="):
            callee = line[4:]
        elif line.startswith("calls="):
            # The next line is the callee's cost, which has lines of its own.
            next(lines)
            if callee in ("malloc", "calloc", "realloc", "posix_memalign"):
                allocations += int(line[6:].split()[0])
        elif re.match(r"[\d+*-]", line):
            costs = dict(zip(events, map(int, line.split()[1:])))
            totals.update(costs)
            by_function[function] += costs.get("Ir", 0)
    if not totals["Ir"]:
        raise SystemExit(f"{profile}.2 counts nothing")
    return Counts(
        totals["Ir"] / repeats,
        totals["Ge"] / repeats,
        totals["sysCount"] / repeats,
        allocations / repeats,
        {name: cost / repeats for name, cost in by_function.items()},
    )


def additions(ours: Counts, bare: Counts | None = None) -> list[tuple[str, str]]:
    """The functions that add most instructions."""
    added = Counter(ours.by_function)
    added.subtract(bare.by_function if bare else {})
    return [
        (f"`{name}`", f"{cost:,.0f}")
        for name, cost in added.most_common(6)
        if cost >= 1
    ]
