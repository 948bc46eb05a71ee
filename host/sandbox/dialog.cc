#include "host/sandbox/dialog.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <atomic>
#include <chrono>

#include "base/bytes.h"

namespace nvtap {
namespace {

// The first word of the shared pages.
enum class Turn : uint32_t { kOfCaller, kOfJob, kNoMore };

struct DialogOrder {
  Dialog::Job job = nullptr;
  size_t size = 0;
};

std::atomic_ref<Turn> TurnIn(uint8_t* pages) {
  return std::atomic_ref(*reinterpret_cast<Turn*>(pages));
}

void WakeOtherSide(uint8_t* pages) { syscall(SYS_futex, pages, FUTEX_WAKE, 1); }

void SleepDuring(Turn turn, uint8_t* pages, const timespec* longest = nullptr) {
  syscall(SYS_futex, pages, FUTEX_WAIT, static_cast<uint32_t>(turn), longest);
}

void AwaitTurnOfJob(uint8_t* pages) {
  while (TurnIn(pages).load() == Turn::kOfCaller) SleepDuring(Turn::kOfCaller, pages);
  if (TurnIn(pages).load() == Turn::kNoMore) _exit(0);
}

uint8_t* MapShared(int file, size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<uint8_t*>(pages);
}

}  // namespace

void Dialog::Partner::Yield() const {
  Turn own = Turn::kOfJob;  // Unless the caller has given up.
  if (TurnIn(pages_).compare_exchange_strong(own, Turn::kOfCaller)) WakeOtherSide(pages_);
  AwaitTurnOfJob(pages_);
}

std::string Dialog::Serve(const Sandbox::Input& input) {
  const auto order = Load<DialogOrder>(AsBytes(input.request).data());
  const Partner partner(MapShared(input.file, order.size));
  if (partner.pages_ == nullptr) return "no room";
  input.answer_early();
  AwaitTurnOfJob(partner.pages_);
  order.job(partner);
  return "";
}

Dialog::~Dialog() {
  if (pages_ == nullptr) return;
  TurnIn(pages_).store(Turn::kNoMore);
  WakeOtherSide(pages_);
  munmap(pages_, size_);
}

absl::Status Dialog::Start(Job job) {
  const UniqueFd file(memfd_create("nvtap-dialog", MFD_CLOEXEC));
  if (file.valid() && ftruncate(file.get(), static_cast<off_t>(size_)) == 0)
    pages_ = MapShared(file.get(), size_);
  if (pages_ == nullptr) return SystemError("cannot share memory with the parser");
  ASSIGN_OR_RETURN(const std::string problem,
                   sandbox_.Run(Serve, AsText(BytesOf(DialogOrder{job, size_})), file.get()));
  return problem.empty() ? absl::OkStatus() : Error("cannot share memory with the parser");
}

absl::Status Dialog::Resume() {
  // Only the socket shows that the job has died.
  constexpr timespec kBetweenChecks{.tv_nsec = 100'000'000};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(timeout_seconds_);
  TurnIn(pages_).store(Turn::kOfJob);
  WakeOtherSide(pages_);
  for (;;) {
    // A turn that is over counts even after the deadline, since nvtap may have been the late one.
    const bool is_late = std::chrono::steady_clock::now() > deadline;
    if (const Turn turn = TurnIn(pages_).load(); turn != Turn::kOfCaller)
      SleepDuring(turn, pages_, &kBetweenChecks);
    if (TurnIn(pages_).load() == Turn::kOfCaller) return absl::OkStatus();
    RETURN_IF_ERROR(sandbox_.CheckAtWork());
    if (is_late) return Error("the parser ran out of time");
  }
}

}  // namespace nvtap
