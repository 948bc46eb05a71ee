#include "trace/trace_set.h"

#include <sched.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>

namespace nvtap {
namespace {

namespace fs = std::filesystem;

// Stops the reading at the first record that has a number.
class Beginning final : public RecordSink {
 public:
  explicit Beginning(TraceFile& file) : file_(file) {}

  void Write(const Record& record) override {
    if (failed()) return;
    file_.trace_id = record.header().trace_id;
    file_.first_sequence = record.header().sequence;
    if (record.type() == RecordType::kStart) file_.node = record.TextValue("node");
  }
  bool failed() const override { return file_.first_sequence != 0; }

 private:
  TraceFile& file_;
};

uint64_t SizeOf(const std::string& path) {
  std::error_code error;
  const uint64_t bytes = path == "-" ? 0 : fs::file_size(path, error);
  return error ? 0 : bytes;
}

absl::Status AddFolder(const std::string& folder, std::vector<TraceFile>& files) {
  std::vector<TraceFile> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (name.starts_with('.') || name.ends_with(".part") || !entry->is_regular_file(ignored)) {
      continue;
    }
    found.push_back({entry->path(), SizeOf(entry->path()), name.find(".pcap") == name.npos});
  }
  if (error) return Error("cannot read the folder ", Printable(folder), ": ", error.message());
  if (found.empty()) {
    return Error("the folder ", Printable(folder), " has no files; name the one with the traces");
  }
  std::ranges::sort(found, [](const TraceFile& a, const TraceFile& b) {
    return strverscmp(a.path.c_str(), b.path.c_str()) < 0;
  });
  files.insert(files.end(), found.begin(), found.end());
  return absl::OkStatus();
}

void OrderPieces(std::vector<TraceFile>& files) {
  std::map<uint64_t, std::vector<size_t>> places;
  for (size_t i = 0; i < files.size(); ++i) {
    if (files[i].first_sequence != 0) places[files[i].trace_id].push_back(i);
  }
  for (const auto& [trace_id, indexes] : places) {
    std::vector<TraceFile> pieces;
    pieces.reserve(indexes.size());
    for (const size_t index : indexes) pieces.push_back(std::move(files[index]));
    std::ranges::stable_sort(pieces, {}, &TraceFile::first_sequence);
    for (size_t i = 0; i < pieces.size(); ++i) files[indexes[i]] = std::move(pieces[i]);
  }
}

// The threads of a reading wake each other for every batch. Under this policy the one that wakes
// works on, which keeps its caches warm. A policy that the user chose stays.
void ScheduleAsBatch() {
  const sched_param none{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &none);
}

}  // namespace

absl::StatusOr<std::vector<TraceFile>> FindTraces(std::span<const std::string> paths,
                                                  const Catalog& catalog) {
  std::vector<TraceFile> files;
  for (const std::string& path : paths) {
    if (std::error_code ignored; path != "-" && fs::is_directory(path, ignored)) {
      RETURN_IF_ERROR(AddFolder(path, files));
    } else {
      files.push_back({path, SizeOf(path)});
    }
  }
  for (TraceFile& file : files) {
    if (files.size() == 1 || file.bytes == 0) continue;
    Beginning beginning(file);
    ReadTrace(file.path, catalog, {}, beginning).IgnoreError();  // The real reading reports it.
  }
  // A folder of nothing but strays gets their errors.
  if (std::ranges::all_of(files, [](const auto& file) { return file.trace_id == 0; })) {
    for (TraceFile& file : files) file.is_stray = false;
  }
  OrderPieces(files);
  return files;
}

absl::Status ReadTraces(std::span<const TraceFile> files, const Catalog& catalog,
                        const ReadOptions& options, RecordSink& sink) {
  const auto tell = [&options](const std::string& message) {
    if (options.on_damage) options.on_damage(message);
  };
  ScheduleAsBatch();
  uint64_t bytes_before = 0;
  size_t damaged = 0;
  for (const TraceFile& file : files) {
    if (sink.failed()) break;
    ReadOptions own = options;
    if (options.on_progress) {
      own.on_progress = [&options, bytes_before](uint64_t bytes) {
        options.on_progress(bytes_before + bytes);
      };
    }
    bytes_before += file.bytes;
    absl::Status status = ReadTrace(file.path, catalog, own, sink);
    if (status.ok()) continue;
    if (file.is_stray && file.trace_id == 0) {
      tell(Cat("passed over: ", Message(status)));
    } else if (files.size() == 1) {
      return status;
    } else {
      ++damaged;
      tell(Message(status));
    }
  }
  if (damaged == 0) return absl::OkStatus();
  return Error(damaged, " of ", files.size(), " files could not be read whole");
}

}  // namespace nvtap
