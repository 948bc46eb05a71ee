#include "capture/modules/image_copies.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/huge_pages.h"
#include "base/thread.h"
#include "bpf/events/module_events.h"

namespace nvtap {
namespace {

using std::chrono::steady_clock;

// For a copy whose event was lost.
constexpr std::chrono::minutes kAbandonAfter(5);
// For a thread that was preempted with a reservation.
constexpr std::chrono::seconds kTimeout(5);
constexpr std::chrono::microseconds kPause(200);

}  // namespace

void HeldImages::Add(Bytes chunk) {
  const auto head = Load<ImageChunk>(chunk.data());
  const Clock::time_point now = Clock::now();
  if (now >= next_sweep_) {
    next_sweep_ = now + kAbandonAfter;
    copies_.EraseIf([&](uint64_t, const Copy& copy) { return now > copy.abandoned_at; });
  }
  Copy* copy = head.offset == 0 ? Put(head.image, {.size = head.image_size, .pid = head.pid})
                                : copies_.Find(head.image);
  if (copy == nullptr || copy->bytes.size() != head.offset) return;
  ReserveToFill(copy->bytes, copy->size);
  copy->bytes += AsText(Slice(chunk, sizeof head, head.size));
  copy->abandoned_at = now + kAbandonAfter;
}

// A process whose tenant is not known yet is one by itself.
HeldImages::Copy* HeldImages::Put(uint64_t image, Copy copy) {
  const uint64_t* tenant = tenants_.Find(copy.pid);
  const Charge charge{tenant != nullptr ? *tenant : ~uint64_t{copy.pid}, sizeof copy + copy.size};
  return copies_.Put(image, std::move(copy), charge);
}

bool HeldImages::IsWhole(uint64_t image) const {
  const Copy* copy = copies_.Peek(image);
  return copy != nullptr && copy->bytes.size() == copy->size;
}

void HeldImages::Assign(uint64_t image, uint64_t tenant) {
  Copy* copy = copies_.Find(image);
  if (copy == nullptr) return;
  tenants_.Put(copy->pid, tenant, {tenant});
  copy->abandoned_at = Clock::time_point::max();
  Put(image, std::move(*copy));
}

std::optional<std::string> HeldImages::Take(uint64_t image) {
  std::optional<std::string> bytes;
  if (IsWhole(image)) bytes = std::move(copies_.Find(image)->bytes);
  copies_.Erase(image);
  return bytes;
}

absl::StatusOr<std::shared_ptr<ImageCopies>> ImageCopies::Create() {
  std::shared_ptr<ImageCopies> copies(new ImageCopies);
  copies->stop_.Reset(eventfd(0, EFD_CLOEXEC));
  copies->epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
  if (!copies->stop_.valid() || !copies->epoll_.valid())
    return SystemError("cannot wait for images");
  copies->thread_ = StartWithoutSignals("nvtap-images", [self = copies.get()] { self->Run(); });
  return copies;
}

absl::StatusOr<int> ImageCopies::AddRing(size_t size) {
  absl::StatusOr<std::unique_ptr<Ring>> ring = Ring::Create(size);
  if (!ring.ok()) return SystemError("cannot make the ring for images");
  const int fd = (*ring)->fd();
  epoll_event event{EPOLLIN};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return SystemError("cannot wait for images");
  }
  const std::lock_guard lock(mutex_);
  rings_.push_back(*std::move(ring));
  return fd;
}

ImageCopies::~ImageCopies() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void ImageCopies::Run() {
  pollfd waits[] = {{stop_.get(), POLLIN}, {epoll_.get(), POLLIN}};
  for (poll(waits, 2, -1); waits[0].revents == 0; poll(waits, 2, -1)) {
    std::unique_lock lock(mutex_);
    const bool drained = Drain();
    lock.unlock();
    if (!drained) std::this_thread::sleep_for(kPause);
  }
}

bool ImageCopies::Drain() {
  bool drained = true;
  for (const std::unique_ptr<Ring>& ring : rings_) {
    ring->Refresh();
    Bytes event;
    Ring::Head head{};
    while ((head = ring->Peek(event)) == Ring::Head::kReady) {
      held_.Add(event);
      ring->Pop(event);
    }
    ring->Release();
    drained &= head == Ring::Head::kEmpty;
  }
  return drained;
}

void ImageCopies::Await(uint64_t image, uint64_t tenant) {
  const steady_clock::time_point deadline = steady_clock::now() + kTimeout;
  std::unique_lock lock(mutex_);
  while (!held_.IsWhole(image) && !Drain() && steady_clock::now() < deadline) {
    lock.unlock();
    std::this_thread::sleep_for(kPause);
    lock.lock();
  }
  held_.Assign(image, tenant);
}

std::optional<std::string> ImageCopies::Take(uint64_t image) {
  const std::lock_guard lock(mutex_);
  return held_.Take(image);
}

}  // namespace nvtap
