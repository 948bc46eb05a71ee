#include "base/text.h"

#include <gmock/gmock.h>

#include "tests/support/json.h"

namespace nvtap {
namespace {

std::string Quoted(std::string_view text) {
  std::string out;
  AppendJsonString(out, text);
  return out;
}

std::string Duration(uint64_t ns) {
  std::string out;
  AppendDuration(out, ns);
  return out;
}

TEST(Text, NumbersMustBeWhole) {
  EXPECT_EQ(ParseNumber("0xC020462A"), 0xc020462aU);
  EXPECT_EQ(ParseNumber("010"), 10U);
  for (const char* bad : {"", "0x", "12a", "-1", " 1", "18446744073709551616"}) {
    EXPECT_EQ(ParseNumber(bad), std::nullopt) << bad;
  }
}

TEST(Text, PrintableTextCannotSteerATerminal) {
  EXPECT_EQ(Printable("a\x1b[2J\n\"\\\x9b"), R"(a\x1b[2J\x0a\"\\\x9b)");
}

TEST(Text, JsonKeepsUtf8AndReplacesTheRest) {
  EXPECT_EQ(Quoted("\xc3\xa9\xf0\x9f\x98\x80"), "\"\xc3\xa9\xf0\x9f\x98\x80\"");
  EXPECT_EQ(Quoted("\x1b\xc2\x9b\xff\xe2\x82"), R"("\u001b\u009b\ufffd\ufffd\ufffd")");
}

TEST(Text, EveryLeadAndSecondByteGivesValidJson) {
  std::string all;
  for (int lead = 0; lead < 256; ++lead) {
    for (int second = 0; second < 256; ++second) {
      all += {static_cast<char>(lead), static_cast<char>(second), '\x80', '\x80'};
    }
  }
  EXPECT_EQ(Json(Cat("{\"a\":", Quoted(all), ",\"b\":1}"))["b"], "1");
}

TEST(Text, DurationsHaveThreeDigits) {
  EXPECT_EQ(Duration(812), "812ns");
  EXPECT_EQ(Duration(1'050), "1.05us");
  EXPECT_EQ(Duration(41'070'000), "41.0ms");
  EXPECT_EQ(Duration(3'600'000'000'000), "3600s");
}

TEST(Text, SuggestsOnlyCloseWords) {
  const std::string_view words[] = {"status", "request", "name"};
  EXPECT_EQ(NearestWord("Staus", words), "status");
  EXPECT_EQ(NearestWord("elephant", words), "");
}

}  // namespace
}  // namespace nvtap
