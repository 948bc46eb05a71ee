#ifndef NVTAP_DECODER_CALL_CALL_H_
#define NVTAP_DECODER_CALL_CALL_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ioctl-defs/abi.h"
#include "trace/record.h"

namespace nvtap {

struct CallSite;

// The outer struct of an ioctl, or the struct that it points to.
struct Payload {
  bool present = false;  // The record has it in at least one direction, if only as a mark.
  // Null if it can only be shown as bytes. Under kInferredLayout it may come from a version other
  // than Call::abi, so cache bound slots by this pointer.
  const Layout* layout = nullptr;
  // In the process; `in` and `out` may be shorter, or empty. A multiple of the layout's size for a
  // request that takes an array.
  uint32_t size = 0;
  Bytes in;
  Bytes out;
};

// Doubts about a decode, beyond the record's own flags.
enum Mark : uint32_t {
  kUnknownRequest = 1 << 0,
  kUnknownName = 1 << 1,     // The control or class is not in the tables.
  kInferredLayout = 1 << 2,  // No table for this exact version.
  kUnsupportedDriver = 1 << 3,
  kSizeMismatch = 1 << 4,  // No known layout has the size that the call gave.
  kTruncatedPayload = 1 << 5,
  kUnreadablePayload = 1 << 6,
  kWithheldPayload = 1 << 7,
  kOpaque = 1 << 8,          // RM passes the parameters to the firmware unread.
  kSerialized = 1 << 9,      // FINN.
  kWrapped = 1 << 10,        // Came through NV_ESC_IOCTL_XFER_CMD.
  kUnknownDriver = 1 << 11,  // The record names no version, or one whose table cannot be read.
};

// A decoded ioctl record. It points into the record's bytes and into the Catalog.
struct Call {
  const Record* record = nullptr;
  IoctlBody body;
  uint32_t marks = 0;
  // Calls of one decoder that have the same request, control or class and tables have the same
  // number here, for a KindMemo. 0 is no kind.
  uint16_t kind = 0;
  const Abi* abi = nullptr;  // Null if the driver version is unknown or unsupported.

  uint32_t number = 0;               // The escape, unwrapped, or the UVM command.
  const Request* request = nullptr;  // Null if unknown. It may be known while `abi` is null.
  const ArgsShape* shape = nullptr;  // The slots of `args.layout`; null if that is.
  std::optional<uint32_t> id;        // The control command or class, as the caller gave it.
  const Control* control = nullptr;  // Null unless `id` is a known control.
  // The class that the driver makes: NV01_ROOT_CLIENT for each of the three root classes.
  const Class* object_class = nullptr;
  // The driver's verdict. Nothing if the struct has none, its bytes are missing, or the syscall
  // failed or has not returned.
  std::optional<uint32_t> status;
  Payload args;
  Payload params;
  // What is known so far of `body.site`, or null. Valid until the decoder is next used.
  const CallSite* site = nullptr;

  // All three are empty if unknown.
  std::string_view request_name() const { return request != nullptr ? request->name : ""; }
  std::string_view name() const {
    return control != nullptr ? control->name : object_class != nullptr ? object_class->name : "";
  }
  std::string_view status_name() const { return status ? abi->StatusName(*status) : ""; }

  bool has_result() const { return !record->Has(kInFlight | kExitLost); }
  // Known to have failed. NV_WARN_ statuses are no failures. A call with a result but no status,
  // such as a truncated one, has not been seen to fail.
  bool failed() const {
    return (body.call.ret < 0 || (status.value_or(0) != 0 && !IsWarning())) && has_result();
  }

 private:
  [[gnu::noinline]] bool IsWarning() const { return status_name().starts_with("NV_WARN_"); }
};

// Remembers what a function gave for each kind of call. It is dense, so it stays in the cache.
template <typename Value>
class KindMemo {
 public:
  template <typename Make>
  Value Find(const Call& call, const Make& make) {
    if (call.kind < known_.size() && known_[call.kind]) [[likely]] {
      return *known_[call.kind];
    }
    return Learn(call.kind, make());
  }

 private:
  [[gnu::noinline]] Value Learn(size_t kind, Value value) {
    if (kind >= known_.size()) known_.resize(kind + 1);
    if (kind != 0) known_[kind] = value;
    return value;
  }

  std::vector<std::optional<Value>> known_;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_CALL_H_
