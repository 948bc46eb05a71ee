#include "decoder/queue/reader.h"

#include <algorithm>

namespace nvtap::queue {
namespace {

using enum QueueEventKind;
using Kind = Command::Kind;

constexpr uint64_t kMinPoolSize = 4 << 20;
// With the most connections and the longest queues that its settings allow, libcuda takes 832 MiB.
constexpr uint64_t kMaxPoolSize = 1 << 30;
// For what shows a copy to have been code, or brings the code of a launch.
constexpr uint64_t kHoldNs = 100'000'000;
constexpr uint64_t kStallNs = 1'000'000'000;
constexpr uint64_t kCountingNs = 1'000'000'000;
constexpr size_t kMaxUnfinished = 8192;
constexpr size_t kMaxWaits = 8;
constexpr uint64_t kSemaphorePage = 4096;
// These two are for one poll.
constexpr size_t kMaxRuns = 1 << 19;
constexpr size_t kMaxSightings = 1 << 18;

bool IsWaitOn(WaitTarget target, const QueueEvent& event) {
  return event.kind == kWait && WaitTarget{event.detail} == target;
}

}  // namespace

void Reader::Unfinished::AddWait(const Command& wait, Kernel kernel_before) {
  if (waits.empty()) kernel_before_waits = kernel_before;
  if (waits.size() < kMaxWaits) waits.push_back(wait);
}

bool Reader::CanRead(Span span) const {
  return std::ranges::any_of(regions_, [&](const Span& region) { return region.Holds(span); });
}

const Reader::News& Reader::Take(const Poll& poll, Words watched, Words first_words) {
  poll_ = poll;
  has_missed_pushes_ |= poll.joined || poll.only_counts;
  news_.codes.clear();
  printed_units_ = 0;
  scheduler_.Refuel(kMaxRuns);
  if (!poll.is_last) DropEnded(watched);
  if (poll.searches && !poll.only_counts) Search();
  poll_.probes |= std::ranges::any_of(channels_, [this](const Channel& channel) {
    const PushOrder::Held* held = order_.FirstOf(channel.number);
    return held != nullptr && held->read_ns >= probed_ns_ &&
           !Slice::IsAfter(held->push.number, channel.completed);
  });
  // Code and data reach the GPU before the kernels that use them.
  std::vector<Channel*> sorted;
  for (Channel& channel : channels_) sorted.push_back(&channel);
  std::ranges::stable_partition(sorted, &Channel::on_copy_engine);
  if (poll_.probes) SharePadding();
  if (poll_.probes && (poll.is_last || !order_.empty())) {
    for (Channel& channel : channels_) channel.slice.GuessAgain();
  }
  for (Channel* channel : sorted) {
    // A probe can find a new lap that began after the window was read.
    const bool is_its_own = channel->slice.span.Holds(news_.first_window.span) && !poll_.probes;
    Advance(*channel, watched, is_its_own ? first_words : Words());
  }
  TakeHeldPushes(poll.is_last || poll.only_counts);
  for (Channel* channel : sorted) Conclude(*channel);
  if (poll_.probes) probed_ns_ = poll.now_ns;
  FetchStagedCode();
  Publish();
  ListChannels();
  return news_;
}

// A new context gets the addresses of one that has ended, often before the regions show either.
// But no semaphore goes back while its context lasts.
void Reader::DropEnded(Words watched) {
  const auto has_ended = [&](const Channel& channel) {
    return !CanRead(channel.slice.span) ||
           (channel.semaphore_word < watched.size() &&
            Slice::IsAfter(channel.completed, watched[channel.semaphore_word]));
  };
  for (auto ended = channels_.end();
       (ended = std::ranges::find_if(channels_, has_ended)) != channels_.end();) {
    TakeHeldPushes(true);
    code_pages_.Clear();
    channels_.remove_if([this, pool = ended->pool](Channel& channel) {
      if (channel.pool != pool) return false;
      EndStall(channel);
      Count(channel, true);
      order_.Forget(channel.number);
      return true;
    });
  }
}

void Reader::Search() {
  for (const Span& pool : regions_) {
    if (pool.end() > Scheduler::kLowAddresses || pool.size < kMinPoolSize ||
        pool.size > kMaxPoolSize)
      continue;
    for (uint64_t start = pool.address; pool.Holds({start, Slice::kAlignment});
         start += Slice::kAlignment) {
      const auto begins_here = [start](const Channel& channel) {
        return channel.slice.span.address == start;
      };
      if (std::ranges::any_of(channels_, begins_here)) continue;
      const uint64_t semaphore = Slice::FindSemaphore(memory_, {start, Slice::kAlignment});
      if (semaphore % sizeof(uint32_t) == 0 && semaphore != 0) AddChannel(pool, start, semaphore);
    }
  }
  has_searched_ = true;
}

// The middle of a slice can look like a beginning, but has the same semaphore.
void Reader::AddChannel(Span pool, uint64_t start, uint64_t semaphore) {
  const auto is_same = [&](const Channel& channel) { return channel.slice.semaphore == semaphore; };
  if (channels_.size() == kMaxChannels || std::ranges::any_of(channels_, is_same)) return;
  const Words value = memory_.Read({semaphore, sizeof(uint32_t)});
  if (value.empty()) return;
  Span span{start, pool.end() - start};
  uint8_t number = 1;
  while (std::ranges::count(channels_, number, &Channel::number) != 0) ++number;
  for (Channel& other : channels_) {
    Span& theirs = other.slice.span;
    if (theirs.Holds({start, 1})) theirs.size = start - theirs.address;
    if (span.Holds({theirs.address, 1})) span.size = theirs.address - start;
  }
  channels_.push_back({.slice = Slice(span, semaphore),
                       .pool = pool,
                       .number = number,
                       .completed = value[0],
                       .accounted = poll_.joined && !has_searched_ ? value[0] : 0,
                       .moved_ns = poll_.now_ns});
  NoteProgress(channels_.back());
  poll_.probes = true;
  ++news_.channels_found;
}

// A context's semaphores lie side by side, and are read as one.
void Reader::ListChannels() {
  constexpr uint64_t kBlock = 256;
  news_.watched.clear();
  news_.channels.assign(kMaxChannels + 1, 0);
  for (Channel& channel : channels_) {
    const Span block{channel.slice.semaphore / kBlock * kBlock, kBlock};
    const size_t index = std::ranges::find(news_.watched, block) - news_.watched.begin();
    if (index == news_.watched.size()) news_.watched.push_back(block);
    channel.semaphore_word = (index * kBlock + channel.slice.semaphore % kBlock) / sizeof(uint32_t);
    news_.channels[channel.number] = channel.slice.span.address;
  }
  size_t word = news_.watched.size() * kBlock / sizeof(uint32_t);
  news_.safe_us = UINT32_MAX;
  news_.first_window = {};
  for (Channel& channel : channels_) {
    channel.lap_mark_word = SIZE_MAX;
    const std::optional<uint64_t> safe_ns = channel.slice.SafeNs(poll_.now_ns);
    if (!safe_ns) continue;
    news_.safe_us = std::min<uint64_t>(news_.safe_us, *safe_ns / 1000);
    const std::optional<Span> mark = channel.slice.LapMark();
    if (!mark || poll_.only_counts) continue;
    if (channel.slice.followed_ns() == poll_.now_ns)
      news_.first_window = channel.slice.FirstWindow();
    channel.lap_mark_word = word;
    word += news_.watched.emplace_back(*mark).size / sizeof(uint32_t);
  }
}

// A channel that is stuck at its first work cannot tell by itself.
void Reader::SharePadding() {
  for (const Channel& teacher : channels_) {
    if (!teacher.slice.pads) continue;
    for (Channel& channel : channels_) channel.slice.pads |= channel.pool == teacher.pool;
  }
}

void Reader::Advance(Channel& channel, Words watched, Words first_words) {
  const uint32_t completed =
      channel.semaphore_word < watched.size() ? watched[channel.semaphore_word] : 0;
  const bool has_lapped = channel.lap_mark_word < watched.size() &&
                          !channel.slice.HasLapMark(watched.subspan(channel.lap_mark_word));
  const bool moved = completed != 0 && Slice::IsAfter(completed, channel.completed);
  if (moved) {
    channel.slice.NoteStandstill(poll_.looked_ns);
    channel.completed = completed;
    EndStall(channel);
    while (!channel.unfinished.empty() &&
           !Slice::IsAfter(channel.unfinished.front().number, completed)) {
      channel.unfinished.pop_front();
    }
  }
  if (moved || channel.unfinished.empty()) channel.moved_ns = poll_.now_ns;
  if (!poll_.only_counts &&
      (moved || has_lapped || poll_.probes || (channel.slice.has_more() && !channel.is_stalled))) {
    channel.slice.Follow(memory_, poll_.now_ns, channel.completed, has_lapped || poll_.probes,
                         first_words,
                         [&](const ParsedPush& push, std::span<const Command> commands) {
                           if (order_.MayTake(channel.number, commands))
                             return TakePush(channel, push, commands);
                           order_.Hold(channel.number, push, commands, poll_.now_ns);
                           if (order_.is_full()) TakeHeldPushes(true);
                         });
  }
  NoteProgress(channel);
}

// No channel waits for the pushes that another has lost.
void Reader::NoteProgress(const Channel& channel) {
  order_.Note(
      channel.number, channel.accounted,
      {.kind = Kind::kRelease, .address = channel.slice.semaphore, .amount = channel.accounted});
}

// What a push waits for was submitted before it, so it has been read once all channels have been
// probed. If it has not turned up by then, it is lost or the CPU's work. A held push that is
// finished brings that probe forward: it does not prove that the other is finished too.
void Reader::TakeHeldPushes(bool takes_all) {
  order_.HandOn(takes_all ? UINT64_MAX : probed_ns_, [&](const PushOrder::Held& held) {
    Channel& channel = *std::ranges::find(channels_, held.channel, &Channel::number);
    TakePush(channel, held.push, held.commands);
    NoteProgress(channel);
  });
}

void Reader::Conclude(Channel& channel) {
  if (!poll_.only_counts && order_.FirstOf(channel.number) == nullptr) {
    Account(channel, channel.completed,
            channel.slice.was_overtaken() ? QueueLoss::kOverwritten : QueueLoss::kUnreadable);
  }
  Count(channel, poll_.is_last);
  if (!channel.is_stalled && poll_.now_ns - channel.moved_ns >= kStallNs) NoteStall(channel);
}

// The pushes up to `number` that were not reported are lost.
void Reader::Account(Channel& channel, uint32_t number, QueueLoss cause) {
  if (!Slice::IsAfter(number, channel.accounted)) return;
  has_missed_pushes_ = true;
  QueueEvent& loss = Add(channel, kLoss).event;
  loss.amount = number - std::exchange(channel.accounted, number);
  loss.detail = static_cast<uint8_t>(cause);
}

void Reader::Count(Channel& channel, bool is_last) {
  if (channel.counted == 0) channel.counted_since_ns = poll_.now_ns;
  if (poll_.only_counts && Slice::IsAfter(channel.completed, channel.accounted)) {
    channel.counted += channel.completed - std::exchange(channel.accounted, channel.completed);
  }
  const uint64_t duration_ns = poll_.now_ns - channel.counted_since_ns;
  if (channel.counted == 0 || (poll_.only_counts && !is_last && duration_ns < kCountingNs)) return;
  QueueEvent& event = Add(channel, kPushes).event;
  event.amount = std::exchange(channel.counted, 0);
  event.duration_ns = duration_ns;
}

void Reader::TakePush(Channel& channel, const ParsedPush& push, std::span<const Command> commands) {
  // Past the limit, pushes stay unaccounted for, and so are counted as lost.
  if (held_.size() >= kMaxSightings) return;
  Account(channel, push.number - 1, QueueLoss::kOverwritten);
  // One that has been counted already still leaves code and graphs behind.
  is_silent_ = !Slice::IsAfter(push.number, channel.accounted);
  if (!is_silent_) channel.accounted = push.number;
  push_ = push.number;
  channel.on_copy_engine |= push.on_copy_engine;
  Unfinished unfinished{push.number};
  const auto take_qmd = [&](const Qmd& qmd) { TakeQmd(channel, qmd); };
  for (const Command& command : commands) {
    // Most commands write a launch's arguments, or wait for the launch before it.
    if (command.kind == Kind::kAcquire ? order_.WhoWillMeet(command) == channel.number
                                       : push.launches && Scheduler::WritesArguments(command))
      continue;
    if (command.address != channel.slice.semaphore) order_.Note(channel.number, push_, command);
    if (command.kind == Kind::kCopy ||
        (command.kind == Kind::kWrite && command.source != 0 && !push.launches)) {
      Sighting& copy = Add(channel, kCopy);
      copy.event.address = command.address;
      copy.event.duration_ns = copy.event.time_offset_ns - poll_.looked_ns;
      copy.event.amount = command.kind == Kind::kCopy ? command.amount : command.source;
      copy.source = command.kind == Kind::kCopy ? command.source : 0;
    } else if (command.kind == Kind::kInvalidateCode && !push.launches) {
      TakeUpload(channel, commands.first(std::min(commands.size(), kMaxWaits)));
    } else if (command.kind == Kind::kAcquire) {
      const uint8_t other = ChannelBehind(command);
      if (other == channel.number) continue;
      Sighting& wait = Add(channel, kWait);
      DescribeWait(command.address, other, wait.event);
      if (OwnerOf(command.address) != nullptr) wait.source = command.amount;
      unfinished.AddWait(command, channel.last_kernel);
    }
    scheduler_.Take(command, push.launches, take_qmd);
  }
  const bool is_whole = scheduler_.EndPush(commands, push.launches, take_qmd);
  const bool overflowed = held_.size() >= kMaxSightings;
  if (!is_whole || overflowed) {
    QueueEvent& loss = Add(channel, kLoss).event;
    loss.amount = 1;
    loss.detail =
        static_cast<uint8_t>(overflowed ? QueueLoss::kUnreadable : QueueLoss::kUnknownGraph);
  }
  is_silent_ = false;
  if (Slice::IsAfter(push.number, channel.completed) &&
      channel.unfinished.size() < kMaxUnfinished) {
    unfinished.last_kernel = channel.last_kernel;
    // The program may have changed a value since the channel wrote it.
    for (const Command& wait : push.launches ? std::span<const Command>() : commands) {
      if (wait.kind == Kind::kAcquire && order_.WhoWillMeet(wait) == channel.number)
        unfinished.AddWait(wait, channel.last_kernel);
    }
    channel.unfinished.push_back(std::move(unfinished));
  }
}

void Reader::TakeQmd(Channel& channel, const Qmd& qmd) {
  if (const std::optional<Command> release = qmd.release(0))
    order_.Note(channel.number, push_, *release);
  if (!qmd.is_kernel()) return;
  Sighting& launch = Add(channel, kLaunch);
  for (size_t axis = 0; axis < launch.event.grid.size(); ++axis) {
    launch.event.grid[axis] = qmd.grid(axis);
    launch.event.block[axis] = qmd.block(axis);
  }
  launch.event.amount = qmd.shared_bytes();
  launch.event.code = qmd.kernel();
  launch.code = CodeAt(launch.event.code);
  channel.last_kernel = {launch.event.code, launch.code};
}

const Reader::Channel* Reader::OwnerOf(uint64_t semaphore) const {
  const auto owner = std::ranges::find(channels_, semaphore,
                                       [](const Channel& each) { return each.slice.semaphore; });
  return owner != channels_.end() ? &*owner : nullptr;
}

uint8_t Reader::ChannelBehind(const Command& wait) const {
  if (const Channel* owner = OwnerOf(wait.address)) return owner->number;
  return order_.WhoWillMeet(wait);
}

// The semaphores in the driver's mappings are libcuda's own. One that no channel releases is
// written when a host function returns.
void Reader::DescribeWait(uint64_t address, uint8_t other_channel, QueueEvent& event) const {
  event.address = address;
  event.other_channel = other_channel;
  // A channel that began after the last search has its semaphore on the page of the others'.
  const auto is_beside = [address](const Channel& known) {
    return known.slice.semaphore / kSemaphorePage == address / kSemaphorePage;
  };
  const bool is_channel = other_channel != 0 || std::ranges::any_of(channels_, is_beside);
  event.detail = static_cast<uint8_t>(is_channel                             ? WaitTarget::kChannel
                                      : CanRead({address, sizeof(uint32_t)}) ? WaitTarget::kHost
                                                                             : WaitTarget::kMemory);
}

// A wait whose semaphore cannot be read is taken for the cause, unless one that can be is unmet.
void Reader::NoteStall(Channel& channel) {
  channel.is_stalled = true;
  const Unfinished& first = channel.unfinished.front();
  const Command* cause = nullptr;
  for (const Command& wait : first.waits) {
    const Words value =
        memory_.Read({wait.address, wait.is_wide ? sizeof(uint64_t) : sizeof(uint32_t)});
    if (value.empty() && cause == nullptr) cause = &wait;
    if (value.empty() || wait.IsMetBy(uint64_t{value.back()} << 32 | value[0])) continue;
    // What the channel has yet to release itself is the end of a kernel.
    cause = ChannelBehind(wait) != channel.number ? &wait : nullptr;
    break;
  }
  Sighting& stall = Add(channel, kStall);
  const Kernel& kernel = cause != nullptr ? first.kernel_before_waits : first.last_kernel;
  stall.code = kernel.code;
  stall.event.code = kernel.address;
  stall.event.amount = channel.unfinished.size();
  stall.event.duration_ns = poll_.now_ns - channel.moved_ns;
  if (cause == nullptr) return;
  const auto other = std::ranges::find(channels_, ChannelBehind(*cause), &Channel::number);
  const bool is_to_blame =
      other != channels_.end() && &*other != &channel && HasYetToRelease(*other, cause->address);
  DescribeWait(cause->address, is_to_blame ? other->number : 0, stall.event);
}

// A program's own value can change again after a channel has written it. libcuda's only rise.
bool Reader::HasYetToRelease(const Channel& channel, uint64_t semaphore) const {
  if (!CanRead({semaphore, sizeof(uint32_t)}))
    return Slice::IsAfter(order_.ReleasingPushOf(semaphore), channel.completed);
  return !channel.unfinished.empty() || semaphore == channel.slice.semaphore;
}

void Reader::EndStall(Channel& channel) {
  if (!std::exchange(channel.is_stalled, false)) return;
  Add(channel, kResume).event.duration_ns = poll_.now_ns - channel.moved_ns;
}

Sighting& Reader::Add(const Channel& channel, QueueEventKind kind) {
  const bool is_reported = !is_silent_ && (held_.size() < kMaxSightings || kind > kWait);
  Sighting& sighting = is_reported ? held_.emplace_back() : unreported_;
  // Its memory may have been mapped since the poll began.
  sighting.event.time_offset_ns = static_cast<int64_t>(std::max(poll_.now_ns, memory_.read_ns()));
  sighting.event.channel = channel.number;
  sighting.event.kind = kind;
  sighting.push = push_;
  return sighting;
}

void Reader::Publish() {
  news_.sightings.clear();
  auto next = held_.begin();
  for (; next != held_.end(); ++next) {
    const bool lacks_code =
        next->event.code != 0 && next->code == 0 && (next->code = CodeAt(next->event.code)) == 0;
    // A wait can be read before the regions show its semaphore.
    const bool lacks_region = IsWaitOn(WaitTarget::kMemory, next->event);
    if (lacks_region) DescribeWait(next->event.address, 0, next->event);
    const bool is_young =
        poll_.now_ns < static_cast<uint64_t>(next->event.time_offset_ns) + kHoldNs;
    if (is_young && !poll_.is_last && held_.size() < kMaxSightings / 2 &&
        (lacks_code || lacks_region || MayBeCode(*next)))
      break;
    if (has_missed_pushes_ && IsWaitOn(WaitTarget::kHost, next->event))
      next->event.detail = static_cast<uint8_t>(WaitTarget::kChannel);
    if (next->event.kind != kRetracted) news_.sightings.push_back(*next);
  }
  held_.erase(held_.begin(), next);
  news_.wants_poll = !held_.empty() || !order_.empty() ||
                     std::ranges::any_of(channels_, [](const Channel& channel) {
                       return channel.slice.has_more();
                     });
}

}  // namespace nvtap::queue
