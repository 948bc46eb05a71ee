#include "ioctl-defs/annotations.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "ioctl-defs/abi_loader.h"
#include "ioctl-defs/capture_plan.h"
#include "ioctl-defs/catalog.h"
#include "ioctl-defs/embedded.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(Annotations, EveryLineFitsEveryVersionAndAppliesToSome) {
  const absl::StatusOr<TableSet> tables = TableSet::Parse(EmbeddedTables(), "tables");
  ASSERT_TRUE(tables.ok()) << Message(tables.status());
  AnnotationReport report;
  for (size_t version = 0; version < tables->versions().size(); ++version) {
    const auto abi = LoadAbi(*tables, version, Annotations::BuiltIn(), &report);
    ASSERT_TRUE(abi.ok()) << Message(abi.status());
  }
  EXPECT_THAT(report.misfits, IsEmpty());
  for (const Annotation& annotation : Annotations::BuiltIn().all()) {
    if (annotation.layout == "escape" || annotation.layout == "params") continue;
    EXPECT_TRUE(report.applied_lines.contains(annotation.line))
        << "line " << annotation.line << " applies to no version: " << annotation.layout << " "
        << annotation.field;
  }
}

// A family that moves to a header that the generator passes over would vanish unnoticed.
TEST(Annotations, EveryFamilyOfMacrosIsInTheNewestTable) {
  const Catalog catalog;
  const Abi& abi = **catalog.Load(catalog.versions().back());
  for (const Layout& layout : abi.layouts()) {
    for (const Field& field : layout.fields) {
      for (const Annotation* line : Annotations::BuiltIn().Matching(layout.name, field.name)) {
        if (line->verb != "values" && line->verb != "flags") continue;
        EXPECT_NE(abi.FindValueSet(line->words.at(0)), nullptr) << line->words.at(0);
      }
    }
  }
}

// Adds the unions below `layout` that have no selector, and the members that no case picks.
void FindUnselected(const Layout& layout, std::set<std::string>& found) {
  for (const Field& field : layout.fields) {
    if (field.pointee && field.pointee->element->layout != nullptr) {
      FindUnselected(*field.pointee->element->layout, found);
    }
    if (field.layout == nullptr) continue;
    FindUnselected(*field.layout, found);
    if (!field.layout->is_union) continue;
    if (!field.selector.bound()) {
      found.emplace(field.layout->name);
      continue;
    }
    for (const Field& member : field.layout->fields) {
      if (std::ranges::count(field.cases, &member, &UnionCase::member) == 0) {
        found.insert(Cat(field.layout->name, " ", member.name));
      }
    }
  }
}

TEST(Annotations, EveryUnionThatACallCarriesIsSelected) {
  const Catalog catalog;
  std::set<std::string> found;
  const auto search = [&](const Layout* layout) {
    if (layout == nullptr) return;
    if (layout->is_union) found.emplace(layout->name);
    FindUnselected(*layout, found);
  };
  for (const std::string& version : catalog.versions()) {
    const Abi& abi = **catalog.Load(version);
    for (const Request& request : abi.requests()) {
      for (const ArgsShape& shape : request.shapes) search(shape.layout);
    }
    for (const Class& item : abi.classes()) search(item.params);
    for (const Control& control : abi.controls()) search(control.params);
  }
  EXPECT_THAT(
      found,
      ElementsAre("CC_KMB.unnamed0",  // Keys, which never reach a trace.
                  "NV2080_CTRL_THERMAL_SYSTEM_INSTRUCTION_OPERANDS space",  // Padding.
                  "RM_GSP_SPDM_CMD cmdType"));  // The selector, which every member starts with.
}

TEST(Annotations, AMisfitIsReportedAndLeftOut) {
  TableTexts texts{"1.0"};
  texts.tables[kStructs] = "A struct 12 @ 1.0\n  0 n u32\n  4 list u32[2]\n";
  const TableSet tables = *TableSet::Parse(texts, "tables");
  AnnotationReport report;
  const auto abi = LoadAbi(tables, 0, Annotations("A list count missing\nA n uuid"), &report);
  EXPECT_THAT(report.misfits, ElementsAre(HasSubstr("line 2"), HasSubstr("line 1")));
  EXPECT_FALSE((*abi)->FindLayout("A")->Find("list")->used_count.bound());
  EXPECT_EQ((*abi)->FindLayout("A")->Find("n")->meaning, Meaning::kPlain);
}

TEST(Annotations, PatternsMatchWholeNames) {
  EXPECT_TRUE(MatchesPattern("NV*_CTRL_*_PARAMS", "NV0080_CTRL_X_PARAMS"));
  EXPECT_TRUE(MatchesPattern("a*", "a"));
  EXPECT_FALSE(MatchesPattern("ab*ba", "aba"));
  EXPECT_FALSE(MatchesPattern("NV*_PARAMS", "NV_PARAMS_V2"));
}

TEST(CapturePlan, FollowsNestedPointersButNeverAWorkloadsData) {
  const Catalog catalog;
  const Abi& abi = **catalog.Load("595.45.04");
  const CapturePlan channels =
      PlanCapture(*abi.FindLayout("NV0080_CTRL_FIFO_GET_CHANNELLIST_PARAMS"));
  ASSERT_EQ(channels.pointers.size(), 2);
  EXPECT_EQ(channels.pointers[1].pointer.offset(), 16);
  EXPECT_EQ(channels.pointers[1].count.offset(), 0);

  for (const char* name :
       {"NV83DE_CTRL_DEBUG_READ_MEMORY_PARAMS", "NV83DE_CTRL_DEBUG_ACCESS_MEMORY_PARAMS",
        "NV83DE_CTRL_DEBUG_ACCESS_SURFACE_PARAMETERS", "UVM_TOOLS_READ_PROCESS_MEMORY_PARAMS"}) {
    ASSERT_NE(abi.FindLayout(name), nullptr) << name;
    const CapturePlan plan = PlanCapture(*abi.FindLayout(name));
    EXPECT_TRUE(plan.points_to_workload_data) << name;
    EXPECT_TRUE(plan.pointers.empty()) << name;
  }
}

TEST(CapturePlan, APointerInAUnionDependsOnItsSelector) {
  const Catalog catalog;
  const Abi& abi = **catalog.Load("595.45.04");
  const CapturePlan plan = PlanCapture(*abi.FindLayout("NV402C_CTRL_I2C_TRANSACTION_PARAMS"));
  ASSERT_FALSE(plan.pointers.empty());
  for (const PointerPlan& pointer : plan.pointers) {
    EXPECT_EQ(pointer.selector.field()->name, "transType");
  }
  EXPECT_EQ(plan.pointers[0].selected_by, 2);  // I2C_BLOCK_RW
}

}  // namespace
}  // namespace nvtap
