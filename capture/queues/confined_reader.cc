#include "capture/queues/confined_reader.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <cstring>

namespace nvtap {
namespace {

using queue::ProcessMemory;
using queue::Reader;
using queue::Span;

constexpr uint32_t kPollSeconds = 10;
constexpr uint64_t kMaxBytesOfPoll = 256 << 20;
constexpr uint64_t kMaxSemaphoreSpan = 4096;

// The start of the shared memory. What is read follows it.
struct alignas(64) Order {
  Span span;
  Span guard;
};
constexpr size_t kSharedSize = sizeof(Order) + ProcessMemory::kMaxRead + ProcessMemory::kMaxGuard;

// The start of an answer.
struct Pace {
  uint32_t wants_poll = 0;
  uint32_t safe_us = 0;
};

uint8_t* MapShared(int file) {
  void* pages = mmap(nullptr, kSharedSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  return pages == MAP_FAILED ? nullptr : static_cast<uint8_t*>(pages);
}

template <typename Item>
void Put(std::string& out, const std::vector<Item>& items) {
  out += AsText(BytesOf<uint64_t>(items.size()));
  out.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item));
}

template <typename Value>
bool Get(std::string_view& in, Value& value) {
  if (in.size() < sizeof value) return false;
  value = Load<Value>(AsBytes(in).data());
  in.remove_prefix(sizeof value);
  return true;
}

template <typename Item>
bool Get(std::string_view& in, std::vector<Item>& items) {
  uint64_t count = 0;
  if (!Get(in, count) || count > in.size() / sizeof(Item)) return false;
  items.resize(count);
  in.copy(reinterpret_cast<char*>(items.data()), count * sizeof(Item));
  in.remove_prefix(count * sizeof(Item));
  return true;
}

// The sandbox's side. It lasts from one job to the next.
class Inmate final : public ProcessMemory {
 public:
  static std::string Begin(const Sandbox::Input& input) {
    return (Self().shared_ = MapShared(input.file)) != nullptr ? "" : "cannot share memory";
  }

  static std::string Poll(const Sandbox::Input& input) { return Self().Answer(input); }

  queue::Words Read(Span span, Span guard) override {
    const Order order{span, guard};
    std::memcpy(shared_, &order, sizeof order);
    input_->advance(0);
    char is_read = 0;
    if (TEMP_FAILURE_RETRY(recv(input_->file, &is_read, 1, 0)) != 1) _exit(0);
    if (is_read == 0) return {};
    return {reinterpret_cast<const uint32_t*>(shared_ + sizeof order),
            (span.size + guard.size) / sizeof(uint32_t)};
  }

 private:
  static Inmate& Self() {
    static auto* const self = new Inmate;
    return *self;
  }

  std::string Answer(const Sandbox::Input& input) {
    input_ = &input;
    std::string_view request = input.request;
    Reader::Poll poll;
    std::vector<uint32_t> semaphores;
    if (!Get(request, poll) || !Get(request, semaphores)) return "";
    if (std::vector<Span> regions; Get(request, regions)) reader_.SetRegions(std::move(regions));
    const Reader::News& news = reader_.Take(poll, semaphores);
    std::string answer(AsText(BytesOf(Pace{news.wants_poll ? 1U : 0U, news.safe_us})));
    Put(answer, news.semaphores);
    Put(answer, news.channels);
    Put(answer, news.sightings);
    for (const queue::Code& code : news.codes) Put(answer += AsText(BytesOf(code.id)), code.prints);
    return answer;
  }

  uint8_t* shared_ = nullptr;
  const Sandbox::Input* input_ = nullptr;
  Reader reader_{*this};
};

bool Decode(std::string_view answer, Reader::News& news) {
  Pace pace;
  if (!Get(answer, pace) || !Get(answer, news.semaphores) || !Get(answer, news.channels) ||
      !Get(answer, news.sightings))
    return false;
  news.wants_poll = pace.wants_poll != 0;
  news.safe_us = pace.safe_us;
  for (news.codes.clear(); !answer.empty();) {
    queue::Code& code = news.codes.emplace_back();
    if (!Get(answer, code.id) || !Get(answer, code.prints)) return false;
  }
  return news.channels.size() == Reader::kMaxChannels + 1 &&
         news.semaphores.size() <= Reader::kMaxChannels &&
         std::ranges::all_of(news.semaphores,
                             [](const Span& span) { return span.size <= kMaxSemaphoreSpan; });
}

}  // namespace

ConfinedReader::~ConfinedReader() {
  if (shared_ != nullptr) munmap(shared_, kSharedSize);
}

absl::Status ConfinedReader::Start() {
  const UniqueFd pages(memfd_create("nvtap-queues", MFD_CLOEXEC));
  int ends[2];
  shared_ = ftruncate(pages.get(), kSharedSize) == 0 ? MapShared(pages.get()) : nullptr;
  if (shared_ == nullptr || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError("cannot start a reader");
  }
  our_bell_.Reset(ends[0]);
  their_bell_.Reset(ends[1]);
  sandbox_.SetTimeout(kPollSeconds);
  ASSIGN_OR_RETURN(const std::string problem, sandbox_.Run(Inmate::Begin, "", pages.get()));
  return problem.empty() ? absl::OkStatus() : Error("cannot start a reader");
}

void ConfinedReader::SetRegions(std::vector<Span> regions) {
  regions_ = std::move(regions);
  has_new_regions_ = true;
}

bool ConfinedReader::Fetch(Span span, Span guard, uint8_t* target) {
  constexpr size_t kMaxParts = ProcessMemory::kMaxRead / ProcessMemory::kChunk + 1;
  const auto is_allowed = [&](const Span& region) {
    return region.Holds(span) && (guard.size == 0 || region.Holds(guard));
  };
  if (span.size > ProcessMemory::kMaxRead || guard.size > ProcessMemory::kMaxGuard ||
      std::ranges::none_of(regions_, is_allowed))
    return false;
  iovec ours[kMaxParts];
  iovec theirs[kMaxParts];
  size_t parts = 0;
  const auto add = [&](uint64_t offset, uint64_t address, uint64_t size) {
    ours[parts] = {target + offset, size};
    theirs[parts++] = {reinterpret_cast<void*>(address), size};
  };
  for (uint64_t end = span.size; end != 0;) {
    const uint64_t start = (end - 1) / ProcessMemory::kChunk * ProcessMemory::kChunk;
    add(start, span.address + start, end - start);
    end = start;
  }
  add(span.size, guard.address, guard.size);
  const ssize_t size = process_vm_readv(pid_, ours, parts, theirs, parts, 0);
  if (size < 0) error_ = errno;
  bytes_read_ += std::max<ssize_t>(size, 0);
  return size == static_cast<ssize_t>(span.size + guard.size);
}

bool ConfinedReader::Peek() {
  semaphores_.swap(previous_semaphores_);
  semaphores_.clear();
  for (const Span& span : news_.semaphores) {
    semaphores_.resize(semaphores_.size() + span.size);
    Fetch(span, {}, semaphores_.data() + semaphores_.size() - span.size);
  }
  return semaphores_ != previous_semaphores_;
}

void ConfinedReader::Serve() {
  const auto order = Load<Order>(shared_);
  const uint64_t cost = std::max(order.span.size, ProcessMemory::kChunk);
  const char is_read =
      cost <= bytes_left_ && Fetch(order.span, order.guard, shared_ + sizeof order) ? 1 : 0;
  bytes_left_ -= std::min(cost, bytes_left_);
  send(our_bell_.get(), &is_read, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

absl::StatusOr<const Reader::News*> ConfinedReader::Poll(const Reader::Poll& poll) {
  std::string request(AsText(BytesOf(poll)));
  request += AsText(BytesOf<uint64_t>(semaphores_.size() / sizeof(uint32_t)));
  request += AsText(semaphores_);
  if (std::exchange(has_new_regions_, false)) Put(request, regions_);
  bytes_left_ = kMaxBytesOfPoll;
  ASSIGN_OR_RETURN(const std::string answer, sandbox_.Run(Inmate::Poll, request, their_bell_.get(),
                                                          [this](uint64_t) { Serve(); }));
  if (!Decode(answer, news_)) return Error("the parser's answer makes no sense");
  return &news_;
}

}  // namespace nvtap
