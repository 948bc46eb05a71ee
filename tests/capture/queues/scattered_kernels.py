"""Loads a module whose kernels go to two places. usage: scattered_kernels.py FILE

k4 takes the place of k1, which leaves no room for k3. Then the program waits for FILE.
"""

import os
import time

from cubins import launch, make_cubin
from libcuda import await_last_argument, call, make, make_context

os.environ["CUDA_MODULE_LOADING"] = "EAGER"
make_context()
first, _ = (make("cuModuleLoadData", make_cubin(one)) for one in ({1: 2500}, {2: 1}))
launch(first, 1)
call("cuCtxSynchronize")
time.sleep(0.5)
call("cuModuleUnload", first)
last = make("cuModuleLoadData", make_cubin({3: 500, 4: 2500}))
time.sleep(0.5)
launch(last, 3)
launch(last, 4)
await_last_argument()
