#ifndef NVTAP_DECODER_SUMMARY_CALL_NOTE_H_
#define NVTAP_DECODER_SUMMARY_CALL_NOTE_H_

#include <compare>
#include <optional>
#include <string>

#include "decoder/call/call.h"

namespace nvtap {

// What a call asked for. The names live as long as the Catalog, and are empty if unknown.
struct CommandName {
  std::string_view request;                // For a call that is no ioctl, "open" and so on.
  std::string_view name;                   // The control or class.
  std::optional<uint32_t> request_number;  // Each number is here only if it has no name.
  std::optional<uint32_t> id;

  auto operator<=>(const CommandName&) const = default;
};

// One call, without its payloads.
struct CallNote {
  RecordHeader header;
  CallBody body;
  CommandName command;
  std::optional<uint32_t> status;
  std::string_view status_name;

  std::string_view comm() const { return UpToNul({header.comm, sizeof header.comm}); }
};

uint32_t RequestNumber(const Call& call);
CommandName CommandOf(const Call& call);
// `call` is null unless the record is an ioctl.
CallNote NoteOf(const Record& record, const Call* call);

// "NV_ESC_RM_ALLOC NV01_DEVICE_0", with numbers where names are lacking.
std::string CommandText(const CommandName& command);
// "NV_ERR_NO_MEMORY", "-EINVAL" or "0".
std::string ResultText(const CallNote& note);

}  // namespace nvtap

#endif  // NVTAP_DECODER_SUMMARY_CALL_NOTE_H_
