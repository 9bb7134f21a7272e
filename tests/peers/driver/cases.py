"""Judges each profiler's figures for the programs in work/src/cases.rs."""

import json
from typing import NamedTuple

from .markdown import MB, table
from .programs import HOTPATH, NATIVE, OURS, PROFILERS, SCRATCH, Program

Figures = dict[tuple[str, str], float]


class Case(NamedTuple):
    name: str
    story: str
    # In MB, but for calls. A key is a scope and a figure, or a figure of the only scope.
    right: dict[str, int]


APART = {"small peak": 8, "large peak": 64, "small allocated": 8, "large allocated": 64}
CASES = [
    Case("nested", "A scope allocates and frees 1000 MB, then its child uses 10 MB", {"outer peak": 1000, "inner peak": 10}),
    Case("child", "A child allocates 8 MB and keeps it", {"outer allocated": 8, "inner allocated": 8}),
    Case("churn", "1 MB is allocated and freed 1000 times", {"peak": 1, "net": 0, "allocated": 1000}),
    Case("earlier", "A scope frees 8 MB from before it", {"peak": 0, "net": -8}),
    Case("consumed", "A function consumes 8 MB and returns 8 MB", {"net": 0}),
    Case("threads", "Two threads hold 8 and 64 MB at once", APART),
    Case("tasks", "Two tasks on one thread do the same", APART),
    Case("realloc", "A `Vec` grows from 8 to 64 MB", {"peak": 64, "net": 64}),
    Case("refused", "A `try_reserve` of 1 PB fails", {"peak": 0, "net": 0, "allocated": 0}),
    Case("names", "A million scopes are named `batch_{i}`", {"batch_# calls": 1_000_000}),
    Case("library", "Rust holds 5 MB, and C fills 500 MB", {"net": 5, "malloc": 500, "rss": 500}),
]  # fmt: skip

# hotpath prints one decimal, and RSS includes the program itself.
SLACK_MB = {"rss": 25.0, "calls": 0.0}
USUAL_SLACK_MB = 0.06


def hotpath_figures(case: str) -> Figures:
    def size(text: str) -> float:
        number, unit = text.split()
        return float(number) * 1024 ** ["B", "KB", "MB", "GB", "TB"].index(unit)

    file = SCRATCH / "hotpath.json"
    file.unlink(missing_ok=True)
    HOTPATH.output(
        case,
        HOTPATH_OUTPUT_FORMAT="json",
        HOTPATH_OUTPUT_PATH=str(file),
        # Otherwise a scope leaves out its children, which is as right but not what is asked.
        HOTPATH_ALLOC_CUMULATIVE="true",
    )
    report = json.loads(file.read_text())
    figures = {}
    for row in report["functions_alloc"]["data"]:
        scope = row["name"].split("::")[-1]
        figures[scope, "allocated"] = size(row["total"])
        figures[scope, "rss"] = size(report["threads"]["rss_bytes_max"])
    return figures


def figures_of(program: Program, case: str) -> Figures:
    if program == HOTPATH:
        return hotpath_figures(case)
    lines = map(str.split, program.output(case).splitlines())
    return {(scope, figure): int(value) for scope, figure, value in lines}


def amount(megabytes: float) -> str:
    petabytes = megabytes / (1 << 30)
    return f"{petabytes:.0f} PB" if petabytes >= 1 else f"{megabytes:,.0f}"


def verdict(case: Case, figures: Figures) -> str:
    right, wrong = [], []
    for key, expected in case.right.items():
        scope, figure = f"scope {key}".split()[-2:]
        if (scope, figure) in figures:
            value = figures[scope, figure] / (1 if figure == "calls" else MB)
            if abs(value - expected) <= SLACK_MB.get(figure, USUAL_SLACK_MB):
                right.append(key)
            else:
                wrong.append(f"{key} {amount(value)}")
    if wrong:
        return f"**wrong**: {', '.join(wrong)}"
    if len(right) == len(case.right):
        return "right"
    return f"right: {', '.join(right)}" if right else "–"


def judge() -> None:
    verdicts = {
        case.name: {
            program: verdict(case, figures_of(program, case.name))
            for program in PROFILERS
        }
        for case in CASES
    }
    table(
        ["Case", "Right figures", *(program.label for program in PROFILERS)],
        [
            [
                case.story,
                ", ".join(f"{key} {value:,}" for key, value in case.right.items()),
                *verdicts[case.name].values(),
            ]
            for case in CASES
        ],
    )
    for name, row in verdicts.items():
        if row[NATIVE] != "right" or not row[OURS].startswith("right"):
            raise SystemExit(f"gpumemprof fails the case '{name}'")
