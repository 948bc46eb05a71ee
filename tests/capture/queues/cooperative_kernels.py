"""Cooperative launches among plain ones. usage: cooperative_kernels.py FILE

Kernel kN has a grid of width N, and blocks of width 64. A last launch has height 77. Then the
program waits for FILE.
"""

from ctypes import byref, c_uint64, c_void_p

from cubins import launch, make_cubin
from libcuda import await_last_argument, call, make, make_context

make_context()
module = make("cuModuleLoadData", make_cubin({number: 3 * number for number in range(1, 9)}))
kernels = {n: make("cuModuleGetFunction", module, f"k{n}".encode()) for n in range(1, 9)}
stream = make("cuStreamCreate", 1)


def launch_four(first: int) -> None:
    for number in range(first, first + 4):
        arguments = (kernels[number], number, 1, 1, 64, 1, 1, 0, stream, None)
        if number % 2 == 0:
            call("cuLaunchCooperativeKernel", *arguments)
        else:
            call("cuLaunchKernel", *arguments, None)


def capture(first: int) -> c_void_p:
    call("cuStreamBeginCapture_v2", stream, 0)
    launch_four(first)
    graph = c_void_p()
    call("cuStreamEndCapture", stream, byref(graph))
    return graph


launch_four(1)
executable = make("cuGraphInstantiateWithFlags", capture(1), c_uint64(0))
call("cuGraphLaunch", executable, stream)
call("cuGraphExecUpdate_v2", executable, capture(5), (c_void_p * 3)())
call("cuGraphLaunch", executable, stream)
launch(module, 1, stream)
call("cuCtxSynchronize")
await_last_argument()
