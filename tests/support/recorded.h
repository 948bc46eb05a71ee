#ifndef NVTAP_TESTS_SUPPORT_RECORDED_H_
#define NVTAP_TESTS_SUPPORT_RECORDED_H_

#include <string>
#include <vector>

#include "trace/read_trace.h"

namespace nvtap {

// All that reading one input gave.
struct Recorded : RecordSink {
  void Write(const Record& record) override { bytes.emplace_back(AsText(record.bytes())); }

  // They point into `bytes`.
  std::vector<Record> records() const;
  std::vector<Record> records(RecordType type) const;

  std::vector<std::string> bytes;
  std::vector<std::string> damage;
  std::string error;
};

Recorded ReadPath(const std::string& path, const std::string& driver = "");
// From a file named "input".
Recorded ReadContents(std::string_view contents, const std::string& driver = "");

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_RECORDED_H_
