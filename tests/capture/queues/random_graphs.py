"""Random CUDA graphs on libcuda alone. usage: random_graphs.py FIRST_SEED COUNT FILE

Each kernel has a grid of height 2 and a width of its own, and is launched three times. A last one
has height 7, and is as wide as there were kernels before it. Then the program waits for FILE.
"""

import ctypes
import random
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p
from itertools import count

from libcuda import await_last_argument, call, make, make_context

SIZE = c_size_t(70_000)
WITHOUT_TIMING = 2
BLOCK_WIDTH_WORD = 5  # Of a CUDA_KERNEL_NODE_PARAMS.

_, kernel = make_context()
device = make("cuMemAlloc_v2", SIZE)
host = make("cuMemAllocHost_v2", SIZE)
streams = [make("cuStreamCreate", 1) for _ in range(30)]
widths = count(1001)


def launch(stream: c_void_p, width: int, height: int = 2) -> None:
    call("cuLaunchKernel", kernel, width, height, 1, 32, 1, 1, 0, stream, None, None)


def mark(stream: c_void_p) -> c_void_p:
    event = make("cuEventCreate", WITHOUT_TIMING)
    call("cuEventRecord", event, stream)
    return event


def capture(dice: random.Random, nodes: int, has_copies: bool) -> c_void_p:
    call("cuStreamBeginCapture_v2", streams[0], 0)
    used = streams[: dice.choice([2, 3, 8, 30])]
    root = mark(streams[0])
    for stream in used[1:]:
        call("cuStreamWaitEvent", stream, root, 0)
    events: list[c_void_p] = []
    for stream in dice.choices(used, k=nodes):
        for event in dice.sample(events[-12:], min(len(events), dice.choice([0, 0, 1, 2, 5]))):
            call("cuStreamWaitEvent", stream, event, 0)
        kind = dice.randrange(9) if has_copies else None
        if kind == 0:
            call("cuMemcpyDtoHAsync_v2", host, device, SIZE, stream)
        elif kind == 1:
            call("cuMemcpyHtoDAsync_v2", device, host, SIZE, stream)
        elif kind == 2:
            call("cuMemsetD8Async", device, 1, SIZE, stream)
        else:
            launch(stream, next(widths))
        events.append(mark(stream))
    for stream in used[1:]:
        call("cuStreamWaitEvent", streams[0], mark(stream), 0)
    graph = c_void_p()
    call("cuStreamEndCapture", streams[0], byref(graph))
    return graph


def update(dice: random.Random, graph: c_void_p, nodes: int, executable: c_void_p) -> None:
    handles = (c_void_p * nodes)()
    call("cuGraphGetNodes", graph, handles, byref(c_size_t(nodes)))
    node = c_void_p(dice.choice(list(handles)))
    parameters = (ctypes.c_uint32 * 40)()
    call("cuGraphKernelNodeGetParams_v2", node, parameters)
    parameters[BLOCK_WIDTH_WORD] = 64
    call("cuGraphExecKernelNodeSetParams_v2", executable, node, parameters)


def run(dice: random.Random) -> None:
    nodes = dice.choice([3, 6, 12, 30, 60])
    has_copies = dice.random() < 0.4
    graph = capture(dice, nodes, has_copies)
    executable = make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    if dice.random() < 0.3:
        call("cuGraphUpload", executable, streams[1])
    width = next(widths)
    for turn in range(3):
        if turn == 2 and not has_copies:
            update(dice, graph, nodes, executable)
        call("cuGraphLaunch", executable, dice.choice(streams))
        launch(dice.choice(streams), width)
        if dice.random() < 0.3:
            call("cuCtxSynchronize")
    call("cuCtxSynchronize")
    if dice.random() < 0.7:
        call("cuGraphExecDestroy", executable)


for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
    run(random.Random(seed))
launch(streams[0], next(widths) - 1001, height=7)
call("cuCtxSynchronize")
await_last_argument()
