"""Checks gpumemprof on this machine's GPU, and writes gpumemprof-check.json to $OUT or here.

Exits with 0 if every step passed, 1 if any failed, and otherwise 2: some step could not run.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import compare
import workload
from compare import Json, Moment

KIT = Path(__file__).resolve().parent
GPUMEMPROF = str(KIT / "gpumemprof")
ALLOCATORS = {"default": "expandable_segments:False", "expandable": "expandable_segments:True"}
# In seconds. With a step for each allocator they add up to nine minutes.
MACHINE_DEADLINE, DOCTOR_DEADLINE, TRAINING_DEADLINE = 20, 200, 160


class Stopped(Exception):
    """A step cannot go on. The arguments are its state and the reason."""


class Step:
    """Runs programs, none of which outlives the step's deadline."""

    def __init__(self, seconds: float, folder: Path) -> None:
        self.deadline, self.folder = time.monotonic() + seconds, folder
        self.log = folder / "stderr"
        self.log.touch()

    def seconds_left(self) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Stopped("failed", "it ran past its deadline")
        return left

    @contextlib.contextmanager
    def start(self, command: list[str], **variables: str) -> Iterator[tuple[subprocess.Popen[str], IO[str], IO[str]]]:
        """Gives the program, its input and its output."""
        seconds = self.seconds_left()
        with self.log.open("a") as log:
            program = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | variables,
                text=True,
                errors="replace",
                start_new_session=True,
            )

        def kill() -> None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)

        timer = threading.Timer(seconds, kill)
        timer.start()
        try:
            assert program.stdin and program.stdout
            yield program, program.stdin, program.stdout
        finally:
            timer.cancel()
            if program.returncode is None:
                kill()
        self.seconds_left()

    def output(self, *command: str) -> tuple[int, str]:
        with self.start(list(command)) as (program, _, output):
            text = output.read()
            return program.wait(), text

    def follow(self, command: list[str], at_pause: Callable[[Json], None], allocator: str) -> int:
        """Runs a workload to its end, and returns its status."""
        with self.start(command, PYTORCH_CUDA_ALLOC_CONF=allocator) as (program, resume, output):
            for line in output:
                if line.startswith(workload.PAUSED):
                    at_pause(json.loads(line.removeprefix(workload.PAUSED)))
                    print(file=resume, flush=True)
            return program.wait()

    def fresh_summary(self, pid: int) -> Json:
        """From the capture's second rewrite after now, since the first may have begun before."""
        now, rewrites = time.time_ns(), set()
        while True:
            for capture in self.folder.glob(f"*-{pid}.preloaded.gmp"):
                status, text = self.output(GPUMEMPROF, "report", "--json", str(capture))
                summary = json.loads(text) if status == 0 else {"process": {}}
                if (written := summary["process"].get("unfinished_at_unix_ns", 0)) > now:
                    rewrites.add(written)
                if len(rewrites) > 1:
                    return summary
            time.sleep(min(0.2, self.seconds_left()))


def machine(step: Step) -> Json:
    status, text = step.output(GPUMEMPROF, "info")
    return {"state": "failed" if status else "passed", "output": text.splitlines()}


def doctor(step: Step) -> Json:
    status, text = step.output(GPUMEMPROF, "doctor", "--json")
    found = json.loads(text)
    lines = found["hardware_check"]
    if lines is None and status == 0:
        return {"state": "skipped", "why": "there is no GPU to check", "doctor": found}
    notable = [line.strip() for line in lines or [] if line.split()[:1] in (["MISMATCH"], ["FAILED:"], ["skipped"])]
    return {"state": "failed" if status else "passed", "notable": notable, "doctor": found}


def training(script: Path, allocator: str, step: Step) -> Json:
    alone: list[Json] = []
    moments: list[Moment] = []
    command, report = [sys.executable, "-B", str(script)], step.folder / "run.json"
    status = step.follow(command, alone.append, allocator)
    if status == workload.CANNOT_RUN:
        raise Stopped("skipped", step.log.read_text().strip().splitlines()[-1])
    if status:
        raise Stopped("skipped", f"the workload ends with status {status} even without the profiler")

    def at_pause(counters: Json) -> None:
        moments.append(Moment(counters, step.fresh_summary(counters["pid"])))

    profiled = [GPUMEMPROF, "run", "--keep", str(step.folder), "-o", str(report), "--", *command]
    if status := step.follow(profiled, at_pause, allocator):
        raise Stopped("failed", f"under the profiler the workload ends with status {status}")
    full, emptied = moments
    found = compare.comparisons(alone, full, emptied, json.loads(report.read_text()))
    return {
        "state": "failed" if any(it["state"] == "failed" for it in found) else "passed",
        "notable": [" ".join(map(str, it.values())) for it in found if it["state"] != "passed"],
        "comparisons": found,
        "moments": [{"counters": it.counters, "device": compare.device(it.summary)} for it in moments],
    }


def take(seconds: float, work: Callable[[Step], Json]) -> Json:
    started = time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        step = Step(seconds, Path(folder))
        try:
            result = work(step)
        except Stopped as stopped:
            result = dict(zip(("state", "why"), stopped.args, strict=True))
        except (OSError, ValueError, LookupError) as error:
            # A step that has broken must not cost the others their time on the machine.
            result = {"state": "failed", "why": repr(error)}
        stderr = step.log.read_text(errors="replace").splitlines()[-400:]
    return result | {"seconds": round(time.monotonic() - started, 1), "stderr": stderr}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", type=Path, default=KIT / "train.py", help="in place of the PyTorch training")
    parser.add_argument("--time-scale", type=float, default=1, help="multiplies every deadline")
    arguments = parser.parse_args()
    # A job script may have set one that would change what is checked.
    for name in [name for name in os.environ if name.startswith(("GPUMEMPROF", "PYTORCH_ALLOC_CONF"))]:
        del os.environ[name]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(KIT), os.environ.get("PYTHONPATH")]))

    steps: list[tuple[str, int, Callable[[Step], Json]]] = [
        ("machine", MACHINE_DEADLINE, machine),
        ("hardware check", DOCTOR_DEADLINE, doctor),
    ]
    for name, allocator in ALLOCATORS.items():
        steps.append((f"training, {name}", TRAINING_DEADLINE, partial(training, arguments.workload, allocator)))
    results: dict[str, Json] = {name: {"state": "skipped", "why": "it was not reached"} for name, _, _ in steps}
    kept = {
        "commit": (KIT / "commit").read_text().strip(),
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "workload": arguments.workload.name,
        "steps": results,
    }
    path = Path(os.environ.get("OUT") or ".") / "gpumemprof-check.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    for name, seconds, work in steps:
        result = results[name] = take(seconds * arguments.time_scale, work)
        path.write_text(json.dumps(kept, indent=1) + "\n")
        print(f"{result['state']:8}{name} ({result['seconds']} s) {result.get('why', '')}".rstrip(), flush=True)
        for line in result.get("notable", []):
            print(f"          {line}", flush=True)
    print(f"The results are in {path}")
    states = {result["state"] for result in results.values()}
    return 1 if "failed" in states else 2 if "skipped" in states else 0


sys.exit(main())
