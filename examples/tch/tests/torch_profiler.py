"""Profiles ResNet-18's forward pass with PyTorch's own profiler, and prints the figures as JSON.

Usage: torch_profiler.py WEIGHTS BATCH THREADS SCRIPT. The traced network is also saved as SCRIPT.
"""

import json
import struct
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile


def conv(channels_in, channels_out, kernel, stride):
    return nn.Conv2d(channels_in, channels_out, kernel, stride, kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, channels_in, channels_out):
        super().__init__()
        stride = channels_out // channels_in
        self.conv1 = conv(channels_in, channels_out, 3, stride)
        self.bn1 = nn.BatchNorm2d(channels_out)
        self.conv2 = conv(channels_out, channels_out, 3, 1)
        self.bn2 = nn.BatchNorm2d(channels_out)
        self.downsample = nn.Identity()
        if stride > 1:
            shortcut = conv(channels_in, channels_out, 1, stride)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(channels_out))

    def forward(self, xs):
        first = self.bn1(self.conv1(xs)).relu_()
        ys = self.bn2(self.conv2(first))
        ys += self.downsample(xs)
        return ys.relu_()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = conv(3, 64, 7, 2)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, xs):
        xs = nn.functional.max_pool2d(self.bn1(self.conv1(xs)).relu_(), 3, 2, 1)
        for block in [*self.layer1, *self.layer2, *self.layer3, *self.layer4]:
            xs = block(xs)
        return self.fc(nn.functional.adaptive_avg_pool2d(xs, 1).flatten(1))


def read_safetensors(path):
    data = bytearray(Path(path).read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    header.pop("__metadata__", None)
    body = memoryview(data)[8 + length :]
    kinds = {"F32": torch.float32, "I64": torch.int64}
    return {
        name: torch.frombuffer(body[slice(*entry["data_offsets"])], dtype=kinds[entry["dtype"]]).view(entry["shape"])
        for name, entry in header.items()
    }


def images(count):
    stripes = torch.arange(224.0) // 28
    return ((stripes.view(224, 1) + stripes) % 2 * 4 - 2).repeat(count, 3, 1, 1)


def measure(network, xs):
    network(xs)
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        scores = network(xs)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        trace = json.loads(Path(file.name).read_text())
    events = sorted((event for event in trace["traceEvents"] if event["name"] == "[memory]"), key=lambda e: e["ts"])
    first = events[0]["args"]
    start = first["Total Allocated"] - first["Bytes"]
    return {
        "peak": max(event["args"]["Total Allocated"] for event in events) - start,
        "net": events[-1]["args"]["Total Allocated"] - start,
        "scores": scores[0].tolist(),
    }


def main(weights, batch, threads, script):
    torch.set_num_threads(int(threads))
    network, xs = ResNet().eval(), images(int(batch))
    network.load_state_dict(read_safetensors(weights))
    figures = {"parameters": sum(parameter.numel() for parameter in network.parameters())}
    with torch.no_grad():
        figures["no_grad"] = measure(network, xs)
    figures["autograd"] = measure(network, xs)
    torch.jit.trace(network, xs[:1], check_trace=False).save(script)
    print(json.dumps(figures))


main(*sys.argv[1:])
