#include "decoder/graph/memory.h"

namespace nvtap::graph {

Operation Describe(const MemorySpec& spec) {
  return {.memory_kind = MemoryKindName(spec.kind),
          .address = spec.address,
          .size = spec.size,
          .gpu = NameOf(spec.gpu),
          .class_name = spec.class_name,
          .client = spec.client,
          .handle = spec.handle};
}

MemoryRef MakeMemory(Process& owner, const MemorySpec& spec) {
  auto memory = MakeRecycled<Memory>(Memory{Reservation(owner), spec, Charge(owner, spec.gpu)});
  memory->charge.AddMemory(spec.kind, spec.size);
  return memory;
}

MemoryRef Shared::Allocate(Process& owner, const MemorySpec& spec, bool partial) const {
  MemoryRef memory = MakeMemory(owner, spec);
  Operation operation = Describe(spec);
  operation.partial = partial;
  reporter.Emit(OperationKind::kMemoryAlloc, std::move(operation), owner);
  return memory;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the reference ends here.
void Shared::Release(MemoryRef memory, Cause cause, bool partial) const {
  if (memory.use_count() != 1) return;
  Process& owner = memory->reservation.owner();
  if (memory->escaped) {
    memory->charge.Doubt(memory->spec.kind);
    owner.escaped_kinds |= 1U << static_cast<int>(memory->spec.kind);
  }
  memory->charge.RemoveMemory(memory->spec.kind, memory->spec.size);
  Operation operation = Describe(memory->spec);
  operation.partial = partial || memory->escaped;
  reporter.Emit(OperationKind::kMemoryFree, std::move(operation), owner, cause);
}

}  // namespace nvtap::graph
