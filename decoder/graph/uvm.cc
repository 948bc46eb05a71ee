#include "decoder/graph/uvm.h"

#include <algorithm>
#include <iterator>

#include "base/range.h"

namespace nvtap::graph {
namespace {

constexpr std::string_view kActions[] = {"channel", "vaspace", "", "gpu"};

}  // namespace

UvmSpace::Key UvmSpace::KeyOf(const Registration& registration) {
  // Only what the call that undoes it names, in every version.
  if (registration.kind == RegistrationKind::kChannel) {
    return {RegistrationKind::kChannel,
            registration.client.value_or(0),
            registration.handle.value_or(0),
            {},
            {}};
  }
  const auto [low, high] = std::minmax(registration.gpu, registration.peer);
  return {registration.kind, 0, 0, low, high};
}

Operation UvmSpace::Describe(const Registered& registered) const {
  const Registration& registration = registered.registration;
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
  const Key key = KeyOf(registration);
  if (const auto stale = registered_.find(key); stale != registered_.end()) {
    ReportEnd(stale->second, Cause::kUnseen);
    registered_.erase(stale);
  }
  if (!shared_->ledger.HasRoom(caller)) return;
  Registered registered{Reservation(caller), registration,
                        objects_->Describe(registration.client, registration.handle).class_name,
                        shared_->reporter.sequence(), shared_->ledger.gaps(caller)};
  shared_->reporter.Emit(registration.kind == RegistrationKind::kPeer ? OperationKind::kPeerEnable
                                                                      : OperationKind::kUvmRegister,
                         Describe(registered), caller);
  registered_.emplace(key, std::move(registered));
}

void UvmSpace::Unregister(Process& caller, const Registration& registration) {
  EndWhatNeeds(registration);
  const auto found = registered_.find(KeyOf(registration));
  if (found != registered_.end()) {
    ReportEnd(found->second, Cause::kCall);
    registered_.erase(found);
    return;
  }
  ReportEnd({Reservation(caller), registration}, Cause::kCall);
}

void UvmSpace::ReportEnd(const Registered& registered, Cause cause) const {
  shared_->reporter.Emit(registered.registration.kind == RegistrationKind::kPeer
                             ? OperationKind::kPeerDisable
                             : OperationKind::kUvmUnregister,
                         Describe(registered), registered.reservation.owner(), cause);
}

// A VA space takes its channels and mappings along, and a GPU also its VA space and peers
// (nvidia-uvm/uvm_va_space.c).
void UvmSpace::EndWhatNeeds(const Registration& ending) {
  if ((ending.kind != RegistrationKind::kVaSpace && ending.kind != RegistrationKind::kGpu) ||
      ending.gpu.empty())
    return;
  for (auto next = registered_.begin(); next != registered_.end();) {
    const Registration& other = next->second.registration;
    if (other.kind >= ending.kind) break;
    if (other.gpu == ending.gpu || other.peer == ending.gpu) {
      ReportEnd(next->second, Cause::kCascade);
      next = registered_.erase(next);
    } else {
      ++next;
    }
  }
  Unmap(ending.gpu, 0, UINT64_MAX, Cause::kCascade);
}

void UvmSpace::AddRange(Process& caller, RangeKind kind, uint64_t address, uint64_t size) {
  // The driver refuses a range that overlaps another, so any such range has ended unseen.
  for (;;) {
    const auto after = ranges_.lower_bound(EndOf(address, std::max<uint64_t>(size, 1)));
    if (after == ranges_.begin()) break;
    const auto last = std::prev(after);
    if (last->first != address && EndOf(last->first, last->second.size) <= address) break;
    last->second.reservation.owner().MarkPartial();
    EndRange(last, Cause::kUnseen);
  }
  if (ranges_.contains(address) || !shared_->ledger.HasRoom(caller)) return;
  Range range{Reservation(caller), kind, size, shared_->reporter.sequence()};
  if (kind == RangeKind::kSemaphorePool) {
    range.pool = shared_->Allocate(caller, {MemoryKind::kSystem, size, address}, false);
  }
  ranges_.emplace(address, std::move(range));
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

std::optional<uint32_t> UvmSpace::SpaceOf(const UuidName& gpu) const {
  const auto found = std::find(gpus_.begin(), gpus_.end(), gpu);
  if (found == gpus_.end()) return std::nullopt;
  return found - gpus_.begin();
}

void UvmSpace::Map(Process& caller, const UuidName& gpu, MappingSpec spec, const Process* lender) {
  if (!SpaceOf(gpu) && gpus_.size() < kMaxGpus) gpus_.push_back(gpu);
  const std::optional<uint32_t> space = SpaceOf(gpu);
  if (!space) {
    caller.MarkPartial();
    return;
  }
  const auto after = ranges_.upper_bound(spec.address);
  if (after != ranges_.begin()) {
    const auto& [start, range] = *std::prev(after);
    if (spec.address < EndOf(start, range.size)) spec.source.earlier_call = range.sequence;
  }
  spec.source.partial |= !spec.source.earlier_call;
  spec.source.SetGpu(caller.gpus.NameOfUuid(gpu));
  mappings_.Map(caller, *space, std::move(spec), lender);
}

void UvmSpace::Unmap(const UuidName& gpu, uint64_t address, uint64_t size, Cause cause) {
  if (const std::optional<uint32_t> space = SpaceOf(gpu)) {
    mappings_.Unmap(*space, address, size, cause);
  }
}

void UvmSpace::Close(Cause cause) {
  while (!ranges_.empty()) EndRange(ranges_.begin(), cause);
  for (uint32_t space = 0; space < gpus_.size(); ++space) mappings_.UnmapSpace(space, cause);
  for (const auto& [key, registered] : registered_) ReportEnd(registered, cause);
  registered_.clear();
}

void UvmSpace::Visit(int depth, const TreeVisitor& visitor) const {
  for (auto next = registered_.rbegin(); next != registered_.rend(); ++next) {
    const Registered& registered = next->second;
    TreeNode node{
        .what = registered.registration.kind == RegistrationKind::kPeer ? "peers" : "registration",
        .depth = depth,
        .owner = &registered.reservation.owner(),
        .facts = Describe(registered)};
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
