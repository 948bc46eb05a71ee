#include "decoder/queue/slice.h"

#include <algorithm>
#include <map>

#include "base/bytes.h"

namespace nvtap::queue {
namespace {

constexpr uint64_t kWordSize = sizeof(uint32_t);
constexpr uint64_t kFirstWindow = 4096;
constexpr uint64_t kMostAtOnce = 512 << 10;
constexpr uint64_t kMostGuessed = 160 << 10;
constexpr uint64_t kDoubtOfGuess = 8;
constexpr uint64_t kMaxForeseenNs = 4'000'000;  // A pace says little about a longer time.
constexpr uint64_t kPaceNs = 1'000'000'000;     // For how long the fastest pace counts.
constexpr uint64_t kLeastPushNs = 3'000;  // A GPU can finish them faster than libcuda makes them.
constexpr uint64_t kLeastRestNs = 10'000'000;
constexpr uint64_t kFastPushNs = 100'000;
constexpr uint64_t kLongPush = 128 << 10;
constexpr uint64_t kNsPerWastedByte = 1'000;
// Blackwell's pushes begin at multiples of 128 bytes.
constexpr size_t kPadWords = 32;
// After every so many pushes, libcuda begins a new lap if the GPU is idle.
constexpr uint32_t kPushesBetweenChecks = 1024;
constexpr uint32_t kMostQueued = 16 * kPushesBetweenChecks;  // Far more than a channel holds.
// A shorter lap is over before a reader could have woken.
constexpr uint32_t kLeastReadableLap = 128;

// Reads more and more of `rest`, for as long as `parse` runs out of words.
template <typename Parse>
void ReadEnough(ProcessMemory& memory, Span rest, uint64_t size, Parse parse) {
  for (const uint64_t most = std::min(rest.size, ProcessMemory::kMaxRead);; size *= 8) {
    const Words words = memory.Read({rest.address, std::min(size, most)});
    if (words.empty() || !parse(words) || size >= most) return;
  }
}

}  // namespace

// A push may release other semaphores too, but only its channel's rises by one in every push. It
// comes last, which settles a tie.
uint64_t Slice::FindSemaphore(ProcessMemory& memory, Span rest) {
  constexpr size_t kEnoughRises = 4;
  uint64_t best = 0;
  std::vector<Command> commands;
  ReadEnough(memory, rest, kFirstWindow / 8, [&](Words words) {
    commands.clear();
    ParsedPush push;
    for (size_t at = 0; at < words.size(); at = RoundUp(at + push.words + 1, kPadWords)) {
      push = ParsePush(words.subspan(at), 0, commands);
      if (push.words == 0 || push.end == ParsedPush::End::kOutOfWords) break;
    }
    std::map<uint64_t, std::pair<uint32_t, size_t>> seen;  // The payload, and how often it rose.
    size_t most = 0;
    for (const Command& command : commands) {
      if (command.kind != Command::Kind::kRelease) continue;
      const auto [entry, is_first] = seen.try_emplace(command.address);
      auto& [payload, rises] = entry->second;
      rises += !is_first && command.amount == payload + 1 ? 1 : 0;
      payload = command.amount;
      if (rises >= most) std::tie(best, most) = std::pair(command.address, rises);
    }
    return most < kEnoughRises && (push.words != 0 || push.end == ParsedPush::End::kOutOfWords);
  });
  return best;
}

// A full slice ends a lap at any count, so the next check can come soon after.
std::optional<uint64_t> Slice::SafeNs(uint64_t now_ns) const {
  if (least_push_ns_ == 0 || now_ns - fastest_ns_ >= kPaceNs) return std::nullopt;
  const uint64_t room =
      (span.size - std::min(cursor_, span.size)) / std::max(push_size_, kWordSize);
  const uint32_t lap =
      follows_full_lap_ ? std::max(last_ - before_lap_, kLeastReadableLap) : UINT32_MAX;
  // Of long pushes, such as the uploads of graphs, a whole slice holds only a few.
  const uint64_t capacity = span.size / std::max(push_size_, kWordSize);
  return least_push_ns_ *
         std::min<uint64_t>({kPushesBetweenChecks, lap, room + kLeastReadableLap, capacity});
}

std::optional<Span> Slice::LapMark() const {
  if (first_end_ == 0 || least_push_ns_ > kFastPushNs) return std::nullopt;
  return Span{span.address + first_end_ - sizeof first_tail_, sizeof first_tail_};
}

bool Slice::HasLapMark(Words words) const {
  return words.size() >= first_tail_.size() &&
         std::ranges::equal(words.first(first_tail_.size()), first_tail_);
}

// Only what the GPU has finished is overwritten, so this is the GPU's pace. Over a shorter time a
// few pushes would look fast, and so shorten the next pause too.
void Slice::NotePace(uint32_t completed) {
  constexpr uint64_t kLeastGapNs = 1'000'000;
  const uint64_t gap_ns = followed_ns_ - paced_ns_;
  if (gap_ns < kLeastGapNs || completed == paced_push_) return;
  paced_ns_ = followed_ns_;
  const uint32_t pushes = completed - std::exchange(paced_push_, completed);
  const uint64_t push_ns = std::clamp(gap_ns / pushes, kLeastPushNs, kPaceNs);
  if (push_ns > least_push_ns_ && SafeNs(followed_ns_)) return;
  least_push_ns_ = push_ns;
  fastest_ns_ = followed_ns_;
}

void Slice::NoteStandstill(uint64_t until_ns) {
  if (until_ns > paced_ns_ + kLeastRestNs) paced_ns_ = until_ns;
}

void Slice::Follow(ProcessMemory& memory, uint64_t now_ns, uint32_t completed, bool may_have_lapped,
                   Words first_words, OnPush on_push) {
  first_words_ = first_words;
  const uint64_t gap_ns = now_ns - std::exchange(followed_ns_, now_ns);
  if (is_new_) std::tie(paced_ns_, paced_push_) = std::pair(now_ns, completed);
  NotePace(completed);
  possible_bytes_ =
      SafeNs(now_ns) ? std::min(gap_ns, kMaxForeseenNs) / least_push_ns_ * push_size_ : 0;
  if (IsAfter(completed, written_) || is_new_) written_ = completed;
  has_more_ = false;
  if (is_new_ || may_have_lapped) BeginLap(memory, completed, is_new_, on_push);
  if (is_new_) return;
  // A finished push is a long one at the cursor, unless a new lap is quickly found.
  if (!ReadOn(memory, completed, last_, on_push) && IsAfter(completed, last_)) {
    BeginLap(memory, completed, false, on_push);
    ReadOn(memory, completed, completed, on_push);
  }
  if (IsAfter(completed, last_) && BeginLap(memory, completed, true, on_push))
    ReadOn(memory, completed, completed, on_push);
}

Window Slice::FirstWindow() const { return WindowAtCursor(WindowFor(Guess() / kDoubtOfGuess)); }

// The writer may be far ahead of the semaphore, or at rest. A further read costs a round trip, but
// each byte costs too, and far more on a real GPU, whose pushbuffers are uncached.
uint64_t Slice::Guess() const {
  return std::min(possible_bytes_,
                  std::clamp(possible_bytes_ / 2, ProcessMemory::kChunk, kMostGuessed));
}

uint64_t Slice::LargestRead() const {
  return std::min(span.size - std::min(cursor_, span.size), ProcessMemory::kMaxRead);
}

Window Slice::WindowAtCursor(uint64_t size) const {
  const uint64_t start = span.address + cursor_;
  const uint64_t guard_size = std::min(cursor_, sizeof before_cursor_);
  return {{start, std::min(size, LargestRead())}, {start - guard_size, guard_size}};
}

// Most laps of a busy channel end about where the one before did.
uint64_t Slice::WindowFor(uint64_t expected_bytes) const {
  const uint64_t likely_end = previous_end_ + ProcessMemory::kChunk;
  if (cursor_ < likely_end) expected_bytes = std::min(expected_bytes, likely_end - cursor_);
  return std::min(kMostAtOnce, RoundUp(kFirstWindow + expected_bytes, kFirstWindow));
}

// Then the writer waits for the GPU, and can pass that push again within a millisecond. So it must
// not be left for the next poll.
bool Slice::MayEndLap(uint32_t push) const {
  constexpr uint32_t kSlack = 8;
  const uint32_t lap = push - before_lap_;
  return lap > kSlack && (lap + kSlack) % kPushesBetweenChecks <= 2 * kSlack;
}

void Slice::NoteWaste(uint64_t bytes) {
  if (bytes > kLongPush) next_guess_ns_ = followed_ns_ + bytes * kNsPerWastedByte;
}

std::span<const Command> Slice::LookAhead(ProcessMemory& memory) {
  Parse(memory.Read(WindowAtCursor(kFirstWindow).span));
  return std::span(commands_).first(found_.empty() ? 0 : found_.back().commands_end);
}

// Returns whether the writer had begun one.
bool Slice::BeginLap(ProcessMemory& memory, uint32_t completed, bool is_needed, OnPush on_push) {
  const std::optional<uint32_t> first = FirstNumber(memory, is_needed);
  if (!first) return false;
  if (!is_new_ && !IsAfter(*first, cursor_ != 0 ? last_ : last_ + 1)) {
    NoteWaste(first_end_);
    return false;
  }
  // A push that is half written can have any number, and no later one would count as new.
  if (IsAfter(*first, completed + kMostQueued)) return false;
  if (IsAfter(*first, written_)) written_ = *first;
  // The old lap is whole now.
  if (!is_new_ && *first != last_ + 1) ReadOn(memory, *first - 1, *first - 1, on_push);
  is_new_ = false;
  first_words_ = {};
  follows_full_lap_ = cursor_ > span.size - span.size / 16;
  previous_end_ = std::exchange(cursor_, 0);
  before_lap_ = last_ = *first - 1;
  return true;
}

std::optional<uint32_t> Slice::FirstNumber(ProcessMemory& memory, bool is_needed) {
  std::optional<uint32_t> number;
  ReadEnough(memory, span, kFirstWindow, [&](Words words) {
    commands_.clear();
    const ParsedPush push = ParsePush(words, semaphore, commands_);
    if (push.end != ParsedPush::End::kReleased) {
      return push.end == ParsedPush::End::kOutOfWords &&
             (is_needed || may_guess() || words.size_bytes() < kLongPush);
    }
    number = push.number;
    const size_t end = std::max(push.words, first_tail_.size());
    std::ranges::copy(words.first(end).last(first_tail_.size()), first_tail_.begin());
    first_end_ = end * kWordSize;
    return false;
  });
  return number;
}

// The writer goes upwards. So a read that went upwards too could find a push's stale beginning and
// its new end, and that is why chunks are read downwards: whatever lies below the chunk with the
// newest number was whole by the time it was read. In its next lap the writer must pass the words
// before the cursor first, so the window is intact if they still are afterwards.
bool Slice::ReadOn(ProcessMemory& memory, uint32_t known, uint32_t certain, OnPush on_push) {
  const auto bytes_to_known = [&] {
    return IsAfter(known, last_) ? (known - last_) * push_size_ : 0;
  };
  // A new lap shows that the writer is at work.
  const uint64_t first_guess = cursor_ == 0 ? Guess() : Guess() / kDoubtOfGuess;
  uint64_t guess = std::max(Guess(), ProcessMemory::kChunk);
  uint64_t size = WindowFor(bytes_to_known() + first_guess);
  for (bool is_rereading = false; cursor_ < span.size;) {
    const Window place = WindowAtCursor(size);
    const size_t guard_words = place.guard.size / kWordSize;
    const Words words =
        first_words_.empty() ? memory.ReadWindow(place) : std::exchange(first_words_, {});
    if (words.empty()) break;
    const Words window = words.first(words.size() - guard_words);
    was_overtaken_ =
        !std::ranges::equal(words.subspan(window.size()), Words(before_cursor_).last(guard_words));
    if (was_overtaken_) break;

    const bool goes_on = Parse(window);
    if (found_.empty()) {
      if (!goes_on || window.size_bytes() == LargestRead()) {
        NoteWaste(window.size_bytes());
        break;
      }
      size = 4 * window.size_bytes();
      if (size > kLongPush && !IsAfter(certain, last_) && !may_guess()) return false;
      continue;
    }
    const uint64_t settled =
        (found_.back().end - 1) * kWordSize / ProcessMemory::kChunk * ProcessMemory::kChunk;
    size_t taken = 0;
    size_t taken_words = 0;
    size_t taken_commands = 0;
    for (const Found& found : found_) {
      if (IsAfter(found.push.number, written_) && found.end * kWordSize > settled) break;
      on_push(found.push,
              std::span(commands_).subspan(taken_commands, found.commands_end - taken_commands));
      ++taken;
      taken_words = found.end;
      taken_commands = found.commands_end;
    }
    if (IsAfter(found_.back().push.number, written_)) written_ = found_.back().push.number;
    has_more_ = taken != found_.size();
    if (taken != 0) {
      const size_t kept = std::min(taken_words, before_cursor_.size());
      std::shift_left(before_cursor_.begin(), before_cursor_.end(), static_cast<ptrdiff_t>(kept));
      std::ranges::copy_backward(window.subspan(taken_words - kept, kept), before_cursor_.end());
      last_ += taken;
      cursor_ += taken_words * kWordSize;
      push_size_ = taken_words * kWordSize / taken;
    }
    if (is_rereading || (!goes_on && !(has_more_ && MayEndLap(written_)))) break;
    if (!goes_on) {
      is_rereading = true;
      size = (found_.back().end - taken_words) * kWordSize + kFirstWindow;
    } else if (IsAfter(known, last_)) {
      size = WindowFor(bytes_to_known() + first_guess);
    } else {
      size = WindowFor(std::exchange(guess, std::min(4 * guess, kMostGuessed)));
    }
  }
  return true;
}

bool Slice::Parse(Words window) {
  found_.clear();
  commands_.clear();
  const size_t base = cursor_ / kWordSize;
  for (size_t at = 0;;) {
    const size_t kept = commands_.size();
    const uint32_t wanted = last_ + found_.size() + 1;
    size_t start = 0;
    const auto parse = [&](bool is_padded) {
      commands_.resize(kept);
      start = std::min(window.size(), is_padded ? RoundUp(base + at, kPadWords) - base : at);
      return ParsePush(window.subspan(start), semaphore, commands_);
    };
    const auto is_wanted = [wanted](const ParsedPush& push) {
      return push.end == ParsedPush::End::kReleased && push.number == wanted;
    };
    ParsedPush push = parse(pads);
    if (push.end == ParsedPush::End::kInvalid && !pads && !IsAfter(wanted, written_)) {
      push = parse(true);
      pads = is_wanted(push);
    }
    if (!is_wanted(push)) return push.end == ParsedPush::End::kOutOfWords;
    at = start + push.words;
    // In place, since a copy would wait for the stores that made it.
    Found& found = found_.emplace_back();
    found.push = push;
    found.end = at;
    found.commands_end = commands_.size();
  }
}

}  // namespace nvtap::queue
