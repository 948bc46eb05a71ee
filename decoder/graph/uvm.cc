#include "decoder/graph/uvm.h"

#include <algorithm>
#include <iterator>

#include "base/range.h"

namespace nvtap::graph {
namespace {

constexpr std::string_view kActions[] = {"channel", "vaspace", "", "gpu"};

}  // namespace

bool Registration::operator<(const Registration& other) const {
  if (kind != other.kind) return kind < other.kind;
  if (kind != RegistrationKind::kChannel) {
    return std::minmax(gpu, peer) < std::minmax(other.gpu, other.peer);
  }
  return std::pair(client.value_or(0), handle.value_or(0)) <
         std::pair(other.client.value_or(0), other.handle.value_or(0));
}

Operation UvmSpace::Describe(const Registration& registration, const Registered& registered) const {
  const GpuDirectory& gpus = registered.reservation.owner().gpus;
  return {.partial = registered.gaps != shared_->ledger.gaps(registered.reservation.owner()),
          .action = kActions[static_cast<size_t>(registration.kind)],
          .gpu = gpus.NameOfUuid(registration.gpu),
          .peer = gpus.NameOfUuid(registration.peer),
          .class_name = registered.class_name,
          .client = registration.client,
          .handle = registration.handle};
}

void UvmSpace::Register(Process& caller, const Registration& registration) {
  if (const auto stale = registered_.find(registration); stale != registered_.end()) {
    ReportEnd(stale->first, stale->second, Cause::kUnseen);
    registered_.erase(stale);
  }
  if (!shared_->ledger.HasRoom(caller)) return;
  const Object* object = objects_->Find(registration.client, registration.handle);
  Registered registered{Reservation(caller), object != nullptr ? object->class_name : "",
                        shared_->reporter.sequence(), shared_->ledger.gaps(caller)};
  shared_->reporter.Emit(registration.kind == RegistrationKind::kPeer ? OperationKind::kPeerEnable
                                                                      : OperationKind::kUvmRegister,
                         Describe(registration, registered), caller);
  registered_.emplace(registration, std::move(registered));
}

void UvmSpace::Unregister(Process& caller, const Registration& registration) {
  EndWhatNeeds(registration);
  const auto found = registered_.find(registration);
  if (found == registered_.end())
    return ReportEnd(registration, {Reservation(caller)}, Cause::kCall);
  ReportEnd(found->first, found->second, Cause::kCall);
  registered_.erase(found);
}

void UvmSpace::ReportEnd(const Registration& registration, const Registered& registered,
                         Cause cause) const {
  shared_->reporter.Emit(registration.kind == RegistrationKind::kPeer
                             ? OperationKind::kPeerDisable
                             : OperationKind::kUvmUnregister,
                         Describe(registration, registered), registered.reservation.owner(), cause);
}

// A VA space takes its channels and mappings along, and a GPU also its VA space and peers
// (nvidia-uvm/uvm_va_space.c).
void UvmSpace::EndWhatNeeds(const Registration& ending) {
  if ((ending.kind != RegistrationKind::kVaSpace && ending.kind != RegistrationKind::kGpu) ||
      ending.gpu.empty())
    return;
  for (auto next = registered_.begin(); next != registered_.end();) {
    const Registration& other = next->first;
    if (other.kind >= ending.kind) break;
    if (other.gpu == ending.gpu || other.peer == ending.gpu) {
      ReportEnd(other, next->second, Cause::kCascade);
      next = registered_.erase(next);
    } else {
      ++next;
    }
  }
  Unmap(ending.gpu, 0, UINT64_MAX, Cause::kCascade);
}

void UvmSpace::AddRange(Process& caller, RangeKind kind, uint64_t address, uint64_t size) {
  // The driver refuses a range that overlaps another, so any such range has ended unseen.
  const auto after = ranges_.lower_bound(EndOf(address, std::max<uint64_t>(size, 1)));
  while (after != ranges_.begin()) {
    const auto last = std::prev(after);
    if (last->first != address && EndOf(last->first, last->second.size) <= address) break;
    last->second.reservation.owner().MarkPartial();
    EndRange(last, Cause::kUnseen);
  }
  // At the last address, a range has no end after its start.
  if ((after != ranges_.end() && after->first == address) || !shared_->ledger.HasRoom(caller))
    return;
  Range range{Reservation(caller), kind, size, shared_->reporter.sequence()};
  if (kind == RangeKind::kSemaphorePool) {
    range.pool = shared_->Allocate(caller, {MemoryKind::kSystem, size, address}, false);
  }
  ranges_.emplace_hint(after, address, std::move(range));
}

void UvmSpace::FreeRange(Process& caller, uint64_t address, std::optional<uint64_t> size) {
  if (const auto found = ranges_.find(address); found != ranges_.end()) {
    EndRange(found, Cause::kCall);
    return;
  }
  caller.MarkPartial();
  for (uint32_t space = 0; space < gpus_.size(); ++space) {
    if (size) {
      mappings_.Unmap(space, address, *size, Cause::kCall);
    } else {
      mappings_.UnmapStartingAt(space, address, Cause::kCall);
    }
  }
}

void UvmSpace::EndRange(Ranges::iterator range, Cause cause) {
  for (uint32_t space = 0; space < gpus_.size(); ++space) {
    mappings_.Unmap(space, range->first, range->second.size, cause);
  }
  shared_->Release(std::move(range->second.pool), cause, false);
  ranges_.erase(range);
}

std::optional<MappingSource> UvmSpace::SourceOfRange(uint64_t address, uint64_t size) const {
  const auto found = ranges_.find(address);
  if (found == ranges_.end() || found->second.size != size ||
      found->second.kind == RangeKind::kExternal) {
    return std::nullopt;
  }
  MappingSource source{.earlier_call = found->second.sequence};
  if (found->second.pool != nullptr) {
    source.memory_kind = MemoryKindName(found->second.pool->spec.kind);
    source.offset = 0;
  }
  return source;
}

uint32_t UvmSpace::SpaceOf(const UuidName& gpu) const {
  return std::ranges::find(gpus_, gpu) - gpus_.begin();
}

void UvmSpace::Map(Process& caller, const UuidName& gpu, MappingSpec&& spec,
                   const Process* lender) {
  const uint32_t space = SpaceOf(gpu);
  if (space == kMaxGpus) return caller.MarkPartial();
  if (space == gpus_.size()) gpus_.push_back(gpu);
  const auto after = ranges_.upper_bound(spec.address);
  if (after != ranges_.begin()) {
    const auto& [start, range] = *std::prev(after);
    if (spec.address < EndOf(start, range.size)) spec.source.earlier_call = range.sequence;
  }
  spec.source.partial |= !spec.source.earlier_call;
  spec.source.SetGpu(caller.gpus.NameOfUuid(gpu));
  mappings_.Map(caller, space, std::move(spec), lender);
}

void UvmSpace::Unmap(const UuidName& gpu, uint64_t address, uint64_t size, Cause cause) {
  mappings_.Unmap(SpaceOf(gpu), address, size, cause);
}

void UvmSpace::Close(Cause cause) {
  while (!ranges_.empty()) EndRange(ranges_.begin(), cause);
  for (uint32_t space = 0; space < gpus_.size(); ++space) mappings_.UnmapSpace(space, cause);
  for (const auto& [what, registered] : registered_) ReportEnd(what, registered, cause);
  registered_.clear();
}

void UvmSpace::Visit(int depth, const TreeVisitor& visitor) const {
  for (auto next = registered_.rbegin(); next != registered_.rend(); ++next) {
    const auto& [registration, registered] = *next;
    TreeNode node{.what = registration.kind == RegistrationKind::kPeer ? "peers" : "registration",
                  .depth = depth,
                  .owner = &registered.reservation.owner(),
                  .facts = Describe(registration, registered)};
    node.facts.calls.push_back(registered.sequence);
    visitor(std::move(node));
  }
  for (const auto& [address, range] : ranges_) {
    if (range.pool == nullptr) continue;
    TreeNode node{.what = "memory",
                  .depth = depth,
                  .owner = &range.reservation.owner(),
                  .facts = graph::Describe(range.pool->spec)};
    node.facts.calls.push_back(range.sequence);
    visitor(std::move(node));
  }
  for (uint32_t space = 0; space < gpus_.size(); ++space) mappings_.Visit(space, depth, visitor);
}

}  // namespace nvtap::graph
