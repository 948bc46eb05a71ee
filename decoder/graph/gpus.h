#ifndef NVTAP_DECODER_GRAPH_GPUS_H_
#define NVTAP_DECODER_GRAPH_GPUS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/recycling.h"
#include "decoder/graph/operation.h"
#include "decoder/graph/usage.h"

namespace nvtap::graph {

inline constexpr size_t kMaxGpus = 256;

// A GPU's name, kept in line since most operations read one. Longer text than any such name is cut.
template <size_t kCapacity>
class InlineName {
 public:
  InlineName() = default;
  InlineName(std::string_view text)  // NOLINT(google-explicit-constructor)
      : size_(text.copy(letters_.data(), kCapacity)) {}

  std::string_view view() const { return {letters_.data(), size_}; }
  operator std::string_view() const { return view(); }  // NOLINT(google-explicit-constructor)
  bool empty() const { return size_ == 0; }
  bool operator==(std::string_view other) const { return view() == other; }
  bool operator==(const InlineName& other) const {
    return std::memcmp(this, &other, sizeof other) == 0;
  }
  auto operator<=>(const InlineName& other) const { return view() <=> other.view(); }

 private:
  std::array<char, kCapacity> letters_{};
  uint8_t size_ = 0;
};
using UuidName = InlineName<40>;
using PciName = InlineName<22>;

// One GPU as one process or cgroup knows it. The names are empty until a call reveals them.
struct Gpu {
  std::optional<uint32_t> instance;  // RM's device instance.
  std::optional<uint32_t> id;        // RM's gpuId.
  UuidName uuid;
  PciName pci;
  Usage usage;
};

inline GpuName NameOf(const Gpu* gpu) {
  return gpu == nullptr ? GpuName{} : GpuName{gpu->uuid, gpu->pci};
}

// As nvidia-smi writes it. Empty unless there are 16 bytes, and not all are 0.
UuidName NameOfUuid(Bytes uuid);
PciName NameOfPci(uint32_t domain, uint32_t bus, uint32_t slot, uint32_t function);

// What the driver has told one process about the GPUs. Each process has its own, since it can
// forge what nvtap reads from its memory, and numbers change when the driver is reloaded.
class GpuDirectory {
 public:
  // For a device object. One whose instance is unknown gets a GPU of its own. Null if full.
  Gpu* ForDevice(std::optional<uint32_t> instance);
  // Valid while `uuid` is, and until the directory next changes.
  GpuName NameOfUuid(const UuidName& uuid) const;

  void LearnPci(uint32_t id, const PciName& pci);
  void LearnUuid(uint32_t id, const UuidName& uuid);
  void LearnId(Gpu& gpu, uint32_t id);

  const RecyclingList<Gpu>& gpus() const { return gpus_; }

 private:
  friend class SnapshotReader;
  friend class SnapshotWriter;
  struct Card {
    uint32_t id = 0;
    UuidName uuid;
    PciName pci;
  };

  Card* FindOrAddCard(uint32_t id);
  void Spread(const Card& card);

  std::vector<Card> cards_;
  RecyclingList<Gpu> gpus_;
};

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_GPUS_H_
