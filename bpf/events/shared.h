#ifndef NVTAP_BPF_EVENTS_SHARED_H_
#define NVTAP_BPF_EVENTS_SHARED_H_

// What the kernel programs and their loader both see. This is C, and none of it is stored in files.

#include <linux/types.h>

enum {
  kEventIoctl = 1,
  kEventOpen,
  kEventClose,
  kEventMmap,
  kEventMunmap,
  kEventExit,
  kEventExec,
  // From here on, an EventHead and whatever the Extension that takes the kind has put behind it.
  kFirstExtensionEvent = 16,
};

enum {
  kPhaseEntry = 1,
  kPhaseExit,   // An EventHead alone; the entry has the rest.
  kPhaseWhole,  // Complete in itself. It ends the entry that `began_ns` names, if any.
};

// Copies of RecordFlag, Node, Role and BufferFlag; kernel_tracer.cc checks them.
enum {
  kEventNoEntry = 1 << 2,
  kEventInferred = 1 << 7,
  kEventFound = 1 << 8,
  kEventPathOnly = 1 << 9,
  kEventReplaced = 1 << 10,
  kEventStandIn = 1 << 11,
};
enum { kNodeControl = 1, kNodeGpu, kNodeUvm, kNodeUvmTools };
enum { kRoleText = 1, kRoleWrapper, kRoleArgs, kRoleParams, kRoleArgsPointee, kRoleParamsPointee };
enum {
  kCopyAtExit = 1,
  kCopyTruncated = 2,
  kCopyUnreadable = 4,
  kCopyWithheld = 8,
  // In a ring, the buffer lacks a run of bytes, which `gap_start` and `size - captured` locate.
  kCopyZeroFilled = 16,
};

// Ids are those of nvtap's PID namespace. Outside it they are the host's, with this bit.
#define NVTAP_HOST_ID 0x80000000U

enum {
  kMaxCopiedBytes = 127 * 1024,  // Per event, with the buffers' headers.
  kMaxPlanPointers = 8,
  kMaxSparseTail = 32,  // What follows the array of a SparsePlan.
  kMaxStructPlans = 512,
  kMaxDeviceAliases = 16,
  kMaxWantedProcesses = 8,
  kParamsPlaces = 1 << 14,
  kRequestsPerSpace = 256,
  kRequestSpaces = 3,  // As RequestSpace.
};

struct EventHead {
  __u64 time_ns;   // The kernel's monotonic clock.
  __u64 began_ns;  // Unless this is an entry: the entry's time, or 0 if there was none.
  __s64 ret;
  __u32 tid;
  __u16 flags;
  __u8 kind;
  __u8 phase;
  __u64 lost;  // So far, on all CPUs: a rise shows where events are missing.
};

struct EventDevice {
  __u16 node;  // 0: not a GPU device.
  __u16 minor;
};

struct EventTask {
  __u64 cgroup_id;
  __u64 comm[2];
  __u32 pid;
};

// Buffers in the format of trace/record.h follow an Event, or the EventHead of an exit.
struct Event {
  struct EventHead head;
  struct EventTask task;
  __u64 file_id;
  __s32 fd;
  struct EventDevice device;
  union {
    struct {
      __u64 argument;
      __u64 linked_file_id;
      __u32 request;
      __u32 site;
      __u64 flooded_calls;  // The process's, so far. Its exit event has this too.
    } ioctl;
    struct {
      __u64 address;
      __u64 length;
      __u64 offset;
      __u32 protection;
      __u32 flags;
    } map;
    __u64 open_flags;
  };
};

struct CopyHeader {
  __u8 role;
  __u8 flags;
  __u16 gap_start;
  __u32 pointer_offset;
  __u32 size;
  __u32 captured;
};

// A field of 1, 2, 4 or 8 bytes. Size 0: there is none.
struct PlanField {
  __u32 offset : 24;
  __u32 size : 8;
};

struct PlanPointer {
  struct PlanField pointer;
  struct PlanField count;
  struct PlanField selector;
  __u32 selected_by;
  __u32 element_size;  // Of all the elements, if there is no count.
  __u8 squared;
  __u8 at_entry;
  __u8 at_exit;
};

// What lies behind one struct.
struct StructPlan {
  struct PlanField descriptor;
  __u32 pointer_count;
  struct PlanPointer pointers[kMaxPlanPointers];
};

enum { kLinkNone, kLinkControl, kLinkClass };

struct ShapePlan {
  __u32 size;
  __u16 struct_plan;  // 0: nothing lies behind it.
  __u16 link;
  struct PlanField id;
  struct PlanField pointer;
  struct PlanField params_size;
  struct PlanField flags;
  __u32 serialized_flag;
};

// A large array within a struct, of which `count` elements are in use. Both fields lie behind it.
struct SparsePlan {
  struct PlanField count;
  struct PlanField descriptor;
  __u16 start;
  __u16 end;  // 0: there is none.
  __u16 element_size;
};

struct RequestPlan {
  struct ShapePlan shapes[2];
  struct SparsePlan sparse;  // In the first shape.
  __u8 unwanted;
};

// Serialised parameters hold in line what the struct would point to.
enum { kWithholdNever, kWithholdIfSerialized, kWithholdAlways };

// What is lost with a control.
enum { kWorthOrdinary, kWorthReadOnly, kWorthObjects };

// A control or class, under the key link << 32 | id. Most controls need none.
struct ParamsPlan {
  __u32 size;
  __u16 struct_plan;
  __u8 withhold;
  __u8 wanted;
  __u8 worth;
};

// A table of these places tells which keys may have a plan that bears on copying, so that most
// calls need no look-up.
static inline __u32 PlaceOfParams(__u64 key) {
  return (key * 0x9e3779b97f4a7c15 >> 40) % kParamsPlaces;
}

// The calls that one process has lost because its container took more than its share of a ring.
struct Flood {
  struct EventTask task;
  __u64 calls;
};

// The layout for which the programs have a short path.
struct PlainControl {
  __u64 handles;
  __u32 command;
  __u32 flags;
  __u64 params;
  __u32 params_size;
  __u32 status;
};

// The part of the settings that follows the loaded driver.
struct DriverPlan {
  __u32 uvm_major;      // 0: not loaded.
  __u32 plain_control;  // The request that takes a PlainControl and is always wanted, or 0.
  __u32 xfer_number;
  __u32 xfer_size;
  struct PlanField xfer_command;
  struct PlanField xfer_inner_size;
  struct PlanField xfer_pointer;
  __u8 trust_stated_size;  // The tables are those of another version.
  __u8 only_wanted_names;
};

struct DeviceAlias {
  __u32 device_number;  // major << 20 | minor
  struct EventDevice device;
};

// Fixed before loading, so that the verifier removes the code that is not needed.
struct Settings {
  __u64 cgroup_id;     // 0: any.
  __u32 cgroup_is_v1;  // It is in the freezer's hierarchy.
  __u32 only_listed_processes;
  __u32 snaplen;
  __u32 cpus_per_ring;
  __u32 wake_bytes;
  __u32 check_bytes;  // Between two looks at how full a ring is. 0: nothing is shed.
  __u32 counts_ioctls;
  __u32 can_cast;  // The kernel has bpf_rdonly_cast.
  __u32 stand_in_file_system;
  __u32 stand_in_uvm_major;
  __u32 own_pid;  // Never traced. 0 unless nvtap itself makes calls to the driver.
  __u32 alias_count;
  struct DeviceAlias aliases[kMaxDeviceAliases];

  // Filters, for ioctls only. A count of 0 lets everything pass.
  __u32 wanted_pid_count;
  __u32 wanted_pids[kMaxWantedProcesses];
  __u32 wanted_comm_count;
  __u64 wanted_comms[kMaxWantedProcesses][2];
  __u32 wanted_device_count;
  struct EventDevice wanted_devices[kMaxDeviceAliases];
};

// Each kind of program has one per CPU, because one may interrupt another.
enum { kWriterEntry, kWriterExit, kWriterOther, kWritersPerCpu };

struct WriterCounts {
  __u64 produced;
  __u64 bytes_since_wake;
  __u64 rest_of_cache_line[6];
};

// UVM_INITIALIZE and UVM_DEINITIALIZE have numbers far from the rest, and take the last two places.
// Returns kRequestsPerSpace for a number that has no place.
static inline __u32 UvmPlanIndex(__u32 number) {
  if (number == 0x30000001 || number == 0x30000002) return kRequestsPerSpace - (number & 3);
  return number < kRequestsPerSpace - 2 ? number : (__u32)kRequestsPerSpace;
}

#endif  // NVTAP_BPF_EVENTS_SHARED_H_
