"""Calls of libcuda that must succeed, for the jobs in this folder."""

import ctypes
import sys
import time
from ctypes import byref, c_void_p
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry node() { ret; }\n"


def call(name: str, *arguments: object) -> None:
    result = getattr(cuda, name)(*arguments)
    assert result == 0, (name, result)


def make(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def make_context() -> tuple[c_void_p, c_void_p]:
    """Returns it with an empty kernel."""
    call("cuInit", 0)
    context = make("cuCtxCreate_v2", 0, 0)
    return context, make("cuModuleGetFunction", make("cuModuleLoadData", PTX), b"node")


def await_last_argument() -> None:
    while not Path(sys.argv[-1]).exists():
        time.sleep(0.05)
