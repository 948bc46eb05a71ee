#include "trace/io/buffer_pool.h"

#include "base/huge_pages.h"

namespace nvtap {
namespace {

// Bounds the search when a borrower keeps everything.
constexpr size_t kMaxReturned = 256;

}  // namespace

SharedBuffer::SharedBuffer(size_t size) : size_(size) {
  const std::align_val_t alignment{size >= kHugePage ? kHugePage : kAlignment};
  owner_.reset(static_cast<uint8_t*>(operator new(size, alignment)),
               [alignment](uint8_t* bytes) { operator delete(bytes, alignment); });
  PreferHugePages(owner_.get(), size);
}

bool SharedBuffer::IsUnshared() const {
  if (owner_.use_count() != 1) return false;
  // use_count orders nothing. Releasing a copy waits for the reads of those who released theirs.
  std::shared_ptr<uint8_t[]>(owner_).reset();
  return true;
}

SharedBuffer BufferPool::Take() {
  for (auto at = returned_.end(); at != returned_.begin();) {
    if (!(--at)->IsUnshared()) continue;
    SharedBuffer buffer = std::move(*at);
    returned_.erase(at);
    return buffer;
  }
  return SharedBuffer(buffer_size_);
}

void BufferPool::Return(SharedBuffer buffer) {
  if (buffer.bytes().size() != buffer_size_) return;
  if (returned_.size() == kMaxReturned) returned_.erase(returned_.begin());
  returned_.push_back(std::move(buffer));
}

}  // namespace nvtap
