"""Streams that are stuck until FILE exists, each after a kernel of its own. usage: this FILE"""

import ctypes
from ctypes import c_size_t, c_void_p

from cubins import launch, make_cubin
from libcuda import await_last_argument, call, make, make_context

EQUAL = 1
make_context()
module = make("cuModuleLoadData", make_cubin({number: 1 for number in range(1, 6)}))
memory = make("cuMemAllocHost_v2", c_size_t(4096))
streams = [make("cuStreamCreate", 1) for _ in range(5)]
for number, stream in enumerate(streams, 1):
    launch(module, number, stream)
call("cuCtxSynchronize")
calls_back, writes_itself, reads_other, follows, idle = streams

host_function = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: await_last_argument())
call("cuLaunchHostFunc", calls_back, host_function, None)
launch(module, 1, calls_back)

# No write meets its wait, and then one does but is undone.
flags = (ctypes.c_uint32 * 2).from_address(memory.value or 0)
second = c_void_p(ctypes.addressof(flags) + 4)
call("cuStreamWriteValue32_v2", writes_itself, memory, 4, 0)
call("cuStreamWaitValue32_v2", writes_itself, memory, 5, EQUAL)
call("cuStreamWriteValue32_v2", idle, second, 5, 0)
call("cuStreamSynchronize", idle)
flags[1] = 0
call("cuStreamWaitValue32_v2", reads_other, second, 5, EQUAL)

event = make("cuEventCreate", 2)
call("cuEventRecord", event, writes_itself)
call("cuStreamWaitEvent", follows, event, 0)
launch(module, 4, follows)

await_last_argument()
flags[:] = [5, 5]
call("cuCtxSynchronize")
