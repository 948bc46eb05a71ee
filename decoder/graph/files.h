#ifndef NVTAP_DECODER_GRAPH_FILES_H_
#define NVTAP_DECODER_GRAPH_FILES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "decoder/graph/mappings.h"
#include "decoder/graph/objects.h"
#include "decoder/graph/uvm.h"

namespace nvtap::graph {

struct File {
  NVTAP_RECYCLED

  struct Export {
    Reservation reservation;
    ObjectCopy object;
  };

  Reservation reservation;  // Of its first user.
  Device device;
  bool seen_opened = false;
  bool has_unreadable_calls = false;
  uint64_t gaps = 0;
  std::unique_ptr<MappingSource> armed;  // What an mmap of this file will show. May be null.
  RecyclingMap<uint32_t, Export> exports;
  std::unique_ptr<UvmSpace> uvm;
  std::optional<std::pair<const Process*, int32_t>> descriptor;  // That its open returned.
};

// The open GPU files, and what processes have mapped of them.
class Files {
 public:
  Files(Shared& shared, RmObjects& objects) : shared_(shared), objects_(objects) {}

  static FileKey KeyOf(const CallBody& call, const Process& caller) {
    return {call.file_id, call.file_id == 0 ? &caller : nullptr};
  }

  // `other` is left empty.
  void Absorb(Files& other);

  // Null if unknown.
  File* Find(FileKey key) const;
  void Open(Process& caller, const CallBody& call, bool found);
  // The file of a call, added if it is new. Null if there is no room.
  File* Use(Process& caller, const CallBody& call) {
    const bool is_last = last_used_.second != nullptr && last_used_.first == KeyOf(call, caller);
    return is_last ? last_used_.second : UseOther(caller, call);
  }
  const File* last_used() const { return last_used_.second; }
  // The file behind a descriptor in a payload. Null if unknown.
  File* FindLinked(const Process& caller, const IoctlBody& body, std::optional<uint64_t> fd);
  UvmSpace& UvmOf(File& file);
  void Close(FileKey key, Cause cause);

  void Mmap(Process& caller, const Record& record);
  void Munmap(Process& caller, const Record& record);
  void UnmapAll(const Process& process, Cause cause);

  using KeysByOwner = absl::flat_hash_map<const Process*, std::vector<FileKey>>;
  void AddKeys(KeysByOwner& keys) const;
  // The process's files, which are `keys`, in the order of their ids, and then its mappings.
  void Visit(const Process& process, std::vector<FileKey> keys, const TreeVisitor& visitor) const;

 private:
  friend class SnapshotReader;
  friend class SnapshotWriter;

  File* UseOther(Process& caller, const CallBody& call);
  MappingTable& CpuMappingsOf(const Process& process);
  MappingSpec SpecOfMmap(Process& caller, const MapBody& body);

  Shared& shared_;
  RmObjects& objects_;
  std::pair<FileKey, File*> last_used_;  // Calls come in runs on one file.
  RecyclingHashMap<FileKey, std::unique_ptr<File>> files_;
  // For imported logs, whose calls lack linked_file_id.
  RecyclingHashMap<std::pair<const Process*, int32_t>, uint64_t> file_by_descriptor_;
  RecyclingHashMap<const Process*, std::unique_ptr<MappingTable>> cpu_mappings_;
};

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_FILES_H_
