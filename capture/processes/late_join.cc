#include "capture/processes/late_join.h"

#include <sys/syscall.h>

#include <map>

#include "base/worker_pool.h"
#include "host/proc/processes.h"
#include "host/proc/timeout.h"
#include "ioctl-defs/capture_plan.h"

namespace nvtap {
namespace {

constexpr std::chrono::milliseconds kTimeout(250);
constexpr size_t kMaxJoinThreads = 64;

// A thread that hangs in the driver may hold its process's address space, and whoever looks into
// that then hangs too. So another thread looks, and is left behind if it takes too long.
class AddressSpace {
 public:
  explicit AddressSpace(uint32_t pid) : pid_(pid) {}

  std::string Read(uint64_t address, size_t size) {
    return Try([pid = pid_, address, size] { return ReadProcessMemory(pid, address, size); });
  }

  void ReportMappings(UniqueFd search) {
    Try([search = std::move(search)] {
      char nothing = 0;
      while (read(search.get(), &nothing, 1) < 0 && errno == EAGAIN) {
      }
      return std::string();
    });
  }

 private:
  template <typename Work>
  std::string Try(Work work) {
    if (stuck_) return "";
    std::optional<std::string> result = WithTimeout(kTimeout, std::move(work));
    stuck_ = !result;
    return std::move(result).value_or("");
  }

  uint32_t pid_;
  bool stuck_ = false;
};

// Copies a blocked call's outer struct and parameters, which say what it is.
class BlockedPayload {
 public:
  BlockedPayload(AddressSpace& memory, uint32_t snaplen) : memory_(memory), snaplen_(snaplen) {
    builder_.Start({}, {});
  }

  Bytes Copy(const Abi& abi, const Event& event) {
    const Device device{Node{event.device.node}, event.device.minor};
    const auto& call = event.ioctl;
    const Request* request =
        abi.FindRequest(device.node, device.is_uvm() ? call.request : EscapeNumber(call.request));
    uint64_t address = call.argument;
    uint32_t size = device.is_uvm() ? 0 : EscapeSize(call.request);
    if (device.is_uvm() && request != nullptr && !request->shapes.empty()) {
      size = request->shapes[0].layout->size;
    }
    const ArgsShape* shape = request != nullptr ? request->ShapeOfSize(size) : nullptr;
    if (shape != nullptr && request->name == "NV_ESC_IOCTL_XFER_CMD") {
      const std::string wrapper = Add(Role::kWrapper, address, size);
      const auto field = [&](const char* name) { return Read(shape->layout->Bind(name), wrapper); };
      request = abi.FindRequest(device.node, field("cmd"));
      address = field("ptr");
      size = field("size");
      shape = request != nullptr ? request->ShapeOfSize(size) : nullptr;
    }
    const std::string args = Add(Role::kArgs, address, size);
    if (shape != nullptr) AddParams(abi, shape->params, args);
    return builder_.Finish().buffers();
  }

 private:
  static uint64_t Read(const Slot& slot, const std::string& bytes) {
    return slot.Read(AsBytes(bytes)).value_or(0);
  }

  void AddParams(const Abi& abi, const ParamsLink& link, const std::string& args) {
    const uint64_t address = Read(link.pointer, args);
    uint32_t size = Read(link.size, args);
    if (address == 0) return;
    const Control* control =
        link.kind == ParamsLink::Kind::kControl ? abi.FindControl(Read(link.id, args)) : nullptr;
    if ((Read(link.flags, args) & link.serialized_flag) != 0 ||
        (control != nullptr && control->params != nullptr &&
         PlanCapture(*control->params).holds_secret)) {
      builder_.AddBuffer({.role = Role::kParams, .flags = kWithheld, .size = size}, {});
      return;
    }
    const Class* item =
        link.kind == ParamsLink::Kind::kClass ? abi.FindClass(Read(link.id, args)) : nullptr;
    if (item != nullptr) size = item->params != nullptr ? item->params->size : 0;
    Add(Role::kParams, address, size);
  }

  std::string Add(Role role, uint64_t address, uint32_t size) {
    if (size == 0) return "";
    const uint32_t wanted = std::min(size, snaplen_);
    std::string bytes = memory_.Read(address, wanted);
    const uint8_t flags =
        (wanted < size ? kTruncated : 0) | (bytes.size() < wanted ? kUnreadable : 0);
    builder_.AddBuffer({.role = role, .flags = flags, .size = size}, AsBytes(bytes));
    return bytes;
  }

  AddressSpace& memory_;
  const uint32_t snaplen_;
  RecordBuilder builder_;
};

struct JoinedProcess {
  AddressSpace memory;
  std::vector<std::pair<Event, std::string>> blocked_calls;  // With their buffers.
};

// Completes `event`, and returns its buffers. Nothing unless the path is a GPU device's.
std::optional<std::string> DescribeOpen(AddressSpace& memory, uint64_t path_address, uint64_t flags,
                                        Event& event) {
  constexpr size_t kMaxPathSize = 64;
  const std::string path(UpToNul(memory.Read(path_address, kMaxPathSize)));
  if (!ParseDevice(path)) return std::nullopt;
  event = {.head = event.head, .task = event.task, .fd = -1};
  event.head.flags = (event.head.flags & kEventStandIn) | kEventPathOnly;
  event.head.kind = kEventOpen;
  event.open_flags = flags;
  RecordBuilder builder;
  builder.Start({}, {});
  builder.AddText(path);
  return std::string(AsText(builder.Finish().buffers()));
}

// A process opens the control device first, which seldom blocks, so `files` has one at least.
JoinedProcess LookInto(uint32_t pid, const std::map<int32_t, Event>& files, uint64_t seen_ns,
                       const Abi& abi, uint32_t snaplen) {
  JoinedProcess process{AddressSpace(pid)};
  for (const BlockedSyscall& call : FindBlockedSyscalls(pid)) {
    const auto [first, second, third] = call.arguments;
    const auto file = files.find(static_cast<int32_t>(first));
    Event event = files.begin()->second;
    std::optional<std::string> buffers;
    if (call.number == SYS_ioctl && file != files.end()) {
      event = file->second;
      event.head.kind = kEventIoctl;
      event.ioctl = {.argument = third, .request = static_cast<uint32_t>(second)};
      buffers = AsText(BlockedPayload(process.memory, snaplen).Copy(abi, event));
    } else if (call.number == SYS_openat) {
      buffers = DescribeOpen(process.memory, second, third, event);
    }
    if (!buffers) continue;
    event.head.time_ns = seen_ns;
    event.head.tid = call.tid;
    event.head.flags |= kEventNoEntry;
    char comm[16];
    SetText(comm, call.comm);
    std::memcpy(event.task.comm, comm, sizeof comm);
    process.blocked_calls.emplace_back(event, *std::move(buffers));
  }
  return process;
}

}  // namespace

absl::Status JoinRunningProcesses(KernelTracer& tracer, const Abi& abi, uint32_t snaplen,
                                  Sequencer& sequencer) {
  ASSIGN_OR_RETURN(const std::vector<Event> files, tracer.FindOpenFiles());
  std::map<uint32_t, std::map<int32_t, Event>> files_by_process;
  for (const Event& file : files) files_by_process[file.task.pid][file.fd] = file;

  // All at once, since a hung driver holds many processes, and the rings are filling meanwhile.
  WorkerPool pool(kMaxJoinThreads, 1);
  std::map<uint32_t, std::future<JoinedProcess>> looks;
  for (const auto& entry : files_by_process) {
    // The time comes first, so that no call that a thread is seen in has ended by then.
    looks[entry.first] = pool.Submit(entry.first, [&] {
      return LookInto(entry.first, entry.second, tracer.NowNs(), abi, snaplen);
    });
  }
  for (const auto& [pid, look] : looks) look.wait();
  for (auto& [pid, look] : looks) {
    JoinedProcess process = look.get();
    for (const auto& [event, buffers] : process.blocked_calls) {
      sequencer.AddBlockedCall(event, AsBytes(buffers));
    }
    if (!tracer.searches_one_process()) continue;
    ASSIGN_OR_RETURN(UniqueFd search, tracer.OpenMappingSearch(pid));
    process.memory.ReportMappings(std::move(search));
  }
  if (!tracer.searches_one_process() && !files.empty()) {
    ASSIGN_OR_RETURN(UniqueFd search, tracer.OpenMappingSearch(0));
    AddressSpace(0).ReportMappings(std::move(search));
  }
  return absl::OkStatus();
}

}  // namespace nvtap
