#ifndef NVTAP_TRACE_IO_READ_AHEAD_H_
#define NVTAP_TRACE_IO_READ_AHEAD_H_

#include <condition_variable>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/status.h"
#include "trace/io/buffer_pool.h"
#include "trace/record.h"

namespace nvtap {

// Fills some of the space and returns how much: 0 only at the end.
using ByteReader = std::function<absl::StatusOr<size_t>(MutableBytes space)>;

// A stream in pieces that several threads can read at once. It must not wait for a pipe, since a
// thread that does could not be stopped.
class PieceSource {
 public:
  struct Piece {
    size_t size = 0;
    // Set on the last piece. Given the size of all the pieces, makes the reader of what follows.
    std::function<ByteReader(uint64_t offset)> rest = nullptr;
  };
  // One thread's means of reading.
  class Lane {
   public:
    virtual ~Lane() = default;
    // Makes the next piece this lane's. One lane claims at a time, perhaps beyond the last piece.
    virtual void Claim() {}
    virtual Piece Read(MutableBytes space) = 0;
  };

  virtual ~PieceSource() = default;
  // By default large enough that waking a thread is rare, and small enough to stay in the cache.
  virtual size_t max_piece_size() const { return 512 << 10; }
  // Whether it can have several lanes.
  virtual bool is_parallel() const { return true; }
  virtual std::unique_ptr<Lane> MakeLane() = 0;
};

// Appends, in order, records that seem to lie in a piece that may start and end anywhere.
using RecordFinder = void (*)(Bytes piece, std::vector<Record>& found);

// It is not parallel.
std::unique_ptr<PieceSource> PiecesOf(ByteReader reader);

// How many threads should read ahead, if `most` can be kept busy: one CPU is left to the caller.
size_t ReadingThreads(size_t most);

// Reads a source's pieces on other threads, and hands them over in order.
class ReadAhead {
 public:
  // Free space before each piece, where the end of the one before can be joined to it.
  static constexpr size_t kHeadroom = 64 << 10;

  struct Filled {
    SharedBuffer buffer;  // The piece starts at kHeadroom.
    PieceSource::Piece piece;
  };

  // Without threads, Next does the reading.
  ReadAhead(std::unique_ptr<PieceSource> source, size_t threads);
  ~ReadAhead();

  // Not after the last piece. Throws what reading the piece threw.
  Filled Next();
  // Has the threads search each later piece while it is in their cache.
  void FindRecordsWith(RecordFinder finder);
  // Of the piece that Next gave last. Empty if it was not searched.
  std::span<const Record> found() const { return found_; }
  void Recycle(SharedBuffer buffer) { pool_.Return(std::move(buffer)); }

 private:
  struct Slot {
    Filled filled;
    std::vector<Record> found;
    std::exception_ptr exception;
    bool is_ready = false;
  };

  // Returns whether it has read a piece. Unless it `waits`, a slot must be free at once.
  bool FillSlot(PieceSource::Lane& lane, bool waits);
  void Stop();

  std::unique_ptr<PieceSource> source_;
  std::vector<std::unique_ptr<PieceSource::Lane>> lanes_;
  BufferPool pool_;
  std::unique_ptr<PieceSource::Lane> own_lane_;  // The caller's. May be null.
  std::vector<Record> found_;
  std::vector<std::thread> threads_;

  std::mutex turn_;  // Held from taking a slot to claiming its piece, so that their orders agree.
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_piece_;
  std::vector<Slot> slots_;  // A ring. A slot is its thread's from the claim until it is ready.
  uint64_t claimed_ = 0;
  uint64_t taken_ = 0;
  RecordFinder finder_ = nullptr;
  bool stopped_ = false;
};

}  // namespace nvtap

#endif  // NVTAP_TRACE_IO_READ_AHEAD_H_
