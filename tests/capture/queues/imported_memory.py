"""Copies from memory that an older child has made. usage: imported_memory.py JOIN FILE

It prints "ready" and waits for JOIN. Then it copies 1,000 bytes from that memory, and 20 from its
own. The last grid has height 77. Then it waits for FILE.
"""

import os
import socket
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from libcuda import (
    ON_DEVICE,
    PINNED,
    await_file,
    await_last_argument,
    call,
    make,
    make_context,
    map_handle,
)

AS_FILE = 1  # CUmemAllocationHandleType.
ROOM = c_size_t(2 << 20)

importer, exporter = socket.socketpair()
if os.fork() == 0:
    importer.close()
    make_context()
    memory = make("cuMemCreate", ROOM, (c_int * 8)(PINNED, AS_FILE, ON_DEVICE), c_uint64())
    file = c_int()
    call("cuMemExportToShareableHandle", byref(file), memory, AS_FILE, c_uint64())
    socket.send_fds(exporter, [b"m"], [file.value])
    exporter.recv(1)
    os._exit(0)

kernel = make_context()[1]
own = make("cuMemAlloc_v2", ROOM)
pinned = make("cuMemAllocHost_v2", ROOM)
files = socket.recv_fds(importer, 1, 1)[1]
print("ready", flush=True)
await_file(sys.argv[1])

place = make("cuMemAddressReserve", ROOM, c_size_t(), None, c_uint64())
map_handle(place, ROOM, make("cuMemImportFromShareableHandle", c_void_p(files[0]), AS_FILE))
call("cuMemcpy", pinned, place, c_size_t(1000))
call("cuMemcpy", pinned, own, c_size_t(20))
call("cuLaunchKernel", kernel, 1, 77, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
