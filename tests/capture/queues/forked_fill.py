"""Fills memory in a child that has inherited libcuda, then waits. usage: forked_fill.py FILE"""

import os
import sys
from ctypes import c_size_t

from libcuda import await_last_argument, call, make, make_context

WORDS = 1 << 20

if os.fork() != 0:
    sys.exit(os.wait()[1] != 0)
make_context()
call("cuMemsetD32_v2", make("cuMemAlloc_v2", c_size_t(4 * WORDS)), 7, c_size_t(WORDS))
await_last_argument()
