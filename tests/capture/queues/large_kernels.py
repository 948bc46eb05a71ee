"""Uploads large kernels while its parent is stopped. usage: large_kernels.py FILE

Kernel kN has a grid of width N and height 77, and each is smaller than the one before. Then the
program waits for FILE.
"""

import ctypes
import os
import signal
import time
from ctypes import byref, c_size_t, c_void_p

from libcuda import await_last_argument, call, make, make_context

INPUT_IS_PTX = 1
NUMBERS = range(1, 5)


def kernel_text(number: int) -> str:
    stores = "".join(
        f"st.volatile.u32 [%at+{4 * i}], {number + 7777 * i};" for i in range(3000 - 100 * number)
    )
    return f".visible .entry k{number}() {{ .reg .u64 %at; mov.u64 %at, 0; {stores} ret; }}\n"


make_context()
text = ".version 7.0\n.target sm_75\n.address_size 64\n" + "".join(map(kernel_text, NUMBERS))
linker = c_void_p()
call("cuLinkCreate_v2", 0, None, None, byref(linker))
call("cuLinkAddData_v2", linker, INPUT_IS_PTX, text.encode(), len(text) + 1, None, 0, None, None)
cubin, size = c_void_p(), c_size_t()
call("cuLinkComplete", linker, byref(cubin), byref(size))
module = make("cuModuleLoadData", ctypes.string_at(cubin, size.value))

os.kill(os.getppid(), signal.SIGSTOP)
try:
    time.sleep(0.1)
    for number in NUMBERS:
        kernel = make("cuModuleGetFunction", module, f"k{number}".encode())
        call("cuLaunchKernel", kernel, number, 77, 1, 32, 1, 1, 0, None, None, None)
finally:
    os.kill(os.getppid(), signal.SIGCONT)
await_last_argument()
