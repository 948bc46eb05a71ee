#ifndef NVTAP_DECODER_QUEUE_BACKLOG_H_
#define NVTAP_DECODER_QUEUE_BACKLOG_H_

#include <deque>
#include <vector>

#include "decoder/queue/push_parser.h"

namespace nvtap::queue {

// The pushes of one channel that have been read, and wait for those of other channels.
class Backlog {
 public:
  struct Entry {
    ParsedPush push;
    uint64_t read_ns = 0;
    std::vector<Command> commands;
    std::vector<uint32_t> data;  // What the commands point to.
  };

  // `total_bytes` counts the memory of all backlogs.
  explicit Backlog(size_t& total_bytes) : total_bytes_(total_bytes) {}

  bool empty() const { return entries_.empty(); }
  const Entry& front() const { return entries_.front(); }
  void Add(const ParsedPush& push, std::span<const Command> commands, uint64_t now_ns);
  void Pop();

 private:
  size_t& total_bytes_;
  std::deque<Entry> entries_;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_BACKLOG_H_
