"""Builds the contestants and starts them."""

import functools
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

TARGET = Path(os.environ["CARGO_TARGET_DIR"]).resolve()
# The programs' working folder, which keeps their reports and callgrind's profiles.
SCRATCH = TARGET / "scratch"
SCRATCH.mkdir(parents=True, exist_ok=True)


@functools.cache
def build(package: str) -> None:
    subprocess.run(["cargo", "build", "--release", "-p", package], check=True)


@dataclass(frozen=True)
class Program:
    label: str
    binary: str
    package: str = "contestants"
    settings: Mapping[str, str] = field(default_factory=dict, compare=False)

    def start(
        self, *arguments: str, under: Sequence[str] = (), **settings: str
    ) -> subprocess.Popen[str]:
        build(self.package)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GPUMEMPROF", "HOTPATH"))
        }
        with (SCRATCH / f"{self.binary}.log").open("w") as log:
            return subprocess.Popen(
                [*under, TARGET / "release" / self.binary, *arguments],
                env={**inherited, **self.settings, **settings},
                cwd=SCRATCH,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def output(self, *arguments: str, **settings: str) -> str:
        return self.finish(self.start(*arguments, **settings))

    def finish(self, process: subprocess.Popen[str], requests: str = "") -> str:
        text, _ = process.communicate(requests)
        if process.returncode:
            raise self.failure()
        return text

    def failure(self) -> SystemExit:
        log = (SCRATCH / f"{self.binary}.log").read_text()
        return SystemExit(f"{self.label} failed:\n{log}")


BARE = Program("bare", "bare")
OURS = Program("gpumemprof", "default")
NO_STACKS = Program("without stacks", "default", settings={"GPUMEMPROF_STACKS": "off"})
NO_SAMPLER = Program("without the sampler", "default", settings={"GPUMEMPROF_SAMPLER": "off"})
NATIVE = Program("with `native`", "native")
DHAT = Program("dhat", "dhat")
HOTPATH = Program("hotpath", "hotpath")
COUNTER = Program("allocation-counter", "allocation-counter")
STATS = Program("stats_alloc", "stats_alloc")
PEAK = Program("peak_alloc", "peak_alloc")
# jemalloc is another allocator, so what its profiler costs is its ratio to plain jemalloc.
JEMALLOC = Program("jemalloc", "bare", settings={"LD_PRELOAD": "libjemalloc.so.2"})
JEMALLOC_SAMPLING = Program(
    "jemalloc, profiling",
    "bare",
    settings={**JEMALLOC.settings, "MALLOC_CONF": "prof:true,abort_conf:true"},
)
HEAPTRACK = Program(
    "heaptrack",
    "bare",
    settings={
        "LD_PRELOAD": "/usr/lib/heaptrack/libheaptrack_preload.so",
        "DUMP_HEAPTRACK_OUTPUT": "/dev/null",
    },
)
PRELOADED = [JEMALLOC, JEMALLOC_SAMPLING, HEAPTRACK]

PROFILERS = [OURS, NATIVE, DHAT, HOTPATH, COUNTER, STATS, PEAK]
PEERS_WITH_A_PEAK = [DHAT, COUNTER, PEAK]
