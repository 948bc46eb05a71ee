#ifndef NVTAP_DECODER_GRAPH_MAPPINGS_H_
#define NVTAP_DECODER_GRAPH_MAPPINGS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "decoder/graph/memory.h"

namespace nvtap::graph {

// What a range of addresses shows. Empty parts are unknown.
struct MappingSource {
  NVTAP_RECYCLED

  std::string_view memory_kind;
  std::string_view class_name;
  std::optional<uint32_t> client;
  std::optional<uint32_t> handle;
  std::optional<uint64_t> offset;
  UuidName gpu_uuid;
  PciName gpu_pci;
  std::optional<uint64_t> earlier_call;  // The one that prepared the mapping.
  bool partial = false;

  void SetGpu(GpuName gpu) {
    gpu_uuid = gpu.uuid;
    gpu_pci = gpu.pci;
  }
};

struct MappingSpec {
  uint64_t address = 0;
  uint64_t size = 0;
  MappingSource source;
  MemoryRef held;        // Set if the mapping keeps the memory alive.
  bool managed = false;  // The range is itself an allocation of managed memory.
  bool found = false;    // It was there before the trace began, so its making is no operation.
};

Operation Describe(const MappingSource& source, std::string_view space);

// Ranges that do not overlap, in any number of address spaces, each known by a number. Cutting
// part of a range reports that part and keeps the rest.
class MappingTable {
 public:
  NVTAP_RECYCLED

  enum Index : uint8_t { kByAddress, kByHandleToo };

  // `space` is "cpu" or "gpu".
  MappingTable(Shared& shared, std::string_view space, Index index = kByAddress)
      : shared_(&shared), space_(space), index_(index) {}

  void MoveTo(Shared& shared) { shared_ = &shared; }
  bool empty() const { return mappings_.empty(); }

  // Replaces whatever it overlaps. `lender` is the process whose memory it is, if that is another.
  void Map(Process& owner, uint32_t space_id, MappingSpec&& spec, const Process* lender = nullptr);
  // All three return whether anything was mapped there.
  bool Unmap(uint32_t space_id, uint64_t address, uint64_t size, Cause cause);
  bool UnmapStartingAt(uint32_t space_id, uint64_t address, Cause cause);
  bool UnmapSpace(uint32_t space_id, Cause cause) { return Unmap(space_id, 0, UINT64_MAX, cause); }
  // Only for a kByHandleToo table, whose sources all belong to one client.
  void UnmapHandle(uint32_t handle, Cause cause);

  bool Overlaps(uint32_t space_id, uint64_t address, uint64_t size) const;
  void Visit(uint32_t space_id, int depth, const TreeVisitor& visitor) const;

 private:
  friend class SnapshotReader;
  friend class SnapshotWriter;
  using Key = std::pair<uint32_t, uint64_t>;  // The space and the address.

  struct Mapping {
    NVTAP_RECYCLED

    Reservation reservation;
    MappingSpec spec;
    uint64_t sequence = 0;
    uint64_t gaps = 0;
  };

  // So that a search reads no mapping.
  struct Extent {
    uint64_t end = 0;
    std::unique_ptr<Mapping> mapping;
  };

  Operation Describe(const Mapping& mapping) const;
  const Mapping& Insert(uint32_t space_id, Mapping&& mapping);
  void KeepPart(uint32_t space_id, const Mapping& whole, uint64_t begin, uint64_t end);
  void ReportEnd(Mapping&& mapping, Cause cause);

  Shared* shared_;
  std::string_view space_;
  Index index_;
  RecyclingTree<Key, Extent> mappings_;
  RecyclingSet<std::pair<uint32_t, Key>> by_handle_;
};

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_MAPPINGS_H_
