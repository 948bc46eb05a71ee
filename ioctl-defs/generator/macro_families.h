#ifndef NVTAP_IOCTL_DEFS_GENERATOR_MACRO_FAMILIES_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_MACRO_FAMILIES_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "ioctl-defs/annotations.h"
#include "ioctl-defs/generator/headers.h"
#include "ioctl-defs/generator/source_tree.h"

namespace nvtap {

// The families of macros that the annotations name as a field's values or flags.
class MacroFamilies {
 public:
  // `defines` are in the order of the source, and their text must outlive this.
  MacroFamilies(const Annotations& annotations, const std::vector<Define>& defines);

  std::set<std::string> MacrosToEvaluate() const;
  void DefineAll(const Headers& headers, Definitions& out) const;

 private:
  struct Family {
    bool is_flags = false;
    std::vector<std::string_view> skipped;
    std::vector<Define> members;
  };

  std::map<std::string_view, Family> by_prefix_;
};

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_MACRO_FAMILIES_H_
