#include "decoder/graph/object_graph.h"

#include <gmock/gmock.h>

#include "tests/decoder/graph_script.h"
#include "tests/decoder/typed_calls.h"

namespace nvtap::script {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint32_t kNoMemory = 0x51;
// NV_PROCESSOR_UUID_CPU_DEFAULT.
constexpr std::string_view kCpu =
    "\xa6\x5e\x0f\x4e\xd7\xd4\x7b\xa2\x50\x47\x41\x2c\x14\x2a\x77\x73";

class OperationsTest : public testing::Test, protected Script {
 protected:
  OperationsTest() { SetUpGpus(); }
};

TEST_F(OperationsTest, AContextIsTheFirstComputeObjectOfAGroup) {
  const uint64_t group = Alloc(kDevice + 1, 50, "KEPLER_CHANNEL_GROUP_A",
                               {{"hVASpace", kVaSpace + 1}, {"engineType", 1}});
  const uint64_t channel = Alloc(50, 51, "AMPERE_CHANNEL_GPFIFO_A");
  Alloc(51, 52, "AMPERE_A");
  EXPECT_THAT(Take({"engine"}), ElementsAre("channel.create GRAPHICS"));

  const uint64_t compute = Alloc(51, 53, "AMPERE_COMPUTE_A");
  const Json context = TakeJson().at(0);
  EXPECT_EQ(context["op"], "context.create");
  EXPECT_EQ(context["calls"], Cat("[", group, ",", channel, ",", compute, "]"));
  EXPECT_EQ(context["gpu_uuid"], kUuidText[1]);
  EXPECT_EQ(context["gpu_pci"], "0000:3b:00.0");
  EXPECT_EQ(context["pid"], "100");
  EXPECT_EQ(context["partial"], "false");

  Alloc(50, 54, "AMPERE_CHANNEL_GPFIFO_A");
  Alloc(54, 55, "AMPERE_COMPUTE_A");
  Alloc(kDevice, 60, "KEPLER_CHANNEL_GROUP_A", {{"engineType", 11}});
  Alloc(60, 61, "AMPERE_CHANNEL_GPFIFO_A");
  Alloc(61, 62, "AMPERE_DMA_COPY_A");
  Free(53);
  Free(54);
  EXPECT_THAT(Take({"engine"}), ElementsAre("channel.create GRAPHICS", "channel.create COPY2",
                                            "channel.destroy GRAPHICS"));
  Free(50);
  EXPECT_THAT(Take({"context", "cause"}),
              ElementsAre("channel.destroy cascade", "context.destroy 1 call"));
}

// As for an MPS client, whose server may be older than the trace.
TEST_F(OperationsTest, ACopyOfAGroupHoldsAContextOfItsOwn) {
  MakeContext(50);
  Take();
  for (const uint32_t source : {kClient, 0xc1d09999}) {
    Duplicate(kDevice, 60, source, 50);
    for (const uint32_t channel : {61, 63}) {
      Alloc(60, channel, "AMPERE_CHANNEL_GPFIFO_A");
      Alloc(channel, channel + 1, "AMPERE_COMPUTE_A");
    }
    Free(60);
    EXPECT_THAT(Take(), ElementsAre("object.duplicate", "channel.create", "context.create",
                                    "channel.create", "channel.destroy", "channel.destroy",
                                    "context.destroy"));
  }
}

TEST_F(OperationsTest, AChannelWithNoGroupHoldsItsOwnContextAlsoBeforeTuring) {
  Alloc(kDevice, 50, "VOLTA_CHANNEL_GPFIFO_A", {{"engineType", 1}});
  const auto alloc_unknown = [&](uint32_t parent, uint32_t handle, uint32_t number) {
    Ioctl("NV_ESC_RM_ALLOC", {{"hRoot", kClient},
                              {"hObjectParent", parent},
                              {"hObjectNew", handle},
                              {"hClass", number}});
  };
  alloc_unknown(50, 51, 0xc3b5);  // VOLTA_DMA_COPY_A.
  alloc_unknown(50, 52, 0xc3c0);  // VOLTA_COMPUTE_A.
  Free(50);
  EXPECT_THAT(Take({"handle"}), ElementsAre("channel.create 50", "context.create 50",
                                            "channel.destroy 50", "context.destroy 50"));
  EXPECT_EQ(Summary()["processes.0.partial"], "false");
  alloc_unknown(kDevice, 53, 0x7777);
  EXPECT_EQ(Summary()["processes.0.partial"], "true");
}

TEST_F(OperationsTest, AFreeTakesDependantsAlong) {
  MakeContext(50);
  AllocVideo(60, 4096);
  Alloc(50, 61, "AMPERE_CHANNEL_GPFIFO_A", {{"hUserdMemory[0]", 60}});
  Alloc(50, 62, "FERMI_CONTEXT_SHARE_A");
  Alloc(50, 63, "AMPERE_CHANNEL_GPFIFO_A", {{"hContextShare", 62}});
  Take();
  Free(60);
  Free(62);
  Free(kVaSpace);
  EXPECT_THAT(
      Take({"handle", "cause"}),
      ElementsAre("channel.destroy 61 cascade", "memory.free 60 call", "channel.destroy 63 cascade",
                  "channel.destroy 51 cascade", "context.destroy 50 cascade"));
}

TEST_F(OperationsTest, AFailedCallChangesNothing) {
  AllocVideo(50, 4096);
  Take();
  next.status = kNoMemory;
  AllocVideo(51, 4096);
  next.ret = -22;
  Free(50);
  next.status = kNoMemory;
  Free(kClient);
  next.ret = -12;
  Mmap(uvm_file, 0x10000, 4096);
  next.flags = kInFlight;
  Free(50);
  EXPECT_THAT(Take(), IsEmpty());
  EXPECT_EQ(Summary()["processes.0.memory.video"], R"({"live":4096,"peak":4096,"made":1})");
}

TEST_F(OperationsTest, EveryWayToAllocateGivesKindAndSize) {
  Alloc(kDevice, 50, "NV01_MEMORY_SYSTEM", {{"size", 100}});
  Alloc(kDevice, 51, "NV50_MEMORY_VIRTUAL", {{"size", 1 << 30}});
  Ioctl("NV_ESC_RM_ALLOC_MEMORY", {{"params.hRoot", kClient},
                                   {"params.hObjectParent", kDevice},
                                   {"params.hObjectNew", 52},
                                   {"params.hClass", 0x71},
                                   {"params.pMemory", 0x7000},
                                   {"params.limit", 199}});
  const auto heap = [&](uint32_t function, const std::string& member, Values values) {
    for (Value& value : values) value.path = Cat("data.", member, ".", value.path);
    values.insert(values.end(),
                  {{"hRoot", kClient}, {"hObjectParent", kDevice}, {"function", function}});
    Ioctl("NV_ESC_RM_VID_HEAP_CONTROL", values);
  };
  heap(2, "AllocSize", {{"hMemory", 53}, {"size", 300}});
  heap(6, "AllocTiledPitchHeight", {{"hMemory", 54}, {"size", 400}, {"attr", 1 << 25}});
  heap(14, "AllocSizeRange", {{"hMemory", 55}, {"size", 500}});
  heap(2, "AllocSize", {{"hMemory", 56}, {"size", 1 << 30}, {"flags", 0x80000}});
  heap(27, "AllocOsDesc", {{"hMemory", 57}, {"limit", 599}, {"descriptor", 0x9000}});
  heap(19, "HwAlloc", {{"hResourceHandle", 58}});
  heap(3, "Free", {{"hMemory", 53}});
  Ioctl("UVM_ALLOC_SEMAPHORE_POOL", {{"base", 0xa000}, {"length", 4096}});
  Mmap(uvm_file, 0xa000, 4096);
  Mmap(uvm_file, 0xc000, 8192);
  EXPECT_THAT(Take({"kind", "size", "address"}),
              ElementsAre("memory.alloc system 100 null", "memory.alloc pinned 200 0x7000",
                          "memory.alloc video 300 null", "memory.alloc system 400 null",
                          "memory.alloc video 500 null", "memory.alloc pinned 600 0x9000",
                          "memory.free video 300 null", "memory.alloc system 4096 0xa000",
                          "memory.map system 4096 0xa000", "memory.alloc managed 8192 0xc000"));
  EXPECT_THAT(Where(Tree(), "handle", "58"), testing::SizeIs(1));
  heap(20, "HwFree", {{"hResourceHandle", 58}});
  EXPECT_THAT(Where(Tree(), "handle", "58"), IsEmpty());
  EXPECT_EQ(Summary()["processes.0.gpus.0.memory.video"], R"({"live":500,"peak":800,"made":2})");
}

TEST_F(OperationsTest, AContextDmaEndsWithItsMemory) {
  AllocVideo(50, 4096);
  Ioctl("NV_ESC_RM_ALLOC_CONTEXT_DMA2",
        {{"hObjectParent", kClient}, {"hObjectNew", 51}, {"hClass", 2}, {"hMemory", 50}});
  EXPECT_THAT(Column(Where(Tree(), "handle", "51"), "parent"), ElementsAre(Cat(kDevice)));
  Free(50);
  EXPECT_THAT(Where(Tree(), "handle", "51"), IsEmpty());
}

TEST_F(OperationsTest, ACpuMappingIsJoinedToItsMmap) {
  AllocVideo(50, 1 << 20);
  const uint64_t file = Open(Node::kGpu);
  Take();
  next.linked_file = file;
  const uint64_t armed = Ioctl(
      "NV_ESC_RM_MAP_MEMORY",
      {{"params.hClient", kClient}, {"params.hMemory", 50}, {"params.offset", 0x4000}, {"fd", 99}});
  EXPECT_THAT(Take(), IsEmpty());
  const uint64_t mapped = Mmap(file, 0x70000, 0x3000);
  EXPECT_THAT(Take({"space", "kind", "handle", "address", "size", "offset", "calls", "partial"}),
              ElementsAre(Cat("memory.map cpu video 50 0x70000 12288 16384 [", armed, ",", mapped,
                              "] false")));

  Munmap(file, 0x71000, 0x1000);
  next.flags = kReplaced;
  Munmap(file, 0x70000, 0x1000);
  Write(RecordType::kExec);
  EXPECT_THAT(Take({"address", "size", "offset", "cause"}),
              ElementsAre("memory.unmap 0x71000 4096 20480 call",
                          "memory.unmap 0x70000 4096 16384 replaced",
                          "memory.unmap 0x72000 4096 24576 exec"));
}

TEST_F(OperationsTest, SystemMemoryMayBeAllocatedAndArmedInOneCall) {
  for (const uint32_t flags : {0, 1 << 30}) {  // The second is NVOS02_FLAGS_MAPPING_NO_MAP.
    const uint64_t file = Open(Node::kControl);
    Ioctl("NV_ESC_RM_ALLOC_MEMORY", {{"params.hRoot", kClient},
                                     {"params.hObjectParent", kDevice},
                                     {"params.hObjectNew", 50 + file},
                                     {"params.hClass", 0x3e},
                                     {"params.flags", flags},
                                     {"params.limit", 4095},
                                     {"fd", file}});
    Mmap(file, file << 16, 4096);
  }
  EXPECT_THAT(Take({"kind"}), ElementsAre("memory.alloc system", "memory.map system",
                                          "memory.alloc system", "memory.map null"));
}

TEST_F(OperationsTest, ManagedMemoryIsFreedInPartsAndAtExit) {
  Mmap(uvm_file, 0x100000, 0x8000);
  Munmap(uvm_file, 0x100000, 0x2000);
  EXPECT_EQ(Summary()["processes.0.memory.managed"], R"({"live":24576,"peak":32768,"made":1})");
  Write(RecordType::kExit, BytesOf(ExitBody{}));
  EXPECT_THAT(
      Take({"kind", "address", "size", "cause"}),
      ElementsAre("memory.alloc managed 0x100000 32768", "memory.free managed 0x100000 8192 call",
                  "memory.free managed 0x102000 24576 exit"));
}

TEST_F(OperationsTest, RmMappingsEndWithAnUnmapOrWithEitherObject) {
  AllocVideo(50, 1 << 20);
  AllocVideo(51, 1 << 20);
  Alloc(kDevice + 1, 52, "NV50_MEMORY_VIRTUAL");
  Take();
  for (const uint32_t i : {0, 1, 2, 3}) {
    Ioctl("NV_ESC_RM_MAP_MEMORY_DMA", {{"hClient", kClient},
                                       {"hDevice", kDevice + 1},
                                       {"hDma", 52},
                                       {"hMemory", i < 3 ? 50U : 51U},
                                       {"length", 0x2000},
                                       {"dmaOffset", (i + 1) << 16}});
  }
  EXPECT_EQ(Take({"space", "address", "gpu_pci"}).at(0), "memory.map gpu 0x10000 0000:3b:00.0");
  Ioctl("NV_ESC_RM_UNMAP_MEMORY_DMA", {{"hClient", kClient}, {"hDma", 52}, {"dmaOffset", 0x10000}});
  Ioctl("NV_ESC_RM_UNMAP_MEMORY_DMA",
        {{"hClient", kClient}, {"hDma", 52}, {"dmaOffset", 0x21000}, {"size", 0x10000}});
  Free(51);
  Free(52);
  EXPECT_THAT(Take({"address", "size", "cause"}),
              ElementsAre("memory.unmap 0x10000 8192 call", "memory.unmap 0x21000 4096 call",
                          "memory.unmap 0x30000 4096 call", "memory.unmap 0x40000 8192 cascade",
                          "memory.free null 1048576 call", "memory.unmap 0x20000 4096 cascade",
                          "memory.unmap 0x31000 4096 cascade"));
}

TEST_F(OperationsTest, AUvmMappingKeepsItsMemoryAlive) {
  AllocVideo(50, 0x4000);
  Take();
  const uint64_t mapped = MapExternal(50, 0x200000, 0x4000);
  EXPECT_THAT(Take({"space", "kind", "address", "size", "gpu_pci", "calls"}),
              ElementsAre(Cat("memory.map gpu video 0x200000 16384 0000:3a:00.0 [", mapped - 1, ",",
                              mapped, "]")));
  Free(50);
  Ioctl("UVM_UNMAP_EXTERNAL", {{"base", 0x200000}, {"length", 0x1000}, {"gpuUuid", kUuid[1]}});
  EXPECT_THAT(Take(), IsEmpty());
  Ioctl("UVM_UNMAP_EXTERNAL", {{"base", 0x200000}, {"length", 0x1000}, {"gpuUuid", kUuid[0]}});
  Ioctl("UVM_MAP_EXTERNAL_SPARSE", {{"base", 0x201000}, {"length", 0x1000}, {"gpuUuid", kUuid[0]}});
  Ioctl("UVM_FREE", {{"base", 0x200000}});
  EXPECT_THAT(Take({"size", "cause"}),
              ElementsAre("memory.unmap 4096 call", "memory.unmap 4096 replaced",
                          "memory.unmap 8192 call", "memory.free 16384 cascade"));
}

TEST_F(OperationsTest, UvmRegistrationsAndPeersEndWithTheirGpu) {
  MakeContext(50);
  AllocVideo(60, 4096);
  MapExternal(60, 0x200000, 4096);
  Take();
  for (const std::string_view uuid : kUuid) Ioctl("UVM_REGISTER_GPU", {{"gpu_uuid", uuid}});
  Ioctl("UVM_REGISTER_GPU_VASPACE",
        {{"gpuUuid", kUuid[0]}, {"hClient", kClient}, {"hVaSpace", kVaSpace}});
  Ioctl("UVM_REGISTER_CHANNEL", {{"gpuUuid", kUuid[0]}, {"hClient", kClient}, {"hChannel", 51}});
  Ioctl("UVM_ENABLE_PEER_ACCESS", {{"gpuUuidA", kUuid[0]}, {"gpuUuidB", kUuid[1]}});
  Ioctl("UVM_DISABLE_PEER_ACCESS", {{"gpuUuidA", kUuid[1]}, {"gpuUuidB", kUuid[0]}});
  Ioctl("UVM_ENABLE_PEER_ACCESS", {{"gpuUuidA", kUuid[1]}, {"gpuUuidB", kUuid[0]}});
  EXPECT_THAT(
      Take({"action", "gpu_pci", "peer_pci"}),
      ElementsAre("uvm.register gpu 0000:3a:00.0", "uvm.register gpu 0000:3b:00.0",
                  "uvm.register vaspace 0000:3a:00.0", "uvm.register channel 0000:3a:00.0",
                  "peer.enable 0000:3a:00.0 0000:3b:00.0", "peer.disable 0000:3a:00.0 0000:3b:00.0",
                  "peer.enable 0000:3b:00.0 0000:3a:00.0"));
  Ioctl("UVM_UNREGISTER_GPU", {{"gpu_uuid", kUuid[0]}});
  Close(uvm_file);
  EXPECT_THAT(Take({"action", "cause"}),
              ElementsAre("uvm.unregister channel cascade", "uvm.unregister vaspace cascade",
                          "peer.disable cascade", "memory.unmap cascade", "uvm.unregister gpu call",
                          "uvm.unregister gpu close"));
}

TEST_F(OperationsTest, MigrationsAndAdviceNameTheirProcessor) {
  Ioctl("UVM_MIGRATE", {{"base", 0x1000}, {"length", 64}, {"destinationUuid", kUuid[1]}});
  Ioctl("UVM_MIGRATE_RANGE_GROUP", {{"destinationUuid", kCpu}});
  const Values range = {{"requestedBase", 0x2000}, {"length", 32}};
  const auto with = [&](const char* field, std::string_view uuid) {
    Values values = range;
    values.emplace_back(field, uuid);
    return values;
  };
  Ioctl("UVM_SET_PREFERRED_LOCATION", with("preferredLocation", kCpu));
  Ioctl("UVM_UNSET_PREFERRED_LOCATION", range);
  Ioctl("UVM_SET_ACCESSED_BY", with("accessedByUuid", kUuid[0]));
  Ioctl("UVM_UNSET_ACCESSED_BY", with("accessedByUuid", kUuid[0]));
  Ioctl("UVM_ENABLE_READ_DUPLICATION", range);
  Ioctl("UVM_DISABLE_READ_DUPLICATION", range);
  Ioctl("UVM_DISCARD", {{"base", 0x3000}, {"length", 16}});
  EXPECT_THAT(
      Take({"action", "address", "size", "space", "gpu_pci"}),
      ElementsAre("memory.migrate 0x1000 64 gpu 0000:3b:00.0", "memory.migrate null null cpu null",
                  "memory.advise set-preferred-location 0x2000 32 cpu null",
                  "memory.advise unset-preferred-location 0x2000 32 null null",
                  "memory.advise set-accessed-by 0x2000 32 gpu 0000:3a:00.0",
                  "memory.advise unset-accessed-by 0x2000 32 gpu 0000:3a:00.0",
                  "memory.advise set-read-mostly 0x2000 32 null null",
                  "memory.advise unset-read-mostly 0x2000 32 null null",
                  "memory.advise discard 0x3000 16 null null"));
}

TEST_F(OperationsTest, AnRmPeerLinkEndsWithEitherSubdevice) {
  Alloc(kClient, 50, "NV50_P2P", {{"hSubDevice", kSubdevice}, {"hPeerSubDevice", kSubdevice + 1}});
  Free(kDevice + 1);
  const std::string both = Cat(kUuidText[0], " ", kUuidText[1]);
  EXPECT_THAT(Take({"gpu_uuid", "peer_uuid", "cause"}),
              ElementsAre(Cat("peer.enable ", both), Cat("peer.disable ", both, " cascade")));
}

TEST_F(OperationsTest, ADuplicateSurvivesItsOriginalAndItsProcess) {
  AllocVideo(50, 4096);
  const uint64_t first_file = BecomeOtherProcess();
  Take();
  Duplicate(kDevice, 70, kClient, 50);
  EXPECT_THAT(Take({"pid", "handle", "kind", "size", "other_pid", "other_client", "other_handle"}),
              ElementsAre(Cat("object.duplicate 200 70 video 4096 100 ", kClient, " 50")));
  Close(first_file);
  EXPECT_THAT(Take(), IsEmpty());
  EXPECT_EQ(Summary()["processes.0.memory.video.live"], "4096");
  EXPECT_EQ(Summary()["processes.1.memory.video.live"], "0");
  Free(70);
  EXPECT_THAT(Take({"client", "handle"}), ElementsAre(Cat("memory.free ", kClient, " 50")));
  EXPECT_EQ(Summary()["processes.0.memory.video.live"], "0");
}

TEST_F(OperationsTest, AnExportHoldsItsObjectUntilTheFileCloses) {
  AllocVideo(50, 4096);
  AllocVideo(51, 8192);
  const uint64_t one = Open(Node::kControl);
  const uint64_t many = Open(Node::kControl);
  Take();
  const uint64_t exported = Control(kClient, "NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD",
                                    {{"object.data.rmObject.hObject", 50}, {"fd", one}});
  Control(kClient, "NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD",
          {{"objects[1]", 51}, {"numObjects", 2}, {"index", 4}, {"fd", many}});
  Free(kClient);
  EXPECT_THAT(Take({"action", "size"}),
              ElementsAre("object.export fd 4096", "object.export fd 8192"));

  BecomeOtherProcess();
  next.linked_file = one;
  const uint64_t imported =
      Control(client, "NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD",
              {{"object.data.rmObject.hParent", kDevice}, {"object.data.rmObject.hObject", 70}});
  EXPECT_THAT(Take({"size", "other_pid", "other_handle", "calls"}),
              ElementsAre(Cat("object.import 4096 100 50 [", exported, ",", imported, "]")));
  next.linked_file = many;
  Control(client, "NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD",
          {{"hParent", kDevice},
           {"objects[0]", 71},
           {"objects[1]", 72},
           {"objectTypes[1]", 1},
           {"numObjects", 2},
           {"index", 4}});
  EXPECT_THAT(Take({"handle", "size"}), ElementsAre("object.import 72 8192"));
  Close(one);
  Free(72);
  EXPECT_THAT(Take(), IsEmpty());
  Free(70);
  Close(many);
  EXPECT_THAT(Take({"size", "cause"}),
              ElementsAre("memory.free 4096 call", "memory.free 8192 close"));
}

TEST_F(OperationsTest, MemoryInADmaBufHasNoKnownEnd) {
  AllocVideo(50, 4096);
  Ioctl("NV_ESC_EXPORT_TO_DMABUF_FD",
        {{"hClient", kClient}, {"numObjects", 1}, {"handles[0]", 50}});
  EXPECT_EQ(Summary()["processes.0.memory.video.live"], "4096");
  Free(50);
  EXPECT_THAT(Take({"action", "partial"}),
              ElementsAre("memory.alloc false", "object.export dma-buf false", "memory.free true"));
  EXPECT_EQ(Summary()["processes.0.memory.video.live"], "null");
  // Nothing else is in doubt.
  EXPECT_EQ(Summary()["processes.0.memory.video.peak"], "4096");
  EXPECT_EQ(Summary()["processes.0.memory.system.live"], "0");
  EXPECT_EQ(Summary()["processes.0.contexts.live"], "0");
}

TEST_F(OperationsTest, SharesSayWhoGainsAccess) {
  BecomeOtherProcess();
  Ioctl("NV_ESC_RM_SHARE", {{"hClient", client},
                            {"hObject", kVaSpace},
                            {"sharePolicy.type", 3},
                            {"sharePolicy.target", kClient}});
  Control(client, "NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT",
          {{"hObject", kDevice}, {"sharePolicy.type", 1}, {"sharePolicy.action", 1}});
  Control(client, "NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY",
          {{"sharePolicy.type", 4}, {"sharePolicy.action", 6}});
  EXPECT_THAT(Take({"class", "action", "scope", "other_pid"}),
              ElementsAre("object.share FERMI_VASPACE_A allow CLIENT 100",
                          "object.share NV01_DEVICE_0 revoke ALL null",
                          "object.share NV01_ROOT_CLIENT require PID null"));
}

TEST_F(OperationsTest, DebuggersAndProfilersNameTheirTarget) {
  MakeContext(50, 1);
  BecomeOtherProcess();
  Take();
  Alloc(client, 70, "GT200_DEBUGGER", {{"hAppClient", kClient}, {"hClass3dObject", 52}});
  Alloc(kSubdevice, 71, "MAXWELL_PROFILER_DEVICE", {{"hClientTarget", kClient}});
  Alloc(kSubdevice, 72, "GF100_PROFILER");
  Free(70);
  Free(71);
  EXPECT_THAT(Take({"pid", "other_pid", "other_handle", "gpu_pci"}),
              ElementsAre("debugger.attach 200 100 52 0000:3b:00.0",
                          "profiler.attach 200 100 null 0000:3a:00.0",
                          "profiler.attach 200 null null 0000:3a:00.0",
                          "debugger.detach 200 100 52 0000:3b:00.0",
                          "profiler.detach 200 100 null 0000:3a:00.0"));
}

TEST_F(OperationsTest, MigChanges) {
  Control(kSubdevice, "NV2080_CTRL_CMD_GPU_SET_PARTITIONING_MODE");
  Control(kSubdevice, "NV2080_CTRL_CMD_GPU_SET_PARTITIONS",
          {{"partitionCount", 2}, {"partitionInfo[0].bValid", 1}});
  Alloc(kSubdevice, 50, "AMPERE_SMC_PARTITION_REF");
  Control(50, "NVC637_CTRL_CMD_EXEC_PARTITIONS_CREATE", {{"bQuery", 1}, {"execPartCount", 1}});
  Control(50, "NVC637_CTRL_CMD_EXEC_PARTITIONS_CREATE", {{"execPartCount", 1}});
  Control(50, "NVC637_CTRL_CMD_EXEC_PARTITIONS_DELETE", {{"execPartCount", 1}});
  EXPECT_THAT(
      Take({"gpu_pci", "action"}),
      ElementsAre("mig.change 0000:3a:00.0 set-mode", "mig.change 0000:3a:00.0 create-gpu-instance",
                  "mig.change 0000:3a:00.0 destroy-gpu-instance",
                  "mig.change 0000:3a:00.0 create-compute-instance",
                  "mig.change 0000:3a:00.0 destroy-compute-instance"));
}

TEST_F(OperationsTest, ClientsLastAsLongAsTheirFileAndAPidMayReturn) {
  MakeContext(50);
  header.pid = 101;  // A child that inherited the file.
  AllocVideo(60, 4096);
  header.pid = 100;
  Take();
  Write(RecordType::kExit, BytesOf(ExitBody{}));
  EXPECT_THAT(Take(), IsEmpty());
  EXPECT_EQ(Summary()["processes.0.contexts.live"], "1");
  header.pid = 101;
  Close(control_file);
  EXPECT_THAT(
      Take({"pid", "cause"}),
      ElementsAre("memory.free 100 exit", "channel.destroy 100 exit", "context.destroy 100 exit"));
  header.pid = 100;
  SetUpGpus();
  MakeContext(50);
  const Json summary = Summary();
  EXPECT_EQ(summary["processes.0.contexts"], R"({"live":0,"peak":1,"made":1})");
  EXPECT_EQ(summary["processes.2.contexts"], R"({"live":1,"peak":1,"made":1})");
  EXPECT_EQ(summary["cgroups.0.gpus.0.contexts"], R"({"live":1,"peak":1,"made":2})");
}

TEST_F(OperationsTest, GpusAreNamedByEveryKindOfReplyButNotByAnotherProcess) {
  header.pid = 200;
  client = kOtherClient;
  control_file = Open(Node::kControl);
  Alloc(0, client, "NV01_ROOT_CLIENT");
  for (const uint32_t gpu : {0, 1}) {
    Alloc(client, kDevice + gpu, "NV01_DEVICE_0", {{"deviceId", gpu}});
    Alloc(kDevice + gpu, kSubdevice + gpu, "NV20_SUBDEVICE_0");
  }
  Control(kSubdevice, "NV2080_CTRL_CMD_GPU_GET_GID_INFO", {{"data", "GPU-\033[2J"}});
  AllocVideo(50, 1);
  Control(kSubdevice, "NV2080_CTRL_CMD_GPU_GET_GID_INFO", {{"data", kUuidText[1]}});
  AllocVideo(51, 1);
  Control(client, "NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID",
          {{"gpuId", 7}, {"flags", 2}, {"gpuUuid", kUuid[0]}});
  Control(kSubdevice + 1, "NV2080_CTRL_CMD_GPU_GET_ID", {{"gpuId", 7}});
  AllocVideo(52, 1, kDevice + 1);
  header.pid = 100;
  client = kClient;
  AllocVideo(50, 1);
  EXPECT_THAT(Column(TakeJson(), "gpu_uuid"),
              ElementsAre("null", kUuidText[1], kUuidText[0], kUuidText[0]));
}

TEST(EveryVersion, GivesTheSameOperations) {
  for (const std::string& version : typed::BuiltInCatalog().versions()) {
    Script script(version);
    script.SetUpGpus();
    script.MakeContext(50, 1);
    script.AllocVideo(60, 4096);
    script.MapExternal(60, 0x200000, 4096);
    script.Alloc(kClient, 61, "GT200_DEBUGGER", {{"hAppClient", kClient}, {"hClass3dObject", 52}});
    script.Ioctl("NV_ESC_RM_VID_HEAP_CONTROL", {{"hRoot", kClient},
                                                {"hObjectParent", kDevice},
                                                {"function", 2},
                                                {"data.AllocSize.hMemory", 62},
                                                {"data.AllocSize.size", 64}});
    script.Ioctl("UVM_FREE", {{"base", 0x200000}});
    script.Free(kVaSpace + 1);
    ASSERT_THAT(
        script.Take({"engine", "kind", "size", "other_pid", "gpu_pci", "partial"}),
        ElementsAre(
            "channel.create GRAPHICS 0000:3b:00.0 false", "context.create 0000:3b:00.0 false",
            "memory.alloc video 4096 0000:3a:00.0 false",
            "memory.map video 4096 null 0000:3a:00.0 false",
            "debugger.attach 100 0000:3b:00.0 false", "memory.alloc video 64 0000:3a:00.0 false",
            "memory.unmap video 4096 0000:3a:00.0 false",
            "channel.destroy GRAPHICS 0000:3b:00.0 false", "context.destroy 0000:3b:00.0 false"))
        << version;
  }
}

}  // namespace
}  // namespace nvtap::script
