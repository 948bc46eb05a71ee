#include "capture/queues/confined_reader.h"

#include <algorithm>
#include <chrono>
#include <cstring>

namespace nvtap {
namespace {

using queue::ProcessMemory;
using queue::Reader;
using queue::Span;
using queue::Window;

constexpr uint32_t kPollSeconds = 10;
constexpr uint64_t kMaxBytesOfPoll = 256 << 20;
constexpr uint64_t kMaxWatchedSpan = 4096;

// The two sides take turns, and each leaves a note at the start of the shared memory. `size` bytes
// follow it: a poll, its answer, or what was read.
struct alignas(64) Note {
  uint64_t size = 0;
  Window window;  // That the sandbox wants read. With a poll, the first window if it was read.
  uint64_t read_ns = 0;
};
constexpr size_t kRoom = Sandbox::kMaxAnswerBytes;
constexpr size_t kMaxWindow = ProcessMemory::kMaxRead + ProcessMemory::kMaxGuard;
constexpr size_t kFirstWindowOffset = sizeof(Note) + kRoom;
constexpr size_t kSharedSize = kFirstWindowOffset + kMaxWindow;
static_assert(kRoom >= kMaxWindow);

// The start of an answer.
struct Head {
  uint32_t channels_found = 0;
  uint32_t wants_poll = 0;
  uint64_t safe_us = 0;
  Window first_window;
};

void Leave(uint8_t* shared, const Note& note) { std::memcpy(shared, &note, sizeof note); }

void Leave(uint8_t* shared, std::string_view message, Window window = {}, uint64_t read_ns = 0) {
  const size_t size = message.copy(reinterpret_cast<char*>(shared + sizeof(Note)), kRoom);
  Leave(shared, Note{size, window, read_ns});
}

std::string_view MessageIn(const uint8_t* shared) {
  return AsText({shared + sizeof(Note), std::min(Load<Note>(shared).size, kRoom)});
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

// The sandbox's side.
class Inmate final : public ProcessMemory {
 public:
  static void Run(const Dialog::Partner& partner) {
    Inmate inmate(partner);
    for (std::string answer;; partner.Yield()) {
      inmate.Answer(MessageIn(inmate.shared_), answer);
      Leave(inmate.shared_, answer);
    }
  }

  queue::Words ReadWindow(Window window) override {
    if (window.span.size == 0) return {};
    Leave(shared_, Note{0, window});
    partner_.Yield();
    read_ns_ = Load<Note>(shared_).read_ns;
    const std::string_view read = MessageIn(shared_);
    return {reinterpret_cast<const uint32_t*>(read.data()), read.size() / sizeof(uint32_t)};
  }

  uint64_t read_ns() const override { return read_ns_; }

 private:
  explicit Inmate(const Dialog::Partner& partner) : partner_(partner), shared_(partner.memory()) {}

  void Answer(std::string_view request, std::string& answer) {
    Reader::Poll poll;
    Get(request, poll);
    Get(request, watched_);
    if (std::vector<Span> regions; Get(request, regions)) reader_.SetRegions(std::move(regions));
    const auto note = Load<Note>(shared_);
    read_ns_ = note.read_ns;
    const Reader::News& news =
        reader_.Take(poll, watched_,
                     {reinterpret_cast<const uint32_t*>(shared_ + kFirstWindowOffset),
                      note.window.size() / sizeof(uint32_t)});
    answer = AsText(BytesOf(
        Head{news.channels_found, news.wants_poll ? 1U : 0U, news.safe_us, news.first_window}));
    Put(answer, news.watched);
    Put(answer, news.channels);
    Put(answer, news.sightings);
    for (const queue::Code& code : news.codes) Put(answer += AsText(BytesOf(code.id)), code.prints);
  }

  const Dialog::Partner& partner_;
  uint8_t* const shared_;
  uint64_t read_ns_ = 0;
  std::vector<uint32_t> watched_;
  Reader reader_{*this};
};

bool Decode(std::string_view answer, Reader::News& news) {
  Head head;
  if (!Get(answer, head) || !Get(answer, news.watched) || !Get(answer, news.channels) ||
      !Get(answer, news.sightings))
    return false;
  news.channels_found = head.channels_found;
  news.wants_poll = head.wants_poll != 0;
  news.safe_us = head.safe_us;
  news.first_window = head.first_window;
  for (news.codes.clear(); !answer.empty();) {
    queue::Code& code = news.codes.emplace_back();
    if (!Get(answer, code.id) || !Get(answer, code.prints)) return false;
  }
  return news.channels.size() == Reader::kMaxChannels + 1 &&
         news.watched.size() <= 2 * Reader::kMaxChannels &&
         std::ranges::all_of(news.watched,
                             [](const Span& span) { return span.size <= kMaxWatchedSpan; });
}

}  // namespace

ConfinedReader::ConfinedReader(pid_t pid, uint64_t clock_offset_ns)
    : memory_(pid),
      clock_offset_ns_(clock_offset_ns),
      dialog_({.timeout_seconds = kPollSeconds, .has_short_turns = true}, kSharedSize) {}

absl::Status ConfinedReader::Start() { return dialog_.Start(Inmate::Run); }

void ConfinedReader::SetRegions(std::vector<Span> regions) {
  regions_ = std::move(regions);
  has_new_regions_ = true;
}

uint64_t ConfinedReader::NowNs() const {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count() +
         clock_offset_ns_;
}

bool ConfinedReader::Fetch(Window window, uint8_t* target) {
  const Span span = window.span;
  const Span guard = window.guard;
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
  const ssize_t size = memory_.Read({ours, parts}, {theirs, parts});
  if (size < 0) error_ = errno;
  bytes_read_ += std::max<ssize_t>(size, 0);
  return size == static_cast<ssize_t>(window.size());
}

bool ConfinedReader::Peek() {
  watched_.swap(previous_watched_);
  watched_.clear();
  for (const Span& span : news_.watched) {
    watched_.resize(watched_.size() + span.size);
    Fetch({span}, watched_.data() + watched_.size() - span.size);
  }
  return watched_ != previous_watched_;
}

absl::StatusOr<const Reader::News*> ConfinedReader::Poll(const Reader::Poll& poll) {
  uint8_t* const shared = dialog_.memory();
  std::string request(AsText(BytesOf(poll)));
  request += AsText(BytesOf<uint64_t>(watched_.size() / sizeof(uint32_t)));
  request += AsText(watched_);
  if (std::exchange(has_new_regions_, false)) Put(request, regions_);
  // The sandbox may have to wait for a CPU, and each exchange costs as much as 64 KiB do.
  const bool has_read =
      news_.first_window.span.size != 0 && Fetch(news_.first_window, shared + kFirstWindowOffset);
  Leave(shared, request, has_read ? news_.first_window : Window(), NowNs());
  const uint64_t deadline_ns = NowNs() + kPollSeconds * uint64_t{1'000'000'000};
  for (uint64_t cost = 0;;) {
    RETURN_IF_ERROR(dialog_.Resume());
    const Window order = Load<Note>(shared).window;
    if (order.span.size == 0) break;
    if (NowNs() > deadline_ns) return Error("the parser ran out of time");
    cost += std::clamp(order.span.size, ProcessMemory::kChunk, ProcessMemory::kMaxRead);
    const bool is_read = cost <= kMaxBytesOfPoll && Fetch(order, shared + sizeof(Note));
    Leave(shared, Note{.size = is_read ? order.size() : 0, .read_ns = NowNs()});
  }
  if (!Decode(MessageIn(shared), news_)) return Error("the parser's answer makes no sense");
  return &news_;
}

}  // namespace nvtap
