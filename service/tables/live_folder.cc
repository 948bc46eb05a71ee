#include "service/tables/live_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "base/queue.h"
#include "base/thread.h"
#include "service/private_folder.h"
#include "service/tables/table_files.h"

namespace nvtap::tables {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPublishAfter(2);
constexpr uint64_t kMinDiskBytes = 1 << 20;
constexpr uint64_t kMaxJournalBytes = 4 << 20;
constexpr size_t kMaxJournals = 16;
constexpr size_t kMaxWaitingRows = 1 << 14;
constexpr size_t kMaxWaitingBytes = 64 << 20;
constexpr size_t kDiskBlockSize = 4096;

// A journal is a series of these, each followed by its text. The first holds the path of the file
// that the others' rows go to.
struct Entry {
  uint64_t sight = 0;
  uint64_t size = 0;
};

void AppendEntry(std::string& out, uint64_t sight, std::string_view text) {
  (out += AsText(BytesOf(Entry{sight, text.size()}))) += text;
}

// Leaves the file as it was if it fails.
absl::Status Append(const std::string& path, std::string_view bytes) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!fd.valid()) return SystemError("cannot write ", Printable(path));
  const off_t size = lseek(fd.get(), 0, SEEK_END);
  if (WriteAll(fd.get(), AsBytes(bytes))) return absl::OkStatus();
  absl::Status status = SystemError("cannot write ", Printable(path));
  std::ignore = ftruncate(fd.get(), size);
  return status;
}

// As PathOf ends, so that no one else's file is deleted.
bool IsOwnName(const std::string& path) {
  const std::string name = fs::path(path).filename();
  return name.find_first_not_of("0123456789abcdef-") == name.size() - kExtension.size() &&
         name.find('-') == 16;
}

class LiveFolder final : public RowSink {
 public:
  LiveFolder(const LiveFolderOptions& options, bool live, Notify notify)
      : folder_(options.path),
        own_folder_(options.path + "/.nvtap"),
        sights_path_(own_folder_ + "/sights"),
        journal_bytes_(std::min(kMaxJournalBytes, options.disk_bytes / (8 * kMaxJournals))),
        max_sights_(std::min(kMaxSights, options.disk_bytes / (32 * sizeof(uint64_t)))),
        // What is left beside the journals and the sights, which may double before they are cut.
        budget_bytes_(options.disk_bytes - kMaxJournals * journal_bytes_ -
                      2 * max_sights_ * sizeof(uint64_t)),
        live_(live),
        notify_(std::move(notify)) {}
  ~LiveFolder() override { Stop(); }

  absl::Status Open() {
    RETURN_IF_ERROR(MakePrivateFolder(folder_, "the tables"));
    RETURN_IF_ERROR(MakePrivateFolder(own_folder_, "the tables"));
    lock_.Reset(open(own_folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return SystemError("cannot lock ", Printable(own_folder_));
      return Error("another nvtap writes its tables to ", Printable(folder_),
                   "; stop it, or name another folder");
    }
    RETURN_IF_ERROR(FindEarlierFiles());
    FinishEarlierRun();
    const std::string sights = ReadFile(sights_path_).value_or("");
    earlier_sights_.resize(sights.size() / sizeof(uint64_t));
    std::copy_n(sights.data(), earlier_sights_.size() * sizeof(uint64_t),
                reinterpret_cast<char*>(earlier_sights_.data()));
    thread_ = StartWithoutSignals("nvtap-tables", [this] { Run(); });
    return absl::OkStatus();
  }

  std::vector<uint64_t> TakeEarlierSights() override { return std::move(earlier_sights_); }

  void Add(const Partition& partition, const Rows& rows) override {
    const bool has_room = (waiting_bytes_ += rows.text.size()) <= kMaxWaitingBytes;
    if (live_ ? has_room && waiting_.TryPush({partition, rows})
              : waiting_.Push({partition, rows})) {
      return;
    }
    waiting_bytes_ -= rows.text.size();
    lost_rows_ += std::ranges::count(rows.text, '\n');
  }

  absl::Status Finish() override {
    Stop();
    if (lost_rows_ == 0) return failure_;
    return Error(lost_rows_.load(), " rows are missing from the tables in ", Printable(folder_),
                 ": ", last_cause_);
  }

 private:
  struct Journal {
    std::string path;
    uint64_t bytes = 0;
    uint64_t last_use = 0;
    bool has_news = false;
  };
  struct File {
    uint64_t age = 0;  // The oldest has the least.
    uint64_t bytes = 0;
  };

  void Stop() {
    waiting_.Close();
    if (thread_.joinable()) thread_.join();
  }

  absl::Status FindEarlierFiles() {
    std::multimap<time_t, std::pair<std::string, uint64_t>> by_age;
    for (size_t table = 0; table < static_cast<size_t>(Table::kCalls); ++table) {
      ASSIGN_OR_RETURN(const auto paths, ListFiles(folder_, static_cast<Table>(table)));
      for (const std::string& path : paths) {
        if (struct stat info; IsOwnName(path) && lstat(path.c_str(), &info) == 0) {
          by_age.insert({info.st_mtime, {path, info.st_size}});
        }
      }
    }
    for (const auto& [time, file] : by_age) Account(file.first, file.second);
    return absl::OkStatus();
  }

  // A journal that cannot be published stays for the next run, and must not keep this one away.
  void FinishEarlierRun() {
    std::error_code error;
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(own_folder_, error)) {
      names.insert(entry.path().filename());
    }
    for (const std::string& name : names) {
      const std::string path = Cat(own_folder_, "/", name);
      if (name.starts_with(".unfinished-")) unlink(path.c_str());
      if (const std::optional<uint64_t> number = ParseNumber(name)) {
        journals_made_ = std::max(journals_made_, *number);
        Note(Publish(path, true));
      }
    }
  }

  void Run() {
    std::optional<Clock::time_point> due;
    while (true) {
      const auto next = due ? waiting_.PopUntil(*due) : waiting_.Pop();
      if (next) {
        waiting_bytes_ -= next->second.text.size();
        Take(next->first, next->second);
        if (!due) due = Clock::now() + kPublishAfter;
      } else if (waiting_.closed() && waiting_.size() == 0) {
        break;
      }
      if (!due || Clock::now() < *due) continue;
      due.reset();
      for (auto& [partition, journal] : journals_) {
        if (journal.has_news) journal.has_news = !Note(Publish(journal.path, false));
        if (journal.has_news) due = Clock::now() + kPublishAfter;
      }
    }
    failure_ = absl::OkStatus();
    for (const auto& [partition, journal] : journals_) failure_.Update(Publish(journal.path, true));
  }

  void Take(const Partition& partition, const Rows& rows) {
    if (!has_tables_) {
      has_tables_ = Note(
          AddMissingTables(folder_, own_folder_, partition, static_cast<size_t>(Table::kCalls)));
    }
    if (MakeRoomFor(partition)) {
      Journal& journal = journals_[partition];
      if (journal.path.empty()) journal.path = Cat(own_folder_, "/", ++journals_made_);
      std::string bytes;
      if (journal.bytes == 0) AppendEntry(bytes, 0, NewPath(partition, rows));
      AppendEntry(bytes, rows.sight, rows.text);
      if (Note(Append(journal.path, bytes))) {
        journal = {journal.path, journal.bytes + bytes.size(), ++clock_, true};
        return;
      }
    }
    lost_rows_ += std::ranges::count(rows.text, '\n');
  }

  std::string NewPath(const Partition& partition, const Rows& rows) {
    return PathOf(partition, rows, ++numbers_[static_cast<size_t>(partition.table)]);
  }

  // Ends the partition's journal if it is full, or another if there are too many.
  bool MakeRoomFor(const Partition& partition) {
    auto ending = journals_.find(partition);
    if (ending != journals_.end() ? ending->second.bytes < journal_bytes_
                                  : journals_.size() < kMaxJournals) {
      return true;
    }
    if (ending == journals_.end()) {
      ending = std::ranges::min_element(journals_, {},
                                        [](const auto& entry) { return entry.second.last_use; });
    }
    if (!Note(Publish(ending->second.path, true))) return false;
    journals_.erase(ending);
    return true;
  }

  // Each step may be taken twice, so it does not matter between which of them nvtap is killed.
  absl::Status Publish(const std::string& journal, bool is_last_time) {
    if (access(journal.c_str(), F_OK) != 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string contents, ReadFile(journal));
    std::string path;
    std::string text;
    std::string sights;
    for (std::string_view rest = contents; rest.size() >= sizeof(Entry);) {
      const auto entry = Load<Entry>(AsBytes(rest).data());
      rest.remove_prefix(sizeof entry);
      if (entry.size > rest.size()) break;
      (path.empty() ? path : text) += rest.substr(0, entry.size);
      if (entry.sight != 0) sights += AsText(BytesOf(entry.sight));
      rest.remove_prefix(entry.size);
    }
    if (!text.empty() && path.ends_with(kExtension)) {
      const std::string frame = Compress(text);
      path = Cat(folder_, "/", path);
      Account(path, frame.size());
      ASSIGN_OR_RETURN(TableFile file, TableFile::Open(own_folder_));
      RETURN_IF_ERROR(file.Write(frame));
      RETURN_IF_ERROR(file.Sync());
      RETURN_IF_ERROR(file.Publish(path));
    }
    if (!is_last_time) return absl::OkStatus();
    RETURN_IF_ERROR(KeepSights(sights));
    if (unlink(journal.c_str()) != 0) return SystemError("cannot delete ", Printable(journal));
    return absl::OkStatus();
  }

  absl::Status KeepSights(std::string_view sights) {
    RETURN_IF_ERROR(Append(sights_path_, sights));
    const size_t kept_bytes = max_sights_ * sizeof(uint64_t);
    if (std::error_code ignored; fs::file_size(sights_path_, ignored) < 2 * kept_bytes) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string all, ReadFile(sights_path_));
    return ReplaceFile(sights_path_, std::string_view(all).substr(all.size() - kept_bytes));
  }

  // Counts the file as the newest, and deletes the oldest to make room for it.
  void Account(const std::string& path, uint64_t bytes) {
    File& file = files_[path];
    used_bytes_ -= file.bytes;
    paths_by_age_.erase(file.age);
    file = {++clock_, RoundUp(bytes, kDiskBlockSize)};
    used_bytes_ += file.bytes;
    paths_by_age_[file.age] = path;
    while (used_bytes_ > budget_bytes_ && files_.size() > 1) {
      const fs::path oldest = paths_by_age_.extract(paths_by_age_.begin()).mapped();
      used_bytes_ -= files_.extract(oldest).mapped().bytes;
      unlink(oldest.c_str());
      if (rmdir(oldest.parent_path().c_str()) == 0)
        rmdir(oldest.parent_path().parent_path().c_str());
      if (!std::exchange(said_full_, true)) {
        notify_(Cat("the tables in ", Printable(folder_),
                    " have reached --tables-disk, so their oldest files are deleted"));
      }
    }
  }

  // Returns whether all went well.
  bool Note(const absl::Status& status) {
    if (status.ok()) return true;
    last_cause_ = Message(status);
    if (Clock::now() >= next_warning_) {
      next_warning_ = Clock::now() + std::chrono::minutes(10);
      notify_(Cat("warning: ", last_cause_));
    }
    return false;
  }

  const std::string folder_;
  const std::string own_folder_;
  const std::string sights_path_;
  const uint64_t journal_bytes_;
  const uint64_t max_sights_;
  const uint64_t budget_bytes_;
  const bool live_;
  const Notify notify_;
  UniqueFd lock_;
  std::vector<uint64_t> earlier_sights_;

  Queue<std::pair<Partition, Rows>> waiting_{kMaxWaitingRows};
  std::atomic<size_t> waiting_bytes_ = 0;
  std::atomic<uint64_t> lost_rows_ = 0;

  // The thread's, while it runs.
  std::map<Partition, Journal> journals_;
  uint64_t journals_made_ = 0;
  std::array<uint64_t, kTableNames.size()> numbers_{};
  std::map<std::string, File> files_;
  std::map<uint64_t, std::string> paths_by_age_;
  uint64_t used_bytes_ = 0;
  uint64_t clock_ = 0;
  bool has_tables_ = false;
  bool said_full_ = false;
  Clock::time_point next_warning_;
  std::string last_cause_ = "they came faster than they were written";
  absl::Status failure_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowSink>> OpenLiveFolder(const LiveFolderOptions& options, bool live,
                                                        Notify notify) {
  // A negative size arrives wrapped around.
  if (options.disk_bytes < kMinDiskBytes || options.disk_bytes > INT64_MAX) {
    return Error("--tables-disk takes a size with its unit, such as 256MiB, and 1MiB at least");
  }
  auto folder = std::make_unique<LiveFolder>(options, live, std::move(notify));
  RETURN_IF_ERROR(folder->Open());
  return folder;
}

}  // namespace nvtap::tables
