"""Allocates through the driver as PyTorch's cache does, for the simulator, on which PyTorch cannot start.

STAND_IN_FAULT makes something go wrong under the profiler: `unseen`, `crash` or `hang`.
"""

import ctypes
import os
import time

import workload

MB = 1 << 20
FAULT = os.environ.get("STAND_IN_FAULT") if "GPUMEMPROF_RUN" in os.environ else None

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError as error:
    workload.cannot_run(str(error))


def call(name: str, *arguments: object) -> None:
    if status := getattr(driver, name)(*arguments):
        workload.cannot_run(f"{name} answered {status}")


def allocate(size: int) -> tuple[int, int]:
    address = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address.value, size


def total(segments: list[tuple[int, int]]) -> int:
    return sum(size for _, size in segments)


def main() -> None:
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    # A library's, which the cache does not count.
    allocate(8 * MB)
    kept, cached = [allocate(2 * MB), allocate(200 * MB)], [allocate(64 * MB) for _ in range(5)]
    if FAULT == "unseen":
        # To the comparison this is a segment that the profiler has missed, and smaller than the allowance.
        cached.append((1 << 40, 2 * MB))
    highest = total(kept + cached)
    workload.pause(highest, highest, kept + cached, 0.5)
    for address, _ in cached[:5]:
        call("cuMemFree_v2", ctypes.c_uint64(address))
    workload.pause(total(kept), highest, kept, 0.5)
    if FAULT == "crash":
        os._exit(3)
    if FAULT == "hang":
        time.sleep(600)


main()
