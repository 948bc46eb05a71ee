"""NVIDIA's own view of a job's launches, from the callbacks of CUPTI."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_uint, c_void_p
from pathlib import Path

DRIVER_API = 1
API_EXIT = 1


class CallbackData(ctypes.Structure):
    _fields_ = (
        ("site", c_int),
        ("function", c_char_p),
        ("parameters", POINTER(c_void_p)),
        ("result", c_void_p),
        ("kernel", c_char_p),
    )


@contextmanager
def listing_launches(path: Path) -> Iterator[None]:
    """Writes a line for each, with the sides of its grid and block, and then its kernel."""
    lines = []

    def note(_context: int, _domain: int, _id: int, details: int) -> None:
        data = CallbackData.from_address(details)
        if data.site != API_EXIT or b"Launch" not in data.function or not data.kernel:
            return
        # The sides begin a CUlaunchConfig, or else follow the kernel's handle.
        after_handle = ctypes.addressof(data.parameters.contents) + ctypes.sizeof(c_void_p)
        address = data.parameters[0] if b"KernelEx" in data.function else after_handle
        sides = " ".join(map(str, (c_uint * 6).from_address(address)))
        lines.append(f"{sides} {data.kernel.decode()}\n")

    library = ctypes.CDLL("libcupti.so.12")
    callback = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_int, c_void_p)(note)
    subscriber = c_void_p()
    failed = library.cuptiSubscribe(ctypes.byref(subscriber), callback, None)
    if failed or library.cuptiEnableDomain(1, subscriber, DRIVER_API):
        raise RuntimeError("CUPTI takes no subscriber")
    yield
    library.cuptiUnsubscribe(subscriber)
    path.write_text("".join(lines))
