"""Launches kernels that the loader changes. usage: patched_kernels.py MODEL FILE

Each kN has a grid of width N. The last is k9, and then the program waits for FILE.
"""

import sys

from cubins import launch, link
from libcuda import await_last_argument, make, make_context

FENCES = {1: "membar.gl;", 2: "membar.sys;", 3: "fence.sc.sys;", 9: ""}
TENSOR_MEMORY = """.shared .align 4 .u32 slot; .reg .u32 %columns;
  tcgen05.alloc.cta_group::G.sync.aligned.shared::cta.b32 [slot], 32;
  ld.shared.u32 %columns, [slot];
  tcgen05.dealloc.cta_group::G.sync.aligned.b32 %columns, 32;"""


def kernel(number: int, body: str, attributes: str = "") -> str:
    return f""".visible .entry k{number}() {attributes} {{ .reg .u64 %at; mov.u64 %at, 0;
      st.volatile.u32 [%at], {number}; {body} st.volatile.u32 [%at+4], 0; ret; }}\n"""


make_context()
if sys.argv[1] == "b200":
    alone = kernel(5, TENSOR_MEMORY.replace("G", "1"))
    in_pairs = kernel(4, TENSOR_MEMORY.replace("G", "2"), ".reqnctapercluster 2")
    module = make("cuModuleLoadData", link(alone + in_pairs, version="8.6", target="sm_100a"))
    for number in 4, 5:
        launch(module, number)
module = make("cuModuleLoadData", link("".join(kernel(*each) for each in FENCES.items())))
for number in FENCES:
    launch(module, number)
await_last_argument()
