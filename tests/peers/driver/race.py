"""Times programs against each other. All stay running, and take turns in short rounds."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .programs import Program

ROUND_NS = 1e6


@dataclass(frozen=True)
class Entry:
    """A program and what it is asked. work/src/serve.rs is the other side."""

    program: Program
    work: str
    threads: int = 1
    depth: int = 1

    def request(self, repeats: int) -> str:
        return f"{self.work} {self.threads} {self.depth} {repeats}\n"


@dataclass
class Result:
    """Each figure is the median over launches of a launch's median round."""

    ns: float
    # To the first entry in the same round, and its least and most over the launches.
    ratio: float
    ratio_range: tuple[float, float]
    # The share of one core that threads other than the first took.
    background: float


class Runner:
    """One launch of an entry."""

    def __init__(self, entry: Entry, stack: ExitStack) -> None:
        self.entry = entry
        self.process = stack.enter_context(entry.program.start())
        # Nobody reads its report.
        stack.callback(self.process.kill)
        # The first calls set things up, and the later ones size a round.
        self.ask(entry.request(1))
        self.repeats = 1
        for _ in range(3):
            ns = self.ask(entry.request(self.repeats))
            self.repeats = max(1, round(ROUND_NS / ns))
            if ns > 10 * ROUND_NS:
                break
        self.times: list[float] = []

    def ask(self, request: str) -> float:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(request)
        self.process.stdin.flush()
        reply = self.process.stdout.readline()
        if not reply:
            raise self.entry.program.failure()
        return float(reply)

    def take_turn(self) -> None:
        self.times.append(self.ask(self.entry.request(self.repeats)))

    def background_ns(self) -> int:
        pid = str(self.process.pid)
        threads = (task for task in Path("/proc", pid, "task").iterdir())
        return sum(
            int((task / "schedstat").read_text().split()[0])
            for task in threads
            if task.name != pid
        )


def launch(entries: Sequence[Entry], rounds: int) -> list[tuple[float, float, float]]:
    with ExitStack() as stack:
        runners = [Runner(entry, stack) for entry in entries]
        started = time.monotonic_ns()
        before = [runner.background_ns() for runner in runners]
        for turn in range(rounds):
            # Nobody is always first, or always after the same neighbour.
            for runner in runners[:: -1 if turn % 2 else 1]:
                runner.take_turn()
        elapsed = time.monotonic_ns() - started
        return [
            (
                median(runner.times),
                median(
                    ours / first for ours, first in zip(runner.times, runners[0].times)
                ),
                (runner.background_ns() - earlier) / elapsed,
            )
            for runner, earlier in zip(runners, before)
        ]


def race(entries: Sequence[Entry], launches: int = 9, rounds: int = 41) -> list[Result]:
    """Launches several times, because each puts code and data at other addresses."""
    results = []
    for runs in zip(*(launch(entries, rounds) for _ in range(launches))):
        times, ratios, shares = zip(*runs)
        spread = (min(ratios), max(ratios))
        results.append(Result(median(times), median(ratios), spread, median(shares)))
    return results
