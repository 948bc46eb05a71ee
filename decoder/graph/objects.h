#ifndef NVTAP_DECODER_GRAPH_OBJECTS_H_
#define NVTAP_DECODER_GRAPH_OBJECTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "decoder/graph/mappings.h"
#include "decoder/graph/memory.h"

namespace nvtap::graph {

enum class ObjectKind : uint8_t {
  kUnseen,  // Named by a call, but made where the trace does not show it.
  kUnknownClass,
  kOther,
  kClient,
  kDevice,
  kVideoMemory,
  kSystemMemory,
  kPinnedMemory,
  kVirtualMemory,
  kVaSpace,
  kContextShare,
  kGroup,
  kChannel,
  kCompute,
  kDebugger,
  kProfiler,
  kPeerLink,
};

// An open file. Where the trace has no file ids, a process stands for all its files.
using FileKey = std::pair<uint64_t, const Process*>;

// What a call says of an object that it makes. Empty parts are unknown, or do not apply.
struct ObjectSpec {
  ObjectKind kind = ObjectKind::kUnseen;
  std::string_view class_name;
  uint32_t handle = 0;
  uint32_t parent = 0;
  absl::InlinedVector<uint32_t, 4> needs;  // Objects whose end is also this one's.
  bool needs_unknown = false;
  std::optional<uint32_t> device_instance;
  std::optional<uint64_t> size;
  std::optional<uint64_t> address;
  std::string_view engine;
  std::optional<uint32_t> target_client;  // Of a debugger or profiler.
  std::optional<uint32_t> target_handle;
};

// A node holds many, and the cache few, so what most of them lack lies elsewhere.
struct Object {
  NVTAP_RECYCLED

  struct Context {
    uint64_t number = 0;
    Charge charge;
    uint64_t gaps = 0;
  };
  struct Details {
    NVTAP_RECYCLED

    ObjectSpec spec;  // The object's own members take precedence.
    Gpu* peer = nullptr;
    std::optional<uint32_t> target_pid;
    std::optional<Context> context;  // On a group, or a channel that has none.
  };

  // Null for a client.
  Object* parent() const { return needs.empty() ? nullptr : needs.back(); }
  const Details& details() const;
  Details& ChangeDetails();
  // As it was made.
  ObjectSpec Spec() const;

  Reservation reservation;
  uint32_t handle = 0;
  ObjectKind kind{};
  bool is_copy = false;
  bool dependants_are_sorted = true;
  // The objects that need this one, its children too. So that a free need not search the list, a
  // handle stays there after its object has ended.
  size_t live_dependants = 0;
  absl::InlinedVector<uint32_t, 4, RecyclingAllocator<uint32_t>> dependants;
  absl::InlinedVector<Object*, 2, RecyclingAllocator<Object*>> needs;  // The last is its parent.
  std::string_view class_name;
  uint64_t sequence = 0;
  Gpu* gpu = nullptr;  // Like a peer, in the directory of the client's owner. It may be null.
  MemoryRef memory;
  std::unique_ptr<Details> own_details;
};

struct Client {
  NVTAP_RECYCLED

  Client(Shared& shared, Process& creator)
      : owner(creator), gpu_mappings(shared, "gpu", MappingTable::kByHandleToo) {}

  [[gnu::always_inline]] Object* Find(std::optional<uint32_t> object) const {
    return object ? Find(*object) : nullptr;
  }
  Object* Find(uint32_t object) const {
    objects.prefetch(object);  // So that the slot does not wait for the control bytes.
    const auto found = objects.find(object);
    return found == objects.end() ? nullptr : found->second.get();
  }

  Process& owner;  // Charged for all its objects, whoever makes them, as in the driver.
  uint32_t handle = 0;
  FileKey file;
  bool seen_made = false;
  bool partial = false;
  bool needs_unknown = false;
  uint64_t gaps = 0;
  RecyclingHashMap<uint32_t, std::unique_ptr<Object>> objects;  // The client is the root.
  MappingTable gpu_mappings;  // Each virtual memory object is one address space.
};

// An object on its way to another handle.
struct ObjectCopy {
  ObjectKind kind = ObjectKind::kUnseen;
  std::string_view class_name;
  MemoryRef memory;
  std::shared_ptr<const ProcessFacts> maker;  // Null if unknown. It may be long gone.
  std::optional<uint32_t> pid;
  std::optional<uint32_t> client;
  std::optional<uint32_t> handle;
  std::optional<uint64_t> export_call;
  bool partial = true;
};

// The resource manager's clients and objects.
class RmObjects {
 public:
  explicit RmObjects(Shared& shared) : shared_(shared) {}

  // `other` is left empty.
  void Absorb(RmObjects& other);

  void AddClient(Process& caller, FileKey file, uint32_t handle, std::string_view class_name);
  // For a client that a successful call has named. One that is unknown is added as partial, unless
  // there is no room.
  Client* UseClient(Process& caller, const CallBody& call, uint32_t handle) {
    Client* client = FindClient(handle);
    return client != nullptr && client->seen_made ? client : UseUnseenClient(caller, call, handle);
  }
  [[gnu::always_inline]] Client* FindClient(std::optional<uint32_t> handle) const {
    if (!handle) return nullptr;
    return last_found_ != nullptr && last_found_->handle == *handle ? last_found_ : Search(*handle);
  }

  const Client* last_found() const { return last_found_; }

  void Add(Client& client, const ObjectSpec& spec);
  // `kind` is kObjectDuplicate or kObjectImport.
  void AddCopy(Client& client, uint32_t parent, uint32_t handle, ObjectCopy copy,
               OperationKind kind);
  // `space` is a virtual memory object.
  void MapForGpu(Client& client, uint32_t space, MappingSpec spec);
  // Freeing the client's own handle destroys `client`.
  void Free(Client& client, uint32_t handle, Cause cause);
  void Close(FileKey file, Cause cause);
  // Calls of this client are missing, or could not be read.
  static void MarkPartial(Client& client);
  bool IsPartial(const Client& client) const;

  // These take names that a call gave, which need not be known.
  [[gnu::always_inline]] const Object* Find(std::optional<uint32_t> client,
                                            std::optional<uint32_t> handle) const {
    const Client* known = FindClient(client);
    return known == nullptr ? nullptr : known->Find(handle);
  }
  ObjectCopy CopyOf(std::optional<uint32_t> client, std::optional<uint32_t> handle) const;
  MappingSource SourceOf(std::optional<uint32_t> client, std::optional<uint32_t> handle) const;
  Operation Describe(std::optional<uint32_t> client, std::optional<uint32_t> handle) const;
  MemoryRef MemoryOf(std::optional<uint32_t> client, std::optional<uint32_t> handle) const;
  // Null unless the trace shows who made the client.
  const Process* MakerOf(std::optional<uint32_t> client) const;

  void Visit(FileKey file, int depth, const TreeVisitor& visitor) const;

 private:
  friend class SnapshotReader;
  friend class SnapshotWriter;

  Client* Search(uint32_t handle) const;
  Client* UseUnseenClient(Process& caller, const CallBody& call, uint32_t handle);
  Client& MakeClient(Process& caller, FileKey file, uint32_t handle, std::string_view class_name);
  // Null if there is no room, or the handles cannot be right.
  Object* Insert(Client& client, const ObjectSpec& spec);
  Object& FindOrAddUnseen(Client& client, uint32_t handle);
  Object& Link(Client& client, const ObjectSpec& spec);
  void AimTool(Object& tool) const;
  void StartContext(Client& client, Object& channel);
  void Destroy(Client& client, Object& object, Cause cause);
  Operation Describe(const Client& client, const Object& object) const;

  Shared& shared_;
  mutable Client* last_found_ = nullptr;  // Most calls name the same one as the last.
  RecyclingHashMap<uint32_t, std::unique_ptr<Client>> clients_;
  RecyclingSet<std::pair<FileKey, uint32_t>> clients_by_file_;
};

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_OBJECTS_H_
