#ifndef NVTAP_DECODER_GRAPH_UVM_H_
#define NVTAP_DECODER_GRAPH_UVM_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "decoder/graph/mappings.h"
#include "decoder/graph/objects.h"

namespace nvtap::graph {

// In the order in which they end when their GPU goes.
enum class RegistrationKind : uint8_t { kChannel, kVaSpace, kPeer, kGpu };

// Empty parts are unknown, or do not apply.
struct Registration {
  RegistrationKind kind{};
  UuidName gpu;
  UuidName peer;
  std::optional<uint32_t> client;
  std::optional<uint32_t> handle;

  // By what the call that undoes it names, in every version.
  bool operator<(const Registration& other) const;
};

// What one open nvidia-uvm file holds: a process's unified address space on its GPUs.
class UvmSpace {
 public:
  NVTAP_RECYCLED

  UvmSpace(Shared& shared, const RmObjects& objects)
      : shared_(&shared), objects_(&objects), mappings_(shared, "gpu") {}

  void MoveTo(Shared& shared, const RmObjects& objects) {
    shared_ = &shared;
    objects_ = &objects;
    mappings_.MoveTo(shared);
  }

  void Register(Process& caller, const Registration& registration);
  void Unregister(Process& caller, const Registration& registration);

  enum class RangeKind : uint8_t { kExternal, kSemaphorePool, kDeviceMemory };
  void AddRange(Process& caller, RangeKind kind, uint64_t address, uint64_t size);
  // Newer drivers are not told the size.
  void FreeRange(Process& caller, uint64_t address, std::optional<uint64_t> size);
  // What an mmap of exactly this range shows. Nothing if it makes managed memory instead.
  std::optional<MappingSource> SourceOfRange(uint64_t address, uint64_t size) const;

  void Map(Process& caller, const UuidName& gpu, MappingSpec&& spec, const Process* lender);
  void Unmap(const UuidName& gpu, uint64_t address, uint64_t size, Cause cause);

  void Close(Cause cause);
  void Visit(int depth, const TreeVisitor& visitor) const;

 private:
  friend class SnapshotReader;
  friend class SnapshotWriter;

  struct Registered {
    Reservation reservation;
    std::string_view class_name;
    uint64_t sequence = 0;
    std::optional<uint64_t> gaps;  // Nothing if the trace lacks the call that made it.
  };

  struct Range {
    Reservation reservation;
    RangeKind kind{};
    uint64_t size = 0;
    uint64_t sequence = 0;
    MemoryRef pool;
  };

  using Ranges = RecyclingMap<uint64_t, Range>;

  Operation Describe(const Registration& registration, const Registered& registered) const;
  void ReportEnd(const Registration& registration, const Registered& registered, Cause cause) const;
  void EndWhatNeeds(const Registration& ending);
  void EndRange(Ranges::iterator range, Cause cause);
  // The next free one if the GPU has none.
  uint32_t SpaceOf(const UuidName& gpu) const;

  Shared* shared_;
  const RmObjects* objects_;
  RecyclingMap<Registration, Registered> registered_;
  Ranges ranges_;
  RecyclingVector<UuidName> gpus_;  // The index is the GPU's address space in `mappings_`.
  MappingTable mappings_;
};

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_UVM_H_
