"""Loads code in the way of XLA. usage: runs_ptxas.py PTXAS FOLDER

PTXAS makes the first image. The second is as large but comes from nowhere, and the first is then
loaded again.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

cuda = ctypes.CDLL("libcuda.so.1")
handle = ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuCtxCreate_v2(ctypes.byref(handle), 0, 0) == 0

output = Path(sys.argv[2]) / "tempfile"
subprocess.run([sys.argv[1], output], check=True)
compiled = output.read_bytes()
output.unlink()
for image in (compiled, compiled.replace(b"scale", b"other"), compiled):
    assert cuda.cuModuleLoadData(ctypes.byref(handle), image) == 0
