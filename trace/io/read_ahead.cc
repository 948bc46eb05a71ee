#include "trace/io/read_ahead.h"

#include "base/thread.h"

namespace nvtap {
namespace {

// Beyond one for each thread, so that the threads work on while the caller is busy. More would push
// the pieces out of the cache before they are used.
size_t SpareSlots(size_t piece_size) {
  constexpr size_t kSpareBytes = 3 << 19;
  return std::max<size_t>(kSpareBytes / piece_size, 1);
}

MutableBytes SpaceIn(const SharedBuffer& buffer) {
  return buffer.bytes().subspan(ReadAhead::kHeadroom);
}

class SerialPieces : public PieceSource {
 public:
  explicit SerialPieces(ByteReader reader) : reader_(std::move(reader)) {}
  bool is_parallel() const override { return false; }
  std::unique_ptr<Lane> MakeLane() override { return std::make_unique<OnlyLane>(reader_); }

 private:
  struct OnlyLane : Lane {
    explicit OnlyLane(ByteReader& source) : reader(source) {}

    Piece Read(MutableBytes space) override {
      size_t size = 0;
      while (size < space.size() / 2) {
        const absl::StatusOr<size_t> filled = reader(space.subspan(size));
        if (filled.value_or(0) == 0) {
          // NOLINTNEXTLINE(performance-no-automatic-move): it may be asked for again.
          return {size, [filled](uint64_t) { return [filled](MutableBytes) { return filled; }; }};
        }
        size += *filled;
      }
      return {size};
    }

    ByteReader& reader;
  };

  ByteReader reader_;
};

}  // namespace

std::unique_ptr<PieceSource> PiecesOf(ByteReader reader) {
  return std::make_unique<SerialPieces>(std::move(reader));
}

size_t ReadingThreads(size_t most) { return std::min(CountCpus() - 1, most); }

ReadAhead::ReadAhead(std::unique_ptr<PieceSource> source, size_t threads)
    : source_(std::move(source)), pool_(kHeadroom + source_->max_piece_size()) {
  // A lone thread is often slower than the caller, which then reads in place of waiting.
  const bool helps = threads == 1 && source_->is_parallel();
  if (threads == 0 || helps) own_lane_ = source_->MakeLane();
  if (threads != 0)
    slots_.resize(threads + (helps ? 1 : 0) + SpareSlots(source_->max_piece_size()));
  for (Slot& slot : slots_) slot.filled.buffer = pool_.Take();
  while (lanes_.size() < threads) lanes_.push_back(source_->MakeLane());
  threads_.reserve(threads);
  try {
    for (size_t i = 0; i < threads; ++i) {
      threads_.push_back(StartWithoutSignals("nvtap-reader", [this, i] {
        while (FillSlot(*lanes_[i], true)) {
        }
      }));
    }
  } catch (...) {
    Stop();
    throw;
  }
}

ReadAhead::~ReadAhead() { Stop(); }

ReadAhead::Filled ReadAhead::Next() {
  Filled filled{pool_.Take(), {}};
  if (threads_.empty()) {
    own_lane_->Claim();
    filled.piece = own_lane_->Read(SpaceIn(filled.buffer));
    return filled;
  }
  {
    std::unique_lock lock(mutex_);
    Slot& slot = slots_[taken_ % slots_.size()];
    if (!slot.is_ready && own_lane_ != nullptr) {
      lock.unlock();
      FillSlot(*own_lane_, false);
      lock.lock();
    }
    has_piece_.wait(lock, [&] { return slot.is_ready; });
    if (slot.exception) std::rethrow_exception(slot.exception);
    std::swap(filled, slot.filled);
    std::swap(found_, slot.found);
    slot.is_ready = false;
    ++taken_;
  }
  has_room_.notify_one();
  return filled;
}

void ReadAhead::FindRecordsWith(RecordFinder finder) {
  const std::lock_guard lock(mutex_);
  finder_ = finder;
}

bool ReadAhead::FillSlot(PieceSource::Lane& lane, bool waits) {
  std::unique_lock turn =
      waits ? std::unique_lock(turn_) : std::unique_lock(turn_, std::try_to_lock);
  std::unique_lock lock(mutex_);
  const auto has_room = [&] { return claimed_ < taken_ + slots_.size(); };
  if (waits) has_room_.wait(lock, [&] { return stopped_ || has_room(); });
  if (!turn || stopped_ || !has_room()) return false;
  const uint64_t number = claimed_++;
  Slot& slot = slots_[number % slots_.size()];
  const RecordFinder finder = finder_;
  lock.unlock();
  try {
    lane.Claim();
    turn.unlock();
    const MutableBytes space = SpaceIn(slot.filled.buffer);
    slot.filled.piece = lane.Read(space);
    slot.found.clear();
    if (finder != nullptr) finder(space.first(slot.filled.piece.size), slot.found);
  } catch (...) {  // Out of memory.
    slot.exception = std::current_exception();
  }
  lock.lock();
  slot.is_ready = true;
  if (slot.exception || slot.filled.piece.rest) stopped_ = true;
  const bool is_awaited = number == taken_;
  lock.unlock();
  if (is_awaited) has_piece_.notify_one();
  return true;
}

void ReadAhead::Stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  has_room_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

}  // namespace nvtap
