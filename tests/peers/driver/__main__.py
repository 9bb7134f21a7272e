"""Runs the sections that the arguments name. Start it with `run`."""

import sys

from . import cases, cold_build, off, preloaded, speed

SECTIONS = {
    "pairs": speed.pairs,
    "scopes": speed.scopes,
    "json": speed.parsing,
    "model": speed.model,
    "preloaded": preloaded.compare,
    "memory": speed.memory,
    "off": off.compare,
    "build": cold_build.measure,
    "cases": cases.judge,
}

chosen = sys.argv[1:] or list(SECTIONS)
for name in chosen:
    if name not in SECTIONS:
        sys.exit(f"no section '{name}'; there are: {' '.join(SECTIONS)}")
for name in chosen:
    print(f"## {name}\n", flush=True)
    SECTIONS[name]()
