// Runs nvtap-defs-gen on a made-up driver with the shape of NVIDIA's source tree.

#include <gmock/gmock.h>

#include "ioctl-defs/catalog.h"
#include "ioctl-defs/table_set.h"
#include "tests/support/files.h"
#include "tests/support/process.h"

namespace nvtap {
namespace {

using ::testing::HasSubstr;

class Generator : public testing::Test {
 protected:
  std::string WriteTree(const std::string& version, const std::string& extra_field) {
    const auto write = [&](std::string_view path, const std::string& text) {
      dir.Write(Cat(version, "/", path), text);
    };
    write("version.mk", "NVIDIA_VERSION = " + version + "\n");
    const std::string sdk = "src/common/sdk/nvidia/inc/";
    write(sdk + "nvtypes.h", "#pragma once\ntypedef unsigned NvU32; typedef NvU32 NvHandle;\n");
    write(sdk + "nvos.h", "typedef struct { NvHandle hRoot; NvU32 status; } NVOS00_PARAMETERS;\n");
    write(sdk + "nvstatuscodes.h", "NV_STATUS_CODE(NV_ERR_TOY, 0x00000007, \"Toy (broken)\")\n");
    write(sdk + "class/toy.h", "typedef struct { NvU32 colour; } TOY_ALLOC_PARAMS;\n");
    write(sdk + "ctrl/toy.h",
          "#define NV1234_CTRL_CMD_WIND (0x12340101U)\n"
          "#define NV1234_CTRL_CMD_WIND_FAST 1\n"
          "#define NV2080_ENGINE_TYPE_TOY (2 + 3)\n"
          "typedef enum { TOY_SLOW, TOY_FAST = 4 } TOY_SPEED;\n"
          "typedef struct { char name[3]; long turns; TOY_SPEED speed; NvU32 low : 3, high : 5;\n"
          "  union { short a; NvU32 b[2][3]; } data; NvU32 engineType; " +
              extra_field + " } TOY_WIND_PARAMS;\n");
    write("src/nvidia/arch/nvalloc/unix/include/nv_escape.h", "#define NV_ESC_RM_FREE 0x29\n");
    write("kernel-open/common/inc/empty.h", "");
    write("kernel-open/nvidia-uvm/uvm_ioctl.h",
          "#define UVM_DEINITIALIZE 2\n#define UVM_TOY 9\n#define UVM_UNROUTED 10\n"
          "typedef struct { long base; int rmStatus; } UVM_TOY_PARAMS;\n");
    write("kernel-open/nvidia-uvm/uvm.c",
          "UVM_ROUTE_CMD_A(UVM_TOY, f);\n// UVM_ROUTE_CMD_A(UVM_UNROUTED, f);\n");
    write("kernel-open/nvidia-uvm/uvm_tools.c", "");
    write("src/nvidia/generated/g_allclasses.h", "#define TOY (0x00001234)\n");
    write("src/nvidia/src/kernel/rmapi/resource_list.h",
          "RS_ENTRY(TOY, /* a, b */ ToyApi, 0, RS_LIST(x, y), RS_REQUIRED(TOY_ALLOC_PARAMS), 0,\n"
          "  RS_FLAGS_ALLOC_PRIVILEGED, 0)\n");
    write("src/nvidia/inc/kernel/rmapi/control.h",
          "#define RMCTRL_FLAGS_PRIVILEGED 1\n#define RMCTRL_FLAGS_NON_PRIVILEGED 2\n"
          "#define RMCTRL_FLAGS_INTERNAL 4\n");
    write(
        "src/nvidia/generated/g_toy_nvoc.c",
        "/*flags=*/ 0x2u,\n/*methodId=*/ 0x12340101u,\n/*paramSize=*/ sizeof(TOY_WIND_PARAMS),\n");
    return dir.Path(version);
  }

  Outcome Generate(const std::string& out, const Command& sources) {
    return RunCommand(Command{BuildPath("bin/nvtap-defs-gen"), "--out", dir.Path(out)} + sources);
  }

  ScratchDir dir;
};

TEST_F(Generator, AddsADriverWithoutARebuild) {
  const Outcome outcome = Generate("defs", {WriteTree("700.1", "")});
  ASSERT_EQ(outcome.status, 0) << outcome;
  Catalog catalog;
  ASSERT_TRUE(catalog.AddDirectory(dir.Path("defs")).ok());
  const Abi& abi = **catalog.Load("700.1");

  ASSERT_EQ(abi.controls().size(), 1);
  const Control& wind = *abi.FindControl(0x12340101);
  EXPECT_EQ(wind.name, "NV1234_CTRL_CMD_WIND");
  EXPECT_EQ(wind.privilege, Privilege::kUser);
  EXPECT_EQ(wind.params->size, 56);
  EXPECT_EQ(wind.params->Bind("turns").offset(), 8);
  EXPECT_EQ(wind.params->Find("speed")->values->NameOf(4), "TOY_FAST");
  EXPECT_EQ(wind.params->Find("high")->offset, 20);
  EXPECT_EQ(wind.params->Find("high")->bit_offset, 3);
  EXPECT_EQ(wind.params->Bind("data.b[5]").offset(), 44);
  EXPECT_EQ(abi.FindConstant("NV2080_ENGINE_TYPE_TOY"), 5);

  EXPECT_EQ(abi.FindClass(0x1234)->resource, "ToyApi");
  EXPECT_EQ(abi.FindClass(0x1234)->privilege, Privilege::kAdmin);
  EXPECT_EQ(abi.FindClass(0x1234)->params->name, "TOY_ALLOC_PARAMS");
  EXPECT_EQ(abi.FindRequest(Node::kControl, 0x29)->shapes.at(0).status.offset(), 4);
  EXPECT_EQ(abi.FindRequest(Node::kUvm, 9)->shapes.at(0).status.offset(), 8);
  EXPECT_EQ(abi.FindRequest(Node::kUvm, 10), nullptr);
  EXPECT_EQ(abi.StatusName(7), "NV_ERR_TOY");
}

TEST_F(Generator, StoresEachLayoutOnceWhateverTheOrder) {
  const Command trees = {WriteTree("700.1", ""), WriteTree("700.9", "long more;"),
                         WriteTree("700.10", "")};
  ASSERT_EQ(Generate("at-once", trees).status, 0);
  for (const int i : {2, 0, 1, 0}) ASSERT_EQ(Generate("in-steps", {trees[i]}).status, 0);
  for (const std::string_view file : kTableFiles) {
    EXPECT_EQ(Contents(dir.Path(Cat("at-once/", file))),
              Contents(dir.Path(Cat("in-steps/", file))));
  }
  const std::string structs = Contents(dir.Path("at-once/structs.txt"));
  EXPECT_THAT(structs, HasSubstr("TOY_WIND_PARAMS struct 56 @ 700.1 700.10..\n"));
  EXPECT_THAT(structs, HasSubstr("TOY_WIND_PARAMS struct 64 @ 700.9\n"));
}

TEST_F(Generator, NamesWhatIsWrongWithATree) {
  EXPECT_THAT(Generate("defs", {dir.Path()}).err, HasSubstr("version.mk"));
  const Outcome broken = Generate("defs", {WriteTree("700.1", "Missing field;")});
  EXPECT_EQ(broken.status, 2);
  EXPECT_THAT(broken.err, HasSubstr("toy.h:6"));
}

}  // namespace
}  // namespace nvtap
