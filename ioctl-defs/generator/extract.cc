#include "ioctl-defs/generator/extract.h"

#include <algorithm>

#include "ioctl-defs/abi.h"
#include "ioctl-defs/generator/controls.h"
#include "ioctl-defs/generator/macro_families.h"
#include "ioctl-defs/version.h"

namespace nvtap {
namespace {

constexpr std::string_view kSdk = "src/common/sdk/nvidia/inc";
constexpr std::string_view kUnix = "src/nvidia/arch/nvalloc/unix/include";
constexpr std::string_view kKernelCommon = "kernel-open/common/inc";
constexpr std::string_view kUvm = "kernel-open/nvidia-uvm";

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Headers that can be parsed as one, and the macros in them.
struct HeaderGroup {
  absl::Status Add(const SourceTree& tree, std::string_view folder, std::string_view pattern) {
    ASSIGN_OR_RETURN(std::vector<SourceFile> found, tree.ReadAll(folder, pattern));
    for (SourceFile& file : found) {
      // Most class headers hold only GPU methods, which are megabytes of macros.
      if (folder.ends_with("/class") && !Contains(file.text, "_PARAM") &&
          !Contains(file.text, "NV2080_ENGINE_TYPE_")) {
        continue;
      }
      const SourceFile& kept = files.emplace_back(std::move(file));
      input.paths.push_back(kept.path);
      std::ranges::copy(FindDefines(kept.text), std::back_inserter(defines));
    }
    return absl::OkStatus();
  }

  // Defines every type, and the families of macros that the annotations name.
  absl::StatusOr<std::unique_ptr<Headers>> Parse(Definitions& out) {
    const MacroFamilies families(Annotations::BuiltIn(), defines);
    input.macros.merge(families.MacrosToEvaluate());
    ASSIGN_OR_RETURN(std::unique_ptr<Headers> headers, Headers::Parse(input));
    headers->DefineAllTypes("class", out);
    families.DefineAll(*headers, out);
    return headers;
  }

  Headers::Input input;
  std::deque<SourceFile> files;
  std::vector<Define> defines;
};

absl::Status DefineEscapes(const std::set<std::string>& names, const Headers& headers,
                           Definitions& out) {
  for (const std::string& name : names) {
    const std::optional<uint64_t> number = headers.Value(name);
    if (!number) continue;
    std::string attributes = Cat(Hex(*number), " unknown escape");
    for (const Annotation* line : Annotations::BuiltIn().Matching("escape", name)) {
      if (line->layout != "escape") continue;
      attributes = Cat(Hex(*number), " ", line->verb, " escape");
      for (const std::string_view word : line->words) {
        const std::vector<std::string_view> types = Split(word, '|');
        const auto type = std::ranges::find_if(types, [&](std::string_view each) {
          return headers.DefineType(std::string(TakeUntil(each, '[')), out);
        });
        if (type == types.end())
          return Error("no header defines ", word, ", which ", name, " takes");
        attributes += Cat(" ", *type);
      }
    }
    out[kRequests].emplace(name, Definition{attributes});
  }
  return absl::OkStatus();
}

Privilege ClassPrivilege(std::string_view flags) {
  if (Contains(flags, "RS_FLAGS_INTERNAL_ONLY")) return Privilege::kInternal;
  if (Contains(flags, "RS_FLAGS_ALLOC_KERNEL_PRIVILEGED")) return Privilege::kKernel;
  if (Contains(flags, "RS_FLAGS_ALLOC_PRIVILEGED")) return Privilege::kAdmin;
  return Contains(flags, "RS_FLAGS_ALLOC_NON_PRIVILEGED") ? Privilege::kUser : Privilege::kUnknown;
}

absl::Status DefineClasses(const SourceTree& tree, const Headers& headers, Definitions& out) {
  constexpr std::string_view kList = "src/nvidia/src/kernel/rmapi/resource_list.h";
  ASSIGN_OR_RETURN(const std::string all, tree.Read("src/nvidia/generated/g_allclasses.h"));
  ASSIGN_OR_RETURN(const std::string list, tree.Read(kList));
  std::map<std::string_view, uint64_t> numbers;
  std::map<uint64_t, std::pair<std::string, std::string>> classes;
  for (const Define& macro : FindDefines(all)) {
    const std::optional<uint64_t> number = ParseLiteral(macro.value);
    if (!number) continue;
    numbers.emplace(macro.name, *number);
    classes.try_emplace(*number, macro.name, "unknown - -");  // Aliases come second.
  }
  for (const std::vector<std::string>& entry : FindMacroUses(WithoutComments(list), "RS_ENTRY")) {
    if (entry.size() < 7) return Error(tree.Path(kList), " has an entry of an unknown form");
    const auto number = numbers.find(entry[0]);
    if (number == numbers.end()) continue;  // The open driver is built without it.
    const auto params = FindMacroUses(entry[4], "RS_");
    const bool has_params = !params.empty() && headers.DefineType(params[0][0], out);
    classes[number->second] = {entry[0], Cat(PrivilegeName(ClassPrivilege(entry[6])), " ", entry[1],
                                             " ", has_params ? params[0][0] : "-")};
  }
  for (const auto& [number, item] : classes) {
    out[kClasses].emplace(item.first, Definition{Cat(Hex(number), " ", item.second)});
  }
  return absl::OkStatus();
}

absl::Status DefineResourceManager(const SourceTree& tree, Definitions& out) {
  HeaderGroup group;
  group.input.include_folders = {tree.Path(kSdk), tree.Path(kUnix), tree.Path(kKernelCommon)};
  for (const char* name : {"nvtypes.h", "nvmisc.h", "nvos.h", "rs_access.h", "rmcd.h"}) {
    RETURN_IF_ERROR(group.Add(tree, kSdk, name));
  }
  for (const char* folder : {"/ctrl", "/class"}) {
    RETURN_IF_ERROR(group.Add(tree, Cat(kSdk, folder), "*.h"));
  }
  RETURN_IF_ERROR(group.Add(tree, kSdk, "alloc_*.h"));
  for (const char* name : {"nv_escape.h", "nv-ioctl*.h", "nv-unix-nvos-params-wrappers.h"}) {
    RETURN_IF_ERROR(group.Add(tree, kUnix, name));
  }
  RETURN_IF_ERROR(group.Add(tree, kKernelCommon, "nv-ioctl-numa.h"));
  std::set<std::string> escapes;
  for (const Define& macro : group.defines) {
    if (macro.name.starts_with("NV_ESC_")) escapes.emplace(macro.name);
  }
  group.input.macros = escapes;
  ASSIGN_OR_RETURN(const auto headers, group.Parse(out));
  RETURN_IF_ERROR(DefineEscapes(escapes, *headers, out));
  RETURN_IF_ERROR(DefineClasses(tree, *headers, out));
  return DefineControls(tree, group.defines, *headers, out);
}

absl::Status DefineUvm(const SourceTree& tree, Definitions& out) {
  HeaderGroup group;
  group.input.include_folders = {tree.Path(kUvm), tree.Path(kKernelCommon)};
  for (const char* name : {"uvm_linux_ioctl.h", "uvm_ioctl.h", "uvm_types.h"}) {
    RETURN_IF_ERROR(group.Add(tree, kUvm, name));
  }
  // This one is handled in line, without a route.
  std::map<std::string, std::string_view> spaces = {{"UVM_DEINITIALIZE", "uvm"}};
  for (const auto& [file, space] : {std::pair{"/uvm.c", "uvm"}, {"/uvm_tools.c", "uvm-tools"}}) {
    ASSIGN_OR_RETURN(const std::string text, tree.Read(Cat(kUvm, file)));
    for (const auto& route : FindMacroUses(WithoutComments(text), "UVM_ROUTE_CMD_")) {
      spaces.emplace(route[0], space);
    }
  }
  for (const auto& [name, space] : spaces) group.input.macros.insert(name);
  ASSIGN_OR_RETURN(const auto headers, group.Parse(out));
  for (const auto& [name, space] : spaces) {
    const std::optional<uint64_t> number = headers->Value(name);
    if (!number) return Error("no header numbers the routed command ", name);
    const std::string params = name + "_PARAMS";
    out[kRequests].emplace(name,
                           Definition{Cat(Hex(*number), " user ", space,
                                          headers->DefineType(params, out) ? " " + params : "")});
  }
  return absl::OkStatus();
}

absl::Status DefineStatuses(const SourceTree& tree, Definitions& out) {
  ASSIGN_OR_RETURN(const std::string text, tree.Read(Cat(kSdk, "/nvstatuscodes.h")));
  for (const auto& use : FindMacroUses(WithoutComments(text), "NV_STATUS_CODE")) {
    const std::optional<uint64_t> number = ParseLiteral(use.size() > 1 ? use[1] : "");
    if (number) out[kStatuses].emplace(use[0], Definition{Hex(*number)});
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ExtractVersion(const SourceTree& tree) {
  const std::string text = tree.Read("version.mk").value_or("");
  for (std::string_view line : Split(text, '\n')) {
    if (TakeWord(line) != "NVIDIA_VERSION" || !TakeWord(line).ends_with("=")) continue;
    const std::string_view version = TakeWord(line);
    if (IsDriverVersion(version)) return std::string(version);
  }
  return Error("found no driver version in ", tree.Path("version.mk"),
               "; name the top folder of NVIDIA's open-gpu-kernel-modules");
}

absl::StatusOr<Definitions> ExtractDefinitions(const SourceTree& tree) {
  Definitions definitions;
  RETURN_IF_ERROR(DefineResourceManager(tree, definitions));
  RETURN_IF_ERROR(DefineUvm(tree, definitions));
  RETURN_IF_ERROR(DefineStatuses(tree, definitions));
  return definitions;
}

}  // namespace nvtap
