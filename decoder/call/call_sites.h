#ifndef NVTAP_DECODER_CALL_CALL_SITES_H_
#define NVTAP_DECODER_CALL_CALL_SITES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/bounded_map.h"
#include "base/json_writer.h"
#include "trace/fact.h"
#include "trace/record.h"

namespace nvtap {

// The main fields of a `call_site` fact (docs/capture.md#call-sites). Empty is unknown.
struct CallSite {
  bool is_final = false;
  std::string client;
  std::string code_class;
  std::string library;
  std::string symbol;
  uint64_t symbol_offset = 0;
  uint64_t address = 0;
  std::optional<uint64_t> offset;
  bool hides_code = false;  // What it loads passes no probe.
};

// The sites of one group. When it is full, those that have gone longest without use make room.
class CallSites {
 public:
  static constexpr size_t kCapacity = 1 << 14;

  // Ignores all but `call_site` facts.
  void Observe(const Record& record);
  // Null if unknown. Valid until the next call of either method.
  const CallSite* Find(uint64_t trace_id, uint32_t site) {
    if (site == 0) return nullptr;
    const Key key(trace_id, site);
    return key == last_key_ ? last_found_ : Search(key);
  }

 private:
  using Key = std::pair<uint64_t, uint32_t>;

  [[gnu::noinline]] const CallSite* Search(Key key);

  // Nearly all calls of a group come from one place in libcuda.
  Key last_key_;
  const CallSite* last_found_ = nullptr;
  BoundedMap<Key, CallSite> sites_{kCapacity};
};

bool IsCallSiteFact(const Record& record);
CallSite ReadCallSite(const Fact& fact);

// `site` may be null, for a `number` whose fact has not been seen.
void AppendSiteJson(JsonValue out, uint32_t number, const CallSite* site);
// " site=1 from=libcuda.so.1+0x2c1a0(nvidia)"; nothing if `number` is 0.
void AppendSiteText(std::string& out, uint32_t number, const CallSite* site);

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_CALL_SITES_H_
