"""Makes a context and uses it while its parent is stopped. usage: early_fill.py FILE

It fills memory in two streams, launches the large k1, and waits for FILE.
"""

from ctypes import c_size_t

from cubins import launch, make_cubin, parent_stopped
from libcuda import await_last_argument, call, make, make_context

with parent_stopped():
    make_context()
    memory = make("cuMemAlloc_v2", c_size_t(1 << 20))
    streams = [make("cuStreamCreate", 1) for _ in range(2)]
    call("cuCtxSynchronize")
    for stream in streams:
        call("cuMemsetD32Async", memory, 1, c_size_t(100_000), stream)
    launch(make("cuModuleLoadData", make_cubin({1: 2500})), 1)
await_last_argument()
