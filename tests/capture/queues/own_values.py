"""A stream waits for a value that it wrote itself, until FILE exists. usage: this HOW FILE

The value is "reset" by the CPU, or differs from the awaited one only in its "upper" word.
"""

import ctypes
import sys
from ctypes import c_size_t, c_uint64

from cubins import launch, make_cubin
from libcuda import await_last_argument, call, make, make_context

EQUAL = 1
WRITTEN = 3 << 32 | 5
make_context()
module = make("cuModuleLoadData", make_cubin({1: 1}))
memory = make("cuMemAllocHost_v2", c_size_t(4096))
value = c_uint64.from_address(memory.value or 0)
stream = make("cuStreamCreate", 1)
launch(module, 1, stream)
call("cuStreamWriteValue64_v2", stream, memory, c_uint64(WRITTEN), 0)
call("cuCtxSynchronize")
assert value.value == WRITTEN

awaited = WRITTEN
if sys.argv[1] == "reset":
    ctypes.memset(memory, 0, 8)
else:
    awaited += 1 << 32
launch(module, 1, stream)
call("cuStreamWaitValue64_v2", stream, memory, c_uint64(awaited), EQUAL)
await_last_argument()
value.value = awaited
call("cuCtxSynchronize")
