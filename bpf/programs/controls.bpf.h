#ifndef NVTAP_BPF_PROGRAMS_CONTROLS_BPF_H_
#define NVTAP_BPF_PROGRAMS_CONTROLS_BPF_H_

// A short path for the commonest ioctl: a control whose parameters are small and point nowhere.

#include "bpf/programs/payload.bpf.h"

struct CopiedControl {
  struct CopyHeader args_header;
  struct PlainControl args;
  struct CopyHeader params_header;
  __u64 params[];
};

// A struct that has to be read takes the place of the stack, where CopyIoctl would find it again.
static __always_inline const struct PlainControl* FindControl(struct Scratch* scratch,
                                                              __u64 address) {
  enum { kSize = sizeof(struct PlainControl) };
  if (scratch->stack_size != 0) return (const void*)FindOnStack(scratch, address, kSize);
  if (bpf_probe_read_user(scratch->stack, kSize, (void*)address) != 0) return NULL;
  scratch->stack_start = address;
  scratch->stack_size = kSize;
  return (const void*)scratch->stack;
}

// Gives the same buffers as CopyIoctl. Returns false, having added none, for any other call.
static __always_inline bool CopyPlainControl(struct Scratch* scratch, const struct Thread* thread,
                                             __u32 request, __u64 address) {
  if (request != driver.plain_control || request == 0 || thread->device.node >= kNodeUvm ||
      settings.snaplen < kPageSize) {
    return false;
  }
  const struct PlainControl* args = FindControl(scratch, address);
  if (!args) return false;
  const __u64 key = (__u64)kLinkControl << 32 | args->command;
  const __u64 size = args->params_size;
  if (has_params_plan[AtMost(PlaceOfParams(key), kParamsPlaces - 1)] || size == 0 ||
      size > kPageSize || args->params == 0) {
    return false;
  }
  struct CopiedControl* out = (void*)scratch->data;
  const __u64* params = FindOnStack(scratch, args->params, size);
  if (params) {
    scratch->last_captured = size;
    CopyWords(out->params, params, &scratch->last_captured);
    scratch->params_on_stack = true;
  } else if (bpf_probe_read_user(out->params, AtMost(size, kPageSize), (void*)args->params) != 0) {
    return false;
  }
  *(__u64*)((__u8*)out->params + AtMost(size, kPageSize)) = 0;
  out->args_header =
      (struct CopyHeader){kRoleArgs, scratch->at_exit, 0, 0, sizeof *args, sizeof *args};
  out->args = *args;
  out->params_header = (struct CopyHeader){kRoleParams, scratch->at_exit, 0, 0, size, size};
  scratch->params_key = key;
  scratch->used = sizeof *out + ((size + 7) & ~7U);
  return true;
}

// Returns whether the filter wants the call.
static __always_inline bool CopyPayload(struct Scratch* scratch, struct Thread* thread,
                                        __u32 request, __u64 address) {
  return LIKELY(CopyPlainControl(scratch, thread, request, address)) ||
         CopyIoctl(scratch, thread, request, address);
}

#endif  // NVTAP_BPF_PROGRAMS_CONTROLS_BPF_H_
