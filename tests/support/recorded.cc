#include "tests/support/recorded.h"

#include "tests/support/files.h"

namespace nvtap {

std::vector<Record> Recorded::records() const {
  std::vector<Record> parsed;
  for (const std::string& one : bytes) {
    if (const std::optional<Record> record = Record::Parse(AsBytes(one))) {
      parsed.push_back(*record);
    } else {
      ADD_FAILURE() << "a malformed record reached the sink";
    }
  }
  return parsed;
}

std::vector<Record> Recorded::records(RecordType type) const {
  std::vector<Record> parsed = records();
  std::erase_if(parsed, [&](const Record& record) { return record.type() != type; });
  return parsed;
}

Recorded ReadPath(const std::string& path, const std::string& driver) {
  Recorded result;
  const ReadOptions options{.driver = driver, .on_damage = [&](const std::string& message) {
                              result.damage.push_back(message);
                            }};
  static const Catalog catalog;
  result.error = Message(ReadTrace(path, catalog, options, result));
  return result;
}

Recorded ReadContents(std::string_view contents, const std::string& driver) {
  const ScratchDir dir;
  return ReadPath(dir.Write("input", contents), driver);
}

}  // namespace nvtap
