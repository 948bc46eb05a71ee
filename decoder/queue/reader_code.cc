// The part of Reader that tells code from data, and finds the code of each launch.

#include <algorithm>
#include <ranges>

#include "decoder/queue/code_print.h"
#include "decoder/queue/reader.h"

namespace nvtap::queue {
namespace {

using enum QueueEventKind;
using Kind = Command::Kind;

constexpr uint64_t kMaxCodeSize = 4 << 20;
constexpr size_t kMaxUploads = 8192;
// These two are for one poll.
constexpr size_t kMaxFetches = 256;
constexpr size_t kMaxPrintedUnits = 1 << 20;

std::string StartOfCode(GpuMemory& memory, uint64_t address) {
  std::string start;
  for (Bytes unit; start.size() < kMaxPrologueSize; start += AsText(unit)) {
    unit = memory.CodeAt(address + start.size());
    if (unit.empty()) break;
  }
  return start;
}

}  // namespace

bool Reader::MayBeCode(const Sighting& copy) {
  return copy.event.kind == kCopy &&
         (copy.event.address | copy.event.amount) % GpuMemory::kCodeUnit == 0;
}

// libcuda uploads code as it does data, and then invalidates the instruction cache in a push of its
// own. That push waits for a copy engine if the code was too large to go inline.
void Reader::TakeUpload(const Channel& channel, std::span<const Command> commands) {
  const auto wait = std::ranges::find(commands, Kind::kAcquire, &Command::kind);
  const uint8_t copier = wait != commands.end() ? order_.ReleaserOf(wait->address) : 0;
  if (staged_code_.size() == kMaxUploads) return;
  invalidations_.emplace_back(channel.number, push_);
  if (copier == 0 || copier == channel.number) {
    staged_code_.emplace_back(channel.number, push_ - 1);
  } else {
    staged_code_.emplace_back(copier, wait->amount);
  }
}

// A staging buffer that has been used again may hold another kernel, whose name must not be given.
// So may the code's place, if its module was unloaded at once.
void Reader::FetchCode(const Sighting& copy) {
  const Span staged{copy.source, copy.event.amount};
  const Span place{copy.event.address, staged.size};
  const std::span rest = std::span(held_).subspan(&copy + 1 - held_.data());
  const auto spoils = [&](const Sighting& later) {
    return (later.source != 0 && staged.Overlaps({later.source, later.event.amount})) ||
           place.Overlaps({later.event.address, later.event.amount});
  };
  const auto reuses = [&](const Command& next) {
    return next.kind == Kind::kCopy && staged.Overlaps({next.source, next.amount});
  };
  GpuMemory& gpu = scheduler_.memory();
  const auto copier = std::ranges::find(channels_, copy.event.channel, &Channel::number);
  const bool may_read = staged.size <= kMaxCodeSize && copier != channels_.end() &&
                        std::ranges::none_of(rest, spoils) && !order_.HoldsAny(reuses);
  const Words code = may_read ? memory_.Read(staged) : Words();
  gpu.Write(place.address, {reinterpret_cast<const uint8_t*>(code.data()), code.size_bytes()});
  if (code.empty() || std::ranges::any_of(copier->slice.LookAhead(memory_), reuses))
    gpu.Blank(place.address, std::min(place.size, kMaxCodeSize));
  for (Sighting& later : rest) {
    if (place.Holds({later.event.code, 1})) later.code = CodeAt(later.event.code);
  }
}

// It also notes that there is code now. An upload has at most a mebibyte, so two pages are enough.
bool Reader::ReplacesCode(Span place) {
  constexpr size_t kBlocks = PageBlocks().size();
  uint64_t block = place.address >> kQmdShift;
  uint64_t left = RoundUp(place.size, GpuMemory::kBlockSize) >> kQmdShift;
  bool replaces = false;
  for (int page = 0; page < 2 && left != 0; ++page) {
    const uint64_t count = std::min(left, kBlocks - block % kBlocks);
    const PageBlocks covered = ~PageBlocks() >> (kBlocks - count) << block % kBlocks;
    PageBlocks& used = code_pages_[block / kBlocks];
    replaces |= (used & covered).any();
    used |= covered;
    block += count;
    left -= count;
  }
  return replaces;
}

// Channels are read one after another. So a launch that was read along with code that replaces
// other code may be of either, unless waits lead from the upload to it.
void Reader::DoubtLaunchesAround(const Sighting& upload) {
  const Span place{upload.event.address, upload.event.amount};
  const uint32_t no_code = ++codes_;
  std::array<uint32_t, kMaxChannels + 1> first_after{};  // A push of each channel, or 0.
  for (Sighting& each : held_) {
    const QueueEvent& event = each.event;
    const uint32_t awaited = event.kind == kWait ? first_after[event.other_channel] : 0;
    uint32_t& own = first_after[event.channel];
    if (own == 0 && (&each == &upload || (awaited != 0 && each.source >= awaited))) own = each.push;
    if (own == 0 && place.Holds({event.code, 1}) &&
        static_cast<uint64_t>(event.time_offset_ns) >= poll_.now_ns)
      each.code = no_code;
  }
}

// Retracts the copies that are code, and returns them with those that may be, newest first. One
// invalidation can follow several uploads, in pushes that come one after another or wait for each
// other. So can a program's own copy, but not into a page of code.
std::vector<const Sighting*> Reader::FindUploads() {
  std::ranges::sort(staged_code_);
  std::ranges::sort(invalidations_);
  const auto is_invalidated = [this](const Sighting& copy) {
    return std::ranges::binary_search(staged_code_, Push(copy.event.channel, copy.push));
  };
  // A late read finds uploads together that would have come in turn.
  for (const Sighting& each : held_) {
    if (MayBeCode(each) && is_invalidated(each))
      code_pages_.FindCheaplyOrAdd(each.event.address >> kPageShift);
  }
  struct Upload {
    uint32_t push = 0;
    uint64_t staged_for = 0;
    uint32_t awaited = 0;  // By an upload on another channel.
  };
  std::array<Upload, kMaxChannels + 1> next{};
  std::vector<const Sighting*> uploads;
  for (Sighting& each : held_ | std::views::reverse) {
    QueueEvent& event = each.event;
    Upload& after = next[event.channel];
    if (event.kind == kWait && each.push == after.push && each.source != 0)
      next[event.other_channel].awaited = each.source;
    if (event.kind != kCopy) continue;
    const bool is_certain =
        std::exchange(after.staged_for, 0) == event.address + event.amount || is_invalidated(each);
    const bool is_before =
        each.push + 1 == after.push || each.push == after.awaited ||
        std::ranges::binary_search(invalidations_, Push(event.channel, each.push + 1));
    if (!MayBeCode(each) || !(is_certain || is_before)) continue;
    uploads.push_back(&each);
    const uint64_t page = event.address >> kPageShift;
    if (!is_certain && !code_pages_.contains(page)) continue;
    code_pages_.FindCheaplyOrAdd(page);
    event.kind = kRetracted;
    after = {each.push, each.source != 0 ? event.address : 0};
  }
  invalidations_.clear();
  return uploads;
}

void Reader::FetchStagedCode() {
  if (staged_code_.empty()) return;
  const std::vector<const Sighting*> uploads = FindUploads();
  size_t fetches = 0;
  for (const Sighting* upload : uploads) {
    if (upload->source != 0 && ++fetches <= kMaxFetches) FetchCode(*upload);
  }
  size_t replaced = 0;
  for (const Sighting* upload : uploads | std::views::reverse) {
    if (upload->event.kind != kRetracted) continue;
    if (ReplacesCode({upload->event.address, upload->event.amount}) && ++replaced <= kMaxFetches)
      DoubtLaunchesAround(*upload);
  }
  // A copy that has not been read yet is looked for again.
  std::erase_if(staged_code_, [this](const auto& upload) {
    const auto copier = std::ranges::find(channels_, upload.first, &Channel::number);
    return copier == channels_.end() || poll_.probes ||
           !Slice::IsAfter(upload.second, copier->accounted);
  });
}

uint32_t Reader::CodeAt(uint64_t address) {
  uint32_t* tag = scheduler_.memory().TagAt(address);
  if (tag == nullptr) return 0;
  if (*tag != 0 || printed_units_ >= kMaxPrintedUnits) return *tag;
  Code& code = news_.codes.emplace_back(Code{* tag = ++codes_});
  code_pages_.FindCheaplyOrAdd(address >> kPageShift);
  address += SizeOfPrologue(AsBytes(StartOfCode(scheduler_.memory(), address)));
  CodePrint prints[] = {CodePrint(false), CodePrint(true)};
  for (uint64_t at = 0; at < kMaxCodeSize; at += GpuMemory::kCodeUnit, ++printed_units_) {
    const Bytes unit = scheduler_.memory().CodeAt(address + at);
    if (unit.empty()) break;
    for (CodePrint& print : prints) {
      print.Add(unit);
      code.prints.push_back(print.Digest());
    }
  }
  return code.id;
}

}  // namespace nvtap::queue
