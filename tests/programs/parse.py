"""Parses and compiles the top of the standard library, and keeps the results."""

import ast
from pathlib import Path

sources = [file.read_bytes() for file in sorted(Path(ast.__file__).parent.glob("*.py"))]
trees = [ast.parse(source) for source in sources]
codes = [compile(tree, "", "exec") for tree in trees]
# So that the peak is at one moment under any profiler.
last = bytearray(32 << 20)
