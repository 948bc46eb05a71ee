#ifndef NVTAP_IOCTL_DEFS_GENERATOR_HEADERS_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_HEADERS_H_

#include <clang-c/Index.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/status.h"
#include "ioctl-defs/generator/definitions.h"

namespace nvtap {

// Headers parsed as x86-64 C by libclang. Nothing is compiled.
class Headers {
 public:
  struct Input {
    std::vector<std::string> paths;
    std::vector<std::string> include_folders;
    std::set<std::string> macros;  // To be evaluated.
  };

  static absl::StatusOr<std::unique_ptr<Headers>> Parse(const Input& input);
  Headers(const Headers&) = delete;
  ~Headers();

  // Nothing if the macro is not an integer, or was not asked for.
  std::optional<uint64_t> Value(std::string_view macro) const;
  // Defines the named type as a struct, with all that it holds. False if there is no such type.
  bool DefineType(const std::string& name, Definitions& out) const;
  // Likewise for each struct and enum typedef outside the folder named `except_folder`.
  void DefineAllTypes(std::string_view except_folder, Definitions& out) const;

 private:
  Headers() = default;
  void Note(CXCursor cursor);

  CXIndex index_ = nullptr;
  CXTranslationUnit unit_ = nullptr;
  std::map<std::string, CXCursor> typedefs_;
  std::map<std::string, uint64_t, std::less<>> values_;
};

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_HEADERS_H_
