"""The processor time that gpumemprof adds to the first build of an empty crate."""

import json
import os
import resource
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from .markdown import table

LIBRARY = Path(__file__).resolve().parents[3] / "gpumemprof"
YARDSTICK = 'serde = { version = "1", features = ["derive"] }\nserde_json = "1"'

# Cargo's own timings are wall time, which depends on the load.
WRAPPER = """#!/usr/bin/env bash
TIMEFORMAT="${CARGO_PKG_NAME:-cargo} ${CARGO_PKG_VERSION:-0} %U %S"
exec {errors}>&2
{ time "$@" 2>&$errors; } 2>>"$(dirname "$0")/times"
"""


def create(folder: Path, dependency: str) -> None:
    (folder / "src").mkdir(exist_ok=True)
    (folder / "src/main.rs").write_text("fn main() {}\n")
    package = '[package]\nname = "empty"\nedition = "2024"\n[workspace]\n'
    (folder / "Cargo.toml").write_text(f"{package}[dependencies]\n{dependency}\n")


def crates(folder: Path) -> set[str]:
    tree = ["cargo", "tree", "--quiet", "--prefix=none", "--edges=no-dev"]
    lines = subprocess.check_output(tree, cwd=folder, text=True).splitlines()
    return {" ".join(line.split()[:2]) for line in lines}


def build(folder: Path, target: str) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    subprocess.run(["cargo", "fetch", "--quiet"], cwd=folder, check=True)
    (folder / "times").write_text("")
    before = spent()
    subprocess.run(
        ["cargo", "build", "--quiet", "--target-dir", target],
        cwd=folder,
        # Cargo builds only crates at a path incrementally, and users' come from a registry.
        env={
            **os.environ,
            "RUSTC_WRAPPER": str(folder / "wrapper"),
            "CARGO_INCREMENTAL": "0",
        },
        check=True,
    )
    return spent() - before


def measure() -> None:
    path = f"path = {json.dumps(str(LIBRARY))}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "wrapper").write_text(WRAPPER)
        (folder / "wrapper").chmod(0o755)
        create(folder, "")
        alone = build(folder, "alone")
        create(folder, YARDSTICK)
        yardstick = build(folder, "yardstick") - alone
        create(folder, f"gpumemprof = {{ {path}, default-features = false }}")
        without_cuda = crates(folder)
        create(folder, f"gpumemprof = {{ {path} }}")
        everything = crates(folder)
        added = build(folder, "with") - alone
        seconds: Counter[str] = Counter()
        for line in (folder / "times").read_text().splitlines():
            crate, version, user, system = line.split()
            seconds[f"{crate} v{version}"] += float(user) + float(system)

    slowest = [
        (crate, time) for crate, time in seconds.most_common() if time >= added / 100
    ]
    for_cuda = everything - without_cuda
    rows = [
        (crate, time, "yes" if crate in for_cuda else "") for crate, time in slowest
    ]
    rows += [
        (
            "The rest, with build scripts and Cargo",
            added - sum(time for _, time in slowest),
            "",
        ),
        (
            f"**All {len(everything) - 1} crates**",
            added,
            f"{sum(seconds[crate] for crate in for_cuda):.1f} s",
        ),
        (f"serde and serde_json alone, {added / yardstick:.1f} times less", yardstick, ""),
    ]
    table(
        ["Added to a first `cargo build`", "Processor time", "Only for `cuda`"],
        [(crate, f"{time:.1f} s", cuda) for crate, time, cuda in rows],
    )
