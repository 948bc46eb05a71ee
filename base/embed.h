#ifndef NVTAP_BASE_EMBED_H_
#define NVTAP_BASE_EMBED_H_

#include <string_view>

// Puts a file into the program. The assembler looks for `path` in the folders given with -Wa,-I.
#define EMBED(name, path)                                                                \
  asm(".pushsection .rodata\nnvtap_" #name "_begin:\n.incbin \"" path "\"\nnvtap_" #name \
      "_end:\n.popsection");                                                             \
  extern "C" const char nvtap_##name##_begin[], nvtap_##name##_end[]
#define CONTENTS(name) std::string_view(nvtap_##name##_begin, nvtap_##name##_end)

#endif  // NVTAP_BASE_EMBED_H_
