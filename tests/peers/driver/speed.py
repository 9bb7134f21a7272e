"""The sections that time work or weigh the profiler, with their goals."""

import json
import random
from dataclasses import replace

from .callgrind import Counts, additions, count
from .markdown import MB, goals, table
from .programs import (
    BARE,
    DHAT,
    HOTPATH,
    NATIVE,
    NO_SAMPLER,
    NO_STACKS,
    OURS,
    PEERS_WITH_A_PEAK,
    PRELOADED,
    PROFILERS,
    SCRATCH,
    Program,
)
from .race import Entry, Result, race


def timed(result: Result) -> str:
    return f"{result.ns:,.1f} ns ({result.ratio:.2f}×)"


def percent(ratio: float) -> str:
    return f"{ratio - 1:+.2%}"


def pairs() -> None:
    programs = [BARE, NO_STACKS, NO_SAMPLER, *PROFILERS, *PRELOADED]
    columns = {
        f"{size}, {who}": dict(
            zip(programs, race([Entry(program, work, threads) for program in programs]))
        )
        for size, work in [("64 B", "pair-64"), ("16 KB", "pair-16k")]
        for threads, who in [(1, "one thread"), (2, "two threads")]
    }
    table(
        ["Allocate and free in a scope", *columns],
        [
            [program.label, *(timed(column[program]) for column in columns.values())]
            for program in programs
        ],
    )
    crowd = race([Entry(program, "pair-16k", 64) for program in (BARE, OURS)], 3, 5)
    table(
        ["16 KB, 64 threads on two cores", "A core's time for each pair"],
        zip([BARE.label, OURS.label], map(timed, crowd)),
    )
    one, two = (
        race([Entry(program, "malloc-64", threads) for program in (BARE, NATIVE)])
        for threads in (1, 2)
    )
    table(
        ["C's `malloc` and `free` of 64 B", "One thread", "Two threads"],
        zip([BARE.label, NATIVE.label], map(timed, one), map(timed, two)),
    )
    verdicts = []
    for name, column in list(columns.items())[:2]:
        ours, more = column[OURS], column[BARE].ns * (column[OURS].ratio - 1)
        rival = min(PEERS_WITH_A_PEAK, key=lambda peer: column[peer].ratio)
        verdicts += [
            (
                f"{name}: at most 1.15 times bare",
                f"{ours.ratio:.2f}×, {more:+.1f} ns",
                ours.ratio <= 1.15,
            ),
            (
                f"{name}: ahead of every peer that reports a peak",
                f"{ours.ratio:.2f}× against {rival.label}'s {column[rival].ratio:.2f}×",
                ours.ratio < column[rival].ratio,
            ),
        ]
    large = [(name, column[OURS], 2.5) for name, column in list(columns.items())[2:]]
    verdicts += [
        (f"{name}: at most {most} times bare", f"{ours.ratio:.2f}×", ours.ratio <= most)
        for name, ours, most in [*large, ("16 KB, 64 threads", crowd[1], 5)]
    ]
    goals(verdicts)


def scopes() -> None:
    everyone, only_ours = [OURS, NATIVE, HOTPATH], [OURS, NATIVE]
    # Work, threads, enclosing scopes, and who can do it.
    rows = {
        "Fixed name, outermost": ("scope", 1, 0, everyone),
        "Fixed name, inside one scope": ("scope", 1, 1, everyone),
        "Fixed name, at depth 100": ("scope", 1, 100, everyone),
        "Fixed name, two threads": ("scope", 2, 1, everyone),
        "Fixed name, one more exact space": ("scope-pool", 1, 1, only_ours),
        "`layer_{i}`, 12 names": ("named-few", 1, 1, only_ours),
        "`batch_{i}`, thousands of names": ("named", 1, 1, only_ours),
        "One poll of an `async fn`": ("poll", 1, 1, everyone),
        "A stopped profiler of one's own": ("stopped-own", 1, 0, only_ours),
        "The global profiler stopped": ("stopped-global", 1, 0, only_ours),
    }
    cells, verdicts = [], []
    for name, (work, threads, depth, programs) in rows.items():
        entries = [Entry(program, work, threads, depth) for program in programs]
        clock, *results = race([Entry(BARE, "clock", threads), *entries], launches=7)
        ns = {
            program: clock.ns * result.ratio
            for program, result in zip(programs, results)
        }
        times = (
            f"{ns[program]:.1f} ns" if program in ns else "–" for program in everyone
        )
        cells.append([name, f"{clock.ns:.1f} ns", *times])

        # The goals hold with and without `native`, which is a second exact space.
        found, slower = (
            f"{ns[OURS]:.1f} ns, {ns[NATIVE]:.1f} with `native`",
            max(ns[OURS], ns[NATIVE]),
        )
        allowed = clock.ns + 20
        if work.startswith("scope"):
            goal = f"{name}: at most two clock reads plus 20 ns ({allowed:.1f})"
            verdicts.append((goal, found, slower <= allowed))
        if work == "scope":
            goal = f"{name}: ahead of hotpath ({ns[HOTPATH]:.1f})"
            verdicts.append((goal, found, slower < ns[HOTPATH]))
        elif work.startswith("named"):
            goal = f"{name}: at most twice a fixed name's goal ({2 * allowed:.1f})"
            verdicts.append((goal, found, slower <= 2 * allowed))
        elif work == "poll":
            verdicts.append((f"{name}: at most 60 ns", found, slower <= 60))
        elif work.startswith("stopped"):
            verdicts.append((f"{name}: under 2 ns", found, slower < 2))
    table(
        ["Empty scope", "Two clock reads", *(program.label for program in everyone)],
        cells,
    )

    counted = {
        name: count(Entry(OURS, work, threads, depth), 10_000)
        for name, (work, threads, depth, _) in rows.items()
        if threads == 1
    }
    table(
        [
            "gpumemprof, each call",
            "Instructions",
            "Allocations",
            "Atomic writes",
            "System calls",
        ],
        [
            (
                name,
                f"{c.instructions:.0f}",
                f"{c.allocations:g}",
                f"{c.atomics:g}",
                f"{c.system_calls:g}",
            )
            for name, c in counted.items()
        ],
    )
    print(
        "Valgrind slows each call, so work done by the clock is far more frequent here.\n"
    )
    table(
        ["A fixed name's functions", "Instructions"],
        additions(counted["Fixed name, inside one scope"]),
    )
    fixed = [counts for name, counts in counted.items() if rows[name][0] == "scope"]
    worst = max(c.allocations + c.atomics + c.system_calls for c in fixed)
    # Callgrind charges a few of other threads' system calls to whichever function is running.
    goal = "Fixed name: no allocation, lock or system call"
    goals([*verdicts, (goal, f"{worst:.2g} a call under valgrind", worst < 0.001)])


def write_records() -> str:
    """About 8 MB of records with short strings and small collections, the same each time."""
    chance = random.Random(1)

    def word() -> str:
        return "".join(
            chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(3, 12))
        )

    def record(index: int) -> dict[str, object]:
        return {
            "id": index,
            "user": {
                "name": word(),
                "email": f"{word()}@{word()}",
                "active": index % 3 > 0,
            },
            "text": " ".join(word() for _ in range(chance.randint(3, 20))),
            "tags": [word() for _ in range(chance.randint(0, 6))],
            "scores": [round(chance.random(), 4) for _ in range(4)],
        }

    file = SCRATCH / "records.json"
    file.write_text(json.dumps([record(index) for index in range(28_000)]))
    return str(file)


def whole_program(
    heading: str, results: dict[Program, Result], counts: dict[Program, Counts]
) -> None:
    bare = next(iter(counts.values()))

    def row(program: Program, result: Result) -> list[str]:
        low, high = map(percent, result.ratio_range)
        cells = [program.label, f"{result.ns / 1e6:,.2f} ms", percent(result.ratio)]
        cells += [f"{low} to {high}", f"{result.background:.2%}"]
        if program not in counts:
            return [*cells, "–", "–"]
        executed = counts[program].instructions
        return [*cells, f"{executed:,.0f}", percent(executed / bare.instructions)]

    table(
        [
            heading,
            "Time",
            "More",
            "Over launches",
            "Other threads, of a core",
            "Instructions",
            "More",
        ],
        [row(program, result) for program, result in results.items()],
    )


def at_most(
    limit: float, what: str, result: Result, ours: Counts, bare: Counts
) -> list[tuple[str, str, bool]]:
    ratios = {
        "time": result.ratio,
        "instructions": ours.instructions / bare.instructions,
    }
    return [
        (f"{what}: at most {limit:.0%} more {unit}", percent(ratio), ratio <= 1 + limit)
        for unit, ratio in ratios.items()
    ]


def parsing() -> None:
    settings = {"PEERS_JSON": write_records()}
    threaded = Program(
        "bare, after a second thread", "bare", settings={"PEERS_THREAD": "1"}
    )
    entry = {
        program: Entry(
            replace(program, settings={**program.settings, **settings}), "json"
        )
        for program in [BARE, threaded, NO_STACKS, NO_SAMPLER, *PROFILERS, *PRELOADED]
    }
    quick = [program for program in entry if program != DHAT]
    results = dict(zip(quick, race([entry[program] for program in quick], 5, 9)))
    # One of its rounds takes seconds.
    results[DHAT] = race([entry[BARE], entry[DHAT]], 1, 1)[1]
    counts = {
        program: count(entry[program], 1) for program in (BARE, threaded, OURS, NATIVE)
    }
    whole_program("Parse 8 MB of JSON and drop it", results, counts)
    table(
        ["gpumemprof's additions", "Instructions"],
        additions(counts[OURS], counts[BARE]),
    )
    goals(at_most(0.04, "JSON", results[OURS], counts[OURS], counts[BARE]))


def model() -> None:
    one_thread = {"RAYON_NUM_THREADS": "1"}
    no_stacks = {**one_thread, **NO_STACKS.settings}
    programs = bare, _, ours, captured = (
        Program("bare", "model-bare", "model", one_thread),
        Program(NO_STACKS.label, "model-default", "model", no_stacks),
        Program("gpumemprof", "model-default", "model", one_thread),
        Program(
            "with capture",
            "model-default",
            "model",
            {**one_thread, "GPUMEMPROF": "model.gmp"},
        ),
    )
    entries = [Entry(program, "forward", depth=0) for program in programs]
    results = dict(zip(programs, race(entries, 7, 61)))
    counts = {entry.program: count(entry, 1) for entry in entries}
    whole_program("A forward pass", results, counts)
    table(
        ["Additions with capture", "Instructions"],
        additions(counts[captured], counts[bare]),
    )
    goals(
        at_most(0.01, "The model", results[ours], counts[ours], counts[bare])
        + at_most(
            0.02, "With capture", results[captured], counts[captured], counts[bare]
        )
    )


def memory() -> None:
    lines = Program("gpumemprof", "memory").output().splitlines()
    rows = [tuple(map(int, line.split())) for line in lines]
    table(
        ["Calls", "The profiler's own heap", "The process's RSS"],
        [
            (f"{calls:,}", f"{own:,} B", f"{rss / MB:.2f} MB")
            for calls, own, rss in rows
        ],
    )
    (_, own_before, rss_before), (_, own, rss) = rows
    goals(
        [
            ("Own heap under 16 MB", f"{own / MB:.2f} MB", own < 16 * MB),
            (
                "Own heap within 1% of that after 10 million",
                f"{own - own_before:+,} B",
                own <= 1.01 * own_before,
            ),
            (
                "RSS within 1 MB of that after 10 million",
                f"{rss - rss_before:+,} B",
                rss - rss_before < MB,
            ),
        ]
    )
