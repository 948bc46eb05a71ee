#ifndef NVTAP_CAPTURE_OPTIONS_H_
#define NVTAP_CAPTURE_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace nvtap {

inline constexpr uint32_t kMinSnaplen = 64;  // Every outer struct that points to parameters fits.
inline constexpr uint32_t kMaxSnaplen = 120 * 1024;

struct CaptureOptions {
  // What to trace. With none of these, the whole node.
  std::vector<std::string> command;
  std::vector<uint32_t> pids;
  bool follows_descendants = false;  // Of `pids`, also those that run already.
  std::string cgroup;
  std::string container;    // In place of `cgroup`.
  uint32_t helper_pid = 0;  // A child of nvtap's that uses the driver, and is not traced.
  std::string host_root;    // Empty: "/".

  std::string driver;                // Empty: the one that is loaded.
  bool waits_for_driver = false;     // Start even if none is loaded.
  std::vector<std::string> devices;  // Each is PATH=NODE.
  std::string attach = "auto";       // Or the name of an AttachMethod.
  uint32_t snaplen = 64 * 1024;
  uint64_t duration_ns = 0;      // 0: no limit.
  bool outlasts_command = true;  // It goes on for as long as any process that the command started.
  uint32_t ring_count = 0;       // Both as in RingOptions.
  uint32_t ring_size = 0;
  bool sheds = true;          // When a ring fills up, the least useful calls are dropped first.
  std::string xids = "auto";  // Or "off", "tracepoint", or the path of a kernel log.
  bool uvm_events = false;
  bool call_sites = true;
  bool stacks = false;
  uint32_t uvm_queue = 1 << 17;  // Entries, for each UVM file.
  bool modules = true;
  std::string save_modules;  // A folder, or empty.
  std::string keep_digests;  // A folder for DigestStore, or empty.
  bool api = false;
  bool api_launches = false;
  bool queues = false;
  uint32_t queue_budget = 256 << 20;  // Bytes a second.
  bool clock_facts = false;
  bool signals_others = false;  // Keeps the privilege to do so.
  bool command_output_to_stderr = false;
  std::string command_user;                      // As for FindAccount. Empty: nvtap's own.
  std::function<void(const std::string&)> warn;  // Called on any one thread at a time.
  // Called while the end of the capture waits for work. May be empty.
  std::function<void(std::string_view stage, uint64_t done_bytes, uint64_t bytes)> progress;
  // Called on the capture's own thread. If it is set, SIGHUP does not end the capture.
  std::function<void()> on_hangup;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_OPTIONS_H_
