"""Copies with memory that is older than the capture. usage: older_memory.py JOIN FILE

It prints "ready" and waits for JOIN. Then it copies 111,111 bytes from the GPU and 220,000 to it,
and each way has a digit of those sums. The last grid has height 77. Then it waits for FILE.
"""

import ctypes
import sys
from ctypes import addressof, c_size_t, c_uint64, c_void_p

from libcuda import ON_DEVICE, await_file, await_last_argument, call, make, make_context, map_memory

ROOM = c_size_t(64 << 20)


def copy(target: c_void_p, source: c_void_p, size: int) -> None:
    call("cuMemcpyAsync", target, source, c_size_t(size), stream)


def turn_into_video_memory(host: c_void_p) -> c_void_p:
    """This is usually done before nvtap has read the last copy."""
    call("cuCtxSynchronize")
    call("cuMemFreeHost", host)
    place = make("cuMemAddressReserve", ROOM, c_size_t(), host, c_uint64())
    assert place.value == host.value
    map_memory(place, ROOM, ON_DEVICE)
    return place


kernel = make_context()[1]
stream = make("cuStreamCreate", 1)
device = make("cuMemAlloc_v2", ROOM)
pooled = make("cuMemAllocAsync", ROOM, stream)
pinned = make("cuMemAllocHost_v2", ROOM)
buffers = [ctypes.create_string_buffer(1 << 20) for _ in range(2)]
pageable, registered = (c_void_p(addressof(buffer)) for buffer in buffers)
call("cuMemHostRegister_v2", registered, c_size_t(1 << 20), 0)
call("cuCtxSynchronize")
print("ready", flush=True)
await_file(sys.argv[1])

copy(pageable, device, 1)
copy(pinned, device, 10)
copy(registered, device, 100)
copy(pinned, pooled, 1_000)
copy(device, pageable, 200_000)
copy(device, pinned, 20_000)

copy(registered, turn_into_video_memory(pinned), 10_000)
newer = make("cuMemAllocHost_v2", ROOM)
copy(newer, device, 100_000)
turn_into_video_memory(newer)

call("cuCtxSynchronize")
call("cuLaunchKernel", kernel, 1, 77, 1, 32, 1, 1, 0, stream, None, None)
await_last_argument()
