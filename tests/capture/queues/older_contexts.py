"""Launches in contexts that are older than the capture. usage: older_contexts.py JOIN FILE

It prints "ready" and waits for JOIN. Then it launches on GPUs 2, 0 and 1, in grids whose width is
one more than that number. Each has height 77. Then it waits for FILE.
"""

import sys

from libcuda import await_file, await_last_argument, call, make_context

contexts = {gpu: make_context(gpu) for gpu in (2, 0, 1)}
print("ready", flush=True)
await_file(sys.argv[1])

for gpu, (context, kernel) in contexts.items():
    call("cuCtxSetCurrent", context)
    call("cuLaunchKernel", kernel, gpu + 1, 77, 1, 32, 1, 1, 0, None, None, None)
    call("cuCtxSynchronize")
await_last_argument()
