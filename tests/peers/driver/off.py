"""Compares the machine code of a program under feature `off` with that of its plain twin."""

import difflib
import re
import subprocess
from pathlib import Path

from .markdown import goals, table
from .programs import SCRATCH, TARGET

# A section of the object file: each line of it, and the symbol that the line refers to.
Section = list[tuple[str, str | None]]


def compile_twin(name: str, *flags: str) -> Path:
    file = SCRATCH / f"off-{name}.o"
    cargo = [
        "cargo",
        "rustc",
        "--release",
        "-p",
        "contestants",
        "--features",
        "off",
        "--bin",
        "off",
    ]
    subprocess.run(
        [*cargo, "--", f"--emit=obj={file}", "-Ccodegen-units=1", *flags], check=True
    )
    return file


def objdump(*arguments: str | Path) -> list[str]:
    return subprocess.check_output(["objdump", *arguments], text=True).splitlines()


def read(file: Path) -> tuple[dict[str, Section], dict[str, str]]:
    """Each function and table has a section of its own. Also gives each symbol's section."""
    homes = {}
    for line in objdump("-t", file):
        if found := re.match(r"\w{16} .{7} (\.\S+)\t\w+ (?:\.hidden )?(\S+)", line):
            homes[found[2]] = found[1]

    def target(relocation: str) -> str:
        return re.sub(r"[+-]0x\w+$", "", relocation.split()[-1])

    sections: dict[str, Section] = {}
    section: Section = []
    for line in objdump("-dr", "--no-show-raw-insn", file):
        if found := re.match(r"Disassembly of section (.*):", line):
            section = sections[found[1]] = []
        elif re.match(r"\s+\w+: R_", line):
            section.append(("refers to", target(line)))
        elif found := re.match(r"\s+\w+:\t(.*)", line):
            section.append((re.sub(r"\s*(#.*|<.*>)", "", found[1]), None))
    # Vtables lead to more functions.
    for line in objdump("-r", file):
        if found := re.match(r"RELOCATION RECORDS FOR \[(.*)\]", line):
            is_table = found[1].startswith(".data.rel.ro")
            section = sections.setdefault(found[1], []) if is_table else []
        elif re.match(r"\w{16} R_", line):
            section.append(("refers to", target(line)))
    return sections, homes


def listing(
    root: str, sections: dict[str, Section], homes: dict[str, str]
) -> list[str]:
    """A function and all that it reaches in the file, with numbers in place of their names."""
    reached, lines = [homes[root]], []
    for name in reached:
        for text, symbol in sections.get(name, []):
            if symbol is None:
                lines.append(text)
                continue
            home = homes.get(symbol, symbol)
            if home.startswith(".") and home not in reached:
                reached.append(home)
            lines.append(f"{text} {reached.index(home) if home in reached else home}")
    return lines


def compare() -> None:
    twins, sizes = [], []
    for name, flags in [("plain", ["--cfg", "plain"]), ("annotated", [])]:
        twins.append(read(compile_twin(name, *flags)))
        headers = objdump("-h", TARGET / "release" / "off")
        sizes.append(
            next(int(line.split()[2], 16) for line in headers if " .text " in line)
        )

    forms = sorted(symbol for symbol in twins[0][1] if symbol.startswith("form_"))
    forms += [
        "main",
        next(name for name in twins[0][1] if re.match(r"\w*__rust_alloc$", name)),
    ]
    rows, different = [], []
    for form in forms:
        label = re.sub(r"^form_|^_R.*?(?=__rust_alloc)", "", form)
        plain, annotated = (listing(form, *twin) for twin in twins)
        if plain != annotated:
            different.append(label)
        diff = difflib.unified_diff(plain, annotated, "plain", "annotated", lineterm="")
        (SCRATCH / f"off-{label}.diff").write_text("\n".join(diff))
        lengths = (
            sum(not line.startswith("refers") for line in code)
            for code in (plain, annotated)
        )
        rows.append((f"`{label}`", *lengths, "yes" if plain == annotated else "**no**"))
    table(["Form", "Plain instructions", "Annotated, with `off`", "The same"], rows)
    print(
        f"Linked with only `main`, they have {sizes[0]:,} and {sizes[1]:,} bytes of code.\n"
    )
    found = f"{len(forms) - len(different)} of {len(forms)} forms"
    goals([("Feature `off`: the same machine code", found, not different)])
