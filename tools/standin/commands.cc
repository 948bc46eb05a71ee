#include "tools/standin/commands.h"

#include <unistd.h>

#include <cstdio>

#include "tools/standin/model/model_driver.h"
#include "tools/standin/private_dev.h"
#include "tools/standin/replay/player.h"
#include "tools/standin/replay/recorded_driver.h"
#include "tools/standin/session.h"

namespace nvtap::standin {
namespace {

void Say(const std::string& message) {
  std::fprintf(stderr, "nvtap-standin: %s\n", message.c_str());
}

int Report(const absl::Status& status) {
  if (status.ok()) return 0;
  Say(Message(status));
  return kExitError;
}

// The statuses are a shell's.
int Execute(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const int status = errno == ENOENT ? 127 : 126;
  Report(SystemError("cannot run ", command[0]));
  return status;
}

class StandIn {
 public:
  absl::Status Prepare(const Options& options) {
    version_ = options.driver;
    if (!options.log.empty()) {
      RETURN_IF_ERROR(recording_.Load(options.log, catalog_, options.driver));
      version_ = recording_.version();
    }
    if (version_.empty()) version_ = catalog_.versions().back();
    ASSIGN_OR_RETURN(const Resolution resolution, catalog_.Resolve(version_));
    if (resolution.match == Match::kUnsupported) {
      return Error("driver ", version_, " is too old; the oldest with tables is ",
                   catalog_.versions().front());
    }
    abi_ = resolution.abi;
    gpus_ = options.gpus;
    pushes_per_ms_ = options.pushes_per_ms;
    model_ = &*std::ranges::find(GpuModels(), options.gpu_model, &GpuModel::name);
    if (abi_->FindClass(model_->classes.front()) == nullptr) {
      return Error("driver ", version_, " is too old for --gpu-model ", model_->name);
    }
    ASSIGN_OR_RETURN(storm_, UvmStorm::Parse(options.uvm_storm));
    for (const std::string& text : options.failures) {
      RETURN_IF_ERROR(faults_.AddFailure(*abi_, text));
    }
    for (const std::string& text : options.hangs) RETURN_IF_ERROR(faults_.AddHang(*abi_, text));
    return absl::OkStatus();
  }

  int Host(const std::function<int()>& child) {
    if (recording_.calls().empty()) {
      ModelDriver driver(version_, *abi_, gpus_, *model_, pushes_per_ms_, storm_);
      return Host(driver, child);
    }
    RecordedDriver driver(*abi_, recording_);
    const int status = Host(driver, child);
    if (driver.unanswered() != 0) {
      Say(Cat("the log had no answer for ", driver.unanswered(), " of the calls"));
    }
    return status;
  }

  int Play() const {
    RaiseDescriptorLimit();  // Many logs have no closes.
    return Report(standin::Play(*abi_, recording_));
  }

 private:
  int Host(Driver& driver, const std::function<int()>& child) {
    const absl::StatusOr<int> status = RunSession(version_, *abi_, driver, faults_, child);
    if (!status.ok()) return Report(status.status());
    for (const std::string& rule : faults_.Unused()) Say(Cat("no call matched ", rule));
    return *status;
  }

  Catalog catalog_;
  Recording recording_;
  Faults faults_;
  std::string version_;
  const Abi* abi_ = nullptr;
  uint32_t gpus_ = 0;
  const GpuModel* model_ = nullptr;
  uint32_t pushes_per_ms_ = 0;
  UvmStorm storm_;
};

}  // namespace

int RunCommand(const Options& options) {
  StandIn stand_in;
  if (const absl::Status status = stand_in.Prepare(options); !status.ok()) return Report(status);
  return stand_in.Host([&] { return Execute(options.command); });
}

// Recorded calls must never reach a real GPU, so outside a stand-in this starts one.
int PlayCommand(const Options& options) {
  StandIn stand_in;
  if (const absl::Status status = stand_in.Prepare(options); !status.ok()) return Report(status);
  if (InsideStandIn()) return stand_in.Play();
  return stand_in.Host([&] { return stand_in.Play(); });
}

}  // namespace nvtap::standin
