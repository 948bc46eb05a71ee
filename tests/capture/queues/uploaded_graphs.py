"""Launches graphs on other streams than those that uploaded them. usage: uploaded_graphs.py FILE

Each of 16 graphs has 5 kernels with a grid of height 2. A last kernel has height 7. Then the
program waits for FILE.
"""

from ctypes import byref, c_uint64, c_void_p
from itertools import product

from libcuda import await_last_argument, call, make, make_context

kernel = make_context()[1]
streams = [make("cuStreamCreate", 1) for _ in range(4)]
for uploader, launcher in product(streams, streams):
    call("cuStreamBeginCapture_v2", uploader, 0)
    for _ in range(5):
        call("cuLaunchKernel", kernel, 1, 2, 1, 32, 1, 1, 0, uploader, None, None)
    graph = c_void_p()
    call("cuStreamEndCapture", uploader, byref(graph))
    executable = make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    call("cuGraphUpload", executable, uploader)
    call("cuCtxSynchronize")
    call("cuGraphLaunch", executable, launcher)
    call("cuCtxSynchronize")
call("cuLaunchKernel", kernel, 1, 7, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
