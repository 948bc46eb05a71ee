#include "tools/nvtap/abi_command.h"

#include "tools/nvtap/abi_reports.h"
#include "tools/nvtap/console.h"
#include "tools/nvtap/tables.h"

namespace nvtap {
namespace {

absl::StatusOr<const Abi*> TablesFor(const Catalog& catalog, const std::string& version) {
  if (!IsDriverVersion(version)) {
    return Error("\"", Printable(version),
                 "\" is no driver version such as 580.126.09; `nvtap abi list` names them");
  }
  ASSIGN_OR_RETURN(const Resolution resolution, catalog.Resolve(version));
  if (resolution.match == Match::kUnsupported) {
    return Error("driver ", version, " is unsupported; the tables start at ",
                 catalog.versions().front());
  }
  if (resolution.match == Match::kInferred) {
    Say(Cat("warning: driver ", version, " has no table, so this is inferred from ",
            resolution.abi->version()));
  }
  return resolution.abi;
}

absl::StatusOr<std::string> Report(const Catalog& catalog, const AbiCommand& command) {
  if (command.action == AbiCommand::Action::kCoverage) return CoverageTable(catalog);
  if (command.action == AbiCommand::Action::kList) {
    std::string out;
    for (const std::string& version : catalog.versions()) out += version + "\n";
    return out;
  }
  ASSIGN_OR_RETURN(const Abi* abi, TablesFor(catalog, command.version));
  if (command.action == AbiCommand::Action::kShow) return ShowAbiEntry(*abi, command.name);

  ASSIGN_OR_RETURN(const Abi* other, TablesFor(catalog, command.other_version));
  std::string out = DiffAbis(*abi, *other, command.name);
  if (out.empty()) {
    Say(Cat(abi->version(), " and ", other->version(), " do not differ",
            command.name.empty() ? "" : " in anything whose name contains ",
            Printable(command.name)));
  }
  return out;
}

}  // namespace

absl::Status RunAbi(const AbiCommand& command) {
  Catalog catalog;
  RETURN_IF_ERROR(ApplyTableOptions(command.tables, catalog));
  ASSIGN_OR_RETURN(const std::string report, Report(catalog, command));
  return Print(report);
}

}  // namespace nvtap
