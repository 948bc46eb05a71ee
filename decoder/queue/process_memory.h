#ifndef NVTAP_DECODER_QUEUE_PROCESS_MEMORY_H_
#define NVTAP_DECODER_QUEUE_PROCESS_MEMORY_H_

#include <cstdint>

#include "decoder/queue/push_parser.h"

namespace nvtap::queue {

struct Span {
  uint64_t address = 0;
  uint64_t size = 0;

  uint64_t end() const { return address + size; }
  bool Holds(const Span& part) const {
    return part.address - address < size && part.size <= size - (part.address - address);
  }
  bool Overlaps(const Span& other) const { return address < other.end() && other.address < end(); }
  bool operator==(const Span&) const = default;
};

// What one read takes.
struct Window {
  uint64_t size() const { return span.size + guard.size; }

  Span span;
  Span guard;
};

// The system memory that a process has mapped from the driver. The process writes it meanwhile.
class ProcessMemory {
 public:
  static constexpr uint64_t kMaxRead = 8 << 20;
  static constexpr uint64_t kMaxGuard = 64;
  static constexpr uint64_t kChunk = 16 << 10;

  // Reads the span a chunk at a time, the last chunk first, and then the guard. Gives the span's
  // words and then the guard's, valid until the next read, or none if any is missing.
  virtual Words ReadWindow(Window window) = 0;
  Words Read(Span span) { return ReadWindow({span}); }
  // When the latest read ended, if that is known.
  virtual uint64_t read_ns() const { return 0; }

 protected:
  ~ProcessMemory() = default;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_PROCESS_MEMORY_H_
