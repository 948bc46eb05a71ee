"""Each way to launch a kernel, in contexts that come and go. usage: launch_kinds.py LIST FILE

Writes a line to LIST for each launch, as "2x3x1 32x1x2 512". All its blocks have depth 2, and the
last grid has height 77. Then the program waits for FILE.
"""

import ctypes
import random
import sys
import threading
import time
from collections.abc import Callable
from ctypes import addressof, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

from libcuda import await_last_argument, call, make, make_context

# CUlaunchAttributeID, and CUdevice_attribute.
COOPERATIVE, CLUSTER, OVERLAPS, PRIORITY, PREFERRED_CLUSTER = 2, 4, 6, 8, 11
MAJOR_VERSION = 75
Attribute = c_uint * 18  # Its id, padding and value.
Attributes = dict[int, tuple[int, ...]]


class Config(ctypes.Structure):
    _fields_ = (
        ("shape", c_uint * 7),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("count", c_uint),
    )


dice = random.Random(1)
launched: list[str] = []
# libcuda leaves out the wait for a host function that has returned already.
may_return = threading.Event()
host_function = ctypes.CFUNCTYPE(c_int, c_void_p)(lambda _: may_return.wait())


def launch(kernel: c_void_p, stream: c_void_p, attributes: Attributes, height: int = 0) -> str:
    unit = attributes.get(PREFERRED_CLUSTER, attributes.get(CLUSTER, (3, 1, 2)))
    grid = [side * dice.randint(1, 2) for side in unit]
    grid[1] = height or grid[1]
    block = [32, dice.randint(1, 4), 2]
    shared = 256 * dice.randrange(9)
    each = [Attribute(key, 0, *values) for key, values in attributes.items()]
    encoded = (Attribute * len(each))(*each)
    config = Config((*grid, *block, shared), stream, addressof(encoded), len(attributes))
    call("cuLaunchKernelEx", byref(config), kernel, None, None)
    return "{}x{}x{} {}x{}x{} {}\n".format(*grid, *block, shared)


def kinds() -> list[Attributes]:
    known: list[Attributes] = [{}, {COOPERATIVE: (1,)}, {OVERLAPS: (1,)}, {PRIORITY: (2**32 - 1,)}]
    major = c_int()
    call("cuDeviceGetAttribute", byref(major), MAJOR_VERSION, 0)
    if major.value >= 9:
        known += [{CLUSTER: shape} for shape in [(2, 1, 1), (1, 4, 2), (2, 2, 2)]]
        known += [{CLUSTER: (2, 1, 2), OVERLAPS: (1,)}, {CLUSTER: (1, 2, 1), COOPERATIVE: (1,)}]
    if major.value >= 10:
        known += [{CLUSTER: (1, 2, 1), PREFERRED_CLUSTER: (2, 4, 1)}]
    return known


def capture(stream: c_void_p, work: Callable[[], list[str]]) -> tuple[c_void_p, list[str]]:
    call("cuStreamBeginCapture_v2", stream, 0)
    lines = work()
    graph = c_void_p()
    call("cuStreamEndCapture", stream, byref(graph))
    return graph, lines


def use_context() -> c_void_p:
    context, kernel = make_context()
    stream = make("cuStreamCreate", 1)

    def each_kind() -> list[str]:
        return [launch(kernel, stream, kind) for kind in kinds() * 2]

    def between_other_nodes() -> list[str]:
        lines = [launch(kernel, stream, {})]
        memory = make("cuMemAllocAsync", c_size_t(1 << 20), stream)
        lines.append(launch(kernel, stream, {}))
        may_return.clear()
        call("cuLaunchHostFunc", stream, host_function, None)
        lines.append(launch(kernel, stream, {}))
        may_return.set()
        call("cuMemFreeAsync", memory, stream)
        return lines

    for work in (each_kind, between_other_nodes):
        launched.extend(work())
        graph, lines = capture(stream, work)
        executable = make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        for _ in range(2):
            call("cuGraphLaunch", executable, stream)
            launched.extend(lines)
        if work is each_kind:
            graph, lines = capture(stream, work)
            call("cuGraphExecUpdate_v2", executable, graph, (c_void_p * 3)())
            call("cuGraphLaunch", executable, stream)
            launched.extend(lines)
    call("cuCtxSynchronize")
    return context


for _ in range(3):
    old = use_context()
    time.sleep(1)
    call("cuCtxDestroy_v2", old)
launched.append(launch(make_context()[1], c_void_p(), {}, height=77))
Path(sys.argv[1]).write_text("".join(launched))
await_last_argument()
