"""Times a program that was not rebuilt, under `gpumemprof run` and under heaptrack."""

import subprocess
import time
from statistics import median

from .markdown import goals, table
from .programs import BARE, SCRATCH, TARGET
from .speed import write_records

PARSES, ROUNDS = 30, 5
UNDER = {
    "bare": [],
    "`gpumemprof run`": [str(TARGET / "release/gpumemprof"), "run", "--"],
    "heaptrack": ["heaptrack", "-o", str(SCRATCH / "heaptrack")],
}


def seconds(under: list[str], records: str) -> float:
    """From the start of the command to its end, report included."""
    started = time.monotonic()
    process = BARE.start(under=under, PEERS_JSON=records)
    BARE.finish(process, f"json 1 0 {PARSES}\n")
    return time.monotonic() - started


def compare() -> None:
    command = ["cargo", "build", "--release", "-p", "gpumemprof", "--features", "cli"]
    subprocess.run(command, cwd="../..", check=True)
    records = write_records()
    seconds([], records)
    rounds = [[seconds(it, records) for it in UNDER.values()] for _ in range(ROUNDS)]
    times = [median(column) for column in zip(*rounds)]
    _, ours, theirs = more = [time / times[0] - 1 for time in times]
    table(
        [f"Parsing JSON {PARSES} times", "Time", "More"],
        [(name, f"{time:.2f} s", f"{extra:+.0%}") for name, time, extra in zip(UNDER, times, more)],
    )
    found = f"{ours / theirs:.2f} of it"
    goals([("At most a fifth of heaptrack's overhead", found, ours <= theirs / 5)])
