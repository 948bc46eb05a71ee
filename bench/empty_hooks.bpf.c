// Two floors: the raw syscall hooks doing nothing, and doing only what any capture of the storm
// must.

#include "bpf/programs/registers.bpf.h"

char program_license[] SEC("license") = "Dual MIT/GPL";

SEC("tp_btf/sys_enter")
int empty_enter(void* unused) { return 0; }

SEC("tp_btf/sys_exit")
int empty_exit(void* unused) { return 0; }

struct Copy {
  __u64 time_ns;
  __u64 args[4];
  __u8 params[128];
};

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 64 << 20);
} copies SEC(".maps");

// It knows no file, thread or caller, and takes the storm's sizes for granted.
static __always_inline int CopyControl(const struct pt_regs* regs) {
  enum : __u32 { kControlRequest = 0xc020462a };
  if ((__u32)SyscallArgument64(regs, 1) != kControlRequest) return 0;
  struct Copy copy;
  copy.time_ns = bpf_ktime_get_ns();
  bpf_probe_read_user(copy.args, sizeof copy.args, (void*)SyscallArgument64(regs, 2));
  bpf_probe_read_user(copy.params, sizeof copy.params, (void*)copy.args[2]);
  bpf_ringbuf_output(&copies, &copy, sizeof copy, BPF_RB_NO_WAKEUP);
  return 0;
}

SEC("tp_btf/sys_enter")
int copy_enter(__u64* arguments) { return CopyControl((void*)arguments[0]); }

SEC("tp_btf/sys_exit")
int copy_exit(__u64* arguments) { return CopyControl((void*)arguments[0]); }
