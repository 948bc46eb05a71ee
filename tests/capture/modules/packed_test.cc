// Cubins that a library keeps as bare zstd frames.

#include <fcntl.h>

#include "decoder/image/search.h"
#include "tests/capture/modules/traced.h"

namespace nvtap {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Packed(const std::string& path) { return RunCommand({"zstd", "-c", path}).out; }

Outcome Scan(const Command& arguments) {
  return RunCommand(Command{BuildPath("bin/nvtap"), "modules", "--json"} + arguments);
}

TEST(PackedCubins, AreFoundAndHashedUnpacked) {
  const ScratchDir scratch;
  const std::string first = Packed(FixturePath("kernels.cubin"));
  const std::string other = Packed(FixturePath("kernels.cu"));
  const std::string library =
      scratch.Write("library", Cat("12345", first, other, Packed(FixturePath("sm90a.cubin")), "x"));
  const std::vector<Json> found = RecordsOf(Scan({library}));
  EXPECT_THAT(Column(found, "sha256"),
              ElementsAre(Sha256Sum(Fixture("kernels.cubin")), Sha256Sum(Fixture("sm90a.cubin"))));
  EXPECT_THAT(Column(found, "offset"), ElementsAre("5", Cat(5 + first.size() + other.size())));
  EXPECT_THAT(Column(found, "arch"), ElementsAre("sm_89", "sm_90a"));
  EXPECT_THAT(Column(found, "compression"), Each("zstd"));
  EXPECT_EQ(Column(RecordsOf(Scan({"--no-hash", library})), "size"), Column(found, "size"));
}

TEST(PackedCubins, TheQuickSearchLooksInALibrarysDataAlone) {
  const ScratchDir scratch;
  const std::string first = Packed(FixturePath("kernels.cubin"));
  const std::string second = Packed(FixturePath("sm90a.cubin"));
  const std::string data = scratch.Write("data", Cat("123", first, std::string(9000, 'x'), second));
  const std::string fatbins = scratch.Write("fatbins", Packed(FixturePath("cuda12.cubin")));
  const Outcome made =
      RunCommand({"objcopy", "--add-section", ".nv_fatbin=" + fatbins, "--add-section",
                  ".ours=" + data, "/bin/true", scratch.Path("a")});
  ASSERT_EQ(made.status, 0) << made;
  const std::string library = Contents(scratch.Path("a"));
  const UniqueFd file(open(scratch.Path("a").c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<FoundImage> found;
  ASSERT_TRUE(FindPackedCubins(file.get(), library.size(), found).ok());
  std::vector<std::string> frames;
  frames.reserve(found.size());
  for (const FoundImage& image : found)
    frames.push_back(library.substr(image.offset, image.extent.size));
  EXPECT_EQ(frames, (std::vector{first, second}));
}

TEST(PackedCubins, DamageGetsACauseAndNoDigestAndTheScanGoesOn) {
  const ScratchDir scratch;
  const std::string cubin = Fixture("kernels.cubin");
  const std::string whole = Packed(FixturePath("kernels.cubin"));
  const std::string large = Packed(scratch.Write("large", cubin + std::string(1 << 20, '\0')));
  std::string wrong_sum = whole;
  wrong_sum.back() ^= 1;
  const std::string bomb =
      RunCommand({"sh", "-c", R"(truncate -s 385M "$0" && zstd -1c "$0")", scratch.Path("large")})
          .out;
  scratch.Write("in/1", Cat(wrong_sum, bomb, RunCommand({"zstd", "--no-content-size"}, cubin).out,
                            whole, large.substr(0, large.size() - 6)));
  const std::vector<Json> found = RecordsOf(Scan({scratch.Path("in")}), 2);
  EXPECT_THAT(Column(found, "error"),
              ElementsAre(HasSubstr("damaged"), HasSubstr("too large"), HasSubstr("no size"),
                          "null", HasSubstr("cut short")));
  EXPECT_THAT(Column(found, "sha256"),
              ElementsAre("null", "null", "null", Sha256Sum(cubin), "null"));
}

}  // namespace
}  // namespace nvtap
