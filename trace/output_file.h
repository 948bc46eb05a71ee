#ifndef NVTAP_TRACE_OUTPUT_FILE_H_
#define NVTAP_TRACE_OUTPUT_FILE_H_

#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

struct ZSTD_CCtx_s;

namespace nvtap {

// A private file, or standard output, that can be read up to the last Write.
class OutputFile {
 public:
  // "-" is standard output, and a name that ends in ".zst" compresses.
  static absl::StatusOr<OutputFile> Open(const std::string& path);

  absl::Status Write(Bytes bytes);
  absl::Status Close();

 private:
  OutputFile() = default;
  absl::Status WriteCompressed(Bytes bytes, bool last);
  absl::Status WriteError() const;

  std::string name_;
  UniqueFd fd_;
  std::shared_ptr<ZSTD_CCtx_s> compressor_;  // May be null.
  std::vector<uint8_t> packed_;
};

}  // namespace nvtap

#endif  // NVTAP_TRACE_OUTPUT_FILE_H_
