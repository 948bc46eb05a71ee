#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "decoder/graph/snapshot/fields.h"
#include "decoder/graph/snapshot/snapshot.h"
#include "trace/snapshot.h"

namespace nvtap::graph {

// Whatever a fact names has been written before it.
class SnapshotWriter {
 public:
  SnapshotWriter(const TraceState& state, const SnapshotOptions& options, RecordSink& sink)
      : state_(state), header_(options.header), restart_(options.restart), sink_(sink) {}

  // The order depends on nothing but the records, not even on which groups share a graph.
  void Write() {
    Start(kSnapshotKind);
    Field("version", kSnapshotVersion);
    // A new trace has had only its start record.
    Field("sequence", restart_ != nullptr ? 1 : state_.sequence);
    Field("contexts_made", state_.totals.contexts_made);
    if (restart_ != nullptr) {
      Field("gap_ns", restart_->gap_ns);
    } else if (state_.gaps.count != 0) {
      Field("loss_ns", state_.gaps.end_ns == UINT64_MAX ? header_.time_ns : state_.gaps.end_ns);
    }
    Send();

    entries_ = 0;
    for (const Process* process : state_.processes) {
      if (process->holds_anything()) WriteProcess(*process);
    }
    WriteFiles();
    WriteClients();
    for (const Process* process : state_.processes) {
      const auto& tables = process->group->graph->files_.cpu_mappings_;
      const auto found = tables.find(process);
      if (found != tables.end()) WriteMappings(*found->second, "cpu", 0);
    }
    Start("snapshot.end");
    Field("entries", entries_);
    Send();
  }

  // For fields.h. What is unknown, empty or false is left out.
  void Field(std::string_view name, uint64_t value) { fact_.Number(name, value); }
  void Field(std::string_view name, uint32_t value) { fact_.Number(name, value); }
  void Field(std::string_view name, bool value) {
    if (value) fact_.Bool(name, true);
  }
  void Field(std::string_view name, std::string_view value) {
    if (!value.empty()) fact_.Text(name, value);
  }
  template <typename T>
  void Field(std::string_view name, const std::optional<T>& value) {
    if (value) Field(name, *value);
  }
  template <typename Enum, size_t kCount>
  void Kind(Enum kind, const KindName<Enum> (&names)[kCount]) {
    const auto* const found = std::ranges::find(names, kind, &KindName<Enum>::first);
    Field("kind", (found != std::end(names) ? found : names)->second);
  }
  // The numbers of one trace mean nothing in the next.
  void Call(std::string_view name, std::optional<uint64_t> sequence) {
    if (restart_ == nullptr) Field(name, sequence);
  }
  void Partial(bool partial) { Field("partial", partial || restart_ != nullptr); }

 private:
  void Start(std::string_view kind, const Process* owner = nullptr) {
    fact_.Restart(kind);
    owner_ = owner;
    if (owner == nullptr) return;
    Field("process", processes_.try_emplace(owner, processes_.size() + 1).first->second);
  }

  void Send() {
    RecordHeader header{
        .type = RecordType::kFact, .trace_id = header_.trace_id, .time_ns = header_.time_ns};
    std::ranges::copy(header_.driver, header.driver);
    if (owner_ != nullptr) {
      if (owner_->host_pid) header.flags |= kHostPid;
      if (owner_->stand_in) header.flags |= kStandIn;
      header.cgroup_id = owner_->cgroup_id.value_or(0);
      header.pid = header.tid = owner_->pid.value_or(0);
      SetText(header.comm, owner_->comm());
    }
    builder_.Start(header, {});
    fact_.AddTo(builder_);
    sink_.Write(builder_.Finish());
    ++entries_;
  }

  uint64_t GapsOf(const Process& owner) const { return state_.gaps.count + owner.own_gaps; }

  void Stale(std::optional<uint64_t> gaps, const Reservation& reservation) {
    Field("stale", gaps != GapsOf(reservation.owner()) || restart_ != nullptr);
  }

  void FileId(uint64_t id) {
    if (restart_ != nullptr) {
      const auto found = restart_->file_ids.find(id);
      id = found != restart_->file_ids.end() ? found->second : 0;
    }
    Field("file_id", id);
  }

  void GpuIndex(std::string_view name, const Process& owner, const Gpu* gpu) {
    uint64_t index = 0;
    for (const Gpu& known : owner.gpus.gpus()) {
      if (&known == gpu) return Field(name, index);
      ++index;
    }
  }

  void WriteProcess(const Process& process) {
    Start("snapshot.process", &process);
    Field("exited", process.exited);
    Field("over_limit", process.over_limit);
    Field("loads", process.loads);
    if (process.escaped_kinds != 0) Field("escaped_kinds", uint32_t{process.escaped_kinds});
    Partial(process.partial);
    Field("start_ns", process.identity->start_ns);
    Send();
    for (const auto& card : process.gpus.cards_) {
      Start("snapshot.card", &process);
      GpuFields(*this, card);
      Send();
    }
    for (const Gpu& gpu : process.gpus.gpus()) {
      Start("snapshot.gpu", &process);
      Field("instance", gpu.instance);
      GpuFields(*this, gpu);
      Send();
    }
  }

  // Writes it at its first use, and returns its number.
  std::optional<uint64_t> Declare(const MemoryRef& memory) {
    if (memory == nullptr) return std::nullopt;
    const auto [place, is_new] = memories_.try_emplace(memory.get(), memories_.size() + 1);
    if (is_new) {
      const Process& owner = memory->reservation.owner();
      Start("snapshot.memory", &owner);
      Field("memory", place->second);
      MemoryFields(*this, memory->spec);
      GpuIndex("gpu", owner, memory->spec.gpu);
      Field("escaped", memory->escaped);
      Send();
    }
    return place->second;
  }

  void WriteFiles() {
    std::vector<std::tuple<uint64_t, uint64_t, const File*>> files;
    for (const ObjectGraph* graph : state_.graphs) {
      for (const auto& [key, file] : graph->files_.files_) {
        files.emplace_back(key.first, file->reservation.owner().first_call, file.get());
      }
    }
    std::ranges::sort(files);
    for (const auto& [id, owner, file] : files) WriteFile(id, *file);
  }

  void WriteClients() {
    std::vector<std::tuple<uint64_t, uint64_t, uint32_t, Client*>> clients;
    for (const ObjectGraph* graph : state_.graphs) {
      for (const auto& [handle, client] : graph->objects_.clients_) {
        clients.emplace_back(client->file.first, client->owner.first_call, handle, client.get());
      }
    }
    std::ranges::sort(clients);
    for (const auto& [file, owner, handle, client] : clients) WriteClient(*client);
  }

  void WriteFile(uint64_t id, const File& file) {
    const Process& owner = file.reservation.owner();
    Start("snapshot.file", &owner);
    FileId(id);
    Field("node", static_cast<uint32_t>(file.device.node));
    Field("minor", uint32_t{file.device.minor});
    if (file.descriptor) Field("fd", static_cast<uint32_t>(file.descriptor->second));
    Field("seen_opened", file.seen_opened);
    Field("unreadable_calls", file.has_unreadable_calls);
    Stale(file.gaps, file.reservation);
    Field("armed", file.armed != nullptr);
    if (file.armed != nullptr) SourceFields(*this, *file.armed);
    Send();
    for (const auto& [index, exported] : file.exports) {
      const std::optional<uint64_t> memory = Declare(exported.object.memory);
      Start("snapshot.export", &exported.reservation.owner());
      FileId(id);
      Field("index", index);
      Field("memory", memory);
      CopyFields(*this, exported.object);
      Send();
    }
    if (file.uvm != nullptr) WriteUvm(id, owner, *file.uvm);
  }

  void WriteUvm(uint64_t id, const Process& owner, const UvmSpace& uvm) {
    for (const UuidName& gpu : uvm.gpus_) {
      Start("snapshot.uvm_gpu", &owner);
      FileId(id);
      Field("gpu_uuid", gpu);
      Send();
    }
    for (const auto& [registration, registered] : uvm.registered_) {
      Start("snapshot.registration", &registered.reservation.owner());
      FileId(id);
      RegistrationFields(*this, registration);
      Field("class", registered.class_name);
      Call("call", registered.sequence);
      Stale(registered.gaps, registered.reservation);
      Send();
    }
    for (const auto& [address, range] : uvm.ranges_) {
      const std::optional<uint64_t> memory = Declare(range.pool);
      Start("snapshot.range", &range.reservation.owner());
      FileId(id);
      Kind(range.kind, kRangeKinds);
      Field("address", address);
      Field("size", range.size);
      Field("memory", memory);
      Call("call", range.sequence);
      Send();
    }
    WriteMappings(uvm.mappings_, "uvm", id);
  }

  // `holder` is a file's id for "uvm", and a client for "rm".
  void WriteMappings(const MappingTable& table, std::string_view name, uint64_t holder) {
    for (const auto& [key, extent] : table.mappings_) {
      const MappingTable::Mapping& mapping = *extent.mapping;
      const std::optional<uint64_t> memory = Declare(mapping.spec.held);
      Start("snapshot.mapping", &mapping.reservation.owner());
      Field("table", name);
      if (name == "uvm") FileId(holder);
      if (name == "rm") Field("table_client", holder);
      Field("space", key.first);
      MappingFields(*this, mapping.spec);
      Field("memory", memory);
      Call("call", mapping.sequence);
      Stale(mapping.gaps, mapping.reservation);
      Send();
    }
  }

  void WriteClient(Client& client) {
    const Object& root = *client.Find(client.handle);
    Start("snapshot.client", &client.owner);
    FileId(client.file.first);
    Field("client", client.handle);
    Field("class", root.class_name);
    Field("seen_made", client.seen_made);
    Field("needs_unknown", client.needs_unknown);
    Call("call", root.sequence);
    Partial(client.partial || client.gaps != GapsOf(client.owner));
    Send();

    // Each after those that it needs. Without recursion, since the trace decides the depth.
    absl::flat_hash_set<uint32_t> written = {client.handle};
    std::vector<uint32_t> path;
    std::vector<uint32_t> handles;
    handles.reserve(client.objects.size());
    for (const auto& [handle, object] : client.objects) handles.push_back(handle);
    std::ranges::sort(handles);
    for (const uint32_t handle : handles) {
      if (!written.contains(handle)) path.push_back(handle);
      while (!path.empty()) {
        const Object& object = *client.Find(path.back());
        const auto* const need = std::ranges::find_if(
            object.needs, [&](const Object* other) { return !written.contains(other->handle); });
        if (need != object.needs.end()) {
          path.push_back((*need)->handle);
          continue;
        }
        WriteObject(client, object);
        written.insert(path.back());
        path.pop_back();
      }
    }
    WriteMappings(client.gpu_mappings, "rm", client.handle);
  }

  void WriteObject(const Client& client, const Object& object) {
    const Process& owner = client.owner;
    const std::optional<uint64_t> memory = Declare(object.memory);
    Start("snapshot.object", &owner);
    Field("client", client.handle);
    const ObjectSpec spec = object.Spec();
    const Object::Details& details = object.details();
    ObjectFields(*this, spec);
    for (size_t i = 0; i < spec.needs.size(); ++i) Field(Cat("need_", i), spec.needs[i]);
    Field("copy", object.is_copy);
    GpuIndex("gpu", owner, object.gpu);
    GpuIndex("peer", owner, details.peer);
    Field("target_pid", details.target_pid);
    Field("memory", memory);
    Call("call", object.sequence);
    Send();
    if (!details.context) return;

    Start("snapshot.context", &owner);
    Field("client", client.handle);
    Field("handle", object.handle);
    Field("context", details.context->number);
    Field("gpu_uuid", NameOf(object.gpu).uuid);
    Field("gpu_pci", NameOf(object.gpu).pci);
    Field("stale",
          details.context->gaps != GapsOf(object.reservation.owner()) ||
              (restart_ != nullptr && restart_->changed_pids.contains(owner.pid.value_or(0))));
    Send();
  }

  const TraceState& state_;
  const RecordHeader header_;
  const Restart* const restart_;
  RecordSink& sink_;
  RecordBuilder builder_;
  FactBuilder fact_{RecordType::kFact, ""};
  const Process* owner_ = nullptr;
  uint64_t entries_ = 0;
  absl::flat_hash_map<const Process*, uint64_t> processes_;
  absl::flat_hash_map<const Memory*, uint64_t> memories_;
};

void WriteSnapshot(const TraceState& state, const SnapshotOptions& options, RecordSink& sink) {
  SnapshotWriter(state, options, sink).Write();
}

}  // namespace nvtap::graph
