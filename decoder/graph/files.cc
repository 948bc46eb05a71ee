#include "decoder/graph/files.h"

#include <algorithm>
#include <vector>

#include "base/prefetch.h"

namespace nvtap::graph {
namespace {

// The kernel maps whole pages, and none is smaller than this.
constexpr uint64_t kPageSize = 4096;

uint64_t WholePages(uint64_t size) {
  return size > UINT64_MAX - kPageSize ? size : RoundUp(size, kPageSize);
}

}  // namespace

void Files::Absorb(Files& other) {
  for (const auto& [key, file] : other.files_) {
    if (file->uvm != nullptr) file->uvm->MoveTo(shared_, objects_);
  }
  for (const auto& [process, table] : other.cpu_mappings_) table->MoveTo(shared_);
  files_.merge(other.files_);
  file_by_descriptor_.merge(other.file_by_descriptor_);
  cpu_mappings_.merge(other.cpu_mappings_);
  other.files_.clear();
  last_used_ = {};
}

File* Files::Find(FileKey key) const {
  files_.prefetch(key);
  const auto found = files_.find(key);
  return found == files_.end() ? nullptr : found->second.get();
}

File* Files::UseOther(Process& caller, const CallBody& call) {
  const FileKey key = KeyOf(call, caller);
  File* file = Find(key);
  if (file == nullptr && shared_.ledger.HasRoom(caller)) {
    // Not make_unique, which would build it twice.
    file = new File{.reservation = Reservation(caller),
                    .device = call.file_id != 0 ? call.device : Device(),
                    .gaps = shared_.ledger.gaps(caller)};
    files_.emplace(key, std::unique_ptr<File>(file));
  }
  last_used_ = {key, file};
  return file;
}

void Files::Open(Process& caller, const CallBody& call, bool found) {
  if (call.file_id == 0 || Find(KeyOf(call, caller)) != nullptr) return;
  File* file = Use(caller, call);
  if (file == nullptr) return;
  file->seen_opened = !found;
  file->descriptor = {&caller, call.fd};
  file_by_descriptor_[*file->descriptor] = call.file_id;
}

File* Files::FindLinked(const Process& caller, const IoctlBody& body, std::optional<uint64_t> fd) {
  if (body.linked_file_id != 0) return Find({body.linked_file_id, nullptr});
  if (!fd) return nullptr;
  const auto found = file_by_descriptor_.find(std::pair(&caller, static_cast<int32_t>(*fd)));
  return found == file_by_descriptor_.end() ? nullptr : Find({found->second, nullptr});
}

UvmSpace& Files::UvmOf(File& file) {
  if (file.uvm == nullptr) file.uvm = std::make_unique<UvmSpace>(shared_, objects_);
  return *file.uvm;
}

void Files::Close(FileKey key, Cause cause) {
  File* file = Find(key);
  if (file != nullptr) Prefetch<sizeof(File)>(file);
  objects_.Close(key, cause);
  if (file == nullptr) return;
  if (file->uvm != nullptr) file->uvm->Close(cause);
  for (auto& [index, exported] : file->exports) {
    shared_.Release(std::move(exported.object.memory), cause, exported.object.partial);
  }
  if (file->descriptor) {
    const auto found = file_by_descriptor_.find(*file->descriptor);
    if (found != file_by_descriptor_.end() && found->second == key.first) {
      file_by_descriptor_.erase(found);
    }
  }
  Process& owner = file->reservation.owner();
  last_used_ = {};
  files_.erase(key);
  shared_.ledger.Settle(owner);
}

MappingSpec Files::SpecOfMmap(Process& caller, const MapBody& body) {
  MappingSpec spec{.address = body.address, .size = WholePages(body.length)};
  File* file = Use(caller, body.call);
  if (file == nullptr || file->has_unreadable_calls) {
    spec.source.partial = true;
  } else if (body.call.device.node != Node::kUvm) {
    spec.source = file->armed != nullptr ? *file->armed : MappingSource{.partial = true};
  } else if (auto source = UvmOf(*file).SourceOfRange(spec.address, spec.size)) {
    spec.source = *std::move(source);
  } else {
    spec.managed = true;
    spec.source.partial =
        !file->seen_opened || file->gaps != shared_.ledger.gaps(file->reservation.owner());
  }
  return spec;
}

void Files::Mmap(Process& caller, const Record& record) {
  const auto body = record.body<MapBody>();
  MappingSpec spec = SpecOfMmap(caller, body);
  if (record.Has(kFound)) {
    spec = {.address = spec.address, .size = spec.size, .source = {.partial = true}, .found = true};
  }
  if (spec.source.partial && body.call.device.node == Node::kUvm) caller.MarkPartial();
  if (caller.exited) return;
  MappingTable& table = CpuMappingsOf(caller);
  // After a restart, the snapshot has said more about it.
  if (spec.found && table.Overlaps(0, spec.address, spec.size)) return;
  table.Map(caller, 0, std::move(spec));
}

// The table goes when the process exits, which is before the ledger can forget it.
MappingTable& Files::CpuMappingsOf(const Process& process) {
  std::unique_ptr<MappingTable>& table = cpu_mappings_[&process];
  if (table == nullptr) table = std::make_unique<MappingTable>(shared_, "cpu");
  return *table;
}

void Files::Munmap(Process& caller, const Record& record) {
  const auto body = record.body<MapBody>();
  const uint64_t size = WholePages(body.length);
  const Cause cause = record.Has(kReplaced) ? Cause::kReplaced : Cause::kCall;
  const auto found = cpu_mappings_.find(&caller);
  if (found != cpu_mappings_.end() && found->second->Unmap(0, body.address, size, cause)) return;
  // Mapped before the trace began, or by the process that this one forked from.
  shared_.reporter.Emit(OperationKind::kMemoryUnmap,
                        {.partial = true, .space = "cpu", .address = body.address, .size = size},
                        caller, cause);
}

void Files::UnmapAll(const Process& process, Cause cause) {
  const auto found = cpu_mappings_.find(&process);
  if (found == cpu_mappings_.end()) return;
  found->second->UnmapSpace(0, cause);
  cpu_mappings_.erase(found);
}

void Files::AddKeys(KeysByOwner& keys) const {
  for (const auto& [key, file] : files_) keys[&file->reservation.owner()].push_back(key);
}

void Files::Visit(const Process& process, std::vector<FileKey> keys,
                  const TreeVisitor& visitor) const {
  visitor({.what = "process", .owner = &process, .facts = {.partial = process.partial}});
  const FileKey unknown_file{0, &process};
  if (!files_.contains(unknown_file)) objects_.Visit(unknown_file, 1, visitor);
  std::sort(keys.begin(), keys.end());
  for (const FileKey& key : keys) {
    const File& file = *files_.at(key);
    const TreeVisitor in_file = [&](TreeNode&& node) {
      node.file_id = key.first;
      visitor(std::move(node));
    };
    in_file({.what = "file", .depth = 1, .owner = &process, .device = file.device});
    objects_.Visit(key, 2, in_file);
    if (file.uvm != nullptr) file.uvm->Visit(2, in_file);
    for (const auto& [index, exported] : file.exports) {
      const ObjectCopy& object = exported.object;
      Operation facts = object.memory != nullptr ? Describe(object.memory->spec) : Operation{};
      facts.partial = object.partial;
      facts.class_name = object.class_name;
      facts.client = object.client;
      facts.handle = object.handle;
      if (object.export_call) facts.calls.push_back(*object.export_call);
      in_file({.what = "export", .depth = 2, .owner = &process, .facts = facts});
    }
  }
  if (const auto found = cpu_mappings_.find(&process); found != cpu_mappings_.end()) {
    found->second->Visit(0, 1, visitor);
  }
}

}  // namespace nvtap::graph
