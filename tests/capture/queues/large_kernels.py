"""Uploads large kernels while its parent is stopped. usage: large_kernels.py FILE

Each of k1 to k4 is smaller than the one before. Then the program waits for FILE.
"""

from cubins import launch, make_cubin, parent_stopped
from libcuda import await_last_argument, make, make_context

NUMBERS = range(1, 5)

make_context()
module = make("cuModuleLoadData", make_cubin({number: 3000 - 100 * number for number in NUMBERS}))
with parent_stopped():
    for number in NUMBERS:
        launch(module, number)
await_last_argument()
