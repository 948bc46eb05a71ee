#ifndef NVTAP_DECODER_CALL_CALL_DECODER_H_
#define NVTAP_DECODER_CALL_CALL_DECODER_H_

#include <functional>
#include <string>

#include "base/memo.h"
#include "decoder/call/call.h"
#include "decoder/call/call_sites.h"
#include "decoder/call/call_tables.h"
#include "decoder/call/opaque_objects.h"
#include "ioctl-defs/catalog.h"

namespace nvtap {

// What a group's earlier records say of its later calls.
struct DecoderMemory {
  OpaqueObjects opaque_objects;
  CallSites sites;
};

// Turns ioctl records into calls, with the tables of the version that each record names.
class CallDecoder {
 public:
  // `on_warning` hears once of each version that is inferred, unsupported or unreadable, and
  // once of a source that has no payloads.
  explicit CallDecoder(const Catalog& catalog,
                       std::function<void(const std::string&)> on_warning = nullptr);

  // `record` must be an ioctl, and must outlive the result.
  Call Decode(const Record& record, DecoderMemory& memory);
  // For calls that are all of one group, and whose sites do not matter.
  Call Decode(const Record& record);
  // The tables that decode `record`, or null. It gives the warnings that decoding would.
  const Abi* AbiOf(const Record& record) {
    return record.Has(kNoPayload) ? AbiWithoutPayloads(record) : tables_.For(record).abi;
  }

 private:
  // What the request's number and size come to.
  struct Signature {
    const Request* request = nullptr;
    const ArgsShape* shape = nullptr;
    std::optional<uint32_t> size;  // That the driver goes by.
    uint16_t marks = 0;
    uint16_t kind = 0;
  };
  // What a control's or class's number comes to.
  struct Target {
    const Control* control = nullptr;
    const Class* object_class = nullptr;
    const Layout* params = nullptr;
    uint32_t params_size = 0;
    uint16_t marks = 0;
    uint16_t kind = 0;
  };

  const Abi* AbiWithoutPayloads(const Record& record);
  const VersionTables& TablesFor(const Record& record);
  void DecodeRequest(const VersionTables& version, Call& call);
  Signature SignatureOfRare(const VersionTables& version, Call& call);
  Signature SignatureOf(const VersionTables& version, Node node, uint32_t number, uint32_t size);
  const ArgsShape* InferShape(const Abi& abi, const Request& request, Node node, uint32_t size);
  void DecodeArguments(const VersionTables& version, Call& call, DecoderMemory& memory);
  Target TargetOf(const VersionTables& version, const Call& call);
  void DecodeControl(const Target& target, Call& call, DecoderMemory& memory);
  void DecodeClass(const Target& target, Call& call);
  const Layout* LayoutOfOtherSize(Call& call, const Layout& expected, uint32_t size);

  uint16_t NewKind() { return kinds_ < UINT16_MAX ? ++kinds_ : 0; }

  CallTables tables_;
  Memo<Signature> signatures_;
  Memo<Target, 10> targets_;
  uint16_t kinds_ = 0;
  DecoderMemory own_memory_;
  bool warned_of_no_payloads_ = false;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_CALL_DECODER_H_
