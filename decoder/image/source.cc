#include "decoder/image/source.h"

#include <unistd.h>

#include "base/huge_pages.h"
#include "base/range.h"
#include "decoder/image/gpu_image.h"

namespace nvtap {

absl::Status ImageSource::Expect(uint64_t length) const {
  if (length > size_) {
    return Error("cut short, or a length is wrong: it needs ", length, " bytes and has ", size_);
  }
  if (length > kMaxImageSize) {
    return Error("too large: ", length, " bytes, and the limit is ", kMaxImageSize);
  }
  return absl::OkStatus();
}

absl::StatusOr<Bytes> ImageSource::At(uint64_t offset, uint64_t size) {
  RETURN_IF_ERROR(Expect(EndOf(offset, size)));
  if (fd_ < 0) return memory_.subspan(offset, size);
  RETURN_IF_ERROR(ReadAt(fd_, start_ + offset, size, buffer_));
  return AsBytes(buffer_);
}

absl::StatusOr<Bytes> ImageSource::UpTo(uint64_t offset, uint64_t size) {
  return offset >= size_ ? Bytes() : At(offset, std::min(size, size_ - offset));
}

absl::Status ReadAt(int fd, uint64_t offset, size_t size, std::string& out) {
  ReserveToFill(out, size);
  out.resize(size);
  for (size_t done = 0; done < size;) {
    const ssize_t got = pread(fd, out.data() + done, size - done, offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0) {
      return Error("the file ends before its stated size");
    } else if (errno != EINTR) {
      return SystemError("cannot read");
    }
  }
  return absl::OkStatus();
}

}  // namespace nvtap
