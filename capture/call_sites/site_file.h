#ifndef NVTAP_CAPTURE_CALL_SITES_SITE_FILE_H_
#define NVTAP_CAPTURE_CALL_SITES_SITE_FILE_H_

// What the file that holds a call site says about itself.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"
#include "bpf/events/site_events.h"

namespace nvtap {

enum class Maker : uint8_t {
  kOther,
  kNvidia,       // libcuda, or NVML, which runs no GPU code.
  kNvidiaOther,  // Its other libraries, such as OpenCL's, which load their code without libcuda.
  kGvisor,
};

struct SiteFile {
  Maker maker = Maker::kOther;
  std::string symbol;  // Empty if no function holds the site.
  uint64_t symbol_offset = 0;
};

Maker MakerByName(std::string_view file_name);

// `offset` is that of the instruction after the site's. The file is untrusted: what is no sound ELF
// file is Maker::kOther, without a symbol. Both may block for as long as the file system does.
SiteFile ReadSiteFile(int fd, uint64_t offset);
// Finds the very file that the kernel saw, even if the process has gone.
absl::StatusOr<SiteFile> ReadSiteFile(uint32_t pid, const CodePlace& place);

// Empty for a place that is in no file.
std::string NameOfPlace(const CodePlace& place);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_CALL_SITES_SITE_FILE_H_
