"""What a workload tells check.py, and how."""

import ctypes
import json
import os
import sys
from typing import NoReturn

CANNOT_RUN = 77
PAUSED = "paused: "


class Process(ctypes.Structure):
    """nvmlProcessInfo_t."""

    _fields_ = (
        ("pid", ctypes.c_uint),
        ("bytes", ctypes.c_ulonglong),
        ("instances", ctypes.c_uint * 2),
    )


def nvml_bytes() -> int | None:
    """This process's memory, on whichever device lists it."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        list_processes = nvml.nvmlDeviceGetComputeRunningProcesses_v3
    except (OSError, AttributeError):
        return None
    devices = ctypes.c_uint()
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(devices)):
        return None
    for index in range(devices.value):
        device, processes, count = ctypes.c_void_p(), (Process * 256)(), ctypes.c_uint(256)
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
            continue
        if list_processes(device, ctypes.byref(count), processes):
            continue
        for process in processes[: count.value]:
            # All ones is "not available".
            if process.pid == os.getpid() and process.bytes < 1 << 63:
                return int(process.bytes)
    return None


def pause(reserved: int, max_reserved: int, segments: list[tuple[int, int]], result: float) -> None:
    """Tells the allocator's own figures, and keeps still until the profiler's have been read.

    `segments` has the address and size of each plain allocation.
    """
    counters = {
        "pid": os.getpid(),
        "reserved": reserved,
        "max_reserved": max_reserved,
        "segments": segments,
        "nvml": nvml_bytes(),
        "result": result,
    }
    print(PAUSED + json.dumps(counters), flush=True)
    sys.stdin.readline()


def cannot_run(why: str) -> NoReturn:
    print(why, file=sys.stderr)
    sys.exit(CANNOT_RUN)
