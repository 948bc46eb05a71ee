#include "decoder/graph/gpus.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "decoder/call/field_values.h"

namespace nvtap::graph {

UuidName NameOfUuid(Bytes uuid) {
  // Most processes name one GPU over and over.
  thread_local std::array<uint8_t, kUuidSize> last{};
  thread_local UuidName name;
  if (uuid.size() != kUuidSize) return {};
  if (std::memcmp(last.data(), uuid.data(), kUuidSize) == 0) return name;
  thread_local std::string text;
  std::ranges::copy(uuid, last.begin());
  text.clear();
  if (last != decltype(last){}) AppendUuid(text += "GPU-", uuid);
  return name = UuidName(text);
}

PciName NameOfPci(uint32_t domain, uint32_t bus, uint32_t slot, uint32_t function) {
  return {absl::StrFormat("%04x:%02x:%02x.%x", domain, bus, slot, function)};
}

Gpu* GpuDirectory::ForDevice(std::optional<uint32_t> instance) {
  for (Gpu& gpu : gpus_) {
    if (instance && gpu.instance == instance) return &gpu;
  }
  return gpus_.size() < kMaxGpus ? &gpus_.emplace_back(Gpu{.instance = instance}) : nullptr;
}

GpuName GpuDirectory::NameOfUuid(const UuidName& uuid) const {
  if (uuid.empty()) return {};
  for (const Gpu& gpu : gpus_) {
    if (gpu.uuid == uuid && !gpu.pci.empty()) return {uuid, gpu.pci};
  }
  for (const Card& card : cards_) {
    if (card.uuid == uuid) return {uuid, card.pci};
  }
  return {uuid, {}};
}

void GpuDirectory::LearnPci(uint32_t id, const PciName& pci) {
  if (Card* card = FindOrAddCard(id)) {
    card->pci = pci;
    Spread(*card);
  }
}

void GpuDirectory::LearnUuid(uint32_t id, const UuidName& uuid) {
  if (Card* card = FindOrAddCard(id)) {
    card->uuid = uuid;
    Spread(*card);
  }
}

void GpuDirectory::LearnId(Gpu& gpu, uint32_t id) {
  gpu.id = id;
  if (const Card* card = FindOrAddCard(id)) Spread(*card);
}

GpuDirectory::Card* GpuDirectory::FindOrAddCard(uint32_t id) {
  for (Card& card : cards_) {
    if (card.id == id) return &card;
  }
  return cards_.size() < kMaxGpus ? &cards_.emplace_back(Card{.id = id}) : nullptr;
}

void GpuDirectory::Spread(const Card& card) {
  for (Gpu& gpu : gpus_) {
    if (gpu.id != card.id) continue;
    if (!card.uuid.empty()) gpu.uuid = card.uuid;
    if (!card.pci.empty()) gpu.pci = card.pci;
  }
}

}  // namespace nvtap::graph
