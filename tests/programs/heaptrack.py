"""Holds a program's ten largest sites at its peak against heaptrack's.

    heaptrack.py GPUMEMPROF SPACE COMMAND...

A site is the three innermost functions that gpumemprof shows.
"""

import functools
import json
import math
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

DEPTH = 3
Site = tuple[str, ...]


def last_word(function: str) -> str:
    """What both profilers call a function, whatever they do with its types."""
    function = re.sub(r"::h[0-9a-f]{16}.*|\.(cold|part|isra|constprop|lto_priv).*| const$", "", function)
    function = function.replace("_$u7b$$u7b$closure$u7d$$u7d$", "{{closure}}")
    while (plainer := re.sub(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]", "", function)) != function:
        function = plainer
    return function.split("::")[-1].split(" ")[-1].split("@")[0]


def unnamed(module: str, call: int) -> str:
    """Modules are loaded at whole pages."""
    return f"{Path(module).name.split('.')[0]}+{call % 4096:#x}"


def our_name(function: str) -> str:
    module, _, offset = function.partition("+0x")
    return unnamed(module, int(offset, 16)) if offset else last_word(function)


def usable(size: int) -> int:
    """What glibc gives for a request."""
    return max(24, (size + 23) // 16 * 16 - 8)


class Heaptrack:
    """Its record, replayed up to the peak."""

    def __init__(self, lines: Iterable[str], is_usable: bool) -> None:
        self.strings, self.frames, self.traces = [""], [[""]], [(0, 0)]
        kinds: list[tuple[int, int]] = []
        changes: list[int] = []
        for line in lines:
            kind, *words = line.split(" ", 2 if line.startswith("s") else -1)
            if kind == "s":
                self.strings.append(words[-1].rstrip("\n"))
            elif kind in ("i", "t", "a", "+", "-"):
                numbers = [int(word, 16) for word in words]
                if kind == "i":
                    self.frames.append(self.names(*numbers))
                elif kind == "t":
                    self.traces.append((numbers[0], numbers[1]))
                elif kind == "a":
                    kinds.append((usable(numbers[0]) if is_usable else numbers[0], numbers[1]))
                else:
                    changes.append(numbers[0] if kind == "+" else ~numbers[0])
        sizes = [kinds[at][0] if at >= 0 else -kinds[~at][0] for at in changes]
        level = self.peak = end = 0
        for at, size in enumerate(sizes):
            level += size
            if level > self.peak:
                self.peak, end = level, at + 1
        self.by_trace: Counter[int] = Counter()
        for at, size in zip(changes[:end], sizes):
            self.by_trace[kinds[max(at, ~at)][1]] += size

    def names(self, address: int, module: int, *places: int) -> list[str]:
        """The function and those inlined into it, innermost first."""
        functions = [self.strings[at] for at in places[::3] if at]
        if not functions:
            return [unnamed(self.strings[module], address)]
        return [last_word(function) for function in functions[1:] + functions[:1]]

    def stack(self, trace: int) -> Iterator[str]:
        while trace:
            frame, trace = self.traces[trace]
            yield from self.frames[frame]


def main(gpumemprof: str, space: str, *command: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = functools.partial(subprocess.run, check=True, capture_output=True, cwd=folder)
        run([gpumemprof, "run", "-o", "run.json", "--", *command])
        summary = json.loads(Path(folder, "run.json").read_text())
        alone = {**os.environ, "GPUMEMPROF": "off", "GPUMEMPROF_STACKS": "off"}
        run(["heaptrack", "-o", "peer", *command], env=alone)
        record = run(["zstd", "-dc", *Path(folder).glob("peer.*")]).stdout
    peer = Heaptrack(record.decode(errors="replace").splitlines(), space == "native")

    ours: dict[Site, list[tuple[int, int]]] = defaultdict(list)
    for site in summary["sites"]:
        if site["space"] == space:
            # heaptrack cannot name every closure.
            frames = (it for it in site["stack"] if "{closure" not in it["function"])
            names = tuple(our_name(frame["function"]) for frame in frames)
            ours[names[:DEPTH]].append((site["at_peak_bytes"], site["at_peak_error_bytes"]))
    starts = {site[:length] for site in ours for length in range(1, DEPTH + 1)}
    theirs: Counter[Site] = Counter()
    for trace, size in peer.by_trace.items():
        site: Site = ()
        # heaptrack has the frames of the allocator and of containers too.
        for name in peer.stack(trace) if size else ():
            site += (name,) if (*site, name) in starts else ()
        # One that gpumemprof has no sample of stays apart from other such.
        theirs[site if site in ours else tuple(islice(peer.stack(trace), 2 * DEPTH))] += size

    peak = next(it["peak_bytes"] for it in summary["spaces"] if it["name"] == space)
    title = " ".join(Path(word).name for word in command)
    print(f"\n{title}: peak {peak:,}, heaptrack {peer.peak:,}")
    misses = 0
    for site, truth in theirs.most_common(10):
        size = sum(size for size, _ in ours.get(site, []))
        error = math.hypot(*(error for _, error in ours.get(site, [])))
        off = abs(size - truth)
        verdict = "" if off <= max(error, truth / 50) else "beyond its error" if off <= 2 * error else "WRONG"
        misses += {"": 0, "WRONG": 2}.get(verdict, 1)
        print(f"{truth:12,} {size / truth - 1:+8.2%} ±{error / truth:6.1%}  {' < '.join(site)} {verdict}")
    # The stated error may fail one time in twenty.
    if misses > 1:
        sys.exit("the sites differ from heaptrack's")


main(*sys.argv[1:])
