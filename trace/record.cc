#include "trace/record.h"

#include "base/text.h"

namespace nvtap {

bool Record::Index() {
  const uint8_t* const data = data_;
  const size_t size = size_;
  if (size < sizeof(RecordHeader) || body_size() % 8 != 0) return false;
  size_t at = sizeof(RecordHeader) + body_size();
  uint8_t flags = 0;
  while (at + sizeof(BufferHeader) <= size) {
    const auto buffer = Load<BufferHeader>(data + at);
    const size_t next = at + sizeof buffer + RoundUp(buffer.captured, 8);
    if (next > size) return false;
    if (buffer.captured != buffer.size) [[unlikely]] {
      if (buffer.captured > buffer.size) return false;
      if ((buffer.flags & (kUnreadable | kWithheld)) == 0) flags |= kTruncated;
    }
    flags |= buffer.flags;
    const size_t place = PlaceOf(buffer.role, (buffer.flags & kAtExit) != 0);
    if (place < struct_offsets_.size()) {
      struct_offsets_[place] = at;
    } else if (buffer.role == Role::kWrapper) {
      has_wrapper_ = true;
    }
    at = next;
  }
  buffer_flags_ = flags;
  return at == size && data[offsetof(RecordHeader, version)] == kFormatVersion;
}

std::optional<Buffer> Record::FindBuffer(Role role, bool at_exit, uint32_t pointer_offset) const {
  Bytes rest = buffers();
  while (std::optional<Buffer> buffer = TakeBuffer(rest)) {
    if (buffer->header.role == role && buffer->at_exit() == at_exit &&
        buffer->header.pointer_offset == pointer_offset) {
      return buffer;
    }
  }
  return std::nullopt;
}

std::string_view Record::text() const {
  const std::optional<Buffer> buffer = FindBuffer(Role::kText, false);
  return buffer ? UpToNul(AsText(buffer->data)) : std::string_view();
}

std::string_view Record::TextValue(std::string_view key) const {
  for (std::string_view line : Split(text(), '\n')) {
    if (TakeUntil(line, '=') == key) return line;
  }
  return {};
}

void SetText(char (&target)[16], std::string_view text) {
  std::memset(target, 0, sizeof target);
  text.copy(target, sizeof target - 1);
}

void RecordBuilder::Start(RecordHeader header, Bytes body) {
  header.body_size = static_cast<uint16_t>(RoundUp(body.size(), 8));
  size_ = 0;
  AppendPadded(BytesOf(header));
  AppendPadded(body);
}

void RecordBuilder::AddBuffer(BufferHeader header, Bytes data) {
  if (size_ + sizeof header > storage_.size()) return;
  header.size = std::max<size_t>(header.size, data.size());
  const Bytes kept = Slice(data, 0, storage_.size() - size_ - sizeof header);
  if (kept.size() < data.size()) header.flags |= kTruncated;
  header.captured = kept.size();
  AppendPadded(BytesOf(header));
  AppendPadded(kept);
}

void RecordBuilder::AddText(std::string_view text) {
  AddBuffer({.role = Role::kText}, AsBytes(text));
}

void RecordBuilder::AddEncodedBuffers(Bytes buffers) {
  if (size_ + buffers.size() <= storage_.size()) AppendPadded(buffers);
}

void RecordBuilder::AppendPadded(Bytes bytes) {
  if (bytes.empty()) return;
  const size_t end = size_ + RoundUp(bytes.size(), 8);
  std::memset(&storage_[end - 8], 0, 8);
  std::memcpy(&storage_[size_], bytes.data(), bytes.size());
  size_ = end;
}

}  // namespace nvtap
