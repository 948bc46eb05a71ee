#include "decoder/graph/mappings.h"

#include <algorithm>
#include <iterator>

#include "base/prefetch.h"
#include "base/range.h"

namespace nvtap::graph {
namespace {

void Narrow(MappingSpec& spec, uint64_t begin, uint64_t end) {
  if (spec.source.offset) *spec.source.offset += begin - spec.address;
  spec.address = begin;
  spec.size = end - begin;
}

}  // namespace

Operation Describe(const MappingSource& source, std::string_view space) {
  return {.partial = source.partial,
          .memory_kind = source.memory_kind,
          .space = space,
          .offset = source.offset,
          .gpu = {source.gpu_uuid, source.gpu_pci},
          .class_name = source.class_name,
          .client = source.client,
          .handle = source.handle};
}

Operation MappingTable::Describe(const Mapping& mapping) const {
  const MappingSpec& spec = mapping.spec;
  Operation operation = graph::Describe(spec.source, spec.managed ? "" : space_);
  if (spec.managed) operation.memory_kind = MemoryKindName(MemoryKind::kManaged);
  operation.address = spec.address;
  operation.size = spec.size;
  operation.partial |= mapping.gaps != shared_->ledger.gaps(mapping.reservation.owner());
  return operation;
}

void MappingTable::Map(Process& owner, uint32_t space_id, MappingSpec&& spec,
                       const Process* lender) {
  spec.size = EndOf(spec.address, spec.size) - spec.address;
  if (spec.size == 0) return;
  Unmap(space_id, spec.address, spec.size, Cause::kReplaced);
  if (!shared_->ledger.HasRoom(owner)) {
    if (spec.held != nullptr) spec.held->escaped = true;
    return;
  }
  spec.source.partial |= shared_->reporter.doubtful();
  const Mapping& mapping =
      Insert(space_id, {Reservation(owner), std::move(spec), shared_->reporter.sequence(),
                        shared_->ledger.gaps(owner)});
  const bool managed = mapping.spec.managed;
  if (managed) Charge(owner, nullptr).AddMemory(MemoryKind::kManaged, mapping.spec.size);
  if (!mapping.spec.found) {
    Operation operation = Describe(mapping);
    if (const auto& call = mapping.spec.source.earlier_call) operation.calls.push_back(*call);
    NameOther(lender, operation);
    shared_->reporter.Emit(managed ? OperationKind::kMemoryAlloc : OperationKind::kMemoryMap,
                           std::move(operation), owner);
  }
}

const MappingTable::Mapping& MappingTable::Insert(uint32_t space_id, Mapping&& mapping) {
  const Key key{space_id, mapping.spec.address};
  const std::optional<uint32_t> handle = mapping.spec.source.handle;
  if (handle && index_ == kByHandleToo) by_handle_.emplace(*handle, key);
  const uint64_t end = mapping.spec.address + mapping.spec.size;
  const auto place =
      mappings_.try_emplace(key, Extent{end, std::make_unique<Mapping>(std::move(mapping))});
  return *place.first->second.mapping;
}

bool MappingTable::Unmap(uint32_t space_id, uint64_t address, uint64_t size, Cause cause) {
  const uint64_t end = EndOf(address, size);
  bool any = false;
  while (address < end) {
    auto next = mappings_.lower_bound(Key{space_id, address});
    if (next != mappings_.begin()) {
      const auto& [key, before] = *std::prev(next);
      if (key.first == space_id && before.end > address) --next;
    }
    if (next == mappings_.end() || next->first >= Key{space_id, end}) break;

    const std::unique_ptr<Mapping> taken = std::move(next->second.mapping);
    Mapping& mapping = *taken;
    Prefetch<sizeof mapping>(&mapping);
    if (const auto& handle = mapping.spec.source.handle; handle && index_ == kByHandleToo) {
      by_handle_.erase({*handle, next->first});
    }
    next = mappings_.erase(next);
    // Programs undo their mappings in order, long after the cache has let go of them.
    if (next != mappings_.end()) Prefetch<sizeof mapping>(next->second.mapping.get());
    if (next != mappings_.begin()) Prefetch<sizeof mapping>(std::prev(next)->second.mapping.get());
    const uint64_t mapping_begin = mapping.spec.address;
    const uint64_t mapping_end = mapping_begin + mapping.spec.size;
    if (mapping_begin < address) KeepPart(space_id, mapping, mapping_begin, address);
    // Only a hole in the middle makes one more entry.
    if (mapping_end > end &&
        (mapping_begin >= address || shared_->ledger.HasRoom(mapping.reservation.owner()))) {
      KeepPart(space_id, mapping, end, mapping_end);
    }
    Narrow(mapping.spec, std::max(mapping_begin, address), std::min(mapping_end, end));
    ReportEnd(std::move(mapping), cause);
    address = mapping_end;
    any = true;
  }
  return any;
}

void MappingTable::KeepPart(uint32_t space_id, const Mapping& whole, uint64_t begin, uint64_t end) {
  Mapping part{Reservation(whole.reservation.owner()), whole.spec, whole.sequence, whole.gaps};
  Narrow(part.spec, begin, end);
  Insert(space_id, std::move(part));
}

void MappingTable::ReportEnd(Mapping&& mapping, Cause cause) {
  Process& owner = mapping.reservation.owner();
  const bool managed = mapping.spec.managed;
  if (managed) Charge(owner, nullptr).RemoveMemory(MemoryKind::kManaged, mapping.spec.size);
  Operation operation = Describe(mapping);
  const bool partial = operation.partial;
  shared_->reporter.Emit(managed ? OperationKind::kMemoryFree : OperationKind::kMemoryUnmap,
                         std::move(operation), owner, cause);
  shared_->Release(std::move(mapping.spec.held), CauseForDependants(cause), partial);
}

bool MappingTable::UnmapStartingAt(uint32_t space_id, uint64_t address, Cause cause) {
  const auto found = mappings_.find(Key{space_id, address});
  return found != mappings_.end() && Unmap(space_id, address, found->second.end - address, cause);
}

void MappingTable::UnmapHandle(uint32_t handle, Cause cause) {
  for (;;) {
    const auto next = by_handle_.lower_bound({handle, Key{}});
    if (next == by_handle_.end() || next->first != handle) return;
    UnmapStartingAt(next->second.first, next->second.second, cause);
  }
}

bool MappingTable::Overlaps(uint32_t space_id, uint64_t address, uint64_t size) const {
  const auto after = mappings_.lower_bound(Key{space_id, EndOf(address, size)});
  if (after == mappings_.begin()) return false;
  const auto& [key, last] = *std::prev(after);
  return key.first == space_id && last.end > address;
}

void MappingTable::Visit(uint32_t space_id, int depth, const TreeVisitor& visitor) const {
  for (auto next = mappings_.lower_bound(Key{space_id, 0});
       next != mappings_.end() && next->first.first == space_id; ++next) {
    const Mapping& mapping = *next->second.mapping;
    TreeNode node{.what = mapping.spec.managed ? "memory" : "mapping",
                  .depth = depth,
                  .owner = &mapping.reservation.owner(),
                  .facts = Describe(mapping)};
    node.facts.calls.push_back(mapping.sequence);
    visitor(std::move(node));
  }
}

}  // namespace nvtap::graph
