#include "decoder/call/opaque_objects.h"

namespace nvtap {
namespace {

constexpr uint32_t kBinaryApiClass = 0x2081;
constexpr uint32_t kPrivilegedBinaryApiClass = 0x2082;

std::optional<std::pair<uint64_t, uint64_t>> KeyOf(const Call& call, std::optional<uint64_t> client,
                                                   std::optional<uint64_t> object) {
  if (!client || !object) return std::nullopt;
  return std::pair(call.record->trace_id(), *client << 32 | *object);
}

}  // namespace

bool OpaqueObjects::Receives(const Call& control) {
  if (ever_held_ == 0) return false;
  const Bytes args = control.args.in.empty() ? control.args.out : control.args.in;
  const std::optional<Key> key =
      KeyOf(control, control.shape->client.Read(args), control.shape->object.Read(args));
  return key && (ever_held_ & BitOf(*key)) != 0 && Holds(*key);
}

void OpaqueObjects::Note(const Call& call) {
  const ArgsShape& shape = *call.shape;
  if (!shape.changed.bound() || call.status != 0U) return;
  const std::optional<Key> key =
      KeyOf(call, shape.changed_client.Read(call.args.out), shape.changed.Read(call.args.out));
  if (!key) return;
  const uint32_t made = call.id.value_or(0);
  const bool is_opaque = made == kBinaryApiClass || made == kPrivilegedBinaryApiClass;
  if (is_opaque || (ever_held_ & BitOf(*key)) != 0) Set(*key, is_opaque);
}

// If it is not opaque, the handle has been freed, or now names another object.
void OpaqueObjects::Set(Key key, bool is_opaque) {
  if (!is_opaque) {
    objects_.Erase(key);
    return;
  }
  ever_held_ |= BitOf(key);
  objects_[key] = true;
}

}  // namespace nvtap
