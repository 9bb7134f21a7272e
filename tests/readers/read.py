"""Prints as JSON what Python's csv, or pickle and PyTorch's _memory_viz, find in a file."""

import csv
import json
import os
import pickle
import runpy
import sys
from itertools import accumulate
from typing import Any


def peak(trace: list[dict[str, Any]]) -> int:
    signs = {"alloc": 1, "free_completed": -1}
    return max(accumulate(signs.get(e["action"], 0) * e["size"] for e in trace), default=0)


def read(path: str) -> object:
    if path.endswith(".csv"):
        with open(path, newline="", encoding="utf-8") as text:
            return list(csv.DictReader(text, strict=True))
    with open(path, "rb") as file:
        snapshot = pickle.load(file)
    viz = runpy.run_path(os.environ["TORCH_MEMORY_VIZ"])
    return {
        "peaks": [peak(trace) for trace in snapshot["device_traces"]],
        "annotations": snapshot["external_annotations"],
        # The default formatter would download flamegraph.pl.
        "alive": viz["memory"](snapshot, format_flamegraph=str),
        "trace": viz["trace"](snapshot),
        "summary": viz["segsum"](snapshot),
    }


print(json.dumps(read(sys.argv[1])))
