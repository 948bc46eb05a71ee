"""Works on after its first thread has ended. usage: first_thread_ends.py stay|end JOIN_FILE FILE

It prints "ready", waits for JOIN_FILE, launches 70 kernels with a grid of height 77, and waits for
FILE. With "stay" the first thread only sleeps.
"""

import ctypes
import os
import sys
import threading
import time
from pathlib import Path

from libcuda import await_file, await_last_argument, call, make_context

ENDS = sys.argv[1] == "end"


def work() -> None:
    while ENDS and "zombie" not in Path("/proc/self/status").read_text():
        time.sleep(0.01)
    _, kernel = make_context()
    print("ready", flush=True)
    await_file(sys.argv[2])
    for _ in range(70):
        call("cuLaunchKernel", kernel, 1, 77, 1, 32, 1, 1, 0, None, None, None)
    await_last_argument()
    os._exit(0)


threading.Thread(target=work).start()
if ENDS:
    ctypes.CDLL(None).pthread_exit(None)
