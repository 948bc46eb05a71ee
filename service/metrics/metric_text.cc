#include "service/metrics/metric_text.h"

#include <prometheus/text_serializer.h>

#include <limits>
#include <set>

#include "decoder/call/syscall_names.h"
#include "decoder/print/queue_lines.h"

namespace nvtap {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricType;
using Labels = std::vector<ClientMetric::Label>;

constexpr size_t kMaxLabelSize = 256;

double Seconds(uint64_t ns) { return static_cast<double>(ns) / 1e9; }

// Prometheus refuses a whole scrape for one label that is not UTF-8.
std::string LabelText(std::string_view text) { return Printable(text.substr(0, kMaxLabelSize)); }

Labels operator+(Labels left, const Labels& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

class Families {
 public:
  struct Family {
    const char* name;
    MetricType type;
    const char* help;
  };

  template <typename Number>
  void Add(const Family& family, Labels labels, Number value) {
    ClientMetric& metric = Append(family, std::move(labels));
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  void Add(const Family& family, Labels labels, const Durations& durations) {
    ClientMetric::Histogram& histogram = Append(family, std::move(labels)).histogram;
    histogram.sample_sum = Seconds(durations.total_ns);
    for (size_t i = 0; i < durations.counts.size(); ++i) {
      histogram.sample_count += durations.counts[i];
      histogram.bucket.push_back(
          {histogram.sample_count, i < Durations::kBoundsNs.size()
                                       ? Seconds(Durations::kBoundsNs[i])
                                       : std::numeric_limits<double>::infinity()});
    }
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  ClientMetric& Append(const Family& family, Labels labels) {
    const auto [place, is_new] = indexes_.try_emplace(family.name, families_.size());
    if (is_new) families_.push_back({Cat("nvtap_", family.name), family.help, family.type});
    return families_[place->second].metric.emplace_back(ClientMetric{std::move(labels)});
  }

  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string_view, size_t> indexes_;
};

constexpr MetricType kCounter = MetricType::Counter;
constexpr MetricType kGauge = MetricType::Gauge;
constexpr MetricType kHistogram = MetricType::Histogram;

void AddContainer(const ContainerReport& container, const Labels& who, Families& out) {
  out.Add({"calls_total", kCounter, "Ioctls that have returned."}, who, container.calls);
  out.Add({"call_failures_total", kCounter, "Ioctls that failed, by errno or by status."}, who,
          container.failures);
  out.Add({"call_duration_seconds", kHistogram, "How long ioctls took."}, who, container.durations);
  out.Add({"stuck_calls", kGauge, "Threads in the driver for over 100 ms, or waiting for the GPU."},
          who, container.stuck);
  out.Add({"longest_stuck_call_seconds", kGauge, "How long the oldest of them has waited."}, who,
          Seconds(container.longest_stuck.ns));
  out.Add({"processes", kGauge, "Running processes that have used a GPU device."}, who,
          container.processes.size());
  out.Add({"partial", kGauge, "1 if calls that bear on contexts and memory went unseen."}, who,
          container.partial);
  for (const auto& [gpu, holding] : container.by_gpu) {
    const Labels where = who + Labels{{"gpu", gpu ? Cat(*gpu) : ""}};
    out.Add({"contexts", kGauge, "Live contexts."}, where, holding.contexts);
    for (size_t i = 0; i < holding.bytes.size(); ++i) {
      out.Add({"memory_bytes", kGauge, "Live allocations."},
              where + Labels{{"kind", std::string(kMemoryKindNames[i])}}, holding.bytes[i]);
    }
  }
}

void AddQueues(const ContainerReport& container, const Labels& who, Families& out) {
  out.Add({"kernel_launches_total", kCounter, "Kernels that were launched."}, who,
          container.launches);
  out.Add({"unread_pushes_total", kCounter, "Pushes that were lost, or only counted."}, who,
          container.unread_pushes);
  for (size_t i = 0; i < container.copied_bytes.size(); ++i) {
    const std::string direction(i == 0 ? "unknown" : NameOf(static_cast<CopyDirection>(i)));
    out.Add({"copied_bytes_total", kCounter, "Bytes that GPUs were told to copy."},
            who + Labels{{"direction", direction}}, container.copied_bytes[i]);
  }
}

void AddNode(const NodeReport& report, Families& out) {
  for (const auto& [minor, gpu] : report.gpus) {
    out.Add({"gpu_info", kGauge, "The GPU behind /dev/nvidiaN."},
            {{"gpu", Cat(minor)},
             {"uuid", LabelText(gpu.uuid)},
             {"pci_address", LabelText(gpu.pci_address)},
             {"model", LabelText(gpu.model)}},
            1);
  }
  for (const auto& [request, durations] : report.requests) {
    out.Add({"request_duration_seconds", kHistogram, "How long ioctls took, on the whole node."},
            {{"request", LabelText(request)}}, durations);
  }
  for (const auto& [code, count] : report.xids) {
    out.Add({"xids_total", kCounter, "Xid errors that the driver reported."}, {{"code", Cat(code)}},
            count);
  }
  for (const auto& [names, count] : report.alerts) {
    out.Add({"alerts_total", kCounter, "Alerts raised. A folded repeat adds nothing."},
            {{"rule", LabelText(names.first)}, {"severity", names.second}}, count);
  }
}

void AddHealth(const NodeReport& report, bool is_fresh, Families& out) {
  out.Add({"build_info", kGauge, "The versions of nvtap and of the driver."},
          {{"version", NVTAP_VERSION},
           {"driver", LabelText(report.driver)},
           {"stand_in", report.stand_in ? "true" : "false"}},
          1);
  out.Add({"healthy", kGauge, "0 if the capture, its probes or an output has failed."}, {},
          is_fresh && report.stalled_outputs.empty() && report.coverage.probe_failure.empty());
  out.Add({"start_time_seconds", kGauge, "When the capture began, since the Unix epoch."}, {},
          Seconds(report.start_ns));
  // All from the start, so that increase() sees the first loss.
  for (uint32_t number = 1; LossCauseName(LossCause{number}) != "unknown"; ++number) {
    const auto found = report.losses.find(LossCause{number});
    out.Add({"lost_events_total", kCounter, "Events that are missing from the capture."},
            {{"cause", std::string(LossCauseName(LossCause{number}))}},
            found != report.losses.end() ? found->second : 0);
  }
  for (const CoverageReport::Cause& cause : report.coverage.causes) {
    const Labels names = {{"source", cause.first.source}, {"problem", cause.first.problem}};
    out.Add({"blind_spots_total", kCounter, "Times that something went unseen."}, names,
            cause.count);
    out.Add({"unseen_processes", kGauge, "Running processes of which something went unseen."},
            names, cause.running_processes);
  }
  for (const auto& [queue, fill] : report.queues) {
    out.Add({"queue_fill_ratio", kGauge, "How full the fullest queue of a kind is."},
            {{"queue", queue}}, fill);
  }
  for (const auto& [output, count] : report.undelivered) {
    out.Add({"alerts_undelivered_total", kCounter, "Alerts that an output has given up on."},
            {{"output", output}}, count);
  }
  if (report.state_failures) {
    out.Add({"state_save_failures_total", kCounter, "Times that the state could not be saved."}, {},
            *report.state_failures);
  }
  if (report.restart_gap_ns) {
    out.Add({"restart_gap_seconds", kGauge, "From the saved state to the start of this capture."},
            {}, Seconds(*report.restart_gap_ns));
  }
}

}  // namespace

std::string MetricText(const NodeReport& report, bool is_fresh) {
  Families out;
  AddHealth(report, is_fresh, out);
  AddNode(report, out);
  std::set<std::string> ids;
  for (const ContainerReport& container : report.containers) {
    const ContainerFields& names = container.names;
    std::string id = LabelText(names.id);
    // Two that were cut to the same text would be one series twice.
    if (!ids.insert(id).second) id += Cat("~", container.serial);
    const Labels who = {{"container_id", id},
                        {"container", LabelText(names.name)},
                        {"pod", LabelText(names.pod)},
                        {"namespace", LabelText(names.pod_namespace)}};
    AddContainer(container, who, out);
    if (report.reads_queues) AddQueues(container, who, out);
  }
  return out.Text();
}

}  // namespace nvtap
