"""Launches a graph with a conditional node twice. usage: conditional_graph.py FILE

The kernels before, in and after that node have grids of height 2, and widths 1, 2 and 3. A last
kernel has height 7. Then the program waits for FILE.
"""

import ctypes
from ctypes import POINTER, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

from libcuda import await_last_argument, call, make, make_context

CONDITIONAL = 13  # A CUgraphNodeType.
ASSIGN_DEFAULT = 1


class KernelNode(ctypes.Structure):
    _fields_ = (("function", c_void_p), ("shape", c_uint * 7), ("rest", c_void_p * 4))


class IfNode(ctypes.Structure):
    _fields_ = (
        ("type", c_int * 4),
        ("condition", c_void_p),
        ("kind", c_int),
        ("count", c_uint),
        ("bodies", POINTER(c_void_p)),
        ("context", c_void_p),
        ("rest", c_void_p * 26),
    )


def add_kernel(graph: c_void_p, width: int, *after: c_void_p) -> c_void_p:
    node = KernelNode(kernel, (width, 2, 1, 32, 1, 1))
    nodes = (c_void_p * len(after))(*after)
    return make("cuGraphAddKernelNode_v2", graph, nodes, c_size_t(len(after)), byref(node))


context, kernel = make_context()
graph = make("cuGraphCreate", 0)
condition = make("cuGraphConditionalHandleCreate", graph, context, 1, ASSIGN_DEFAULT)
branch = IfNode((CONDITIONAL,), condition, count=1, context=context)
node = make("cuGraphAddNode", graph, byref(add_kernel(graph, 1)), c_size_t(1), byref(branch))
add_kernel(c_void_p(branch.bodies[0]), 2)
add_kernel(graph, 3, node)
executable = make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
for _ in range(2):
    call("cuGraphLaunch", executable, None)
call("cuCtxSynchronize")
call("cuLaunchKernel", kernel, 1, 7, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
