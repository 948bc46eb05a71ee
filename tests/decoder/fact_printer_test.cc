#include "decoder/print/fact_printer.h"

#include <gmock/gmock.h>

#include "decoder/filter/filter.h"
#include "decoder/print/json_printer.h"
#include "tests/support/json.h"

namespace nvtap {
namespace {

Record Build(const FactBuilder& fact, RecordBuilder& builder) {
  builder.Start({.type = fact.type(), .flags = kNoTime, .pid = 7}, {});
  fact.AddTo(builder);
  return builder.Finish();
}

FactBuilder Sample() {
  const std::vector<std::string> names = {"a", "b c", "\x1b[2J", "d", "e", "f"};
  FactBuilder fact(RecordType::kOperation, "module.load");
  fact.Number("size", 12).Signed("result", -2).Wide("address", 255).Bool("wrapped", false);
  fact.Text("file", "x\ny").Text("sha256", "").Texts("kernels", names);
  return fact;
}

TEST(FactPrinter, PrintsEveryTypeAsText) {
  RecordBuilder builder;
  std::string line;
  AppendTextLine(line, Build(Sample(), builder), {});
  EXPECT_EQ(line, R"([7] module.load size=12 result=-2 address=0xff wrapped=false file="x\x0ay" )"
                  R"(kernels=[a "b c" "\x1b[2J" d +2])"
                  "\n");
}

TEST(FactPrinter, PrintsEveryTypeAsJson) {
  RecordBuilder builder;
  std::string line;
  AppendJsonLine(line, Build(Sample(), builder));
  const Json json(line);
  EXPECT_EQ(json["type"], "op");
  EXPECT_EQ(json["op"], "module.load");
  EXPECT_EQ(json["result"], "-2");
  EXPECT_EQ(json["address"], "0xff");
  EXPECT_EQ(json["file"], "x\ny");
  EXPECT_EQ(json["sha256"], "null");
  EXPECT_EQ(json["kernels.5"], "f");
}

TEST(Fact, FiltersReadItsFields) {
  RecordBuilder builder;
  const Record record = Build(Sample(), builder);
  const Catalog catalog;
  const auto matches = [&](const char* text) {
    const absl::StatusOr<Filter> filter = Filter::Compile(text, catalog);
    EXPECT_TRUE(filter.ok()) << Message(filter.status());
    return filter.ok() && filter->Matches(record);
  };
  for (const char* text : {"op == module.load and type == op", "size == 12 and pid == 7",
                           "result < 0", "kernels == 'b c'", "file startswith x", "not sha256",
                           "not fact.wrapped", "fact.wrapped == false"}) {
    EXPECT_TRUE(matches(text)) << text;
  }
  for (const char* text : {"op == xid", "type == process", "kernels contains z", "class == jit"}) {
    EXPECT_FALSE(matches(text)) << text;
  }
  EXPECT_THAT(Message(Filter::Compile("kernls == a", catalog).status()),
              testing::HasSubstr("did you mean kernels"));
}

TEST(Fact, TheResultOfACudaCallHasAName) {
  const Catalog catalog;
  const auto show = [&](std::string_view function, std::optional<int64_t> result) {
    RecordBuilder builder;
    FactBuilder fact(RecordType::kOperation, "cuda.call");
    const Record record = Build(fact.Text("function", function).Signed("result", result), builder);
    std::string json;
    AppendJsonLine(json, record);
    std::string shown = Json(json)["result_name"];
    for (const char* filter : {"failed", "result_name endswith MEMORY"}) {
      shown += Filter::Compile(filter, catalog)->Matches(record) ? " yes" : " no";
    }
    AppendTextLine(shown += ' ', record, {});
    return shown;
  };
  using testing::StartsWith;
  EXPECT_EQ(show("cuMemAlloc", 2),
            "CUDA_ERROR_OUT_OF_MEMORY yes yes [7] cuda.call function=cuMemAlloc result=2 "
            "(CUDA_ERROR_OUT_OF_MEMORY)\n");
  EXPECT_THAT(show("cuMemAlloc", 0), StartsWith("CUDA_SUCCESS no no"));
  EXPECT_THAT(show("cuMemAlloc", std::nullopt), StartsWith("null no no"));
  EXPECT_THAT(show("cuModuleLoad", 209), StartsWith("CUDA_ERROR_NO_BINARY_FOR_GPU yes no"));
  EXPECT_THAT(show("runtimeTable6", 209), StartsWith("CUDA_ERROR_NO_BINARY_FOR_GPU yes no"));
  EXPECT_THAT(show("cuEventQuery", 600), StartsWith("CUDA_ERROR_NOT_READY no no"));
  EXPECT_THAT(show("nvrtcGetPTX", 2), StartsWith("null yes no"));
}

TEST(Fact, AListThatDoesNotFitIsCutAndMarked) {
  FactBuilder fact(RecordType::kFact, "large");
  fact.Texts("names", std::vector<std::string>(10'000, std::string(99, 'n'))).Number("after", 1);
  RecordBuilder builder;
  const Fact read = *Fact::Of(*Record::Parse(Build(fact, builder).bytes()));
  EXPECT_THAT(read.Find("names")->texts().size(),
              testing::AllOf(testing::Gt(2000), testing::Lt(3000)));
  EXPECT_EQ(read.Number("after"), 1);
  EXPECT_EQ(read.Number("cut"), 1);
}

TEST(Fact, EveryTruncationGivesOnlyWholeFields) {
  RecordBuilder builder;
  const Bytes whole = Fact::Of(Build(Sample(), builder))->fields();
  size_t previous = 0;
  for (size_t size = 0; size <= whole.size(); ++size) {
    const std::vector<uint8_t> copy(whole.begin(), whole.begin() + size);
    size_t count = 0;
    for (Bytes rest = copy; Fact::TakeField(rest);) ++count;
    EXPECT_GE(count, previous);
    EXPECT_EQ(count == 7, size == whole.size());
    previous = count;
  }
}

}  // namespace
}  // namespace nvtap
