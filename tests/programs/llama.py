"""Holds `vulkan:0` against the buffer sizes that llama.cpp logs.

usage: llama.py GPUMEMPROF LLAMA_BENCH
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy

LAYERS, WIDTH, HEADS, HIDDEN, WORDS = 4, 256, 4, 768, 1024
MB = 1 << 20
# The log has two decimals of a megabyte.
ROUNDING = 0.005 * MB
# What the log calls each buffer, and a function on the stack that makes it.
MAKERS = {
    "model": "load_tensors",
    "KV": "llama_kv_cache::llama_kv_cache",
    "compute": "ggml_gallocr_reserve",
    "output": "llama_context::output_reserve",
}


def write_model(path: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(2048)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("none")
    layer = {f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    layer |= {"ffn_gate": (HIDDEN, WIDTH), "ffn_up": (HIDDEN, WIDTH), "ffn_down": (WIDTH, HIDDEN)}
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    shapes = {f"blk.{at}.{name}": shape for at in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH), "output_norm": (WIDTH,)}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", numpy.full(shape, 0.01, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(gpumemprof: str, bench: str) -> None:
    write_model("small.gguf")
    options = ["-m", "small.gguf", "-ngl", "99", "-p", "32", "-n", "0", "-d", "0", "-r", "1", "-v"]
    command = [gpumemprof, "run", "-q", "-o", "llama.json", "--", bench, *options]
    # llama.cpp passes over a software GPU unless it is named.
    variables = os.environ | {"GGML_VK_VISIBLE_DEVICES": "0"}
    log = subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stderr
    summary = json.loads(Path("llama.json").read_text())
    [space] = [it for it in summary["spaces"] if it["name"] == "vulkan:0"]
    assert space["precision"] == "exact", space
    for kind, maker in MAKERS.items():
        logged = [float(size) * MB for size in re.findall(rf"Vulkan\w+ +{kind} buffer size = +([\d.]+) MiB", log)]
        sites = [it for it in summary["sites"] if it["space"] == "vulkan:0"]
        sites = [it for it in sites if any(maker in frame["function"] for frame in it["stack"])]
        ours = sum(it["at_peak_bytes"] for it in sites)
        print(f"{kind}: llama.cpp logs {sum(logged) / MB:.2f} MB, and {maker} holds {ours / MB:.2f} MB")
        assert ours > 0 and abs(ours - sum(logged)) <= ROUNDING * len(logged), log
    report = subprocess.check_output([gpumemprof, "report", "llama.json"], text=True)
    holders = report.split("At the peak of vulkan:0")[1].split("\n\n")[0]
    print(holders)
    assert "load_tensors" in holders and "llama_kv_cache" in holders


if __name__ == "__main__":
    main(*sys.argv[1:])
