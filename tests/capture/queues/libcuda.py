"""Calls of libcuda that must succeed, for the jobs in this folder."""

import ctypes
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry node() { ret; }\n"
ON_DEVICE, ON_HOST_NODE = 1, 3  # CUmemLocationType.
PINNED, READ_WRITE = 1, 3


def call(name: str, *arguments: object) -> None:
    result = getattr(cuda, name)(*arguments)
    assert result == 0, (name, result)


def make(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def make_context(gpu: int = 0) -> tuple[c_void_p, c_void_p]:
    """Returns it with an empty kernel."""
    call("cuInit", 0)
    context = make("cuCtxCreate_v2", 0, gpu)
    return context, make("cuModuleGetFunction", make("cuModuleLoadData", PTX), b"node")


def map_handle(place: c_void_p, size: c_size_t, memory: c_void_p) -> None:
    """Puts memory at a reserved place, for the first GPU."""
    call("cuMemMap", place, size, c_size_t(), memory, c_uint64())
    call("cuMemSetAccess", place, size, (c_int * 3)(ON_DEVICE, 0, READ_WRITE), c_size_t(1))


def map_memory(place: c_void_p, size: c_size_t, location: int) -> None:
    properties = (c_int * 8)(PINNED, 0, location)
    map_handle(place, size, make("cuMemCreate", size, properties, c_uint64()))


def await_file(path: str) -> None:
    while not Path(path).exists():
        time.sleep(0.05)


def await_last_argument() -> None:
    await_file(sys.argv[-1])
