"""Streams that are stuck until FILE exists, each after a kernel of its own. usage: this FILE

libcuda gives an idle stream's channel to others, so each is stuck before the next one begins.
"""

import ctypes
import time
from ctypes import c_size_t, c_void_p

from cubins import launch, make_cubin
from libcuda import await_last_argument, call, make, make_context

EQUAL = 1
make_context()
module = make("cuModuleLoadData", make_cubin({number: 1 for number in range(1, 6)}))
memory = make("cuMemAllocHost_v2", c_size_t(4096))
flags = (ctypes.c_uint32 * 3).from_address(memory.value or 0)
never_met, undone, still_to_come = (c_void_p(ctypes.addressof(flags) + 4 * i) for i in range(3))
streams = [make("cuStreamCreate", 1) for _ in range(5)]
calls_back, writes, reads_undone, follows, reads_later = streams
event = make("cuEventCreate", 2)
for number in range(1, 6):
    launch(module, number)  # A kernel's first launch loads it, which waits for all streams.
call("cuCtxSynchronize")

launch(module, 1, calls_back)
host_function = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: await_last_argument())
call("cuLaunchHostFunc", calls_back, host_function, None)
launch(module, 1, calls_back)

launch(module, 2, writes)
call("cuStreamWriteValue32_v2", writes, undone, 5, 0)
call("cuStreamWriteValue32_v2", writes, never_met, 4, 0)
call("cuStreamWaitValue32_v2", writes, never_met, 5, EQUAL)
call("cuStreamWriteValue32_v2", writes, still_to_come, 5, 0)
while flags[1] != 5:
    time.sleep(0.01)
flags[1] = 0

launch(module, 3, reads_undone)
call("cuStreamWaitValue32_v2", reads_undone, undone, 5, EQUAL)

call("cuEventRecord", event, writes)
launch(module, 4, follows)
call("cuStreamWaitEvent", follows, event, 0)
launch(module, 4, follows)

launch(module, 5, reads_later)
call("cuStreamWaitValue32_v2", reads_later, still_to_come, 5, EQUAL)

await_last_argument()
flags[:2] = [5, 5]
call("cuCtxSynchronize")
