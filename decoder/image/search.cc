#include "decoder/image/search.h"

#include <gelf.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "base/range.h"
#include "decoder/image/packed.h"

namespace nvtap {
namespace {

constexpr size_t kChunkSize = 128 << 10;     // Stays in the cache between reading and searching.
constexpr uint64_t kProgressStep = 8 << 20;  // Each wakes another process.
constexpr size_t kLookAhead = 256;
constexpr size_t kMaxPtxPreamble = 4096;
constexpr size_t kMaxImages = 1 << 20;
constexpr size_t kMaxDamagedImages = 1000;
// Each costs a block's decompression, and a compressed archive may consist of them.
constexpr size_t kMaxOtherFrames = 4096;
constexpr size_t kMaxSectionName = 256;

// The first place, from `from`, that has bytes 0 and 3 of a fatbin, an ELF file, ".version" or a
// zstd frame.
size_t NextCandidate(Bytes bytes, size_t from) {
  const auto matches = [](auto first, auto fourth) {
    return ((first == 0x50) & (fourth == 0xBA)) | ((first == 0x7f) & (fourth == 'F')) |
           ((first == '.') & (fourth == 'r')) | ((first == 0x28) & (fourth == 0xFD));
  };
  using Lanes = uint8_t __attribute__((vector_size(16)));
  for (; from + 3 + sizeof(Lanes) <= bytes.size(); from += sizeof(Lanes)) {
    const auto hits = matches(Load<Lanes>(&bytes[from]), Load<Lanes>(&bytes[from + 3]));
    const auto halves = std::bit_cast<std::array<uint64_t, 2>>(hits);
    if ((halves[0] | halves[1]) != 0) break;
  }
  for (; from + 3 < bytes.size(); ++from) {
    if (matches(bytes[from], bytes[from + 3]) != 0) return from;
  }
  return bytes.size();
}

class Search {
 public:
  Search(int fd, uint64_t size, std::vector<FoundImage>& found)
      : fd_(fd), size_(size), found_(found) {}

  absl::Status Run(const std::function<void(uint64_t)>& advance) {
    std::string chunk;
    RETURN_IF_ERROR(ReadAt(fd_, 0, std::min<uint64_t>(size_, kFormatWindow), chunk));
    if (const ImageFormat format = FormatOf(AsBytes(chunk)); format != ImageFormat::kUnknown) {
      RETURN_IF_ERROR(Take(0, format));
    }
    for (uint64_t done = 0, told = 0; done < size_;) {
      const uint64_t start = SkipHole(std::max(done, searched_));
      const size_t size = std::min<uint64_t>(kChunkSize, size_ - start);
      RETURN_IF_ERROR(ReadAt(fd_, start, std::min(size + kLookAhead, size_ - start), chunk));
      RETURN_IF_ERROR(SearchChunk(start, AsBytes(chunk), size));
      done = start + size;
      if (done - told >= kProgressStep || done == size_) advance(done - std::exchange(told, done));
    }
    return absl::OkStatus();
  }

 private:
  // A sparse file, such as /var/log/lastlog, may be terabytes long.
  uint64_t SkipHole(uint64_t offset) const {
    const off_t data = lseek(fd_, offset, SEEK_DATA);
    if (data < 0) return errno == ENXIO ? size_ : offset;
    return std::clamp<uint64_t>(data, offset, size_);
  }

  absl::Status SearchChunk(uint64_t start, Bytes chunk, size_t size) {
    for (size_t at = 0; (at = NextCandidate(chunk, at)) < size;) {
      const Bytes here = Slice(chunk, at, kLookAhead);
      if (IsFatbinWithEntry(here)) {
        RETURN_IF_ERROR(Take(start + at, ImageFormat::kFatbin));
      } else if (IsCubin(here)) {
        RETURN_IF_ERROR(Take(start + at, ImageFormat::kCubin));
      } else if (IsZstdFrame(here) && other_frames_ < kMaxOtherFrames) {
        RETURN_IF_ERROR(TakeFrame(start + at));
      } else if (start + at >= text_searched_ && AsText(here).starts_with(".version") &&
                 !PtxTarget(here).empty()) {
        RETURN_IF_ERROR(TakeEmbeddedPtx(start + at));
      }
      at = std::max(start + at + 1, searched_) - start;
    }
    return absl::OkStatus();
  }

  absl::Status TakeFrame(uint64_t offset) {
    ImageSource source(fd_, offset, size_ - offset);
    if (IsPackedCubin(source)) return Take(offset, ImageFormat::kCubin, true);
    ++other_frames_;
    return absl::OkStatus();
  }

  // The search goes on inside a damaged image, so a wrong length hides nothing behind it.
  absl::Status Take(uint64_t offset, ImageFormat format, bool packed = false) {
    if (found_.size() == kMaxImages || damaged_ == kMaxDamagedImages) {
      return Error("not searched beyond ", Hex(offset), ", after ", found_.size(), " images, ",
                   damaged_, " of them damaged");
    }
    ImageSource source(fd_, offset, size_ - offset);
    const absl::StatusOr<ImageExtent> extent =
        packed ? MeasurePackedCubin(source) : Measure(format, source);
    found_.push_back(
        {offset, format, extent.value_or(ImageExtent()), "", Message(extent.status())});
    damaged_ += extent.ok() ? 0 : 1;
    searched_ = offset + std::max<uint64_t>(found_.back().extent.size, 1);
    return absl::OkStatus();
  }

  // Only a whole C string with a body in braces counts. Compilers hold templates of the header,
  // and manuals quote PTX.
  absl::Status TakeEmbeddedPtx(uint64_t version) {
    ImageSource source(fd_, version, size_ - version);
    ASSIGN_OR_RETURN(const uint64_t size, MeasurePtx(source));
    text_searched_ = version + size;
    if (text_searched_ == size_) return absl::OkStatus();
    for (uint64_t at = 0; at < size; at += kChunkSize) {
      ASSIGN_OR_RETURN(const Bytes text, source.At(at, std::min<uint64_t>(kChunkSize, size - at)));
      if (AsText(text).find('}') == std::string_view::npos) continue;
      ASSIGN_OR_RETURN(const uint64_t start, StartOfPtx(version));
      return Take(start, ImageFormat::kPtx);
    }
    return absl::OkStatus();
  }

  // The earliest place from which there are only comments and space up to `version`.
  absl::StatusOr<uint64_t> StartOfPtx(uint64_t version) const {
    const size_t before = std::min<uint64_t>(version - searched_, kMaxPtxPreamble);
    ImageSource source(fd_, version - before, size_ - (version - before));
    ASSIGN_OR_RETURN(const Bytes bytes, source.UpTo(0, before + kLookAhead));
    size_t at = AsText(bytes).substr(0, before).rfind('\0') + 1;
    const auto opens = [&](char c) { return c == '/' || absl::ascii_isspace(c); };
    for (const size_t first = at; at < before; ++at) {
      if ((at == first || opens(bytes[at])) && IsPtx(bytes.subspan(at))) break;
    }
    return version - before + at;
  }

  int fd_;
  uint64_t size_;
  std::vector<FoundImage>& found_;
  uint64_t searched_ = 0;
  uint64_t text_searched_ = 0;
  size_t damaged_ = 0;
  size_t other_frames_ = 0;
};

void ForEachSection(int fd,
                    absl::FunctionRef<void(const GElf_Shdr&, std::string_view name)> visit) {
  static const bool ready = elf_version(EV_CURRENT) != EV_NONE;
  if (!ready) return;
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(elf_begin(fd, ELF_C_READ, nullptr), elf_end);
  size_t names_index = 0;
  GElf_Shdr names;
  if (elf == nullptr || elf_getshdrstrndx(elf.get(), &names_index) != 0 ||
      gelf_getshdr(elf_getscn(elf.get(), names_index), &names) == nullptr) {
    return;
  }
  // Not elf_strptr, which would decompress a table of any size.
  ImageSource table(fd, names.sh_offset, names.sh_size);
  for (Elf_Scn* next = nullptr; (next = elf_nextscn(elf.get(), next)) != nullptr;) {
    GElf_Shdr section;
    if (gelf_getshdr(next, &section) == nullptr || section.sh_type == SHT_NOBITS) continue;
    visit(section, UpToNul(AsText(table.UpTo(section.sh_name, kMaxSectionName).value_or(Bytes()))));
  }
}

void NameSections(int fd, std::vector<FoundImage>& found) {
  if (found.empty() || found[0].offset == 0) return;
  ForEachSection(fd, [&](const GElf_Shdr& section, std::string_view name) {
    auto image = std::ranges::lower_bound(found, section.sh_offset, {}, &FoundImage::offset);
    for (; image != found.end() && image->offset - section.sh_offset < section.sh_size &&
           image->section.empty() && !name.empty();
         ++image) {
      image->section = name;
    }
  });
}

// Adds the frames that begin from `start` to `end`, and returns where the search may go on.
absl::StatusOr<uint64_t> FindFrames(int fd, uint64_t start, uint64_t end, uint64_t file_size,
                                    std::vector<FoundImage>& found) {
  constexpr size_t kAfterFrame = 4096;  // The next one mostly follows at once.
  std::string chunk;
  for (size_t size = kChunkSize; start < end && found.size() < kMaxImages;) {
    RETURN_IF_ERROR(ReadAt(fd, start, std::min<uint64_t>(size + 3, file_size - start), chunk));
    uint64_t next = start + std::exchange(size, kChunkSize);
    for (size_t at = 0; (at = NextCandidate(AsBytes(chunk), at)) < chunk.size(); ++at) {
      if (!IsZstdFrame(Slice(AsBytes(chunk), at))) continue;
      ImageSource source(fd, start + at, file_size - (start + at));
      const absl::StatusOr<ImageExtent> extent = MeasurePackedCubin(source);
      if (!extent.ok() || extent->largest_expansion == 0) continue;
      found.push_back({start + at, ImageFormat::kCubin, *extent});
      next = start + at + extent->size;
      size = kAfterFrame;
      break;
    }
    start = next;
  }
  return start;
}

}  // namespace

absl::Status FindImages(int fd, uint64_t file_size, const std::function<void(uint64_t)>& advance,
                        std::vector<FoundImage>& found) {
  absl::Status status = Search(fd, file_size, found).Run(advance);
  NameSections(fd, found);
  return status;
}

absl::Status FindPackedCubins(int fd, uint64_t file_size, std::vector<FoundImage>& found) {
  std::map<uint64_t, uint64_t> passed_over = {{file_size, file_size}};  // From start to end.
  ForEachSection(fd, [&](const GElf_Shdr& section, std::string_view name) {
    const bool is_data = section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_EXECINSTR) == 0;
    if ((is_data && name != ".nv_fatbin") || section.sh_offset >= file_size) return;
    passed_over[section.sh_offset] = EndOf(section.sh_offset, section.sh_size);
  });
  uint64_t searched = 0;
  for (const auto& [start, end] : passed_over) {
    ASSIGN_OR_RETURN(searched, FindFrames(fd, searched, start, file_size, found));
    searched = std::max(searched, end);
  }
  return absl::OkStatus();
}

}  // namespace nvtap
