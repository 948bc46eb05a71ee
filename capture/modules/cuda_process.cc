#include "capture/modules/cuda_process.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "capture/modules/packed_cubins.h"
#include "capture/sequencer.h"

namespace nvtap {
namespace {

constexpr size_t kMaxNesting = 8;
constexpr size_t kMaxThreads = 4096;
constexpr size_t kMaxWaiting = 32768;
constexpr size_t kMaxCodeFiles = 256;
constexpr size_t kMaxLookalikes = 4;
constexpr size_t kMaxLibraries = 8;
constexpr size_t kMaxNameBytes = 64 << 10;  // In one record.
// With this many loads from libraries before it, other code does not wait for their digests.
constexpr size_t kBacklog = 16;
// For so long, a file with another path than libcuda was given may still be the module.
constexpr uint64_t kOpenWaitNs = 2'000'000'000;

const CudaFunction& FunctionOf(const CudaEvent& event) { return CudaFunctions()[event.function]; }

bool IsLoad(uint8_t role) { return role == kProbeLoadData || role == kProbeLoadFile; }
bool TakesPath(uint8_t role) { return role == kProbeLoadFile || role == kProbeLinkFile; }
bool IsOutput(uint8_t role) { return role == kProbeLinkComplete || role == kProbeCompiled; }

bool IsInCompileCache(std::string_view path) {
  constexpr std::string_view kCaches[] = {
      "/.triton/",          "/torchinductor",       "/torch_compile_cache/",
      "/torch_extensions/", "/.cupy/kernel_cache/", "/.cache/flashinfer/",
      "/torch/kernels/"};
  return std::ranges::any_of(kCaches,
                             [&](std::string_view part) { return path.find(part) != path.npos; });
}

// From the H100 on, cuBLAS makes a kernel for each shape with a compiler of its own.
bool IsFromCublas(const GpuCode* code) {
  return code != nullptr && code->format == ImageFormat::kCubin && code->kernels.size() == 1 &&
         code->kernels[0].starts_with("nvjet_");
}

uint64_t ChangedNs(const FileIdentity& file) {
  return file.changed_s * uint64_t{1'000'000'000} + file.changed_ns;
}

// Either may have a NUL that the other lacks.
bool IsAboutSize(uint64_t size, uint64_t other) { return size + 1 - other <= 2; }

// CuPy puts a SHA-1, in hexadecimal, before the image.
bool IsCupyEntryFor(const ProcessFile& file, uint64_t image_size) {
  constexpr uint64_t kPrefixSize = 40;
  return IsInCompileCache(file.path) &&
         IsAboutSize(file.state.identity.size, kPrefixSize + image_size);
}

// Removes as many names as one record takes, and at least one.
std::span<const std::string> TakeNames(std::span<const std::string>& names) {
  size_t count = 0;
  for (size_t bytes = 0; count < names.size(); ++count) {
    bytes += names[count].size() + 1;
    if (bytes > kMaxNameBytes && count != 0) break;
  }
  return std::exchange(names, names.subspan(count)).first(count);
}

FactBuilder StartFact(std::string_view kind, const CudaEvent& entry,
                      const std::optional<CudaEvent>& exit,
                      std::optional<uint64_t> waited_ns = std::nullopt) {
  FactBuilder fact(RecordType::kOperation, kind);
  fact.Text("function", FunctionOf(entry).name)
      .Signed("result", exit ? std::optional(exit->head.ret) : std::nullopt)
      .Number("duration_ns", exit ? exit->head.time_ns - entry.head.time_ns : waited_ns);
  return fact;
}

void Write(EventRecords& records, const FactBuilder& fact, const CudaEvent& entry) {
  records.WriteFact(fact, entry.head.time_ns, entry.task, entry.head.tid);
}

}  // namespace

void CudaProcess::TakeCall(Bytes event) {
  const auto call = Load<CudaEvent>(event.data());
  if (call.head.kind == kEventCudaEntry) {
    Enter(call, event);
  } else {
    Return(call, event);
  }
}

void CudaProcess::Enter(const CudaEvent& event, Bytes whole) {
  if (threads_.size() > kMaxThreads) EndCalls(event.head.time_ns);
  std::vector<OpenCall>& calls = threads_[event.head.tid];
  // A call whose frame has gone has returned unseen. A tail call keeps the frame.
  const auto has_gone = [&](const CudaEvent& open) {
    return calls.size() >= kMaxNesting || open.stack_pointer < event.stack_pointer ||
           (open.stack_pointer == event.stack_pointer && open.function == event.function);
  };
  for (; !calls.empty() && has_gone(calls.back().entry); calls.pop_back()) {
    End(calls.back(), std::nullopt);
  }
  OpenCall& call = calls.emplace_back(OpenCall{event});
  if (FunctionOf(event).role >= kProbeCopy && whole.size() >= sizeof(CopyEvent)) {
    std::ranges::copy(Load<CopyEvent>(whole.data()).bytes, call.copied.emplace().begin());
  }
  if (FunctionOf(event).level != ProbeLevel::kModules) return;
  if (IsLoad(FunctionOf(event).role) && used_gpu_ && !std::exchange(has_loaded_, true)) {
    Write(recorder_.records, FactBuilder(RecordType::kFact, "first_load"), event);
  }
  if (waiting_.size() >= kMaxWaiting) Abandon();
  call.module = &waiting_.emplace_back(ModuleCall{event});
  if (whole.size() >= sizeof(ImageEvent)) {
    StartHashing(*call.module, ImageRequest::Of(Load<ImageEvent>(whole.data())));
  }
}

void CudaProcess::Return(const CudaEvent& event, Bytes whole) {
  std::vector<OpenCall>& calls = threads_[event.head.tid];
  const auto is_this = [&](const OpenCall& call) { return call.entry.function == event.function; };
  if (std::ranges::none_of(calls, is_this)) return;
  for (; !is_this(calls.back()); calls.pop_back()) End(calls.back(), std::nullopt);
  if (calls.back().module != nullptr && whole.size() >= sizeof(ImageEvent)) {
    StartHashing(*calls.back().module, ImageRequest::Of(Load<ImageEvent>(whole.data())));
  }
  End(calls.back(), event);
  calls.pop_back();
}

void CudaProcess::TakeCodeFile(const FileEvent& event) {
  const std::vector<OpenCall>& calls = threads_[event.head.tid];
  ModuleCall* call = calls.empty() ? nullptr : calls.back().module;
  const uint8_t role = call == nullptr ? uint8_t{kProbeCall} : FunctionOf(call->entry).role;
  if (TakesPath(role) && !call->image.valid()) {
    call->opened_other_path = event.head.ret == kOpenedOtherPath;
    if (!call->opened_other_path) return StartHashing(*call, ImageRequest::Of(event));
    if (event.head.time_ns < call->entry.head.time_ns + kOpenWaitNs)
      StartHashing(*call, ImageRequest::Of(event));
  }
  code_files_.push_front(ProcessFile::Opened(event));
  if (code_files_.size() > kMaxCodeFiles) code_files_.pop_back();
}

// Triton also runs the compiler to ask for its version, so the next file need not be its output.
void CudaProcess::TakeCompiledFile(const FileEvent& event) {
  constexpr uint64_t kFreshNs = 2'000'000'000;
  const FileIdentity& file = event.file.state.identity;
  if (ChangedNs(file) + kFreshNs >= event.head.time_ns + recorder_.epoch_offset_ns)
    ++compiled_files_[file.size];
}

void CudaProcess::NoteLibrary(const ProcessFile& file) {
  const auto is_same = [&](const ProcessFile& known) {
    return known.state.identity == file.state.identity;
  };
  if (libraries_.size() < kMaxLibraries && PackedCubins::MayHoldAny(file) &&
      std::ranges::none_of(libraries_, is_same)) {
    libraries_.push_back(file);
  }
}

void CudaProcess::StartHashing(ModuleCall& call, ImageRequest request) {
  call.request = request;
  if (request.may_cache && request.file) NoteLibrary(*request.file);
  if (request.origin == kOriginAnonymous && !IsOutput(FunctionOf(call.entry).role)) {
    request.libraries = libraries_;
    for (const ProcessFile& file : code_files_) {
      call.fits_cache_entry = call.fits_cache_entry || IsCupyEntryFor(file, request.size);
      if (IsAboutSize(file.state.identity.size, request.size) &&
          request.lookalikes.size() < kMaxLookalikes) {
        request.lookalikes.push_back(file);
      }
    }
  }
  call.image = recorder_.hasher.Hash(std::move(request));
}

void CudaProcess::End(OpenCall& call, const std::optional<CudaEvent>& exit) {
  if (exit || !call.announced) WriteCall(call, exit, std::nullopt);
  if (call.module == nullptr) return;
  call.module->exit = exit;
  call.module->ended = true;
}

void CudaProcess::EndCalls(uint64_t now_ns) {
  for (auto& [tid, calls] : std::exchange(threads_, {})) {
    for (OpenCall& call : calls) {
      WriteCall(call, std::nullopt, now_ns - std::min<uint64_t>(now_ns, call.entry.head.time_ns));
      call.announced = true;
      End(call, std::nullopt);
    }
  }
}

bool CudaProcess::IsGivenUp(const OpenCall& call, uint64_t now_ns) const {
  const bool awaits_file = TakesPath(FunctionOf(call.entry).role) && !call.module->image.valid();
  const uint64_t waited_ns = now_ns - std::min<uint64_t>(now_ns, call.entry.head.time_ns);
  return !awaits_file && waited_ns >= recorder_.return_wait_ns;
}

bool CudaProcess::Tick(uint64_t now_ns) {
  for (auto& [tid, calls] : threads_) {
    for (OpenCall& call : calls) {
      const uint64_t began_ns = call.entry.head.time_ns;
      if (now_ns >= began_ns + kInFlightAfterNs && !std::exchange(call.announced, true)) {
        WriteCall(call, std::nullopt, now_ns - began_ns);
      }
      if (IsGivenUp(call, now_ns)) End(call, std::nullopt);
    }
    std::erase_if(calls, [&](const OpenCall& call) { return IsGivenUp(call, now_ns); });
  }
  std::erase_if(threads_, [](const auto& thread) { return thread.second.empty(); });
  WriteReady(false);
  return !threads_.empty() || !waiting_.empty();
}

void CudaProcess::Abandon() { WriteReady(true); }

uint64_t CudaProcess::WaitingBytes() const {
  uint64_t bytes = 0;
  for (const ModuleCall& call : waiting_) bytes += call.request.size + 1;
  return bytes;
}

// In order, so that an unload follows its load, and a load the compilation of its image. But code
// that is in no library is what rules look for, so it overtakes a backlog of code that is.
void CudaProcess::WriteReady(bool abandon) {
  size_t passed = 0;
  absl::flat_hash_set<uint64_t> passed_handles;
  for (auto call = waiting_.begin(); call != waiting_.end();) {
    if (!call->ended) {
      ++call;
      continue;
    }
    const uint8_t role = FunctionOf(call->entry).role;
    const bool is_unload = role == kProbeUnload;
    const uint64_t handle = is_unload                    ? call->entry.values[0]
                            : IsLoad(role) && call->exit ? call->exit->values[0]
                                                         : 0;
    const bool in_library = call->request.may_cache;
    const bool must_follow =
        passed != 0 && (in_library || passed < kBacklog || passed_handles.contains(handle));
    if (must_follow || (in_library && !abandon && !IsReady(call->image))) {
      if (!in_library && !is_unload) return;
      ++passed;
      if (handle != 0) passed_handles.insert(handle);
      ++call;
      continue;
    }
    if (is_unload) {
      WriteUnload(*call);
    } else if (!call->image.valid()) {
      if (!IsOutput(role)) WriteImage(*call, {.reason = "no-file"});
      if (IsOutput(role) && !call->exit) ++unseen_outputs_[FunctionOf(call->entry).output];
    } else if (call->image.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
      WriteImage(*call, call->image.get());
    } else if (abandon) {
      WriteImage(*call, {.reason = "overload"});
    } else {
      return;
    }
    call = waiting_.erase(call);
  }
}

// `waited_ns` is set if the call is known not to have returned.
void CudaProcess::WriteCall(const OpenCall& call, const std::optional<CudaEvent>& exit,
                            std::optional<uint64_t> waited_ns) {
  const CudaFunction& function = FunctionOf(call.entry);
  if (!recorder_.writes_calls || function.role == kProbeCompiled) return;
  FactBuilder fact = StartFact("cuda.call", call.entry, exit, waited_ns);
  fact.Number("ioctls", exit ? std::optional(exit->ioctls - call.entry.ioctls) : std::nullopt)
      .Bool("returned", !waited_ns);
  if (function.role == kProbeVersion) {
    const bool is_known = exit && exit->values[0] != 0;
    fact.Number("cuda_version", is_known ? std::optional(exit->values[0]) : std::nullopt);
  }
  if (function.role == kProbeVersion || function.name == "cuInit") fact.Text("library", libcuda_);
  if (function.size_argument) fact.Number("bytes", call.entry.values[*function.size_argument]);
  if (!function.direction.empty()) fact.Text("direction", function.direction);
  if (!call.copied || std::ranges::max(*call.copied) == 0) {
    if (call.copied) fact.Number("bytes", 0);
    return Write(recorder_.records, fact, call.entry);
  }
  // A batch gives a record for each direction that it has.
  constexpr std::string_view kDirections[] = {"host-to-host", "host-to-device", "device-to-host",
                                              "device-to-device"};
  for (size_t direction = 0; direction < kCopyDirections; ++direction) {
    const uint64_t bytes = (*call.copied)[direction];
    if (bytes == 0) continue;
    Write(recorder_.records,
          FactBuilder(fact).Number("bytes", bytes).Text("direction", kDirections[direction]),
          call.entry);
  }
}

void CudaProcess::WriteUnload(const ModuleCall& call) {
  const uint64_t handle = call.entry.values[0];
  const Loaded* loaded = loaded_.Peek(handle);
  const bool known = loaded != nullptr;
  FactBuilder fact = StartFact("module.unload", call.entry, call.exit);
  fact.Wide("handle", handle)
      .Number("load", known ? std::optional(loaded->load) : std::nullopt)
      .Text("sha256", known ? loaded->sha256 : "");
  Write(recorder_.records, fact, call.entry);
  if (known && call.exit && call.exit->head.ret == 0) loaded_.Erase(handle);
}

std::string_view CudaProcess::ClassOf(const ModuleCall& call, const HashedImage& image) const {
  if (image.code != nullptr && compiled_.contains(image.code->sha256)) return "jit";
  const std::optional<ProcessFile>& file =
      call.request.origin == kOriginFile ? call.request.file : image.twin;
  if (!file) return call.fits_cache_entry || IsFromCublas(image.code.get()) ? "jit" : "other";
  if (IsInCompileCache(file->path)) return "jit";
  const bool is_older =
      ChangedNs(file->state.identity) < call.entry.process_start_ns + recorder_.epoch_offset_ns;
  return is_older && file->state.unlinked == 0 ? "shipped" : "other";
}

void CudaProcess::NoteCompiled(const GpuCode& code) {
  if (!code.sha256.empty()) compiled_.Put(code.sha256, true);
}

// Without a return probe, a compiler is seen to be asked for its output, but the output is not. So
// each such call vouches for one image of its format that nothing else explains. A compiler's file
// is gone before it can be read, and vouches for one image of its size.
void CudaProcess::ClaimUnseenOutput(const ModuleCall& call, const HashedImage& image) {
  if (image.code == nullptr || ClassOf(call, image) == "shipped") return;
  uint64_t* unseen = compiled_files_.Find(image.code->size);
  if (unseen == nullptr || *unseen == 0) {
    if (compiled_.contains(image.code->sha256)) return;
    unseen = &unseen_outputs_[image.code->format];
  }
  if (*unseen == 0) return;
  --*unseen;
  NoteCompiled(*image.code);
}

void CudaProcess::WriteImage(const ModuleCall& call, const HashedImage& image) {
  static const auto* const no_code = new GpuCode;
  const GpuCode& code = image.code != nullptr ? *image.code : *no_code;
  const ImageRequest& request = call.request;
  const uint8_t role = FunctionOf(call.entry).role;
  // Programs try their caches by path, and libcuda opens nothing if there is no such file. Without
  // a return probe, the thread's next file is then taken for the module.
  const bool has_no_file =
      image.reason == "no-file" || (call.opened_other_path && code.sha256.empty());
  if (TakesPath(role) && !call.exit && has_no_file) return;
  if (!image.save_error.empty()) recorder_.save_error = image.save_error;
  if (IsOutput(role)) {
    NoteCompiled(code);
    if (!used_gpu_) return;
  } else {
    ClaimUnseenOutput(call, image);
  }

  FactBuilder fact = StartFact(IsLoad(role)     ? "module.load"
                               : IsOutput(role) ? "module.compile"
                                                : "module.link",
                               call.entry, call.exit);
  if (IsLoad(role)) {
    const uint64_t handle = call.exit ? call.exit->values[0] : 0;
    fact.Number("load", ++recorder_.loads)
        .Wide("handle", handle != 0 ? std::optional(handle) : std::nullopt);
    if (handle != 0) loaded_[handle] = {recorder_.loads, code.sha256};
  }
  constexpr std::string_view kOrigins[] = {"", "anonymous", "file", "modified-file"};
  const std::optional<ProcessFile>& file = request.file ? request.file : image.twin;
  const bool is_intact = request.origin == kOriginModifiedFile && image.twin;
  const uint64_t size = code.size != 0 ? code.size : request.size;
  fact.Text("format", NameOf(code.format))
      .Number("size", size != 0 ? std::optional(size) : std::nullopt)
      .Text("class", IsOutput(role) ? "jit" : ClassOf(call, image))
      .Text("origin", kOrigins[is_intact ? uint8_t{kOriginFile} : request.origin])
      .Text("file", file ? file->path : "")
      .Number("offset", file ? std::optional(request.file ? request.offset : image.twin_offset)
                             : std::nullopt)
      .Text("sha256", code.sha256)
      .Text("code_sha256", code.code_sha256)
      .Text("digest", !code.sha256.empty()                   ? "verified"
                      : request.outcome == kImageCannotSleep ? "unsupported"
                                                             : "unverified")
      .Text("reason", image.reason)
      .Text("error", code.error)
      .Text("read_from", image.read_from)
      .Texts("archs", code.archs)
      .Texts("ptx_archs", image.ptx_archs)
      .Bool("device_linked", request.is_device_linked)
      .Number("kernel_count", image.code ? std::optional(code.kernels.size()) : std::nullopt);
  std::span<const std::string> kernels = code.kernels;
  Write(recorder_.records, fact.Texts("kernels", TakeNames(kernels)), call.entry);
  if (IsOutput(role)) return;

  FactBuilder more(RecordType::kOperation, "module.kernels");
  more.Number("load", IsLoad(role) ? std::optional(recorder_.loads) : std::nullopt)
      .Text("file", file ? file->path : "")
      .Text("sha256", code.sha256);
  while (!kernels.empty()) {
    Write(recorder_.records, FactBuilder(more).Texts("kernels", TakeNames(kernels)), call.entry);
  }
  const auto is_too_long = [](const std::string& name) { return name.size() > 2 * kMaxNameBytes; };
  if (code.kernels_cut || std::ranges::any_of(code.kernels, is_too_long)) {
    const FactBuilder health = HealthFact(
        "modules", "names-cut", "an image has more or longer kernel names than nvtap keeps");
    Write(recorder_.records, health, call.entry);
  }
}

}  // namespace nvtap
