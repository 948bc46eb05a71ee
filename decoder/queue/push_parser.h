#ifndef NVTAP_DECODER_QUEUE_PUSH_PARSER_H_
#define NVTAP_DECODER_QUEUE_PUSH_PARSER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"

namespace nvtap::queue {

using Words = std::span<const uint32_t>;

// What some methods tell the GPU to do. After each kind comes what it holds besides `address`.
struct Command {
  enum class Kind : uint8_t {
    kWrite,      // `amount` bytes of `data`. `source`: the size of the whole, in its first part.
    kCopy,       // `amount` bytes from `source`.
    kSubmit,     // A QMD: `amount` bytes of `data`, or none if it is in memory already.
    kDecrement,  // A QMD's count of what it depends on.
    kRelease,    // `amount`: the payload. `op` and `is_wide`.
    kAcquire,    // The same.
    kInvalidateCode,  // No address.
  };
  enum class Op : uint8_t { kSet, kSetWithTime, kAdd, kEqual, kAtLeast, kAnd, kNor };

  Bytes bytes() const { return {reinterpret_cast<const uint8_t*>(data), amount}; }
  // For an acquire. Like libcuda's numbers, the comparison wraps around.
  bool IsMetBy(uint64_t value) const;

  Kind kind{};
  Op op{};
  bool is_wide = false;  // The semaphore has 64 bits.
  uint64_t address = 0;
  uint64_t amount = 0;
  uint64_t source = 0;
  const uint32_t* data = nullptr;  // The tenant's own, within the words that were parsed.
};

struct ParsedPush {
  enum class End : uint8_t { kReleased, kOutOfWords, kInvalid };

  size_t words = 0;  // How many were taken.
  uint32_t number = 0;
  End end{};
  bool launches = false;
  bool on_copy_engine = false;
};

// Appends the commands in `words`, which are untrusted. libcuda ends each push by releasing its
// channel's semaphore with the push's number, so parsing stops there. With 0 it never does.
ParsedPush ParsePush(Words words, uint64_t semaphore, std::vector<Command>& commands);

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_PUSH_PARSER_H_
