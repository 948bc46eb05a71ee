#ifndef NVTAP_TOOLS_STANDIN_FIELDS_H_
#define NVTAP_TOOLS_STANDIN_FIELDS_H_

#include <string_view>
#include <vector>

#include "ioctl-defs/layout.h"

namespace nvtap::standin {

// A struct's bytes, reached by field name. A field that this driver version lacks reads as 0 and
// ignores writes. It does not own the bytes.
class Fields {
 public:
  Fields(const Layout* layout, MutableBytes bytes) : layout_(layout), bytes_(bytes) {}

  bool Has(std::string_view path) const { return Bind(layout_, path).bound(); }
  uint64_t Get(std::string_view path) const;
  std::string_view GetText(std::string_view path) const;
  void Set(std::string_view path, uint64_t value) const;
  void SetBytes(std::string_view path, Bytes value) const;
  // Writes `values` to the start of an array, and `filler` to the rest.
  void SetList(std::string_view path, const std::vector<uint32_t>& values,
               uint32_t filler = 0) const;

  uint32_t CountOf(std::string_view array) const { return Bind(layout_, array).count(); }
  // The number of columns of a two-dimensional array.
  uint32_t RowLengthOf(std::string_view array) const;
  Fields Member(std::string_view path) const;
  Fields Element(std::string_view array, size_t index) const;

 private:
  const Layout* layout_;
  MutableBytes bytes_;
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_FIELDS_H_
