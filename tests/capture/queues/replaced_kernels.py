"""Puts kernels in each other's place while its parent is stopped. usage: replaced_kernels.py FILE

k1 is large, and k2 to k6 are small. Then the program waits for FILE.
"""

from cubins import launch, make_cubin, parent_stopped
from libcuda import await_last_argument, call, make, make_context

make_context()
streams = [make("cuStreamCreate", 1) for _ in range(3)]
cubins = {number: make_cubin({number: 3000 if number == 1 else 1}) for number in range(1, 6)}
with parent_stopped():
    for number, cubin in cubins.items():
        module = make("cuModuleLoadData", cubin)
        for stream in streams:
            launch(module, number, stream)
            call("cuCtxSynchronize")
        call("cuModuleUnload", module)
    launch(make("cuModuleLoadData", make_cubin({6: 1})), 6)
await_last_argument()
