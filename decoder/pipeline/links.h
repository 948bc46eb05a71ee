#ifndef NVTAP_DECODER_PIPELINE_LINKS_H_
#define NVTAP_DECODER_PIPELINE_LINKS_H_

#include <array>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "decoder/call/named_fields.h"
#include "decoder/pipeline/process_table.h"

namespace nvtap {

// Knows whose each file and client is, and joins two groups just before a record of one touches
// what is the other's. It looks at a few bytes of the ordinary call, and decodes only the rare one.
class Links {
 public:
  // `decoder` is the dispatcher's own.
  Links(const graph::Limits& limits, ProcessTable& table, CallDecoder& decoder)
      : limits_(limits), table_(table), decoder_(decoder) {}

  // Takes a call that has returned, other than a close. `abi` is that of an ioctl, or null.
  void Follow(const Record& record, const Abi* abi, ProcessEntry& caller);
  // Null if unknown.
  ProcessEntry* OwnerOfFile(const TraceEntry& trace, uint64_t file_id) const;
  void CloseFile(const TraceEntry& trace, uint64_t file_id);
  // Forgets the clients whose file is unknown, at the end of a process and as it retires.
  void EndProcess(ProcessEntry& process);

  // Each adds it if it is new, and otherwise joins `user` with its owner.
  void UseFile(ProcessEntry& user, uint64_t file_id) {
    if (file_id != RecentFile(user, file_id)) UseOtherFile(user, file_id);
  }
  void UseClient(ProcessEntry& user, uint32_t handle, uint64_t file_id);

 private:
  // The trace and the file's id; or kNoTrace and the serial of a process, for its unknown files.
  using FileKey = std::pair<uint32_t, uint64_t>;
  struct File {
    ProcessEntry* owner = nullptr;
    size_t clients = 0;
  };
  struct Client {
    ProcessEntry* owner = nullptr;
    FileKey file;
  };
  // Where the calls with one request word name their client, in one driver version. It is small,
  // so that one cache line tells all.
  struct Plan {
    static constexpr uint32_t kAbsent = UINT32_MAX;

    bool needs_decoding = true;
    uint32_t client_offset = kAbsent;
    uint32_t freed_offset = kAbsent;
    uint32_t id_offset = kAbsent;
    uint64_t id_bits = 0;                                  // One for each of these:
    const std::vector<uint32_t>* ids_to_decode = nullptr;  // controls or classes.
  };

  bool IsOrdinary(const Record& record, const Abi& abi, const IoctlBody& body,
                  ProcessEntry& caller);
  bool IsInCluster(uint32_t handle, ProcessEntry& caller);
  void UseOtherFile(ProcessEntry& user, uint64_t file_id);
  Plan MakePlan(const Record& record);
  void FollowDecoded(const Record& record, ProcessEntry& caller);
  bool HasRoom(const ProcessEntry& process) const;
  Client* FindClient(const ProcessEntry& user, uint32_t handle);
  void ForgetClient(uint32_t trace, uint32_t handle);
  void Forget(FileKey key, uint32_t trace);

  static uint64_t& RecentFile(ProcessEntry& user, uint64_t file_id) {
    return user.recent_files[file_id % user.recent_files.size()];
  }
  static uint64_t ClientKey(uint32_t trace, uint32_t handle) {
    return uint64_t{trace} << 32 | handle;
  }

  const graph::Limits& limits_;
  ProcessTable& table_;
  CallDecoder& decoder_;
  SlotCache slots_;
  std::map<std::pair<const Abi*, ParamsLink::Kind>, std::vector<uint32_t>> id_lists_;
  Memo<Plan> plans_;
  absl::flat_hash_map<FileKey, File> files_;
  absl::flat_hash_map<uint64_t, Client> clients_;
  absl::btree_set<std::pair<FileKey, uint32_t>> clients_by_file_;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_LINKS_H_
