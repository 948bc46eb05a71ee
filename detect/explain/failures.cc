#include "detect/explain/failures.h"

#include <algorithm>
#include <cerrno>

#include "decoder/call/cuda_results.h"
#include "decoder/call/syscall_names.h"
#include "decoder/graph/object_graph.h"
#include "detect/explain/kernel_images.h"
#include "detect/explain/meanings.h"
#include "detect/rules/describe.h"
#include "ioctl-defs/version.h"
#include "trace/import/gvisor/importer.h"

namespace nvtap::explain {
namespace {

constexpr size_t kMaxFailures = 64;
constexpr uint64_t kRightAfterNs = 1'000'000'000;

constexpr std::string_view kMismatch = "NV_ERR_LIB_RM_VERSION_MISMATCH";

// The caller is expected to try again.
bool IsTransient(int64_t ret) {
  constexpr int64_t kRestartSyscall = -512;
  return ret == -EINTR || ret == -EAGAIN || ret == kRestartSyscall;
}

std::optional<uint64_t> BytesAskedFor(const Call& call, SlotCache& slots) {
  const NamedFields args = NamedFields(slots, call.args).AtEntry();
  if (call.request_name() == "NV_ESC_RM_VID_HEAP_CONTROL")
    return args.Number("data.AllocSize.size");
  if (call.object_class == nullptr || !call.object_class->resource.ends_with("Memory")) {
    return std::nullopt;
  }
  const std::optional<uint64_t> limit = args.Number("params.limit");
  return limit ? *limit + 1 : NamedFields(slots, call.params).AtEntry().Number("size");
}

// Its GPU's free memory says nothing of it.
bool IsOfHostMemory(const Call& call, SlotCache& slots) {
  if (call.request_name() == "NV_ESC_RM_VID_HEAP_CONTROL") {
    const NamedFields request = NamedFields(slots, call.args).Struct("data").Struct("AllocSize");
    return HeapClassName(*call.abi, request) == "NV01_MEMORY_SYSTEM";
  }
  return call.object_class != nullptr && call.object_class->resource != "VideoMemory";
}

bool IsOfModules(std::string_view function) {
  return function.starts_with("cuModule") || function.starts_with("cuLibrary");
}

// libcuda turns many causes into one result, so the driver's error says more, unless it is a probe.
bool SaysMore(std::string_view error, std::string_view result) {
  if (result.empty() || MeaningOf(error).is_grave) return true;
  if (error.empty()) return false;
  if (result == "CUDA_ERROR_NOT_INITIALIZED" || error == "NV_ERR_INVALID_ADDRESS") return true;
  if (error == "NV_ERR_NOT_SUPPORTED") return false;
  // libcuda drops a GPU at its first error, and then finds none.
  return result == "CUDA_ERROR_NO_DEVICE" || result == "CUDA_ERROR_INVALID_DEVICE" ||
         result == "CUDA_ERROR_UNKNOWN" || result == "CUDA_ERROR_OPERATING_SYSTEM" ||
         (!error.starts_with("NV_") && !MeaningOf(result).is_grave);
}

}  // namespace

Failures::Failure Failures::OfCall(const Observation& seen, SlotCache& slots) {
  const CallNote note = NoteOf(seen.record, seen.call);
  Failure failure{.header = note.header, .call = note};
  failure.error = note.body.ret < 0 ? ErrnoName(note.body.ret) : note.status_name;
  if (seen.call != nullptr && seen.call->request_name() == "NV_ESC_CHECK_VERSION_STR" &&
      note.body.ret == -EINVAL) {
    const std::string_view stated =
        UpToNul(AsText(NamedFields(slots, seen.call->args).AtEntry().View("versionString")));
    if (stated.empty() || stated != seen.record.driver()) {
      failure.error = kMismatch;
      failure.library_version = stated;
      failure.module_version = seen.record.driver();
    }
  }
  failure.weight = MeaningOf(failure.error).is_grave ? Weight::kGrave
                   : note.body.ret < 0               ? Weight::kRefusal
                                                     : Weight::kProbe;
  failure.stack = RecentStacks::Of(seen.record, seen.process);
  if (seen.call == nullptr) return failure;
  failure.bytes = BytesAskedFor(*seen.call, slots);
  failure.may_be_retried = failure.bytes.has_value();
  failure.is_of_host_memory = failure.bytes && IsOfHostMemory(*seen.call, slots);
  if (failure.is_of_host_memory) return failure;
  failure.gpu = seen.process.group->graph->GpuOf(*seen.call, seen.process, slots).pci;
  if (failure.bytes) failure.held_bytes = VideoBytesOn(seen.process, failure.gpu);
  return failure;
}

void Failures::Add(Failure failure) {
  if (failure.held_bytes) {
    failure.free_bytes = free_memory_.Estimate(failure.gpu, *failure.held_bytes);
  }
  if (failures_.size() == kMaxFailures) {
    const auto later = failures_.begin() + kMaxFailures / 4;
    failures_.erase(std::ranges::min_element(later, failures_.end(), {}, &Failure::weight));
  }
  failures_.push_back(std::move(failure));
}

void Failures::TakeCall(const Observation& seen, SlotCache& slots) {
  const Record& record = seen.record;
  if (record.Has(kInFlight | kExitLost | kFound)) return;
  const auto body = record.body<CallBody>();
  if (seen.call != nullptr ? seen.call->failed() : body.ret < 0) {
    if (IsTransient(body.ret)) return;
    Failure failure = OfCall(seen, slots);
    // nvproxy says why just before the call returns.
    if (!failures_.empty() && !failures_.back().reason.empty() && !failures_.back().call &&
        failures_.back().header.tid == record.header().tid) {
      failure.reason = std::move(failures_.back().reason);
      failures_.pop_back();
    }
    return Add(std::move(failure));
  }

  if (record.type() == RecordType::kOpen) {
    std::erase_if(failures_, [&](const Failure& failure) {
      return failure.call && failure.header.type == RecordType::kOpen &&
             failure.call->body.device == body.device;
    });
  }
  if (seen.call == nullptr) return;
  if (!failures_.empty() && seen.call->request_name() == "NV_ESC_RM_ALLOC") {
    std::erase_if(failures_,
                  [](const Failure& failure) { return failure.weight != Weight::kGrave; });
  }
  TakeVersionQuery(seen);
  // Frameworks ask right after they are refused, and that answer takes in what others hold.
  const std::optional<std::string> gpu = free_memory_.Take(seen, slots);
  if (!gpu) return;
  for (Failure& failure : failures_) {
    if (failure.held_bytes && failure.gpu == *gpu && failure.may_be_retried &&
        record.header().time_ns < failure.header.time_ns + kRightAfterNs) {
      failure.free_bytes = free_memory_.Estimate(*gpu, *failure.held_bytes);
    }
  }
}

// libcuda compares the versions itself, so no call fails. If it accepts them, as its forward-
// compatible builds do, it goes on to make an object.
void Failures::TakeVersionQuery(const Observation& seen) {
  const Call& call = *seen.call;
  if (call.control == nullptr || call.site == nullptr ||
      call.control->name != "NV0000_CTRL_CMD_SYSTEM_GET_BUILD_VERSION")
    return;
  constexpr std::string_view kLibrary = "libcuda.so.";
  if (!call.site->library.starts_with(kLibrary)) return;
  const std::string version = call.site->library.substr(kLibrary.size());
  const std::string_view driver = seen.record.driver();
  if (version.find('.') == std::string::npos || driver.empty() || version == driver) return;
  Add({.header = seen.record.header(),
       .weight = Weight::kRefusal,
       .call = NoteOf(seen.record, &call),
       .subject = "Starting CUDA",
       .error = kMismatch,
       .library_version = version,
       .module_version = std::string(driver),
       .stack = RecentStacks::Of(seen.record, seen.process)});
}

// A caching allocator answers a refusal by emptying its cache and asking again.
void Failures::TakeAllocation(const Operation& operation) {
  const uint32_t tid = operation.tid.value_or(0);
  if (operation.memory_kind == "video") {
    if (gain_.tid != tid) gain_ = {tid, operation.time_ns.value_or(0)};
    gain_.bytes += operation.size.value_or(0);
  }
  std::erase_if(failures_, [&](const Failure& failure) {
    return failure.may_be_retried && failure.header.tid == tid && operation.size >= failure.bytes;
  });
  for (Failure& failure : failures_) {
    if (failure.header.tid == tid) failure.may_be_retried = false;
  }
}

void Failures::TakeCrash(const RecordHeader& call, std::string_view function) {
  Add({.header = call, .weight = Weight::kGrave, .function = Printable(function), .crashed = true});
}

void Failures::TakeFact(const Observation& seen, const Fact& fact) {
  const RecordHeader& header = seen.record.header();
  if (fact.kind() == "cuda.call" || fact.kind().starts_with("module.")) {
    TakeCudaCall(seen, fact);
  } else if (fact.kind() == kRefusalKind) {
    const std::string reason = Printable(detect::BoundedText(fact, "meaning"));
    if (!failures_.empty() && failures_.back().header.sequence + 1 == header.sequence &&
        failures_.back().call && failures_.back().reason.empty()) {
      failures_.back().reason = reason;
      return;
    }
    const std::string name =
        detect::BoundedText(fact, fact.Text("name").empty() ? "request" : "name");
    Add({.header = header,
         .weight = Weight::kRefusal,
         .subject = name.empty() ? "A call" : Printable(name),
         .reason = reason});
  } else if (fact.kind() == "device.open" && HasFailed(fact) == true) {
    Add({.header = header,
         .weight = Weight::kRefusal,
         .subject = Cat("Opening ", Printable(detect::BoundedText(fact, "path"))),
         .error = ErrnoName(-static_cast<int64_t>(fact.Number("errno").value_or(0) & 0xfff))});
  }
}

void Failures::TakeCudaCall(const Observation& seen, const Fact& fact) {
  const RecordHeader& header = seen.record.header();
  const std::optional<bool> failed = HasFailed(fact);
  if (!failed) return;
  const uint64_t duration_ns = fact.Number("duration_ns").value_or(0);
  const auto is_within = [&](const Failure& inner) {
    return inner.header.tid == header.tid && inner.header.time_ns - header.time_ns <= duration_ns;
  };
  Failure failure;
  for (const Failure& inner : failures_) {
    if (is_within(inner) && inner.weight >= failure.weight) failure = inner;
  }
  std::erase_if(failures_, is_within);
  // A pool grows in pieces until it is refused one. They were free when the call began.
  const Gain gain = gain_.tid == header.tid ? std::exchange(gain_, {}) : Gain();
  if (failure.held_bytes && fact.Number("bytes") && gain.since_ns >= header.time_ns)
    *failure.held_bytes -= std::min(*failure.held_bytes, gain.bytes);
  const std::string_view name = CudaResultName(fact);
  // As when a program has tried its cache, and then compiled.
  if (!*failed) {
    std::erase_if(failures_, [&](const Failure& earlier) {
      return earlier.weight == Weight::kProbe && earlier.function == fact.Text("function") &&
             earlier.header.time_ns <= header.time_ns;
    });
  }
  // The runtime's own clean-up comes after libcuda's.
  if (!*failed || name == "CUDA_ERROR_DEINITIALIZED") return;

  const auto is_failed_load = [&](const Failure& earlier) {
    return earlier.header.tid == header.tid && LoadsModule(earlier.function);
  };
  // The program went on without its module.
  if (name == "CUDA_ERROR_INVALID_HANDLE" && IsOfModules(fact.Text("function")) &&
      std::ranges::any_of(failures_, is_failed_load))
    return;

  failure.header = header;
  failure.function = Printable(detect::BoundedText(fact, "function"));
  failure.result = static_cast<int64_t>(fact.Number("result").value_or(0));
  failure.result_name = name;
  failure.library = Printable(detect::BoundedText(fact, "library"));
  failure.is_of_host_memory |=
      failure.function == "cuMemAllocHost" || failure.function.starts_with("cuMemHost");
  // These load the module first. libcuda 550 drops the reason if that fails, and 575 passes it on.
  failure.may_hide_failed_load =
      name == "CUDA_ERROR_NOT_FOUND" && VersionLess(seen.record.driver(), "575") &&
      (failure.function == "cuLibraryGetKernel" || failure.function == "cuLibraryGetManaged");
  // A pool of workers catches the error, and they end well.
  if (name == "CUDA_ERROR_NOT_INITIALIZED") failure.weight = Weight::kRefusal;
  if (MeaningOf(name).is_grave || failure.function == "cuInit") failure.weight = Weight::kGrave;
  if (const std::optional<uint64_t> bytes = fact.Number("bytes")) failure.bytes = bytes;
  if (auto stack = RecentStacks::Of(seen.record, seen.process); failure.stack == nullptr) {
    failure.stack = std::move(stack);
  }
  Add(std::move(failure));
}

std::vector<const Failures::Failure*> Failures::ThoseThatMatter(Ending ending) const {
  std::vector<const Failure*> chosen;
  for (const Weight weight : {Weight::kGrave, Weight::kRefusal}) {
    for (const Failure& failure : failures_) {
      if (failure.weight == weight) chosen.push_back(&failure);
    }
  }
  if (!chosen.empty() || ending == Ending::kRunning || ending == Ending::kSuccess) return chosen;

  // Of the probes, the one that the process gave up on. A load's record can come after later ones.
  const auto rank = [](const Failure& failure) {
    return failure.result ? 2 : failure.error != "NV_ERR_NOT_SUPPORTED" ? 1 : 0;
  };
  for (const Failure& failure : failures_) {
    const int least = !chosen.empty() ? rank(*chosen[0]) : ending == Ending::kFailure ? 0 : 1;
    const bool is_later = chosen.empty() || failure.header.time_ns >= chosen[0]->header.time_ns;
    if (rank(failure) > least || (rank(failure) == least && is_later)) chosen = {&failure};
  }
  return chosen;
}

void Failures::Conclude(Ending ending, bool skips_images, std::vector<Finding>& findings) const {
  // What fails in the same way later is mostly a consequence.
  std::vector<std::pair<const Failure*, uint64_t>> firsts;
  for (const Failure* failure : ThoseThatMatter(ending)) {
    if (skips_images && MayLackCode(failure->result_name)) continue;
    const auto alike = std::ranges::find_if(firsts, [&](const auto& entry) {
      const Failure& first = *entry.first;
      if (first.result && failure->result) return first.result == failure->result;
      return first.error == failure->error && first.crashed == failure->crashed &&
             first.reason.empty() && failure->reason.empty();
    });
    ++(alike != firsts.end() ? *alike : firsts.emplace_back(failure, 0)).second;
  }
  for (const auto& [failure, count] : firsts) findings.push_back(Describe(*failure, count));
}

Finding Failures::Describe(const Failure& failure, uint64_t count) {
  const std::optional<CallNote>& call = failure.call;
  std::string function = failure.function;
  if (function.empty() && failure.stack != nullptr) {
    function = Printable(CudaFunctionIn(*failure.stack));
  }
  const bool is_open = call && call->header.type == RecordType::kOpen;
  const std::string subject = !function.empty() ? function
                              : failure.bytes   ? "An allocation"
                              : is_open         ? Cat("Opening ", DevicePath(call->body.device))
                              : !call || !failure.subject.empty() ? failure.subject
                              : call->command.name.empty()        ? CallWords(*call)
                                                                  : std::string(call->command.name);

  Meaning meaning = SaysMore(failure.error, failure.result_name)
                        ? MeaningOf(failure.error, call ? call->command.name : "")
                        : MeaningOf(failure.result_name, function);
  if (failure.is_of_host_memory && meaning.words == MeaningOf("ENOMEM").words) {
    meaning = {"out of host memory", "Pin less memory, or raise the container's memory limit."};
  } else if (!call && failure.result_name == "CUDA_ERROR_OUT_OF_MEMORY") {
    meaning = {"out of memory, although the driver refused nothing",
               "Check the size, and `ulimit -v -d`: libcuda needs address space for all GPU "
               "memory. A memory pool or MPS may also set a limit."};
  }
  if (failure.may_hide_failed_load) {
    meaning = {meaning.words + ", or libcuda could not load the module",
               "Run `nvtap modules -v` to check the name, and that the module is built for this "
               "GPU. The driver must be as new as the compiler."};
  }
  if (failure.held_bytes && function.starts_with("cuLaunch")) {
    meaning.advice =
        "A launch needs room for the kernel's code, and for the local arrays of every thread that "
        "the GPU can hold. Leave more memory free, or make those arrays smaller.";
  }
  if (meaning.words.empty()) {
    meaning.words = call ? ResultText(*call) : Cat("result ", failure.result.value_or(0));
  }
  if (!failure.library_version.empty() && !failure.module_version.empty()) {
    meaning.words = Cat("the library has version ", Printable(failure.library_version),
                        ", but the kernel module has ", Printable(failure.module_version));
  }
  if (failure.crashed) {
    meaning = {"the process crashed during the call",
               "Unless another thread crashed, one of the call's pointers or handles is bad."};
  }
  if (!failure.reason.empty()) {
    meaning = {Cat("gVisor refused it, since ", failure.reason),
               "Upgrade runsc, and check its --nvproxy-allowed-driver-capabilities."};
  }

  Finding finding{.kind = Kind::kFailed, .stack = failure.stack};
  finding.Place(failure.header);
  // Other functions allocate only on the side.
  const bool is_sized = function.empty() || function.starts_with("cuMem");
  const std::string size = failure.bytes ? SizeWords(*failure.bytes) : "";
  finding.message = Cat(subject,
                        size.empty() ? " failed"
                        : is_sized   ? Cat(" of ", size, " failed")
                                     : Cat(" failed to allocate ", size),
                        ": ", meaning.words);
  // If there seems to have been room, another process has taken it since the driver last said.
  const bool knows_free = failure.free_bytes && failure.free_bytes < failure.bytes;
  if (knows_free) finding.message += Cat("; ", SizeWords(*failure.free_bytes), " were free");
  finding.message += '.';
  finding.advice = meaning.advice;

  if (failure.result) {
    const std::string result =
        failure.result_name.empty() ? Cat(*failure.result) : Cat(failure.result_name);
    finding.evidence.push_back(Cite(failure.header, Cat(failure.function, " = ", result)));
  }
  if (failure.crashed)
    finding.evidence.push_back(Cite(failure.header, function + " did not return"));
  if (call) {
    finding.evidence.push_back(Cite(call->header, Cat(CallWords(*call), " = ", ResultText(*call))));
  } else if (!failure.subject.empty()) {
    finding.evidence.push_back(Cite(
        failure.header, Cat(failure.subject, failure.error.empty() ? "" : " = -", failure.error)));
  }
  if (!failure.library.empty()) finding.evidence.push_back("its libcuda is " + failure.library);
  if (failure.held_bytes) {
    finding.evidence.push_back(
        Cat("the process held ", SizeWords(*failure.held_bytes), " on GPU ", failure.gpu));
  }
  if (count > 1) finding.evidence.push_back(Cat("at least ", count, " calls failed in this way"));

  JsonMembers members = finding.Members();
  members.Text("function", function);
  members.Name("result", failure.result_name);
  members.Signed("result_code", failure.result.value_or(0), failure.result.has_value());
  members.Name("status", call ? call->status_name : "");
  members.Name("errno", call && call->body.ret < 0         ? ErrnoName(call->body.ret)
                        : failure.error.starts_with("NV_") ? ""
                                                           : failure.error);
  members.Name("request", call ? call->command.request : "");
  members.Name("name", call ? call->command.name : "");
  members.Number("bytes", failure.bytes);
  members.Number("free_bytes", knows_free ? failure.free_bytes : std::nullopt);
  members.Text("gpu_pci", failure.gpu);
  members.Number("count", count);
  return finding;
}

}  // namespace nvtap::explain
