"""One stream waits for another, whose kernel is not loaded yet. It is killed once FILE exists.

usage: this FILE
"""

import os
import signal
from ctypes import c_size_t
from threading import Thread

from cubins import launch, make_cubin
from libcuda import await_last_argument, call, make, make_context

EQUAL = 1


def die() -> None:
    await_last_argument()
    os.kill(os.getpid(), signal.SIGTERM)


Thread(target=die, daemon=True).start()
make_context()
module = make("cuModuleLoadData", make_cubin({1: 1, 2: 1}))
flag = make("cuMemAllocHost_v2", c_size_t(4096))
waits, writes = (make("cuStreamCreate", 1) for _ in range(2))
launch(module, 1, waits)
call("cuStreamWaitValue32_v2", waits, flag, 5, EQUAL)
launch(module, 2, writes)
call("cuStreamWriteValue32_v2", writes, flag, 5, 0)
call("cuCtxSynchronize")
