#ifndef NVTAP_IOCTL_DEFS_ABI_H_
#define NVTAP_IOCTL_DEFS_ABI_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ioctl-defs/device.h"
#include "ioctl-defs/layout.h"

namespace nvtap {

// Who may use a request, class or control.
enum class Privilege : uint8_t { kUnknown, kUser, kAdmin, kKernel, kInternal };
std::string_view PrivilegeName(Privilege privilege);

enum class RequestSpace : uint8_t { kEscape, kUvm, kUvmTools };

// Where an outer struct names a control or class and points to its parameters.
struct ParamsLink {
  enum class Kind : uint8_t { kNone, kControl, kClass };
  Kind kind = Kind::kNone;
  Slot id;
  Slot pointer;  // Unbound where a class is named without parameters, as in RM_ALLOC_MEMORY.
  Slot size;     // For a class, the driver reads it only if the parameters are serialised.
  Slot flags;
  uint64_t serialized_flag = 0;  // FINN: the parameters are a packed stream, not the struct.
};

// One outer struct that a request takes.
struct ArgsShape {
  const Layout* layout = nullptr;
  Slot status;  // The driver's verdict; unbound if the struct has none.
  ParamsLink params;
  Slot client;          // `hClient`, or else `hRoot`.
  Slot object;          // What a control is sent to.
  Slot changed;         // The object that the call makes, frees or duplicates to,
  Slot changed_client;  // and its client.
};

// A frontend escape or a UVM command.
struct Request {
  std::string_view name;
  RequestSpace space = RequestSpace::kEscape;
  uint32_t number = 0;
  Privilege privilege = Privilege::kUnknown;
  bool is_array = false;  // The argument is any number of the struct, as for CARD_INFO.
  // Two for RM_ALLOC; none if the request takes no argument or the driver does not handle it.
  std::vector<ArgsShape> shapes;

  // The shape that the driver takes an argument of this size for, or null.
  const ArgsShape* ShapeOfSize(uint32_t size) const;
};

struct Class {
  std::string_view name;
  uint32_t number = 0;
  Privilege privilege = Privilege::kUnknown;
  // The driver's own class for it ("KernelChannel", "VideoMemory"), which says what an object is
  // whatever the GPU generation. Empty if the open driver has a name for it and nothing more.
  std::string_view resource;
  // May be null. A parameter that is no struct appears as one, with the single field "value".
  const Layout* params = nullptr;
};

struct Control {
  std::string_view name;  // Empty if the driver exports the command but no header names it.
  uint32_t number = 0;
  Privilege privilege = Privilege::kUnknown;  // kUnknown: not in the open driver's export tables.
  const Layout* params = nullptr;             // May be null.
};

// Everything that one driver version defines. It never changes once loaded, and it lives, with
// every name and pointer in it, as long as its Catalog. Look-ups give null for the unknown.
class Abi {
 public:
  const std::string& version() const { return version_; }

  // `number` is the escape's number, or the whole UVM request.
  const Request* FindRequest(Node node, uint32_t number) const;
  const Class* FindClass(uint32_t number) const;
  const Control* FindControl(uint32_t number) const;
  // Empty if unknown.
  std::string_view StatusName(uint32_t status) const;

  const Request* FindRequest(std::string_view name) const;
  const Class* FindClass(std::string_view name) const;
  const Control* FindControl(std::string_view name) const;
  const Layout* FindLayout(std::string_view name) const;
  const ValueSet* FindValueSet(std::string_view name) const;
  // A status code, enumerator or macro of a value set, by its full name. A bit range gives its
  // mask, and its values are shifted down to bit 0. For set-up: it searches.
  std::optional<uint64_t> FindConstant(std::string_view name) const;

  const std::vector<Request>& requests() const { return requests_; }
  const std::vector<Class>& classes() const { return classes_; }
  const std::vector<Control>& controls() const { return controls_; }
  const std::vector<NamedValue>& statuses() const { return statuses_; }
  const std::deque<Layout>& layouts() const { return layouts_; }
  const std::deque<ValueSet>& value_sets() const { return value_sets_; }

 private:
  friend class AbiLoader;
  friend class Annotator;

  static uint64_t RequestKey(RequestSpace space, uint32_t number) {
    return uint64_t{static_cast<uint8_t>(space)} << 32 | number;
  }

  template <typename Key, typename Value>
  using Index = absl::flat_hash_map<Key, Value*>;

  std::string version_;
  std::vector<Request> requests_;
  std::vector<Class> classes_;
  std::vector<Control> controls_;
  std::vector<NamedValue> statuses_;
  std::deque<Layout> layouts_;
  std::deque<ValueSet> value_sets_;
  std::deque<Field> pointee_elements_;

  Index<uint64_t, const Request> request_by_number_;
  Index<uint32_t, const Class> class_by_number_;
  Index<uint32_t, const Control> control_by_number_;
  Index<uint32_t, const NamedValue> status_by_number_;
  Index<std::string_view, Layout> layout_by_name_;
  Index<std::string_view, ValueSet> value_set_by_name_;
};

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_ABI_H_
