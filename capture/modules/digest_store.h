#ifndef NVTAP_CAPTURE_MODULES_DIGEST_STORE_H_
#define NVTAP_CAPTURE_MODULES_DIGEST_STORE_H_

#include <mutex>
#include <optional>
#include <string>
#include <variant>

#include "base/bounded_map.h"
#include "capture/parser_answers.h"

namespace nvtap {

// Keeps what the parsers found in unchanging files for the next run of nvtap, until the machine
// restarts: device numbers mean nothing beyond that. An entry that is missing or damaged only costs
// the work again. For any thread; it may block.
class DigestStore {
 public:
  static constexpr size_t kMaxBytes = 256 << 20;

  // With an empty `folder`, nothing is kept. Its parent must be private and exist by the first use.
  explicit DigestStore(std::string folder, size_t max_bytes = kMaxBytes);

  bool keeps() const { return !folder_.empty(); }
  template <typename Answer>
  std::optional<Answer> Find(std::string_view key) {
    absl::StatusOr<Answer> answer = DecodeAnswer<Answer>(Read(key));
    return answer.ok() ? std::optional(*std::move(answer)) : std::nullopt;
  }
  // The cgroup that has stored the most makes the room.
  template <typename Answer>
  void Keep(std::string_view key, Answer answer, uint64_t cgroup_id) {
    if (keeps()) Write(key, EncodeAnswer(std::move(answer)), cgroup_id);
  }

 private:
  void FindEarlierFiles();
  std::string PathOf(std::string_view key) const;
  absl::StatusOr<std::string> Read(std::string_view key);
  void Write(std::string_view key, std::string_view answer, uint64_t cgroup_id);

  const std::string folder_;
  const std::string prefix_;  // Of the paths that this boot has written.
  std::once_flag has_listed_;
  std::mutex mutex_;
  BoundedMap<std::string, std::monostate> files_;  // By path.
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_MODULES_DIGEST_STORE_H_
