#ifndef NVTAP_SERVICE_TABLES_ROWS_H_
#define NVTAP_SERVICE_TABLES_ROWS_H_

// What passes from the pipeline to a folder of tables. docs/detection.md#tables has the schema.

#include <array>
#include <string>
#include <vector>

#include "base/status.h"

namespace nvtap::tables {

// Columns may be added within a version, but none may go or change its type or meaning.
inline constexpr uint64_t kSchemaVersion = 1;

enum class Table : uint8_t {
  kAlerts,
  kGpus,
  kKernels,
  kMemory,
  kModules,
  kOperations,
  kProcesses,
  kCalls,  // Only in an export.
};
inline constexpr std::array<std::string_view, 8> kTableNames = {
    "alerts", "gpus", "kernels", "memory", "modules", "operations", "processes", "calls"};

inline constexpr uint64_t kMaxSights = 1 << 18;  // That are remembered.
inline constexpr uint64_t kDayNs = 86'400'000'000'000;

struct Partition {
  Table table{};
  uint64_t day = 0;  // Since the Unix epoch.
  std::string node;

  auto operator<=>(const Partition&) const = default;
};

struct RowOrigin {
  Table table{};
  uint64_t trace_id = 0;
  uint64_t sequence = 0;
  uint64_t time_ns = 0;
};

// Whole lines of one table.
struct Rows : RowOrigin {
  std::string text;
  uint64_t sight = 0;  // Names what is written only once, such as a module in a container; or 0.
};

// All methods belong to the pipeline's thread.
class RowSink {
 public:
  virtual ~RowSink() = default;

  // Those of the rows that earlier runs wrote, the oldest first.
  virtual std::vector<uint64_t> TakeEarlierSights() { return {}; }
  virtual void Add(const Partition& partition, const Rows& rows) = 0;
  virtual absl::Status Finish() = 0;
};

}  // namespace nvtap::tables

#endif  // NVTAP_SERVICE_TABLES_ROWS_H_
