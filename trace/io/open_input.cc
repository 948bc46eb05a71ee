// Input::Open: the file, and the layers of compression and encoding over it.

#include <zstd.h>

#include "absl/strings/internal/utf8.h"
#include "trace/io/compression/decompress.h"
#include "trace/io/compression/segment_reader.h"
#include "trace/io/input.h"
#include "trace/io/input_file.h"

namespace nvtap {
namespace {

using namespace std::string_view_literals;

// Smaller files are read before a thread would have started.
constexpr uint64_t kLeastPlainSize = 1 << 20;
constexpr uint64_t kLeastPackedSize = 64 << 10;
// Enough for ten million calls a second.
constexpr size_t kMaxPlainThreads = 4;
constexpr size_t kMaxSegmentThreads = 8;
// More than anyone stacks by accident; a file can be made to unpack to itself.
constexpr int kMaxLayers = 4;
constexpr std::string_view kGzipMagic = "\x1f\x8b";

// A log's syntax is all ASCII, so characters beyond 16 bits need not survive: they become U+FFFD.
class Utf16Reader {
 public:
  Utf16Reader(Input source, bool big_endian)
      : source_(std::move(source)), high_(big_endian ? 0 : 1) {}

  absl::StatusOr<size_t> Read(MutableBytes space) {
    const Bytes units = Slice(source_.Peek(2), 0, space.size() / 3 * 2);
    if (units.size() < 2) RETURN_IF_ERROR(source_.status());
    size_t made = 0;
    for (size_t i = 0; i + 1 < units.size(); i += 2) {
      uint32_t unit = units[i + high_] << 8 | units[i + 1 - high_];
      if (unit >= 0xd800 && unit < 0xe000) unit = 0xfffd;
      made += absl::strings_internal::EncodeUTF8Char(reinterpret_cast<char*>(&space[made]), unit);
    }
    source_.Skip(units.size() / 2 * 2);
    return made;
  }

 private:
  Input source_;
  size_t high_;  // Which byte of a unit is the high one.
};

bool IsZstd(Bytes start) {
  if (start.size() < sizeof(uint32_t)) return false;
  const auto magic = Load<uint32_t>(start.data());
  // pzstd starts with a skippable frame.
  return magic == ZSTD_MAGICNUMBER ||
         (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

// With a byte-order mark, or two ASCII characters.
bool IsUtf16(Bytes start, bool big_endian) {
  if (AsText(start).starts_with(big_endian ? "\xfe\xff"sv : "\xff\xfe"sv)) return true;
  const size_t high = big_endian ? 0 : 1;
  return start.size() >= 4 && start[high] == 0 && start[high + 2] == 0 && start[1 - high] != 0 &&
         start[3 - high] != 0;
}

}  // namespace

absl::StatusOr<Input> Input::Open(const std::string& path, std::function<void()> on_pause,
                                  std::function<void(uint64_t)> on_progress) {
  ASSIGN_OR_RETURN(const InputFile file,
                   InputFile::Open(path, std::move(on_pause), std::move(on_progress)));
  const std::string& name = file.name();
  Input input(name, file.ReaderAt(0));
  int layers = 0;
  for (bool is_packed = true; is_packed; ++layers) {
    if (layers > kMaxLayers) {
      return Error(name, " is compressed more than ", kMaxLayers, " times over; unpack it first");
    }
    if (layers == 0 && file.size() != 0 && HasZstdSegments(input)) {
      const bool is_large = file.size() >= kLeastPackedSize;
      input = Input(name, ZstdSegmentsOf(file), is_large ? ReadingThreads(kMaxSegmentThreads) : 0);
      continue;
    }
    const Bytes start = input.Peek(4);
    if (AsText(start).starts_with(kGzipMagic)) {
      input = Input(name, GzipReaderOf(std::move(input)));
    } else if (IsZstd(start)) {
      input = Input(name, ZstdReaderOf(std::move(input)));
    } else if (const bool big_endian = IsUtf16(start, true); big_endian || IsUtf16(start, false)) {
      const auto reader = std::make_shared<Utf16Reader>(std::move(input), big_endian);
      input = Input(name, std::bind_front(&Utf16Reader::Read, reader));
      is_packed = false;
    } else {
      break;
    }
  }

  const bool is_plain = layers == 0;
  const size_t spare_cpus = ReadingThreads(is_plain ? kMaxPlainThreads : 1);
  // Of two CPUs, the caller's has time to copy the file, and then has the records in its cache.
  const size_t threads = is_plain && spare_cpus == 1 ? 0 : spare_cpus;
  if (spare_cpus != 0 && input.reader_ &&
      file.size() >= (is_plain ? kLeastPlainSize : kLeastPackedSize)) {
    ByteReader reader = std::exchange(input.reader_, nullptr);
    input.ahead_ = std::make_unique<ReadAhead>(
        is_plain ? file.PiecesFrom(input.end_offset_) : PiecesOf(std::move(reader)), threads);
  }
  return input;
}

}  // namespace nvtap
