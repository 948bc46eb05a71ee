#ifndef NVTAP_SERVICE_METRICS_REPORT_H_
#define NVTAP_SERVICE_METRICS_REPORT_H_

// The node at one moment, for the metrics and for `top`. Texts are raw, and a tenant may have
// chosen them. Views are of names in the Catalog.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/coverage/report.h"
#include "decoder/graph/usage.h"
#include "decoder/process/attribution_fields.h"
#include "decoder/process/holders.h"
#include "trace/record.h"

namespace nvtap {

struct Durations {
  static constexpr std::array<uint64_t, 11> kBoundsNs = {
      5'000,      25'000,      100'000,       500'000,       2'500'000,     10'000'000,
      50'000'000, 250'000'000, 1'000'000'000, 5'000'000'000, 30'000'000'000};

  void Add(uint64_t ns) {
    size_t bucket = 0;
    while (bucket < kBoundsNs.size() && ns > kBoundsNs[bucket]) ++bucket;
    ++counts[bucket];
    total_ns += ns;
  }

  std::array<uint64_t, kBoundsNs.size() + 1> counts{};
  uint64_t total_ns = 0;
};

struct TimedCall {
  uint64_t ns = 0;
  std::string_view name;
};

struct Holding {
  uint64_t contexts = 0;
  std::array<uint64_t, kMemoryKindNames.size()> bytes{};

  uint64_t bytes_of(MemoryKind kind) const { return bytes[static_cast<size_t>(kind)]; }
};

// Of a process or a container.
struct Totals {
  uint64_t calls = 0;  // Ioctls that have returned.
  uint64_t failures = 0;
  uint64_t lost = 0;  // Only the losses that are known to be its own.
  TimedCall slowest;
  uint64_t launches = 0;                   // These three are from the command queues.
  std::array<uint64_t, 5> copied_bytes{};  // By CopyDirection.
  uint64_t unread_pushes = 0;
  bool hides_queues = false;  // Some of a running process's are not seen.

  uint64_t stuck = 0;
  TimedCall longest_stuck;
  bool partial = false;      // It may hold more than this, or less.
  bool knows_video = false;  // Its video memory is right all the same, by NVML's word.
  Holding total;
  // By N of /dev/nvidiaN. What is on no one GPU, or on an unknown one, is under nothing.
  std::map<std::optional<uint64_t>, Holding> by_gpu;
};

struct ProcessReport : Totals {
  uint64_t serial = 0;  // Never used again, as its pid may be.
  uint32_t pid = 0;
  std::string comm;
  std::vector<Holder> holders;  // Who has its files, if it has ended.
};

struct ContainerReport : Totals {
  uint64_t serial = 0;
  ContainerFields names;  // Empty for the processes outside all containers.
  std::string label;      // Printable.
  Durations durations;
  std::vector<ProcessReport> processes;
  std::vector<ProcessReport> left_behind;  // By processes that have ended.
};

struct NodeReport {
  struct Gpu {
    std::string uuid;
    std::string pci_address;
    std::string model;
  };
  using TwoNames = std::pair<std::string, std::string>;

  uint64_t start_ns = 0;  // Both since the Unix epoch.
  uint64_t time_ns = 0;
  std::string driver;
  bool stand_in = false;
  bool reads_queues = false;
  std::map<uint64_t, Gpu> gpus;  // By minor.
  std::vector<ContainerReport> containers;
  std::map<std::string_view, Durations> requests;
  std::map<LossCause, uint64_t> losses;
  std::map<uint64_t, uint64_t> xids;            // By code.
  std::map<TwoNames, uint64_t> alerts;          // By rule and severity.
  std::map<std::string, uint64_t> undelivered;  // Alerts, by output.
  std::map<std::string, double> queues;         // How full each is, from 0 to 1.
  std::vector<std::string> stalled_outputs;
  CoverageReport coverage;
  std::optional<uint64_t> state_failures;
  std::optional<uint64_t> restart_gap_ns;
};

}  // namespace nvtap

#endif  // NVTAP_SERVICE_METRICS_REPORT_H_
