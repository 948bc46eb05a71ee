#ifndef NVTAP_CAPTURE_EXTENSION_H_
#define NVTAP_CAPTURE_EXTENSION_H_

#include <memory>
#include <string>
#include <vector>

#include "bpf/loader/kernel_tracer.h"
#include "capture/event_records.h"
#include "capture/options.h"

namespace nvtap {

// Everything here outlives the extension.
struct ExtensionContext {
  KernelTracer& tracer;
  EventRecords& records;
  const Catalog& catalog;
  const std::string& driver_version;  // Follows the loaded driver. Empty: unknown.
  // For Finish: pauses for a moment, and says whether the user still wants to wait.
  std::function<bool()> wait_on;
};

// A source of records besides the syscalls. Every method runs on the thread that reads the rings
// and only that thread may write records, so slow work belongs in a WorkerPool. Its results are
// written in Tick, or through EventRecords::InOrder if later records need them.
class Extension {
 public:
  virtual ~Extension() = default;

  // Before the kernel programs are loaded.
  virtual void Configure(tracer_bpf& /*programs*/) {}
  // Once the syscall hooks are attached, and before the command runs. If it fails, or another
  // extension's does, only the destructor follows.
  virtual absl::Status Start(const ExtensionContext& context) = 0;
  // Every event but ioctls and short exits, before the record that it leads to.
  virtual void Take(const EventHead& /*head*/, Bytes /*event*/) {}
  // A syscall is about to be reported as in flight.
  virtual void TakeWait(const Event& /*entry*/) {}
  // About every 20 ms, when all events up to `now_ns` have been taken.
  virtual void Tick(uint64_t /*now_ns*/) {}
  // Whether it expects news that comes through no ring, and so cannot wake the reader. Otherwise a
  // quiet capture ticks seldom.
  virtual bool wants_tick() const { return false; }
  // The capture is ending: produce no more events. Those in the rings still come.
  virtual void Detach() {}
  // Writes whatever is left, after a bounded wait.
  virtual void Finish(uint64_t /*now_ns*/) {}
};

using Extensions = std::vector<std::unique_ptr<Extension>>;

// Those that the options ask for.
absl::StatusOr<Extensions> MakeExtensions(const CaptureOptions& options);
// What such a capture watches, as in "calls,xids", so that a reader can tell silence from
// blindness.
std::string SourceNames(const CaptureOptions& options);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_EXTENSION_H_
