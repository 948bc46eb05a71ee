#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/range.h"
#include "decoder/graph/snapshot/fields.h"
#include "decoder/graph/snapshot/snapshot.h"
#include "trace/snapshot.h"

namespace nvtap::graph {
namespace {

constexpr size_t kMaxNames = 4096;
constexpr size_t kMaxNameSize = 128;
constexpr size_t kMaxNeeds = 16;
// No count of gaps reaches it.
constexpr uint64_t kStale = UINT64_MAX;

// The printers trust the graph's texts, which otherwise come from the tables.
bool IsPlain(std::string_view text) {
  return text.size() <= kMaxNameSize && std::ranges::all_of(text, [](char letter) {
           return absl::ascii_isalnum(letter) || letter == '_' || letter == '-' || letter == ':' ||
                  letter == '.';
         });
}

}  // namespace

// For fields.h. A field that is absent, or no good, gives the default.
class FieldReader {
 public:
  FieldReader(const Fact& fact, SnapshotReader& reader) : names_(reader.names_) {
    Bytes rest = fact.fields();
    while (const std::optional<FactField> field = Fact::TakeField(rest)) fields_.push_back(*field);
  }

  template <typename T>
  T Get(std::string_view name) {
    T value{};
    Field(name, value);
    return value;
  }

  template <std::integral T>
  void Field(std::string_view name, std::optional<T>& value) const {
    const FactField field = Find(name);
    if (field.type == FactType::kNumber || field.type == FactType::kBool) {
      value = static_cast<T>(field.number);
    }
  }
  template <std::integral T>
  void Field(std::string_view name, T& value) const {
    value = static_cast<T>(Find(name).number);
  }
  template <size_t kCapacity>
  void Field(std::string_view name, InlineName<kCapacity>& value) const {
    value = Text(name);
  }
  void Field(std::string_view name, std::string_view& value) {
    const std::string_view text = Text(name);
    auto found = names_.find(text);
    if (found == names_.end() && names_.size() < kMaxNames) found = names_.emplace(text).first;
    if (found != names_.end()) value = *found;
  }
  template <typename Enum, size_t kCount>
  void Kind(Enum& kind, const KindName<Enum> (&names)[kCount]) const {
    const auto* const found = std::ranges::find(names, Text("kind"), &KindName<Enum>::second);
    kind = (found != std::end(names) ? found : names)->first;
  }
  void Call(std::string_view name, std::optional<uint64_t>& sequence) const {
    Field(name, sequence);
  }
  void Partial(bool& partial) const { Field("partial", partial); }

  std::string_view Text(std::string_view name) const {
    const std::string_view text = Find(name).text;
    return IsPlain(text) ? text : "";
  }

 private:
  FactField Find(std::string_view name) const {
    const auto* const found = std::ranges::find(fields_, name, &FactField::name);
    return found != fields_.end() ? *found : FactField();
  }

  std::set<std::string, std::less<>>& names_;
  absl::InlinedVector<FactField, 24> fields_;
};

namespace {

Gpu* GpuOf(FieldReader& in, std::string_view name, RecyclingList<Gpu>& gpus) {
  const auto index = in.Get<std::optional<uint64_t>>(name);
  return index && *index < gpus.size() ? &*std::next(gpus.begin(), *index) : nullptr;
}

uint64_t GapsOf(FieldReader& in, const Process& owner) {
  return in.Get<bool>("stale") ? kStale : owner.group->graph->ledger().gaps(owner);
}

FileKey FileKeyOf(FieldReader& in, const Process& owner) {
  return Files::KeyOf({.file_id = in.Get<uint64_t>("file_id")}, owner);
}

}  // namespace

void SnapshotReader::Take(const Record& record, const Fact& fact, Process& owner) {
  std::string_view kind = fact.kind();
  TakeUntil(kind, '.');
  FieldReader in(fact, *this);
  graph_ = owner.group->graph;
  if (kind == "process") AddProcess(record, in, owner);
  entries_ += kind == "process" || Add(kind, in, owner) ? 1 : 0;
}

uint64_t SnapshotReader::End() {
  for (const auto& [number, memory] : memories_) {
    if (memory.use_count() == 1) memory->charge.RemoveMemory(memory->spec.kind, memory->spec.size);
  }
  memories_ = {};
  return std::exchange(entries_, 0);
}

bool SnapshotReader::Add(std::string_view kind, FieldReader& in, Process& owner) {
  GpuDirectory& gpus = owner.gpus;
  if (kind == "card" && gpus.cards_.size() < kMaxGpus) {
    GpuFields(in, gpus.cards_.emplace_back());
    return true;
  }
  if (kind == "gpu" && gpus.gpus_.size() < kMaxGpus) {
    GpuFields(in, gpus.gpus_.emplace_back());
    in.Field("instance", gpus.gpus_.back().instance);
    return true;
  }
  if (kind == "context") return AddContext(in);
  if (kind == "object") return AddObject(in);
  if (!graph_->ledger().HasRoom(owner)) return false;
  if (kind == "memory") return AddMemory(in, owner);
  if (kind == "file") return AddFile(in, owner);
  if (kind == "client") return AddClient(in, owner);
  if (kind == "mapping") return AddMapping(in, owner);
  return AddToFile(kind, in, owner);
}

void SnapshotReader::AddProcess(const Record& record, FieldReader& in, Process& process) {
  process.stand_in = record.Has(kStandIn);
  in.Field("over_limit", process.over_limit);
  in.Field("loads", process.loads);
  in.Field("escaped_kinds", process.escaped_kinds);
  for (size_t kind = 0; kind < kMemoryKindNames.size(); ++kind) {
    if ((process.escaped_kinds >> kind & 1) != 0) {
      Charge(process, nullptr).Doubt(static_cast<MemoryKind>(kind));
    }
  }
  if (in.Get<bool>("partial")) process.MarkPartial();
}

bool SnapshotReader::AddMemory(FieldReader& in, Process& owner) {
  MemoryRef& memory = memories_[in.Get<uint64_t>("memory")];
  if (memory != nullptr) return false;
  MemorySpec spec;
  MemoryFields(in, spec);
  spec.gpu = GpuOf(in, "gpu", owner.gpus.gpus_);
  memory = MakeMemory(owner, spec);
  in.Field("escaped", memory->escaped);
  return true;
}

MemoryRef SnapshotReader::MemoryOf(FieldReader& in) const {
  const auto found = memories_.find(in.Get<uint64_t>("memory"));
  return found != memories_.end() ? found->second : nullptr;
}

File* SnapshotReader::FileOf(FieldReader& in, const Process& owner) {
  return graph_->files_.Find(FileKeyOf(in, owner));
}

bool SnapshotReader::AddFile(FieldReader& in, Process& owner) {
  if (FileOf(in, owner) != nullptr) return false;
  const auto fd = in.Get<std::optional<int32_t>>("fd");
  const CallBody call{.file_id = in.Get<uint64_t>("file_id"),
                      .fd = fd.value_or(-1),
                      .device = {Node{in.Get<uint16_t>("node")}, in.Get<uint16_t>("minor")}};
  if (fd) graph_->files_.Open(owner, call, false);
  File* const added = graph_->files_.Use(owner, call);
  if (added == nullptr) return false;
  File& file = *added;
  in.Field("seen_opened", file.seen_opened);
  in.Field("unreadable_calls", file.has_unreadable_calls);
  file.gaps = GapsOf(in, owner);
  if (in.Get<bool>("armed")) SourceFields(in, *(file.armed = std::make_unique<MappingSource>()));
  return true;
}

bool SnapshotReader::AddToFile(std::string_view kind, FieldReader& in, Process& owner) {
  File* file = FileOf(in, owner);
  if (file == nullptr) return false;
  if (kind == "export") {
    File::Export exported{Reservation(owner), {.memory = MemoryOf(in)}};
    CopyFields(in, exported.object);
    // A process exports from a client of its own file.
    if (exported.object.pid) exported.object.maker = owner.identity;
    return file->exports.try_emplace(in.Get<uint32_t>("index"), std::move(exported)).second;
  }
  if (kind == "uvm_gpu") {
    auto& gpus = graph_->files_.UvmOf(*file).gpus_;
    if (gpus.size() == kMaxGpus) return false;
    gpus.push_back(in.Get<UuidName>("gpu_uuid"));
    return true;
  }
  if (kind == "registration") {
    Registration registration;
    RegistrationFields(in, registration);
    UvmSpace::Registered registered{Reservation(owner), in.Get<std::string_view>("class"),
                                    in.Get<uint64_t>("call"), GapsOf(in, owner)};
    return graph_->files_.UvmOf(*file)
        .registered_.try_emplace(registration, std::move(registered))
        .second;
  }
  if (kind != "range") return false;
  UvmSpace::Range range{
      Reservation(owner), {}, in.Get<uint64_t>("size"), in.Get<uint64_t>("call"), MemoryOf(in)};
  in.Kind(range.kind, kRangeKinds);
  return graph_->files_.UvmOf(*file)
      .ranges_.try_emplace(in.Get<uint64_t>("address"), std::move(range))
      .second;
}

bool SnapshotReader::AddClient(FieldReader& in, Process& owner) {
  const auto handle = in.Get<uint32_t>("client");
  if (graph_->objects_.FindClient(handle) != nullptr) return false;
  Client& client = graph_->objects_.MakeClient(owner, FileKeyOf(in, owner), handle,
                                               in.Get<std::string_view>("class"));
  in.Field("seen_made", client.seen_made);
  in.Field("needs_unknown", client.needs_unknown);
  in.Field("call", client.Find(handle)->sequence);
  in.Partial(client.partial);
  return true;
}

bool SnapshotReader::AddObject(FieldReader& in) {
  Client* client = graph_->objects_.FindClient(in.Get<uint32_t>("client"));
  if (client == nullptr || !graph_->ledger().HasRoom(client->owner)) return false;
  ObjectSpec spec;
  ObjectFields(in, spec);
  while (spec.needs.size() < kMaxNeeds) {
    const auto need = in.Get<std::optional<uint32_t>>(Cat("need_", spec.needs.size()));
    if (!need) break;
    spec.needs.push_back(*need);
  }
  const auto exists = [&](uint32_t handle) { return client->Find(handle) != nullptr; };
  if (exists(spec.handle) || !exists(spec.parent) || !std::ranges::all_of(spec.needs, exists)) {
    return false;
  }
  Object& object = graph_->objects_.Link(*client, spec);
  in.Field("call", object.sequence);
  in.Field("copy", object.is_copy);
  if (const auto pid = in.Get<std::optional<uint32_t>>("target_pid")) {
    object.ChangeDetails().target_pid = pid;
  }
  object.gpu = GpuOf(in, "gpu", client->owner.gpus.gpus_);
  if (Gpu* peer = GpuOf(in, "peer", client->owner.gpus.gpus_)) object.ChangeDetails().peer = peer;
  object.memory = MemoryOf(in);
  return true;
}

bool SnapshotReader::AddContext(FieldReader& in) {
  Client* client = graph_->objects_.FindClient(in.Get<uint32_t>("client"));
  Object* object = client != nullptr ? client->Find(in.Get<uint32_t>("handle")) : nullptr;
  if (object == nullptr || object->details().context) return false;
  object->ChangeDetails().context = {in.Get<uint64_t>("context"),
                                     Charge(client->owner, object->gpu), GapsOf(in, client->owner)};
  object->details().context->charge.AddContext();
  return true;
}

bool SnapshotReader::AddMapping(FieldReader& in, Process& owner) {
  const std::string_view name = in.Text("table");
  const auto space = in.Get<uint32_t>("space");
  MappingTable* table = nullptr;
  if (name == "cpu" && space == 0 && !owner.exited) {
    table = &graph_->files_.CpuMappingsOf(owner);
  } else if (File* file = name == "uvm" ? FileOf(in, owner) : nullptr) {
    if (space < graph_->files_.UvmOf(*file).gpus_.size()) table = &file->uvm->mappings_;
  } else if (Client* client =
                 graph_->objects_.FindClient(in.Get<std::optional<uint32_t>>("table_client"))) {
    if (client->Find(space) != nullptr) table = &client->gpu_mappings;
  }
  MappingSpec spec{.held = MemoryOf(in)};
  MappingFields(in, spec);
  spec.size = EndOf(spec.address, spec.size) - spec.address;
  if (table == nullptr || spec.size == 0 || table->Overlaps(space, spec.address, spec.size)) {
    return false;
  }
  if (spec.managed) Charge(owner, nullptr).AddMemory(MemoryKind::kManaged, spec.size);
  table->Insert(space,
                {Reservation(owner), std::move(spec), in.Get<uint64_t>("call"), GapsOf(in, owner)});
  return true;
}

}  // namespace nvtap::graph
