#ifndef NVTAP_TOOLS_STANDIN_IOCTL_H_
#define NVTAP_TOOLS_STANDIN_IOCTL_H_

#include <string_view>
#include <vector>

#include "ioctl-defs/abi.h"
#include "tools/standin/caller.h"
#include "tools/standin/fields.h"

namespace nvtap::standin {

// The driver's own limit on what one pointer may name.
inline constexpr size_t kMaxParamsSize = 1 << 20;

// A copy of something in a caller's memory.
class Remote {
 public:
  // Leaves the copy empty on failure.
  [[nodiscard]] bool Load(const Caller& caller, uint64_t address, uint64_t size);
  // Writes nothing unless the copy has changed.
  bool Store(const Caller& caller) const;

  MutableBytes bytes() { return bytes_; }
  Bytes bytes() const { return bytes_; }

 private:
  uint64_t address_ = 0;
  std::vector<uint8_t> bytes_;
  std::vector<uint8_t> original_;
};

struct RawIoctl {
  Caller caller;
  uint64_t file = 0;  // The inode number, which is new for every open.
  Device device;
  uint32_t request = 0;
  uint64_t argument = 0;
};

// One call with XFER unwrapped, and copies of its outer struct and its parameters.
struct Ioctl : RawIoctl {
  explicit Ioctl(const RawIoctl& raw) : RawIoctl(raw) {}

  // Returns 0, or -errno if the outer struct cannot be had.
  int Load(const Abi& abi);
  [[nodiscard]] bool Store() const;

  // As the tables name it; empty if they do not.
  std::string_view name() const { return known == nullptr ? "" : known->name; }
  Fields Args() { return {shape == nullptr ? nullptr : shape->layout, args.bytes()}; }
  Fields Params() { return {params_layout, params.bytes()}; }
  // Returns whether the outer struct has a status.
  bool SetStatus(uint64_t status);

  uint32_t number = 0;  // The escape's number, or the UVM command.
  const Request* known = nullptr;
  const ArgsShape* shape = nullptr;  // Null if the request takes no struct of this size.
  const Control* control = nullptr;
  const Class* object_class = nullptr;
  const Layout* params_layout = nullptr;
  Remote args;
  Remote params;
  bool params_unreadable = false;

 private:
  void LoadParams(const Abi& abi, const ParamsLink& link);
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_IOCTL_H_
