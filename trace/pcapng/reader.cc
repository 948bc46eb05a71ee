#include "trace/pcapng/reader.h"

#include "base/prefetch.h"
#include "trace/damage.h"
#include "trace/io/borrowing_sink.h"
#include "trace/pcapng/format.h"

namespace nvtap {
namespace {

using pcapng::kPduHeader;
using pcapng::PacketHead;

constexpr size_t kWord = sizeof(uint32_t);
constexpr size_t kEmptyBlockSize = 3 * kWord;
// Wireshark's own limit is a little above 128 MiB, for D-Bus messages.
constexpr size_t kMaxBlockSize = 129 << 20;
constexpr size_t kMaxInterfaces = 1 << 16;

constexpr size_t kBeforeRecord = sizeof(PacketHead) + kPduHeader.size();
constexpr size_t kAroundRecord = kBeforeRecord + kWord;
constexpr size_t kUsualPacketSize = 384;

using PduWords = unsigned __int128;
static_assert(sizeof(PduWords) == kPduHeader.size());

// The bytes of the record, if `bytes` start with a whole packet as nvtap writes nearly all: little-
// endian, of interface 0 and with no options. Otherwise nothing.
inline Bytes RecordOfPlainPacket(Bytes bytes) {
  if (bytes.size() < kAroundRecord) return {};
  const auto head = Load<PacketHead>(bytes.data());
  const bool is_plain =
      head.type == pcapng::kPacketBlock && head.interface == 0 && head.length >= kAroundRecord &&
      head.length <= bytes.size() && head.length % kWord == 0 &&
      head.captured == head.length - sizeof head - kWord && head.original == head.captured &&
      Load<PduWords>(&bytes[sizeof head]) == Load<PduWords>(AsBytes(kPduHeader).data()) &&
      Load<uint32_t>(&bytes[head.length - kWord]) == head.length;
  return is_plain ? bytes.subspan(kBeforeRecord, head.length - kAroundRecord) : Bytes();
}

// A payload can pass for such packets, so a record counts only once the reader arrives at it.
void FindPlainPackets(Bytes piece, std::vector<Record>& found) {
  while (piece.size() > kAroundRecord) {
    if (const Bytes bytes = RecordOfPlainPacket(piece); !bytes.empty()) {
      if (const std::optional<Record> record = Record::Parse(bytes)) found.push_back(*record);
      piece = piece.subspan(kAroundRecord + bytes.size());
      continue;
    }
    // By the name alone, since payloads are full of the zeros that the header also has.
    constexpr std::string_view kName = "nvtap";
    constexpr size_t kNameOffset = sizeof(PacketHead) + kPduHeader.find(kName);
    const size_t name = AsText(piece).find(kName, kNameOffset + 1);
    if (name == std::string_view::npos) return;
    piece = piece.subspan(name - kNameOffset);
  }
}

class PcapngReader {
 public:
  PcapngReader(Input& input, const ReadOptions& options, RecordSink& sink)
      : input_(input), options_(options), sink_(sink), damage_(options, input.name(), "packet") {}

  absl::Status Read();

 private:
  uint32_t Word(Bytes bytes, size_t offset) const {
    const auto word = Load<uint32_t>(bytes.data() + offset);
    return swapped_ ? __builtin_bswap32(word) : word;
  }
  // An interface that was never described is the result of damage; the PDU header still tells.
  bool IsForeign(uint32_t interface) const {
    return interface < exports_pdus_.size() && !exports_pdus_[interface];
  }
  bool ReadFoundPackets();
  bool ReadPlainPackets(bool only_one);
  Bytes PeekBlock();
  bool IsCutHere();
  bool IsOwnPacketHead(Bytes start) const;
  void SkipToNextPacket();
  void ReadBlock(Bytes block);
  void ReadPacket(uint32_t interface, Bytes data, uint32_t original_size);
  void Deliver(const Record& record);
  void DeliverWithDriver(const Record& record);
  void PassOver(std::string_view cause);
  absl::Status Verdict() const;

  Input& input_;
  const ReadOptions& options_;
  RecordSink& sink_;
  DamageReport damage_;
  RecordBuilder builder_;
  bool swapped_ = false;
  std::vector<bool> exports_pdus_;  // By interface of the current section.
  uint64_t packets_ = 0;            // Counted as Wireshark numbers them.
  uint64_t records_ = 0;
  uint64_t newer_records_ = 0;
  RecordHeader last_{.flags = kNoTime};
};

absl::Status PcapngReader::Read() {
  while (!sink_.failed() && !input_.Peek(1).empty()) {
    if (!swapped_ && !IsForeign(0) &&
        (ReadFoundPackets() || ReadPlainPackets(!input_.found().empty()))) {
      continue;
    }
    if (const Bytes block = PeekBlock(); !block.empty()) {
      ReadBlock(block);
      input_.Skip(block.size());
    } else if (IsCutHere()) {
      RETURN_IF_ERROR(input_.status());
      return Error(input_.name(), " is cut short after packet ", packets_,
                   ", as when a recording is killed or still running; all before that was read");
    } else {
      ++packets_;
      const uint64_t start = input_.offset();
      SkipToNextPacket();
      PassOver(Cat("bytes ", start, " to ", input_.offset(), " are no pcapng block"));
    }
  }
  return Verdict();
}

// Returns whether the next packets are some that a reading thread has checked already.
bool PcapngReader::ReadFoundPackets() {
  std::span<const Record> found = input_.found();
  const uint8_t* const start = input_.Peek(0).data();
  const uint8_t* next = start;
  const auto packet_of = [](const Record& record) { return record.bytes().data() - kBeforeRecord; };
  while (!found.empty() && packet_of(found.front()) < next) found = found.subspan(1);
  while (!found.empty() && packet_of(found.front()) == next) {
    // Another core wrote them.
    constexpr size_t kAhead = 8;
    if (found.size() > 2 * kAhead) {
      Prefetch<1>(&found[2 * kAhead]);
      found[kAhead].PrefetchOutline();
    }
    ++packets_;
    Deliver(found.front());
    next += kAroundRecord + found.front().bytes().size();
    found = found.subspan(1);
  }
  input_.found() = found;
  input_.Skip(next - start);
  return next != start;
}

bool PcapngReader::ReadPlainPackets(bool only_one) {
  const Bytes all = input_.Peek(0);
  Bytes rest = all;
  while (const std::optional<Record> record = Record::Parse(RecordOfPlainPacket(rest))) {
    rest = rest.subspan(kAroundRecord + record->bytes().size());
    // The processor cannot guess where packets start. The next one's head has come by now.
    Prefetch<kUsualPacketSize - kCacheLine>(rest.data(), 2 * kCacheLine);
    if (rest.size() >= sizeof(PacketHead)) {
      Prefetch<2 * kCacheLine>(rest.data(), Load<PacketHead>(rest.data()).length - kWord);
    }
    ++packets_;
    Deliver(*record);
    if (only_one) break;
  }
  input_.Skip(all.size() - rest.size());
  return rest.size() != all.size();
}

// Empty unless a whole block comes next.
Bytes PcapngReader::PeekBlock() {
  const Bytes start = input_.Peek(kEmptyBlockSize);
  if (start.size() < kEmptyBlockSize) return {};
  if (Word(start, 0) == pcapng::kSectionBlock) {
    swapped_ = Load<uint32_t>(&start[2 * kWord]) == __builtin_bswap32(pcapng::kByteOrderMagic);
  }
  const uint32_t length = Word(start, kWord);
  if (length < kEmptyBlockSize || length % kWord != 0 || length > kMaxBlockSize) return {};
  const Bytes block = Slice(input_.Peek(length), 0, length);
  return block.size() == length && Word(block, length - kWord) == length ? block : Bytes();
}

// Tells a cut from a damaged length. The rest of a cut packet must not be searched: a traced
// process could have put forged packets in its payload.
bool PcapngReader::IsCutHere() {
  const Bytes start = input_.Peek(kBeforeRecord);
  if (start.size() < kBeforeRecord) return true;
  const uint32_t length = Word(start, kWord);
  if (length <= start.size() || length > kMaxBlockSize) return false;
  constexpr size_t kRoomForOptions = 256;
  const uint32_t type = Word(start, 0);
  const bool plausible =
      type == pcapng::kPacketBlock
          ? length - Word(start, offsetof(PacketHead, captured)) <= kRoomForOptions
          : records_ == 0 && length <= pcapng::kSnapLength;
  return plausible && input_.Peek(length).size() < length;
}

bool PcapngReader::IsOwnPacketHead(Bytes start) const {
  return Word(start, 0) == pcapng::kPacketBlock &&
         AsText(start.subspan(sizeof(PacketHead))).starts_with(kPduHeader) &&
         Word(start, kWord) <= 2 * pcapng::kSnapLength;
}

void PcapngReader::SkipToNextPacket() {
  // Byte by byte, since the damage may have added or dropped some.
  do {
    input_.Skip(1);
    const Bytes start = input_.Peek(kBeforeRecord);
    if (start.size() < kBeforeRecord) return input_.Skip(start.size());
  } while (!IsOwnPacketHead(input_.Peek(kBeforeRecord)) || PeekBlock().empty());
}

void PcapngReader::ReadBlock(Bytes block) {
  const Bytes contents = block.first(block.size() - kWord);
  switch (Word(block, 0)) {
    case pcapng::kSectionBlock:
      exports_pdus_.clear();
      break;
    case pcapng::kInterfaceBlock:
      if (exports_pdus_.size() < kMaxInterfaces) {
        const uint16_t link_type = Word(block, 2 * kWord) >> (swapped_ ? 16 : 0);
        exports_pdus_.push_back(link_type == pcapng::kExportedPduLinkType);
      }
      break;
    case pcapng::kSimplePacketBlock: {
      ++packets_;
      const uint32_t size = Word(block, 2 * kWord);
      ReadPacket(0, Slice(contents, 3 * kWord, size), size);
      break;
    }
    case pcapng::kPacketBlock:
      ++packets_;
      if (contents.size() < sizeof(PacketHead)) return PassOver("its block is too short");
      ReadPacket(Word(block, offsetof(PacketHead, interface)),
                 Slice(contents, sizeof(PacketHead), Word(block, offsetof(PacketHead, captured))),
                 Word(block, offsetof(PacketHead, original)));
      break;
    default:
      break;
  }
}

void PcapngReader::ReadPacket(uint32_t interface, Bytes data, uint32_t original_size) {
  if (IsForeign(interface) || !AsText(data).starts_with(kPduHeader)) return;
  if (data.size() < original_size) {
    return PassOver(Cat("only ", data.size(), " of its ", original_size,
                        " bytes were kept, as editcap -s does"));
  }
  const Bytes bytes = data.subspan(kPduHeader.size());
  if (const std::optional<Record> record = Record::Parse(bytes)) return Deliver(*record);
  if (!bytes.empty() && bytes[0] > kFormatVersion) {
    ++newer_records_;
    return PassOver(
        Cat("it has format version ", bytes[0], ", and this nvtap reads version ", kFormatVersion));
  }
  PassOver(bytes.size() > kMaxRecordSize
               ? Cat("it has ", bytes.size(), " bytes, and a record at most ", kMaxRecordSize)
               : "it is no well-formed record");
}

inline void PcapngReader::Deliver(const Record& record) {
  ++records_;
  last_.flags = record.Has(kNoTime) ? uint32_t{kNoTime} : 0;
  last_.trace_id = record.trace_id();
  last_.sequence = record.sequence();
  last_.time_ns = record.time_ns();
  options_.driver.empty() ? sink_.Write(record) : DeliverWithDriver(record);
}

void PcapngReader::DeliverWithDriver(const Record& record) {
  RecordHeader header = record.header();
  SetText(header.driver, options_.driver);
  builder_.Start(header, record.bytes().subspan(sizeof header, header.body_size));
  builder_.AddEncodedBuffers(record.buffers());
  sink_.Write(builder_.Finish());
}

// A loss takes the place of the packet, so that the analysis knows that its state is partial.
void PcapngReader::PassOver(std::string_view cause) {
  damage_.Add(packets_, cause);
  builder_.Start({.type = RecordType::kLoss,
                  .flags = last_.flags,
                  .trace_id = last_.trace_id,
                  .sequence = ++last_.sequence,
                  .time_ns = last_.time_ns},
                 BytesOf(LossBody{.count = 1, .cause = LossCause::kBadInput}));
  sink_.Write(builder_.Finish());
}

absl::Status PcapngReader::Verdict() const {
  RETURN_IF_ERROR(input_.status());
  if (newer_records_ != 0 && records_ == 0) {
    return Error(input_.name(), " was written in a newer format; upgrade nvtap to read it");
  }
  RETURN_IF_ERROR(damage_.status());
  if (packets_ != 0 && records_ == 0) {
    return Error(input_.name(), " is a pcapng file with no nvtap records; open it in Wireshark, ",
                 "or make a trace with nvtap record -w FILE");
  }
  return absl::OkStatus();
}

}  // namespace

bool IsPcapng(Input& input) { return input.StartsWith(AsText(BytesOf(pcapng::kSectionBlock))); }

absl::Status ReadPcapng(Input& input, const ReadOptions& options, RecordSink& sink) {
  input.FindRecordsWith(FindPlainPackets);
  input.LendTo(dynamic_cast<BorrowingSink*>(&sink));
  absl::Status status = PcapngReader(input, options, sink).Read();
  input.LendTo(nullptr);
  return status;
}

}  // namespace nvtap
