"""Launches kernels into which the loader writes addresses. usage: relocated_kernels.py FILE

k1 and k2 differ in one constant. Then the program waits for FILE.
"""

from cubins import launch, link
from libcuda import await_last_argument, make, make_context

FUNCTION = """.visible .global .u32 total;
.visible .func (.param .u32 result) twice() { .reg .u32 %a;
  ld.volatile.u32 %a, [total]; add.u32 %a, %a, %a; st.param.u32 [result], %a; ret; }
"""
KERNEL = """.visible .entry kN() { .reg .u32 %a; .param .u32 result; call (result), twice, ();
  ld.param.u32 %a, [result]; xor.b32 %a, %a, 777N; st.volatile.u32 [total], %a; ret; }
"""
DECLARATIONS = ".extern .global .u32 total;\n.extern .func (.param .u32 result) twice();\n"

make_context()
cubin = link(FUNCTION, DECLARATIONS + KERNEL.replace("N", "1") + KERNEL.replace("N", "2"))
assert b".rela.text.k1" in cubin
module = make("cuModuleLoadData", cubin)
for number in 1, 2:
    launch(module, number)
await_last_argument()
