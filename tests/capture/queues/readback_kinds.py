"""Each way to copy from the GPU, for 11,111,111 bytes in all. usage: readback_kinds.py FILE

Each way has a digit of that sum. The last grid has height 77. Then the program waits for FILE.
"""

import ctypes
from ctypes import addressof, byref, c_int, c_size_t, c_uint64, c_void_p

from libcuda import (
    ON_DEVICE,
    ON_HOST_NODE,
    await_last_argument,
    call,
    cuda,
    make,
    make_context,
    map_memory,
)

HOST, DEVICE, ARRAY = 1, 2, 3  # CUmemorytype.
BYTES = IN_STREAM_ORDER = 1
ROOM = c_size_t(16 << 20)


def words(*values: int | None) -> "ctypes.Array[c_uint64]":
    return (c_uint64 * len(values))(*(value or 0 for value in values))


def copy_box(kind: int, source: c_void_p, sides: tuple[int, int, int]) -> None:
    """Fills in a CUDA_MEMCPY3D, with rows and layers that are larger than the box."""
    pointers = (source.value, 0) if kind == DEVICE else (0, source.value)
    origin = (0, 0, 0, 0)
    spacing = (0, 1024, 64)
    target = (HOST, pinned.value, 0, 0)
    call(
        "cuMemcpy3D_v2",
        words(*origin, kind, 0, *pointers, *spacing, *origin, *target, *spacing, *sides),
    )


def map_in_parts(location: int) -> c_void_p:
    start = make("cuMemAddressReserve", ROOM, c_size_t(), None, c_uint64())
    part = c_size_t(2 << 20)
    for offset in range(0, ROOM.value, part.value):
        map_memory(c_void_p((start.value or 0) + offset), part, location)
    return start


def copy(target: c_void_p, source: c_void_p, size: int) -> None:
    call("cuMemcpyAsync", target, source, c_size_t(size), stream)


kernel = make_context()[1]
stream = make("cuStreamCreate", 1)
device = make("cuMemAlloc_v2", ROOM)
pinned = make("cuMemAllocHost_v2", ROOM)
pageable = ctypes.create_string_buffer(16)

copy(c_void_p(addressof(pageable)), device, 1)
copy(pinned, make("cuMemAllocAsync", ROOM, stream), 10)

call("cuStreamBeginCapture_v2", stream, 0)
copy(pinned, device, 50)
graph = c_void_p()
call("cuStreamEndCapture", stream, byref(graph))
executable = make("cuGraphInstantiateWithFlags", graph, c_uint64())
for _ in range(2):
    call("cuGraphLaunch", executable, stream)

copy_box(DEVICE, device, (20, 10, 5))
array = make("cuArray3DCreate_v2", words(100, 50, 2, BYTES | 1 << 32, 0))
copy_box(ARRAY, array, (100, 50, 2))

targets = words(*((pinned.value or 0) + 8192 * i for i in range(100)))
batch = (targets, words(*[device.value] * 100), words(*[1000] * 100), c_size_t(100))
attributes = ((c_int * 6)(IN_STREAM_ORDER), words(0), c_size_t(1))
if hasattr(cuda, "cuMemcpyBatchAsync_v2"):
    call("cuMemcpyBatchAsync_v2", *batch, *attributes, stream)
elif hasattr(cuda, "cuMemcpyBatchAsync"):
    call("cuMemcpyBatchAsync", *batch, *attributes, words(0), stream)
else:
    copy(pinned, device, 100_000)

copy(map_in_parts(ON_HOST_NODE), device, 1_000_000)
copy(pinned, map_in_parts(ON_DEVICE), 10_000_000)

call("cuCtxSynchronize")
call("cuLaunchKernel", kernel, 1, 77, 1, 32, 1, 1, 0, stream, None, None)
await_last_argument()
