"""Prints tables."""

from collections.abc import Iterable, Sequence

MB = 1 << 20


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in [headings, *rows]]
    lines.insert(1, "|---" * len(headings) + "|")
    print("\n".join(lines) + "\n", flush=True)


def goals(rows: Iterable[tuple[str, str, bool]]) -> None:
    table(
        ["Goal", "Measured", "Met"],
        [(goal, found, "yes" if is_met else "**no**") for goal, found, is_met in rows],
    )
