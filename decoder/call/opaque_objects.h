#ifndef NVTAP_DECODER_CALL_OPAQUE_OBJECTS_H_
#define NVTAP_DECODER_CALL_OPAQUE_OBJECTS_H_

#include <cstdint>
#include <utility>

#include "base/bounded_map.h"
#include "decoder/call/call.h"

namespace nvtap {

// Remembers the objects of the two binary API classes. RM hands every control sent to one of them
// to the firmware, whatever the command's number says (rmapi/binary_api.c).
class OpaqueObjects {
 public:
  // Most objects end unseen, with their parent or their file, so the idle ones must age out.
  static constexpr size_t kCapacity = 4096;

  // Both take a call with a shape.
  bool Receives(const Call& control);
  void Note(const Call& call);

 private:
  using Key = std::pair<uint64_t, uint64_t>;  // The trace; the client and the handle.

  static uint64_t BitOf(const Key& key) {
    return uint64_t{1} << (key.second * 0x9e3779b97f4a7c15 >> 58);
  }

  [[gnu::noinline]] bool Holds(Key key) { return objects_.Find(key) != nullptr; }
  [[gnu::noinline]] void Set(Key key, bool is_opaque);

  uint64_t ever_held_ = 0;  // A bit for each key, which spares most calls the search.
  BoundedMap<Key, bool> objects_{kCapacity};
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_OPAQUE_OBJECTS_H_
