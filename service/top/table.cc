#include "service/top/table.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "decoder/call/syscall_names.h"
#include "decoder/print/operation_printer.h"

namespace nvtap::top {
namespace {

constexpr size_t kMinNameWidth = 15;  // With it, all columns fit in 80.
constexpr size_t kWideNameWidth = 32;
constexpr size_t kWideWidth = 120;  // From here on, the slowest call is named in its row.

// A container or a process.
struct Entry {
  const Totals* tally = nullptr;
  const ProcessReport* process = nullptr;  // One of these two.
  const ContainerReport* container = nullptr;
  uint64_t serial = 0;
  std::string name;
  double calls_per_second = 0;
  double failures_per_second = 0;
  double launches_per_second = 0;
  bool misses_launches = false;
};

std::string DurationText(uint64_t ns) {
  constexpr uint64_t kMinuteNs = 60'000'000'000;
  if (ns >= 600 * kMinuteNs) return Cat(ns / (60 * kMinuteNs), "h");
  if (ns >= 10 * kMinuteNs) return Cat(ns / kMinuteNs, "min");
  std::string text;
  AppendDuration(text, ns);
  return text;
}

// In four characters.
std::string Scaled(double value, double base, std::string_view units) {
  size_t steps = 0;
  for (; value >= 999.5 && steps < units.size(); ++steps) value /= base;
  const bool wants_tenths = value < 9.95 && (steps != 0 || value != std::floor(value));
  return Cat(absl::StrFormat("%.*f", wants_tenths ? 1 : 0, value),
             steps == 0 ? "" : units.substr(steps - 1, 1));
}

std::string Count(double value) { return Scaled(value, 1000, "kMGTPE"); }
std::string Size(double value) { return Scaled(value, 1024, "KMGTPE"); }

std::vector<uint64_t> GpusOf(const Totals& tally) {
  std::vector<uint64_t> minors;
  for (const auto& [minor, holding] : tally.by_gpu) {
    if (minor && (holding.contexts != 0 || holding.bytes != Holding().bytes)) {
      minors.push_back(*minor);
    }
  }
  return minors;
}

std::string GpuText(const Totals& tally, size_t width) {
  const std::vector<uint64_t> minors = GpusOf(tally);
  std::string text;
  for (const uint64_t minor : minors) text += Cat(text.empty() ? "" : ",", minor);
  if (text.empty()) return tally.partial && !tally.knows_video ? "?" : "-";
  return text.size() <= width ? text : Cat(minors[0], "+", minors.size() - 1);
}

struct Column {
  std::string_view name;
  std::string_view title;
  size_t width;
  double (*value)(const Entry&);
  std::string (*text)(double);
  bool (*is_in_doubt)(const Entry&) = [](const Entry&) { return false; };
};

template <typename Number>
double Real(Number number) {
  return static_cast<double>(number);
}

bool IsPartial(const Entry& entry) { return entry.tally->partial; }

// The first two have texts of their own.
constexpr size_t kName = 0;
constexpr size_t kGpu = 1;
constexpr Column kColumns[] = {
    {"name", "CONTAINER, PID COMMAND", 0, [](const Entry&) { return 0.0; }, nullptr},
    {"gpu", "GPU", 4,
     [](const Entry& entry) {
       const std::vector<uint64_t> minors = GpusOf(*entry.tally);
       return minors.empty() ? -HUGE_VAL : -Real(minors[0]);
     },
     nullptr},
    {"contexts", "CTX", 4, [](const Entry& entry) { return Real(entry.tally->total.contexts); },
     Count, IsPartial},
    {"video", "VIDEO", 6,
     [](const Entry& entry) { return Real(entry.tally->total.bytes_of(MemoryKind::kVideo)); }, Size,
     [](const Entry& entry) { return IsPartial(entry) && !entry.tally->knows_video; }},
    {"other", "OTHER", 6,
     [](const Entry& entry) {
       const Holding& total = entry.tally->total;
       return Real(total.bytes_of(MemoryKind::kSystem)) +
              Real(total.bytes_of(MemoryKind::kPinned)) +
              Real(total.bytes_of(MemoryKind::kManaged));
     },
     Size, IsPartial},
    {"calls", "CALL/s", 6, [](const Entry& entry) { return entry.calls_per_second; }, Count},
    {"errors", "ERR/s", 5, [](const Entry& entry) { return entry.failures_per_second; }, Count},
    {"slowest", "SLOWEST", 7, [](const Entry& entry) { return Real(entry.tally->slowest.ns); },
     [](double ns) {
       return ns == 0 ? "-" : DurationText(static_cast<uint64_t>(std::min(ns, 1e18)));
     }},
    {"stuck", "STUCK", 5, [](const Entry& entry) { return Real(entry.tally->stuck); }, Count},
    {"lost", "LOST", 4, [](const Entry& entry) { return Real(entry.tally->lost); }, Count},
    // It is shown only with --queues.
    {"launches", "LAUNCH/s", 8, [](const Entry& entry) { return entry.launches_per_second; }, Count,
     [](const Entry& entry) { return entry.misses_launches; }},
};

// Both ends of a name tell most.
std::string Fit(const std::string& text, size_t width) {
  if (text.size() <= width) return text + std::string(width - text.size(), ' ');
  const size_t tail = (width - 1) / 2;
  return Cat(text.substr(0, width - 1 - tail), "~", text.substr(text.size() - tail));
}

void AppendCell(std::string& line, std::string_view text, size_t width) {
  line.append(1 + width - std::min(text.size(), width + 1), ' ') += text;
}

// What a process has left behind is listed under the one whose end would free it.
uint32_t PidOf(const ProcessReport& process) {
  return process.holders.empty() ? process.pid : process.holders[0].pid;
}

std::string NameOfLeftBehind(const ProcessReport& left) {
  if (left.holders.empty()) return Cat(Printable(left.comm), " (ended)");
  return Cat(Printable(left.holders[0].comm), " (from ", left.pid, ")");
}

std::vector<std::string> DetailsOf(const Entry& entry) {
  const Totals& tally = *entry.tally;
  std::string who = entry.name;
  if (entry.process != nullptr) {
    who = Cat(Printable(entry.process->comm), "[", entry.process->pid, "]");
    for (const char* words = " ended, and its files are held by ";
         const Holder& holder : entry.process->holders) {
      who += Cat(std::exchange(words, ", "), holder.pid);
    }
  } else if (!entry.container->names.id.empty()) {
    who += Cat(" (", Printable(entry.container->names.short_id()), ")");
  }
  who += Cat(": GPU ", GpuText(tally, SIZE_MAX), ", ", tally.calls, " calls, ", tally.failures,
             " failed");
  std::string memory;
  for (size_t i = 0; i < kMemoryKindNames.size(); ++i) {
    AppendSize(memory += Cat(i == 0 ? "" : ", ", kMemoryKindNames[i], " "), tally.total.bytes[i]);
  }
  if (tally.partial) memory += " (partial)";
  const TimedCall& call = tally.stuck != 0 ? tally.longest_stuck : tally.slowest;
  return {who, memory,
          call.name.empty() ? ""
                            : Cat(tally.stuck != 0 ? "stuck for " : "slowest call ",
                                  DurationText(call.ns), ": ", Printable(call.name))};
}

class Builder {
 public:
  Builder(const NodeReport& now, const NodeReport* before, const View& view, size_t width)
      : now_(now),
        view_(view),
        width_(width),
        seconds_(Real(now.time_ns - (before != nullptr ? before->time_ns : now.start_ns)) / 1e9) {
    size_t others = 0;
    for (const Column& column : columns_.subspan(1)) others += 1 + column.width;
    name_width_ =
        width >= kWideWidth ? kWideNameWidth : std::max(width, others + kMinNameWidth) - others;
    if (before == nullptr) return;
    for (const ContainerReport& container : before->containers) {
      earlier_[container.serial] = &container;
      for (const ProcessReport& process : container.processes) earlier_[process.serial] = &process;
    }
  }

  Table Build() {
    std::vector<Entry> containers;
    containers.reserve(now_.containers.size());
    for (const ContainerReport& container : now_.containers) {
      containers.push_back(
          Rated({&container, nullptr, &container, container.serial, container.label}));
    }
    AddSummary(containers);
    AddTitles();
    Sort(containers);
    for (const Entry& container : containers) {
      AddRow(container);
      if (!view_.processes) continue;
      std::vector<Entry> processes;
      processes.reserve(container.container->processes.size());
      for (const ProcessReport& process : container.container->processes) {
        processes.push_back(
            Rated({&process, &process, nullptr, process.serial, Printable(process.comm)}));
      }
      for (const ProcessReport& left : container.container->left_behind) {
        processes.push_back({&left, &left, nullptr, left.serial, NameOfLeftBehind(left)});
      }
      Sort(processes);
      for (const Entry& process : processes) AddRow(process);
    }
    return std::move(table_);
  }

 private:
  Entry Rated(Entry entry) const {
    const auto found = earlier_.find(entry.serial);
    const Totals none;
    const Totals& earlier = found != earlier_.end() ? *found->second : none;
    entry.misses_launches =
        entry.tally->hides_queues || entry.tally->unread_pushes != earlier.unread_pushes;
    if (seconds_ > 0) {
      entry.calls_per_second = Real(entry.tally->calls - earlier.calls) / seconds_;
      entry.failures_per_second = Real(entry.tally->failures - earlier.failures) / seconds_;
      entry.launches_per_second = Real(entry.tally->launches - earlier.launches) / seconds_;
    }
    return entry;
  }

  // The largest first, but names and GPUs upwards.
  void Sort(std::vector<Entry>& entries) const {
    const auto key = [&](const Entry& entry) {
      return std::tuple(-kColumns[view_.sort].value(entry), std::string_view(entry.name),
                        entry.serial);
    };
    std::ranges::sort(entries, {}, key);
    if (view_.reversed) std::ranges::reverse(entries);
  }

  std::string Cut(std::string line) const {
    line.resize(std::min(width_, line.find_last_not_of(' ') + 1));
    return line;
  }

  void AddSummary(const std::vector<Entry>& containers) {
    size_t processes = 0;
    double calls = 0;
    double failures = 0;
    for (const Entry& entry : containers) {
      processes += entry.container->processes.size();
      calls += entry.calls_per_second;
      failures += entry.failures_per_second;
    }
    std::string lost;
    for (const auto& [cause, count] : now_.losses) {
      lost += Cat(lost.empty() ? "" : ", ", Count(Real(count)), " ", LossCauseName(cause));
    }
    const uint64_t second = now_.time_ns / 1'000'000'000 % 86'400;
    table_.summary = {
        Cut(Cat("nvtap top  ",
                absl::StrFormat("%02d:%02d:%02d", second / 3600, second / 60 % 60, second % 60),
                " UTC  driver ", now_.driver.empty() ? "unknown" : Printable(now_.driver),
                now_.stand_in ? " (stand-in)" : "", "  GPUs: ", now_.gpus.size())),
        Cut(Cat("processes: ", processes, "  calls/s: ", Count(calls),
                "  errors/s: ", Count(failures), "  lost: ", lost.empty() ? "0" : lost))};
  }

  void AddTitles() {
    std::string titles = Fit(std::string(kColumns[kName].title), name_width_);
    table_.sort_width = view_.sort < columns_.size() ? kColumns[view_.sort].title.size() : 0;
    for (size_t i = kGpu; i < columns_.size(); ++i) {
      AppendCell(titles, kColumns[i].title, kColumns[i].width);
      if (i == view_.sort) table_.sort_start = titles.size() - table_.sort_width;
    }
    table_.titles = Cut(width_ >= kWideWidth ? titles + "  STUCK OR SLOWEST CALL" : titles);
  }

  void AddRow(const Entry& entry) {
    const Totals& tally = *entry.tally;
    std::string text = entry.process == nullptr ? Fit(entry.name, name_width_)
                                                : absl::StrFormat("%8d ", PidOf(*entry.process));
    if (entry.process != nullptr) text += Fit(entry.name, name_width_ - text.size());
    AppendCell(text, GpuText(tally, kColumns[kGpu].width), kColumns[kGpu].width);
    for (const Column& column : columns_.subspan(kGpu + 1)) {
      AppendCell(text, column.text(column.value(entry)) + (column.is_in_doubt(entry) ? "?" : ""),
                 column.width);
    }
    if (width_ >= kWideWidth) {
      text += "  ";
      text += Fit(Printable((tally.stuck != 0 ? tally.longest_stuck : tally.slowest).name),
                  width_ - std::min(text.size(), width_ - 1));
    }
    Table::Row& row = table_.rows.emplace_back(Table::Row{
        entry.serial, entry.container != nullptr, tally.stuck != 0, Cut(text), DetailsOf(entry)});
    for (std::string& line : row.details) line = Cut(line);
  }

  const NodeReport& now_;
  const View view_;
  const size_t width_;
  const double seconds_;
  const std::span<const Column> columns_{kColumns,
                                         std::size(kColumns) - (now_.reads_queues ? 0 : 1)};
  size_t name_width_ = 0;
  std::map<uint64_t, const Totals*> earlier_;  // By serial.
  Table table_;
};

}  // namespace

std::vector<std::string> ColumnNames() {
  std::vector<std::string> names;
  for (const Column& column : kColumns) names.emplace_back(column.name);
  return names;
}

Table MakeTable(const NodeReport& now, const NodeReport* before, const View& view, size_t width) {
  return Builder(now, before, view, width).Build();
}

}  // namespace nvtap::top
