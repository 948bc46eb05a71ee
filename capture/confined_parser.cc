#include "capture/confined_parser.h"

#include <sys/resource.h>

#include "capture/modules/cuda_functions.h"
#include "capture/parser_answers.h"
#include "decoder/image/packed.h"
#include "decoder/image/source.h"
#include "host/driver/cuda_libraries.h"
#include "host/driver/library_exports.h"

namespace nvtap {
namespace {

using Input = Sandbox::Input;

constexpr size_t kDigestDigits = 64;

struct Place {
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t hash = 1;
};

Place PlaceIn(const Input& input) { return Load<Place>(AsBytes(input.request).data()); }

std::string_view AsRequest(const Place& place) { return AsText(BytesOf(place)); }

GpuImage Unread(const absl::Status& status) {
  GpuImage image;
  image.error = Message(status);
  return image;
}

}  // namespace

// OpenSSL reads its configuration for the first digest.
absl::Status ConfinedParser::Start() {
  return StartSandboxes([] { Sha256Hex({}); });
}

absl::StatusOr<GpuImage> ConfinedParser::Describe(std::string_view bytes) {
  const auto job = [](const Input& input) {
    return EncodeAnswer(DescribeLoadedImage(AsBytes(input.request)));
  };
  return DecodeAnswer<GpuImage>(sandbox_.Run(job, bytes));
}

absl::StatusOr<GpuImage> ConfinedParser::DescribeAt(int file, uint64_t offset, uint64_t limit) {
  const auto job = [](const Input& input) {
    // A job that loads its libraries eagerly gives minutes of this work, and the job comes first.
    constexpr int kNiceness = 15;
    setpriority(PRIO_PROCESS, 0, kNiceness);
    const Place place = PlaceIn(input);
    const absl::StatusOr<std::string> bytes = ReadImageAt(input.file, place.offset, place.size);
    return EncodeAnswer(bytes.ok() ? DescribeLoadedImage(AsBytes(*bytes)) : Unread(bytes.status()));
  };
  return DecodeAnswer<GpuImage>(sandbox_.Run(job, AsRequest({offset, limit}), file));
}

absl::StatusOr<uint64_t> ConfinedParser::MeasureAt(int file, uint64_t offset, uint64_t limit) {
  const auto job = [](const Input& input) {
    const Place place = PlaceIn(input);
    return EncodeAnswer<uint64_t>(
        ReadImageAt(input.file, place.offset, place.size).value_or("").size());
  };
  return DecodeAnswer<uint64_t>(sandbox_.Run(job, AsRequest({offset, limit}), file));
}

absl::StatusOr<GpuImage> ConfinedParser::DescribeFound(int file, const FoundImage& found,
                                                       bool hash) {
  const auto job = [](const Input& input) {
    const Place place = PlaceIn(input);
    std::string bytes;
    const absl::Status status = ReadAt(input.file, place.offset, place.size, bytes);
    if (!status.ok()) return EncodeAnswer(Unread(status));
    return EncodeAnswer(DescribeFoundImage(AsBytes(bytes), place.hash != 0));
  };
  const uint64_t size = found.is_packed() && !hash
                            ? std::min<uint64_t>(found.extent.size, kPackedHeaderSize)
                            : found.extent.size;
  return DecodeAnswer<GpuImage>(sandbox_.Run(job, AsRequest({found.offset, size, hash}), file));
}

absl::Status ConfinedParser::Find(int file, uint64_t size, const Sandbox::Progress& advance,
                                  std::vector<FoundImage>& found) {
  const auto job = [](const Input& input) {
    ImageSearch search;
    search.error =
        Message(FindImages(input.file, PlaceIn(input).size, input.advance, search.found));
    return EncodeAnswer(std::move(search));
  };
  ASSIGN_OR_RETURN(ImageSearch search, DecodeAnswer<ImageSearch>(sandbox_.Run(
                                           job, AsRequest({.size = size}), file, advance)));
  found = std::move(search.found);
  return search.error.empty() ? absl::OkStatus() : Error(Printable(search.error));
}

absl::StatusOr<std::vector<FoundImage>> ConfinedParser::FindPacked(int file, uint64_t size) {
  const auto job = [](const Input& input) {
    ImageSearch search;
    search.error = Message(FindPackedCubins(input.file, PlaceIn(input).size, search.found));
    return EncodeAnswer(std::move(search));
  };
  ASSIGN_OR_RETURN(ImageSearch search,
                   DecodeAnswer<ImageSearch>(sandbox_.Run(job, AsRequest({.size = size}), file)));
  if (!search.error.empty()) return Error(Printable(search.error));
  return std::move(search.found);
}

absl::StatusOr<std::string> ConfinedParser::HashPacked(int file, const FoundImage& found) {
  const auto job = [](const Input& input) -> std::string {
    const Place place = PlaceIn(input);
    std::string frame;
    if (!ReadAt(input.file, place.offset, place.size, frame).ok()) return "";
    const absl::StatusOr<std::string> cubin = Unpack(AsBytes(frame));
    return cubin.ok() ? Sha256Hex(AsBytes(*cubin)) : "";
  };
  ASSIGN_OR_RETURN(const std::string digest,
                   sandbox_.Run(job, AsRequest({found.offset, found.extent.size}), file));
  return digest.substr(0, kDigestDigits);
}

absl::StatusOr<std::vector<Export>> ConfinedParser::CudaExports(int file) {
  const auto job = [](const Input& input) {
    std::vector<Export> exports;
    ForEachExport(input.file, [&](std::string_view name, uint64_t offset) {
      if (!FindCudaFunction(name)) return;
      std::string code(kPrologueSize, '\0');
      code.resize(std::max<ssize_t>(0, pread(input.file, code.data(), code.size(), offset)));
      exports.push_back({std::string(name), offset, FindQuietSites(kThisArch, AsBytes(code))});
    });
    return EncodeAnswer(std::move(exports));
  };
  return DecodeAnswer<std::vector<Export>>(sandbox_.Run(job, "", file));
}

absl::StatusOr<std::vector<std::string>> ConfinedParser::CachedLibraries(int file) {
  const auto job = [](const Input& input) {
    return EncodeAnswer(CudaLibrariesInCache(input.file));
  };
  return DecodeAnswer<std::vector<std::string>>(sandbox_.Run(job, "", file));
}

absl::StatusOr<SiteCode> ConfinedParser::ReadCode(const SiteEvent& event) {
  const auto job = [](const Input& input) {
    return EncodeAnswer(ReadSiteCode(Load<SiteEvent>(AsBytes(input.request).data())));
  };
  // The kernel reuses the event's space, so the rest of it may hold another tenant's paths.
  SiteEvent code{.slot = event.slot};
  const auto copy = [](const CodePlace& from, CodePlace& to) {
    to = {.address = from.address, .code_start = from.code_start, .code_end = from.code_end};
    std::memcpy(to.code, from.code, sizeof to.code);
  };
  copy(event.syscall, code.syscall);
  if (event.slot != kSlotNone) copy(event.caller, code.caller);
  return DecodeAnswer<SiteCode>(
      sandbox_.Run(job, {reinterpret_cast<const char*>(&code), sizeof code}));
}

absl::StatusOr<SiteFile> ConfinedParser::ReadSite(int file, uint64_t offset) {
  const auto job = [](const Input& input) {
    return EncodeAnswer(ReadSiteFile(input.file, PlaceIn(input).offset));
  };
  return DecodeAnswer<SiteFile>(sandbox_.Run(job, AsRequest({offset}), file));
}

}  // namespace nvtap
