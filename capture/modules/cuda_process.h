#ifndef NVTAP_CAPTURE_MODULES_CUDA_PROCESS_H_
#define NVTAP_CAPTURE_MODULES_CUDA_PROCESS_H_

#include <array>
#include <deque>
#include <list>
#include <map>

#include "base/bounded_map.h"
#include "capture/event_records.h"
#include "capture/modules/cuda_functions.h"
#include "capture/modules/image_hasher.h"

namespace nvtap {

// What all processes share.
struct CudaRecorder {
  EventRecords& records;
  ImageHasher& hasher;
  bool writes_calls = false;
  uint64_t return_wait_ns = 0;  // After so long a call counts as returned unseen.
  uint64_t epoch_offset_ns = 0;
  uint64_t loads = 0;
  std::string save_error;  // The latest.
};

// Turns the probes' events of one process into records.
class CudaProcess {
 public:
  explicit CudaProcess(CudaRecorder& recorder) : recorder_(recorder) {}

  void TakeCall(Bytes event);
  void TakeCodeFile(const FileEvent& event);
  void TakeCompiledFile(const FileEvent& event);
  void NoteLibcuda(std::string path) { libcuda_ = std::move(path); }
  void NoteGpuUse() { used_gpu_ = true; }
  bool used_gpu() const { return used_gpu_; }

  // Writes what is ready, and returns whether more will be.
  bool Tick(uint64_t now_ns);
  // No call that is under way will be seen to return.
  void EndCalls(uint64_t now_ns);
  // The size of the images whose records are still to come.
  uint64_t WaitingBytes() const;
  // Writes the rest without digests.
  void Abandon();

 private:
  struct ModuleCall {
    CudaEvent entry{};
    std::optional<CudaEvent> exit;
    bool ended = false;
    ImageRequest request;
    std::future<HashedImage> image;
    bool fits_cache_entry = false;
    bool opened_other_path = false;
  };
  struct OpenCall {
    CudaEvent entry{};
    std::optional<std::array<uint64_t, kCopyDirections>> copied;
    bool announced = false;
    ModuleCall* module = nullptr;  // In waiting_, which it does not leave before it has ended.
  };
  struct Loaded {
    uint64_t load = 0;
    std::string sha256;
  };

  void Enter(const CudaEvent& event, Bytes whole);
  void Return(const CudaEvent& event, Bytes whole);
  void End(OpenCall& call, const std::optional<CudaEvent>& exit);
  void NoteLibrary(const ProcessFile& file);
  void StartHashing(ModuleCall& call, ImageRequest request);
  void WriteCall(const OpenCall& call, const std::optional<CudaEvent>& exit,
                 std::optional<uint64_t> waited_ns);
  void WriteUnload(const ModuleCall& call);
  void WriteImage(const ModuleCall& call, const HashedImage& image);
  void WriteReady(bool abandon);
  bool IsGivenUp(const OpenCall& call, uint64_t now_ns) const;
  std::string_view ClassOf(const ModuleCall& call, const HashedImage& image) const;
  void NoteCompiled(const GpuCode& code);
  void ClaimUnseenOutput(const ModuleCall& call, const HashedImage& image);

  CudaRecorder& recorder_;
  std::string libcuda_;  // The copy that it was last seen to map.
  bool used_gpu_ = false;
  bool has_loaded_ = false;
  std::map<uint32_t, std::vector<OpenCall>> threads_;  // The innermost call is last.
  std::list<ModuleCall> waiting_;
  std::deque<ProcessFile> code_files_;  // The newest is first.
  std::vector<ProcessFile> libraries_;  // Those that it has loaded from, and may unpack from.
  static constexpr size_t kMaxRemembered = 16384;
  BoundedMap<std::string, bool> compiled_{kMaxRemembered};
  std::map<ImageFormat, uint64_t> unseen_outputs_;
  BoundedMap<uint64_t, uint64_t> compiled_files_{kMaxRemembered};  // How many of each size.
  BoundedMap<uint64_t, Loaded> loaded_{kMaxRemembered};            // By handle.
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_MODULES_CUDA_PROCESS_H_
