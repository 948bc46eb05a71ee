#ifndef NVTAP_HOST_SANDBOX_DIALOG_H_
#define NVTAP_HOST_SANDBOX_DIALOG_H_

#include "host/sandbox/sandbox.h"

namespace nvtap {

// A job in a sandbox that takes turns with its caller, through memory that both share. A turn
// passes by a futex, in half the time that the sandbox's socket takes. For one thread.
class Dialog {
 public:
  // The job's side.
  class Partner {
   public:
    uint8_t* memory() const { return pages_ + kHeadSize; }
    // Returns at the caller's next Resume.
    void Yield() const;

   private:
    friend class Dialog;
    explicit Partner(uint8_t* pages) : pages_(pages) {}

    uint8_t* const pages_;
  };
  using Job = void (*)(const Partner& partner);

  // The timeout counts for each turn, and must not be 0.
  Dialog(Sandbox::Options options, size_t memory_size)
      : sandbox_(options),
        timeout_seconds_(options.timeout_seconds),
        size_(kHeadSize + memory_size) {}
  Dialog(const Dialog&) = delete;
  ~Dialog();

  // Only once. The job begins at the first Resume.
  absl::Status Start(Job job);
  // The job can change it at any time.
  uint8_t* memory() const { return pages_ + kHeadSize; }
  // Gives the job a turn, and fails unless it yields.
  absl::Status Resume();

 private:
  static constexpr size_t kHeadSize = 64;

  static std::string Serve(const Sandbox::Input& input);

  Sandbox sandbox_;
  const uint32_t timeout_seconds_;
  const size_t size_;
  uint8_t* pages_ = nullptr;
};

}  // namespace nvtap

#endif  // NVTAP_HOST_SANDBOX_DIALOG_H_
