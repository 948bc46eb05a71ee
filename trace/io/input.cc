#include "trace/io/input.h"

#include "trace/io/borrowing_sink.h"

namespace nvtap {
namespace {

// Small enough that what has been read is still in the core's own cache when it is used.
constexpr size_t kBufferSize = (128 << 10) + 4096;
constexpr size_t kLeastRead = 32 << 10;

}  // namespace

Input::Input(std::string name, ByteReader reader, uint64_t offset)
    : name_(std::move(name)), reader_(std::move(reader)), pool_(kBufferSize), end_offset_(offset) {}

Input::Input(std::string name, std::unique_ptr<PieceSource> source, size_t threads)
    : Input(std::move(name), nullptr) {
  ahead_ = std::make_unique<ReadAhead>(std::move(source), threads);
}

void Input::LendTo(BorrowingSink* sink) {
  if (borrower_ != nullptr) borrower_->Borrow({}, nullptr);
  borrower_ = sink;
  if (borrower_ != nullptr) borrower_->Borrow({begin_, end_}, buffer_.owner());
}

void Input::Fill(size_t size) {
  // The loan ends first, so that a buffer from which nothing was kept can be used again at once.
  BorrowingSink* const borrower = borrower_;
  LendTo(nullptr);
  while (static_cast<size_t>(end_ - begin_) < size && (ahead_ != nullptr || reader_)) {
    ahead_ != nullptr ? TakePiece() : ReadMore();
  }
  LendTo(borrower);
}

void Input::ReadMore() {
  const absl::StatusOr<size_t> filled = reader_(MakeRoom(kLeastRead));
  status_ = filled.status();
  if (filled.value_or(0) == 0) reader_ = nullptr;
  Extend(filled.value_or(0));
}

void Input::TakePiece() {
  auto [buffer, piece] = ahead_->Next();
  if (const size_t unread = end_ - begin_; unread <= ReadAhead::kHeadroom) {
    MoveTo(std::move(buffer), ReadAhead::kHeadroom - unread);
    found_ = ahead_->found();
  } else {
    found_ = {};
    std::memcpy(MakeRoom(piece.size).data(), &buffer.bytes()[ReadAhead::kHeadroom], piece.size);
    ahead_->Recycle(std::move(buffer));
  }
  Extend(piece.size);
  ahead_size_ += piece.size;
  if (piece.rest) {
    found_ = {};
    ahead_ = nullptr;
    reader_ = piece.rest(ahead_size_);
  }
}

// Returns at least `size` free bytes that follow the unread ones.
MutableBytes Input::MakeRoom(size_t size) {
  const auto room = [&] { return MutableBytes(end_, std::to_address(buffer_.bytes().end())); };
  if (room().size() >= size) return room();
  // Bytes keep the alignment that they have in the file.
  const size_t start = offset() % SharedBuffer::kAlignment;
  // The margin keeps the copying linear while a long block is gathered.
  const size_t unread = end_ - begin_;
  const size_t needed = start + unread + unread / 4 + size;
  if (needed <= buffer_.bytes().size() && buffer_.IsUnshared()) {
    std::memmove(&buffer_.bytes()[start], begin_, unread);
    begin_ = &buffer_.bytes()[start];
    end_ = begin_ + unread;
  } else {
    MoveTo(needed <= kBufferSize ? pool_.Take() : SharedBuffer(needed + unread / 4), start);
  }
  return room();
}

// Copies the unread bytes to `offset` of a buffer that takes the place of the present one.
void Input::MoveTo(SharedBuffer buffer, size_t offset) {
  uint8_t* const begin = buffer.bytes().data() + offset;
  end_ = std::copy(begin_, end_, begin);
  begin_ = begin;
  std::swap(buffer, buffer_);
  ahead_ != nullptr ? ahead_->Recycle(std::move(buffer)) : pool_.Return(std::move(buffer));
}

void Input::Extend(size_t size) {
  end_ += size;
  end_offset_ += size;
}

}  // namespace nvtap
