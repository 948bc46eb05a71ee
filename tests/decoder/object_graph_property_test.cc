#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "tests/decoder/graph_script.h"

namespace nvtap::script {
namespace {

enum Kind { kRoot, kGpu, kSpace, kGroup, kChannel, kCompute, kMemory };

// The driver as plainly as it can be put: one list, swept until nothing more goes, and every total
// counted afresh.
struct Model {
  struct Thing {
    uint32_t client = 0;
    uint32_t handle = 0;
    Kind kind{};
    uint32_t parent = 0;
    uint32_t need = 0;
    int block = -1;  // Its memory.
    bool is_context = false;
  };
  struct Block {
    uint32_t client = 0;
    uint64_t size = 0;
  };
  static constexpr uint64_t kPage = 4096;

  Thing* Find(uint32_t client, uint32_t handle) {
    for (Thing& thing : things) {
      if (thing.client == client && thing.handle == handle) return &thing;
    }
    return nullptr;
  }

  void Free(uint32_t client, uint32_t handle) {
    if (Find(client, handle) == nullptr) return;
    for (std::set<uint32_t> gone = {handle};;) {
      const auto next = std::find_if(things.begin(), things.end(), [&](const Thing& thing) {
        return thing.client == client && (gone.contains(thing.handle) ||
                                          gone.contains(thing.parent) || gone.contains(thing.need));
      });
      if (next == things.end()) return;
      gone.insert(next->handle);
      things.erase(next);
    }
  }

  // Everything that an operation starts and another ends.
  std::multiset<std::string> Live() const {
    std::multiset<std::string> live;
    for (const Thing& thing : things) {
      if (thing.kind == kChannel) live.insert(Cat("channel ", thing.client, " ", thing.handle));
      if (thing.is_context) live.insert(Cat("context ", thing.client, " ", thing.handle));
    }
    for (const int block : LiveBlocks()) {
      live.insert(Cat("memory ", blocks[block].client, " ", blocks[block].size));
    }
    for (const auto& [page, block] : pages) live.insert(Cat("page ", page.second));
    return live;
  }

  std::set<int> LiveBlocks() const {
    std::set<int> live;
    for (const Thing& thing : things) live.insert(thing.block);
    for (const auto& [page, block] : pages) live.insert(block);
    live.erase(-1);
    return live;
  }

  std::vector<Thing> things;
  std::vector<Block> blocks;
  std::map<std::pair<uint32_t, uint64_t>, int> pages;  // Each client's UVM file, page by page.
};

// Makes random calls that the driver would accept, and some that it refuses. Each of the clients
// has a process of its own, whose pid is the client's handle.
class RandomRun {
 public:
  explicit RandomRun(uint32_t seed) : random_(seed) {
    for (const uint32_t client : kClients) {
      script_.header.pid = client;
      files_[client] = {script_.Open(Node::kControl), script_.Open(Node::kUvm)};
    }
  }

  void Step() {
    const uint32_t client = kClients[Below(2)];
    script_.header.pid = script_.client = client;
    std::tie(script_.control_file, script_.uvm_file) = files_[client];
    const Model before = model_;
    const bool fails = Below(8) == 0;
    if (fails) script_.next.status = 0x1f;
    if (!Act(client, fails) || fails) model_ = before;
    script_.next = {};
    for (const Json& operation : script_.TakeJson()) Apply(operation);
    ASSERT_EQ(live_by_operations_, model_.Live());
    for (const uint32_t each : kClients) peak_[each] = std::max(peak_[each], Bytes(each));
  }

  void CompareTreeAndTotals() {
    std::set<std::string> expected;
    for (const Model::Thing& thing : model_.things) {
      expected.insert(Cat(thing.client, " ", thing.handle, " ", thing.parent));
    }
    std::set<std::string> actual;
    for (const Json& node : Where(script_.Tree(), "what", "object")) {
      actual.insert(Cat(node["client"], " ", node["handle"], " ",
                        node["parent"] == "null" ? "0" : node["parent"]));
    }
    ASSERT_EQ(actual, expected);
    const Json summary = script_.Summary();
    for (const int i : {0, 1}) {
      ASSERT_EQ(summary.Number(Cat("processes.", i, ".memory.video.live")), Bytes(kClients[i]));
      ASSERT_EQ(summary.Number(Cat("processes.", i, ".memory.video.peak")), peak_[kClients[i]]);
    }
    ASSERT_EQ(summary.Number("cgroups.0.contexts.live"),
              std::count_if(model_.things.begin(), model_.things.end(),
                            [](const Model::Thing& thing) { return thing.is_context; }));
  }

  std::map<std::string, int> seen;  // Operations, by name and cause.

 private:
  static constexpr uint32_t kClients[] = {1001, 1002};
  static constexpr uint32_t kHandles = 24;  // Few, so that they are used again.
  static constexpr uint64_t kPages = 12;

  uint32_t Below(size_t limit) { return random_() % limit; }

  uint64_t Bytes(uint32_t client) const {
    uint64_t bytes = 0;
    for (const int block : model_.LiveBlocks()) {
      if (model_.blocks[block].client == client) bytes += model_.blocks[block].size;
    }
    return bytes;
  }

  // 0 if there is none.
  uint32_t Any(uint32_t client, Kind kind) {
    std::vector<uint32_t> handles;
    for (const Model::Thing& thing : model_.things) {
      if (thing.client == client && thing.kind == kind) handles.push_back(thing.handle);
    }
    return handles.empty() ? 0 : handles[Below(handles.size())];
  }

  bool Act(uint32_t client, bool fails) {
    if (model_.Find(client, client) == nullptr) {
      script_.Alloc(0, client, "NV01_ROOT_CLIENT");
      model_.things.push_back({client, client, kRoot});
      return true;
    }
    const uint32_t handle = 1 + Below(kHandles);
    const uint32_t choice = Below(100);
    if (choice == 0 && !fails) return Reopen(client, Below(2) == 0);
    if (choice < 20) return ChangeMappings(client, fails);
    if (choice < 32) {
      const uint32_t victim = Below(30) == 0 ? client : handle;
      script_.Free(victim);
      model_.Free(client, victim);
      return true;
    }
    if (model_.Find(client, handle) != nullptr) return false;
    return choice < 42 ? Duplicate(client, handle) : Allocate(client, handle);
  }

  bool Reopen(uint32_t client, bool uvm) {
    uint64_t& file = uvm ? files_[client].second : files_[client].first;
    script_.Close(file);
    file = script_.Open(uvm ? Node::kUvm : Node::kControl);
    if (!uvm) {
      model_.Free(client, client);
      return true;
    }
    std::erase_if(model_.pages, [&](const auto& page) { return page.first.first == client; });
    has_range_.erase(client);
    return true;
  }

  bool ChangeMappings(uint32_t client, bool fails) {
    const uint64_t base = uint64_t{client} << 20;
    if (!has_range_.contains(client)) {
      script_.Ioctl("UVM_CREATE_EXTERNAL_RANGE",
                    {{"base", base}, {"length", kPages * Model::kPage}});
      if (!fails) has_range_.insert(client);
      return true;
    }
    const uint64_t first = Below(kPages);
    const uint64_t count = 1 + Below(kPages - first);
    Values args = {{"base", base + first * Model::kPage}, {"length", count * Model::kPage}};
    const uint32_t memory = Below(2) == 0 ? Any(client, kMemory) : 0;
    if (memory == 0) {
      args.emplace_back("gpuUuid", kUuid[0]);
    } else {
      args.insert(args.end(), {{"perGpuAttributes[0].gpuUuid", kUuid[0]},
                               {"gpuAttributesCount", 1},
                               {"hClient", client},
                               {"hMemory", memory}});
    }
    script_.Ioctl(memory == 0 ? "UVM_UNMAP_EXTERNAL" : "UVM_MAP_EXTERNAL_ALLOCATION", args);
    for (uint64_t page = first; page < first + count; ++page) {
      const std::pair key(client, base + page * Model::kPage);
      model_.pages.erase(key);
      if (memory != 0) model_.pages[key] = model_.Find(client, memory)->block;
    }
    return true;
  }

  bool Duplicate(uint32_t client, uint32_t handle) {
    const uint32_t from_client = kClients[Below(2)];
    const uint32_t from = Any(from_client, kMemory);
    const uint32_t parent = Any(client, kGpu);
    if (from == 0 || parent == 0) return false;
    script_.Duplicate(parent, handle, from_client, from);
    model_.things.push_back(
        {client, handle, kMemory, parent, 0, model_.Find(from_client, from)->block});
    return true;
  }

  bool Allocate(uint32_t client, uint32_t handle) {
    constexpr Kind kParents[] = {kRoot, kRoot, kGpu, kGpu, kGroup, kChannel, kGpu};
    const auto kind = static_cast<Kind>(1 + Below(6));
    Model::Thing thing{client, handle, kind, Any(client, kParents[kind])};
    if (thing.parent == 0 || (kind == kGpu && Any(client, kGpu) != 0 && Below(4) != 0))
      return false;
    if (kind == kGpu)
      script_.Alloc(thing.parent, handle, "NV01_DEVICE_0", {{"deviceId", Below(2)}});
    if (kind == kSpace) script_.Alloc(thing.parent, handle, "FERMI_VASPACE_A");
    if (kind == kGroup) {
      thing.need = Any(client, kSpace);
      script_.Alloc(thing.parent, handle, "KEPLER_CHANNEL_GROUP_A", {{"hVASpace", thing.need}});
    }
    if (kind == kChannel) {
      thing.need = Any(client, kMemory);
      script_.Alloc(thing.parent, handle, "AMPERE_CHANNEL_GPFIFO_A",
                    {{"hUserdMemory[0]", thing.need}});
    }
    if (kind == kCompute) {
      script_.Alloc(thing.parent, handle, "AMPERE_COMPUTE_A");
      model_.Find(client, model_.Find(client, thing.parent)->parent)->is_context = true;
    }
    if (kind == kMemory) {
      thing.block = static_cast<int>(model_.blocks.size());
      model_.blocks.push_back({client, 1 + Below(1 << 30)});
      script_.AllocVideo(handle, model_.blocks.back().size, thing.parent);
    }
    model_.things.push_back(thing);
    return true;
  }

  void Apply(const Json& operation) {
    const std::string name = operation["op"];
    ++seen[Cat(name, " ", operation["cause"])];
    ASSERT_EQ(operation["partial"], "false") << operation;
    Lines items;
    if (name == "memory.map" || name == "memory.unmap") {
      for (uint64_t at = 0; at < operation.Number("size"); at += Model::kPage) {
        items.push_back(Cat("page ", operation.Number("address") + at));
      }
    } else if (name != "object.duplicate") {
      const std::string noun = name.substr(0, name.find('.'));
      items.push_back(Cat(noun, " ", operation["client"], " ",
                          operation[noun == "memory" ? "size" : "handle"]));
    }
    for (const std::string& item : items) {
      if (operation["cause"] == "absent") {
        live_by_operations_.insert(item);
      } else {
        ASSERT_TRUE(live_by_operations_.extract(item)) << "ended twice: " << operation;
      }
    }
  }

  std::mt19937 random_;
  Script script_;
  Model model_;
  std::map<uint32_t, std::pair<uint64_t, uint64_t>> files_;
  std::set<uint32_t> has_range_;
  std::map<uint32_t, uint64_t> peak_;
  std::multiset<std::string> live_by_operations_;
};

TEST(ObjectGraphProperty, AgreesWithAPlainModelOnRandomCalls) {
  std::map<std::string, int> seen;
  for (uint32_t seed = 1; seed <= 30; ++seed) {
    RandomRun run(seed);
    for (int step = 1; step <= 500; ++step) {
      ASSERT_NO_FATAL_FAILURE(run.Step()) << "seed " << seed << ", step " << step;
      if (step % 100 != 0) continue;
      ASSERT_NO_FATAL_FAILURE(run.CompareTreeAndTotals()) << "seed " << seed << ", step " << step;
    }
    for (const auto& [name, count] : run.seen) seen[name] += count;
  }
  for (const char* name : {"context.destroy call", "context.destroy cascade",
                           "context.destroy close", "memory.free cascade", "memory.unmap replaced",
                           "memory.unmap close", "object.duplicate absent"}) {
    EXPECT_GE(seen[name], 10) << name << " is hardly exercised";
  }
}

// No driver would accept these: any handle may be any other's parent, and ranges wrap.
TEST(ObjectGraphProperty, NonsenseStaysBoundedAndEndsWithItsFiles) {
  const Lines classes = {"NV01_ROOT_CLIENT",        "NV01_DEVICE_0",
                         "NV01_MEMORY_LOCAL_USER",  "KEPLER_CHANNEL_GROUP_A",
                         "AMPERE_CHANNEL_GPFIFO_A", "AMPERE_COMPUTE_A",
                         "GT200_DEBUGGER",          "NV50_P2P",
                         "NV50_MEMORY_VIRTUAL",     "FERMI_VASPACE_A"};
  const Lines controls = {"NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD",
                          "NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD"};
  constexpr size_t kLimit = 40;
  for (uint32_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(Cat("seed ", seed));
    std::mt19937_64 random(seed);
    const auto small = [&] {
      return random() % 16 == 0 ? UINT64_MAX - random() % 4 : random() % 7;
    };
    const auto fill = [&](const Layout* layout) {
      Values values;
      if (layout == nullptr) return values;
      for (const Field& field : layout->fields) {
        const bool is_scalar = field.count == 0 && field.kind != FieldKind::kStruct;
        if (is_scalar) values.emplace_back(std::string(field.name), small());
      }
      return values;
    };
    Script script("595.45.04", {.entries_per_process = kLimit});
    script.SetUpGpus();
    const Abi& abi = script.abi();
    for (int step = 0; step < 2000; ++step) {
      script.header.pid = 100 + random() % 2;
      script.client = 1 + random() % 3;
      script.next.linked_file = script.control_file;
      if (random() % 20 == 0) script.next.cut_args = random() % 40;
      const std::string& class_name = classes[random() % classes.size()];
      const Request& request = abi.requests()[random() % abi.requests().size()];
      switch (random() % 8) {
        case 0:
        case 1:
          script.Alloc(small(), small(), class_name, fill(abi.FindClass(class_name)->params));
          break;
        case 2:
          script.Duplicate(small(), small(), small(), small());
          break;
        case 3:
          script.MapExternal(small(), small(), small());
          break;
        case 4:
          script.Control(small(), controls[random() % 2],
                         {{"object.data.rmObject.hObject", small()}});
          break;
        case 5:
          random() % 2 == 0 ? script.Mmap(script.uvm_file, small() << 12, small() << 12)
                            : script.Munmap(script.uvm_file, small() << 12, small());
          break;
        default:
          if (request.shapes.empty()) break;
          script.Ioctl(request.name, fill(request.shapes.back().layout));
      }
    }
    ASSERT_LE(script.Tree().size(), 2 * (kLimit + 6));
    script.next = {};
    script.Close(script.control_file);
    script.Close(script.uvm_file);
    for (const uint32_t pid : {100, 101}) {
      script.header.pid = pid;
      script.Write(RecordType::kExit, BytesOf(ExitBody{}));
    }
    ASSERT_THAT(script.Tree(), testing::IsEmpty());
    ASSERT_EQ(script.Summary()["cgroups.0.contexts.seen_live"], "0");
    ASSERT_EQ(script.Summary()["cgroups.0.memory.video.seen_live"], "0");
  }
}

}  // namespace
}  // namespace nvtap::script
