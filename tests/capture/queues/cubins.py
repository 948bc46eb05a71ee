"""Kernels with names and code of their own, which are launched while nvtap cannot look."""

import ctypes
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p

from libcuda import call, make

INPUT_IS_PTX = 1


def link(*sources: str, version: str = "7.0", target: str = "sm_75") -> bytes:
    """Makes a cubin of pieces of PTX that lack their heading."""
    linker = c_void_p()
    call("cuLinkCreate_v2", 0, None, None, byref(linker))
    for source in sources:
        text = f".version {version}\n.target {target}\n.address_size 64\n{source}".encode()
        call("cuLinkAddData_v2", linker, INPUT_IS_PTX, text, len(text) + 1, None, 0, None, None)
    cubin, size = c_void_p(), c_size_t()
    call("cuLinkComplete", linker, byref(cubin), byref(size))
    return ctypes.string_at(cubin, size.value)


def make_cubin(stores_by_number: dict[int, int]) -> bytes:
    """Has a kernel kN for each number. From some 2,000 stores on, one is too large to go inline."""
    text = ""
    for number, count in stores_by_number.items():
        body = "".join(f"st.volatile.u32 [%at+{4 * i}], {number + 7777 * i};" for i in range(count))
        text += f".visible .entry k{number}() {{ .reg .u64 %at; mov.u64 %at, 0; {body} ret; }}\n"
    return link(text)


def launch(module: c_void_p, number: int, stream: c_void_p | None = None) -> None:
    """With a grid of width `number` and height 77."""
    kernel = make("cuModuleGetFunction", module, f"k{number}".encode())
    call("cuLaunchKernel", kernel, number, 77, 1, 32, 1, 1, 0, stream, None, None)


@contextmanager
def parent_stopped() -> Iterator[None]:
    os.kill(os.getppid(), signal.SIGSTOP)
    try:
        time.sleep(0.1)
        yield
    finally:
        os.kill(os.getppid(), signal.SIGCONT)
