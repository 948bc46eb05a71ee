// NVIDIA does not document this format. The tests compare it with what cuobjdump takes out.

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <memory>

#include "base/huge_pages.h"
#include "base/range.h"
#include "decoder/image/formats.h"
#include "decoder/image/sha256.h"

namespace nvtap {
namespace {

struct FatbinHeader {
  uint32_t magic;
  uint16_t version;
  uint16_t header_size;
  uint64_t body_size;
};
constexpr uint32_t kMagic = 0xBA55ED50;

struct EntryHeader {
  uint16_t kind;
  uint16_t version;
  uint32_t header_size;
  uint64_t padded_size;
  uint32_t compressed_size;
  uint32_t options_offset;
  uint32_t code_version;
  uint32_t sm;
  uint32_t name_offset;
  uint32_t name_size;
  uint64_t flags;
  uint64_t unknown;
  uint64_t expanded_size;
};
static_assert(sizeof(EntryHeader) == 64);
constexpr uint16_t kEntryVersion = 0x0101;
constexpr uint64_t kFlagLz4 = 0x2000;
constexpr uint64_t kFlagZstd = 0x8000;
constexpr uint64_t kFlagEncoded = 0x10000;
constexpr uint64_t kFlagArchSpecific = 0x100000;
constexpr uint64_t kFlagFamilySpecific = 0x200000;

struct Entry {
  uint64_t offset;
  EntryHeader header;

  ImageFormat format() const {
    if (header.kind == 1) return ImageFormat::kPtx;
    if (header.kind == 2) return ImageFormat::kCubin;
    return header.kind == 8 ? ImageFormat::kLtoIr : ImageFormat::kUnknown;
  }
  ImageCompression compression() const {
    if ((header.flags & kFlagZstd) != 0) return ImageCompression::kZstd;
    return (header.flags & kFlagLz4) != 0 ? ImageCompression::kLz4 : ImageCompression::kNone;
  }
  bool compressed() const { return compression() != ImageCompression::kNone; }
  // Only NVIDIA's tools can decode it, so it is hashed as stored.
  bool encoded() const { return (header.flags & kFlagEncoded) != 0; }
  bool expands() const { return compressed() && !encoded(); }
  std::string arch() const {
    if ((header.flags & kFlagArchSpecific) != 0) return Cat("sm_", header.sm, "a");
    return Cat("sm_", header.sm, (header.flags & kFlagFamilySpecific) != 0 ? "f" : "");
  }
};

struct Layout {
  uint64_t size;
  std::vector<Entry> entries;
};

absl::StatusOr<Layout> ReadLayout(ImageSource& source) {
  ASSIGN_OR_RETURN(const FatbinHeader header, source.Get<FatbinHeader>(0));
  if (header.header_size < sizeof header) {
    return Error("the fatbin's header claims only ", header.header_size, " bytes");
  }
  Layout layout = {EndOf(header.header_size, header.body_size)};
  RETURN_IF_ERROR(source.Expect(layout.size));
  for (uint64_t offset = header.header_size; offset < layout.size;) {
    if (layout.entries.size() == kMaxFatbinEntries) {
      return Error("the fatbin has more than ", kMaxFatbinEntries, " entries");
    }
    const uint64_t left = layout.size - offset;
    EntryHeader entry = {};
    if (left >= sizeof entry) {
      ASSIGN_OR_RETURN(entry, source.Get<EntryHeader>(offset));
    }
    const uint64_t size = EndOf(entry.header_size, entry.padded_size);
    if (entry.header_size < sizeof entry || size > left) {
      return Error("a length is wrong: entry ", layout.entries.size() + 1,
                   " does not fit in the fatbin");
    }
    layout.entries.push_back({offset, entry});
    offset += size;
  }
  return layout;
}

class Expander {
 public:
  // Valid until the next call.
  absl::StatusOr<Bytes> Expand(ImageCompression compression, Bytes stored, uint64_t size) {
    if (size > capacity_) {
      buffer_.reset();
      buffer_ = std::make_unique_for_overwrite<char[]>(size);
      PreferHugePages(buffer_.get(), size);
      capacity_ = size;
    }
    const std::string_view input = AsText(stored);
    uint64_t got = 0;
    if (compression == ImageCompression::kLz4) {
      const int result = LZ4_decompress_safe(input.data(), buffer_.get(), input.size(), size);
      if (result < 0) return Error("the LZ4 data is damaged, or exceeds its stated size");
      got = result;
    } else {
      // In one step, which needs no window, however large a one the frame asks for.
      got = ZSTD_decompress(buffer_.get(), size, input.data(), input.size());
      if (ZSTD_isError(got) != 0) {
        return Error("the zstd data is damaged, or exceeds its stated size: ",
                     ZSTD_getErrorName(got));
      }
    }
    if (got != size) return Error("it expands to ", got, " bytes, not the stated ", size);
    return AsBytes({buffer_.get(), size});
  }

 private:
  std::unique_ptr<char[]> buffer_;
  size_t capacity_ = 0;
};

class EntryReader {
 public:
  EntryReader(Bytes fatbin, ImageReading& reading) : fatbin_(fatbin), reading_(reading) {}

  absl::Status Read(const Entry& entry, FatbinEntry& out) {
    const EntryHeader& header = entry.header;
    Bytes bytes = fatbin_.subspan(entry.offset + header.header_size, header.padded_size);
    if (entry.compressed()) {
      if (header.compressed_size > bytes.size()) {
        return Error("a length is wrong: ", header.compressed_size, " compressed bytes in ",
                     bytes.size());
      }
      bytes = bytes.first(header.compressed_size);
    }
    out.size = entry.expands() ? header.expanded_size : bytes.size();
    if (entry.expands()) {
      if (out.size > kMaxEntrySize) {
        return Error("too large: it claims to expand to ", out.size, " bytes, and the limit is ",
                     kMaxEntrySize);
      }
      expanded_ += out.size;
      if (expanded_ > kMaxExpandedSize) {
        return Error("too large: the fatbin expands to more than ", kMaxExpandedSize, " bytes");
      }
    }
    if (!reading_.hash) return absl::OkStatus();

    if (entry.expands()) {
      ASSIGN_OR_RETURN(bytes, expander_.Expand(out.compression, bytes, out.size));
    }
    if (entry.encoded() || (out.format != ImageFormat::kCubin && out.format != ImageFormat::kPtx)) {
      out.code_sha256 = out.sha256 = Sha256Hex(bytes);
      return absl::OkStatus();
    }
    if (FormatOf(bytes) != out.format) return Error("it holds no ", NameOf(out.format));
    return DescribeCode(out.format, bytes, reading_, out, reading_.hashes_entry_bytes);
  }

 private:
  Bytes fatbin_;
  ImageReading& reading_;
  Expander expander_;
  uint64_t expanded_ = 0;
};

std::string DigestOfEntries(const std::vector<FatbinEntry>& entries) {
  std::vector<std::string> parts;
  parts.reserve(entries.size());
  for (const FatbinEntry& entry : entries) {
    parts.push_back(Cat(NameOf(entry.format), " ", entry.archs[0], " ", entry.code_sha256));
  }
  std::sort(parts.begin(), parts.end());
  Sha256 hash;
  hash.AddText("nvtap-fatbin-1");
  for (const std::string& part : parts) hash.AddText(part);
  return hash.FinishHex();
}

}  // namespace

bool IsFatbin(Bytes start) {
  return start.size() >= sizeof kMagic && Load<uint32_t>(start.data()) == kMagic;
}

bool IsFatbinWithEntry(Bytes start) {
  constexpr size_t kVersionOffset = sizeof(FatbinHeader) + offsetof(EntryHeader, version);
  return IsFatbin(start) && start.size() >= kVersionOffset + sizeof kEntryVersion &&
         Load<FatbinHeader>(start.data()).header_size == sizeof(FatbinHeader) &&
         Load<uint16_t>(&start[kVersionOffset]) == kEntryVersion;
}

absl::StatusOr<ImageExtent> MeasureFatbin(ImageSource& source) {
  ASSIGN_OR_RETURN(const Layout layout, ReadLayout(source));
  ImageExtent extent = {layout.size};
  for (const Entry& entry : layout.entries) {
    if (entry.expands() && entry.header.expanded_size <= kMaxEntrySize) {
      extent.largest_expansion = std::max(extent.largest_expansion, entry.header.expanded_size);
    }
  }
  return extent;
}

absl::Status DescribeFatbin(Bytes bytes, ImageReading& reading, GpuImage& image) {
  ImageSource source(bytes);
  ASSIGN_OR_RETURN(const Layout layout, ReadLayout(source));
  EntryReader reader(bytes, reading);
  absl::Status first_error;
  for (const Entry& entry : layout.entries) {
    FatbinEntry& out = image.entries.emplace_back();
    out.offset = entry.offset;
    out.format = entry.format();
    out.compression = entry.compression();
    out.error = Message(reader.Read(entry, out));
    out.archs = {entry.arch()};  // Only here is an "f" target marked.
    if (!out.error.empty())
      first_error.Update(Error("entry ", image.entries.size(), ": ", out.error));
    if (std::ranges::count(image.archs, out.archs[0]) == 0) image.archs.push_back(out.archs[0]);
    image.kernels.insert(image.kernels.end(), out.kernels.begin(), out.kernels.end());
    image.kernels_cut |= out.kernels_cut;
  }
  SortDistinct(image.kernels);
  if (reading.hash && first_error.ok()) image.code_sha256 = DigestOfEntries(image.entries);
  return first_error;
}

}  // namespace nvtap
