#ifndef NVTAP_CAPTURE_QUEUES_CONFINED_READER_H_
#define NVTAP_CAPTURE_QUEUES_CONFINED_READER_H_

#include <sys/types.h>

#include <vector>

#include "base/file.h"
#include "decoder/queue/reader.h"
#include "host/proc/processes.h"
#include "host/sandbox/dialog.h"

namespace nvtap {

// Runs the reader of one process's queues in a sandbox, and fetches the memory that it asks for.
//
// Memory is read with process_vm_readv alone. /proc/PID/mem and ptrace reach the driver's own
// access function, which crashes the kernel on drivers from 595.44.02 until 595.71.05. For one
// thread.
class ConfinedReader {
 public:
  // The offset leads from the steady clock to that of the polls.
  ConfinedReader(pid_t pid, uint64_t clock_offset_ns);

  absl::Status Start();
  // Nothing else is ever read.
  void SetRegions(std::vector<queue::Span> regions);
  // Reads what the reader watches, and returns whether it has changed.
  bool Peek();
  // Goes by what Peek read. The news is valid until the next call.
  absl::StatusOr<const queue::Reader::News*> Poll(const queue::Reader::Poll& poll);

  uint64_t NowNs() const;
  uint64_t bytes_read() const { return bytes_read_; }
  // The errno of the latest read that the kernel refused, or 0.
  int error() const { return error_; }

 private:
  bool Fetch(queue::Window window, uint8_t* target);

  MemoryReader memory_;
  const uint64_t clock_offset_ns_;
  Dialog dialog_;
  std::vector<queue::Span> regions_;
  bool has_new_regions_ = false;
  std::vector<uint8_t> watched_, previous_watched_;
  queue::Reader::News news_;
  uint64_t bytes_read_ = 0;
  int error_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_CONFINED_READER_H_
