#ifndef NVTAP_TRACE_RECORD_H_
#define NVTAP_TRACE_RECORD_H_

// The record format. A record has the same bytes in memory and in a pcapng packet:
//
//   RecordHeader | body | (BufferHeader | data | padding to 8)...
//
// Traces outlive releases: numbers here never change, and bodies only grow at the end.
// docs/file-format.md is the specification.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/prefetch.h"
#include "base/text.h"
#include "ioctl-defs/device.h"

namespace nvtap {

inline constexpr uint8_t kFormatVersion = 1;
// Wireshark takes packets of 262,144 bytes at most, its 16-byte PDU header included.
inline constexpr size_t kMaxRecordSize = 262'144 - 16;
// The buffers of one direction of one call, with their headers.
inline constexpr size_t kMaxDirectionSize = 127 * 1024;

enum class RecordType : uint8_t {
  kStart = 1,       // StartBody, and a kText buffer of "key=value" lines.
  kEnd = 2,         // EndBody.
  kLoss = 3,        // LossBody.
  kIoctl = 4,       // IoctlBody, and payload buffers.
  kOpen = 5,        // OpenBody, and a kText buffer with the path if it is known.
  kClose = 6,       // CallBody. The last close of a file: the driver's release.
  kMmap = 7,        // MapBody.
  kMunmap = 8,      // MapBody, cut to one mapping of a GPU file.
  kExit = 9,        // ExitBody. The whole process has ended.
  kExec = 10,       // No body. The process has lost its mappings.
  kFact = 11,       // No body; trace/fact.h reads the buffers.
  kOperation = 12,  // A fact that is an operation in itself, such as a module load.
  kUvmEvents = 13,  // UvmBody; trace/uvm_events.h reads the buffers.
  kQueues = 14,     // No body; trace/queue_events.h reads the buffers.
};

enum RecordFlag : uint32_t {
  // Not returned yet; duration_ns is the wait so far. If the call ends, a second record follows
  // with the same tid and time_ns and with kWasInFlight.
  kInFlight = 1 << 0,
  kWasInFlight = 1 << 1,
  kNoEntry = 1 << 2,   // Began before the capture: time_ns is when nvtap first knew of it.
  kExitLost = 1 << 3,  // Returned, but its result and outputs were lost.
  kNoTime = 1 << 4,    // The source has no clock.
  kNoDuration = 1 << 5,
  kNoPayload = 1 << 6,  // The source never has payloads, as with strace.
  kInferred = 1 << 7,   // A close worked out afterwards; pid is the file's last user.
  kFound = 1 << 8,      // An open or mmap that was already in place when the capture began.
  kPathOnly = 1 << 9,   // An open with no file behind it: the device comes from the path.
  kReplaced = 1 << 10,  // An munmap done by mapping over the range with MAP_FIXED.
  kStandIn = 1 << 11,   // The device is nvtap-standin or named by --device, and no real GPU.
  kHostPid = 1 << 12,   // Outside nvtap's PID namespace: pid and tid are the host's.
};

struct RecordHeader {
  uint8_t version = kFormatVersion;
  RecordType type{};
  uint16_t body_size = 0;  // A multiple of 8.
  uint32_t flags = 0;
  uint64_t trace_id = 0;  // File ids and sequence numbers mean something only within one trace.
  uint64_t sequence = 0;  // From 1, without gaps: a gap means that the file was sliced.
  uint64_t time_ns = 0;   // Since the Unix epoch. For a call, when it began.
  uint64_t cgroup_id = 0;
  uint32_t pid = 0;  // 0: unknown.
  uint32_t tid = 0;
  char comm[16] = {};
  char driver[16] = {};  // The version whose layouts decode this record. Empty: unknown.
};

// Starts the body of every ioctl, open, close, mmap and munmap.
struct CallBody {
  uint64_t duration_ns = 0;
  uint64_t file_id = 0;  // One open file, through dup, fork and passing. 0: none or unknown.
  int64_t ret = 0;       // As the kernel returns it: -errno on failure.
  int32_t fd = -1;
  Device device;
};

struct IoctlBody {
  CallBody call;
  uint64_t argument = 0;
  uint64_t linked_file_id = 0;  // The GPU file behind a descriptor inside the payload, or 0.
  uint32_t request = 0;
  uint32_t site = 0;  // The `call_site` fact that says who made the call, or 0.
};

struct OpenBody {
  CallBody call;
  uint64_t open_flags = 0;
};

struct MapBody {
  CallBody call;
  uint64_t address = 0;  // For mmap the result, or the hint if there is none.
  uint64_t length = 0;
  uint64_t offset = 0;
  uint32_t protection = 0;
  uint32_t map_flags = 0;
};

struct ExitBody {
  int64_t wait_status = 0;  // As waitpid reports it.
};

enum class LossCause : uint32_t {
  kRingFull = 1,    // Whole events.
  kExitLost = 2,    // Calls that are in the trace, marked kExitLost.
  kHookMissed = 3,  // The kernel skipped a hook, for a syscall that may have been a GPU call.
  kBadInput = 4,    // Lines or packets of the source that could not be read.
  kUvmDropped = 5,  // UVM events that found the queue full. No call is missing.
  kShed = 6,        // Repeats of read-only controls, left out to make room. No object is affected.
  kFlood = 7,       // Calls of the record's own process, whose container took more than its share.
};

struct LossBody {
  uint64_t count = 0;
  LossCause cause{};
  uint32_t reserved = 0;
};

enum class Source : uint32_t {
  kCapture = 1,
  kCallLog = 2,
  kStraceLog = 3,
  kKernelLog = 4,
  kGvisorLog = 5
};

struct StartBody {
  Source source{};
  uint32_t snaplen = 0;
};

// The kernel's own counts of events: produced = delivered + lost.
struct EndBody {
  uint64_t produced = 0;
  uint64_t delivered = 0;
  uint64_t lost = 0;
};

enum class Role : uint8_t {
  kText = 1,
  kWrapper = 2,  // The XFER struct; kArgs is then the struct that it wraps.
  kArgs = 3,
  kParams = 4,
  kArgsPointee = 5,  // Behind the pointer at `pointer_offset` of the args.
  kParamsPointee = 6,
  kFields = 7,  // Of a fact.
  kUvmEvents = 8,
  kUvmRanges = 9,
  kUvmGpus = 10,
  kQueueEvents = 11,
  // Texts that each end in a NUL. A text with spaces lists kernels that have the same code.
  kQueueKernels = 12,
  kQueueGpu = 13,  // The GPU's UUID, as text.
};

enum BufferFlag : uint8_t {
  kAtExit = 1 << 0,
  kTruncated = 1 << 1,   // Cut at the snap length, or by the source.
  kUnreadable = 1 << 2,  // Cut at a page that was not in memory.
  kWithheld = 1 << 3,    // Left out because it may hold a workload's data.
  kZeroFilled = 1 << 4,  // Array elements beyond their count were not read, and are zeros here.
};

struct BufferHeader {
  Role role{};
  uint8_t flags = 0;
  uint16_t reserved = 0;
  uint32_t pointer_offset = 0;
  uint32_t size = 0;      // In the process.
  uint32_t captured = 0;  // In the record.
};

static_assert(sizeof(RecordHeader) == 80 && sizeof(CallBody) == 32 && sizeof(IoctlBody) == 56 &&
              sizeof(OpenBody) == 40 && sizeof(MapBody) == 64 && sizeof(BufferHeader) == 16);

struct Buffer {
  BufferHeader header;
  Bytes data;

  bool at_exit() const { return (header.flags & kAtExit) != 0; }
};

// Takes the first buffer off `buffers`; nothing if no whole one is left.
inline std::optional<Buffer> TakeBuffer(Bytes& buffers) {
  if (buffers.size() < sizeof(BufferHeader)) return std::nullopt;
  const auto header = Load<BufferHeader>(buffers.data());
  const size_t size = sizeof header + RoundUp(header.captured, 8);
  if (size > buffers.size()) return std::nullopt;
  const Buffer buffer{header, buffers.subspan(sizeof header, header.captured)};
  buffers = buffers.subspan(size);
  return buffer;
}

// A view of one well-formed record. It does not own the bytes.
class Record {
 public:
  // Nothing if the lengths in `bytes` do not add up or the format version is not this one.
  static std::optional<Record> Parse(Bytes bytes) {
    std::optional<Record> record(Record{bytes});
    if (bytes.size() > kMaxRecordSize || !record->Index()) record.reset();
    return record;
  }
  // The same record in a copy of its bytes.
  Record At(const uint8_t* copy) const {
    Record moved = *this;
    moved.data_ = copy;
    return moved;
  }

  RecordHeader header() const { return Load<RecordHeader>(data_); }
  RecordType type() const { return RecordType{data_[offsetof(RecordHeader, type)]}; }
  bool Has(uint32_t any_of_flags) const {
    return (Load<uint32_t>(data_ + offsetof(RecordHeader, flags)) & any_of_flags) != 0;
  }
  // Each spares the copy of the header.
  uint64_t trace_id() const { return Load<uint64_t>(data_ + offsetof(RecordHeader, trace_id)); }
  uint64_t sequence() const { return Load<uint64_t>(data_ + offsetof(RecordHeader, sequence)); }
  uint64_t time_ns() const { return Load<uint64_t>(data_ + offsetof(RecordHeader, time_ns)); }
  uint32_t pid() const { return Load<uint32_t>(data_ + offsetof(RecordHeader, pid)); }
  uint32_t tid() const { return Load<uint32_t>(data_ + offsetof(RecordHeader, tid)); }
  bool is_call() const { return type() >= RecordType::kIoctl && type() <= RecordType::kMunmap; }
  std::string_view comm() const { return NameAt(offsetof(RecordHeader, comm)); }
  std::string_view driver() const { return NameAt(offsetof(RecordHeader, driver)); }
  Bytes bytes() const { return {data_, size_}; }

  // Fields that the stored body lacks keep their defaults.
  template <typename Body>
  [[gnu::always_inline]] Body body() const {
    if (body_size() < sizeof(Body)) [[unlikely]] {
      return PartialBody<Body>();
    }
    return Load<Body>(data_ + sizeof(RecordHeader));
  }
  // For TakeBuffer.
  Bytes buffers() const { return bytes().subspan(sizeof(RecordHeader) + body_size()); }
  std::optional<Buffer> FindBuffer(Role role, bool at_exit, uint32_t pointer_offset = 0) const;
  // The kText buffer, or nothing.
  std::string_view text() const;
  // What follows "KEY=" on a line of the text, or nothing.
  std::string_view TextValue(std::string_view key) const;

  // These three need no search, since every stage asks them of every ioctl.
  // The last buffer of kArgs or kParams in that direction. Its role is 0 if there is none.
  Buffer StructBuffer(Role role, bool at_exit) const {
    const uint32_t at = struct_offsets_[PlaceOf(role, at_exit)];
    if (at == 0) return {};
    const auto header = Load<BufferHeader>(data_ + at);
    return {header, {data_ + at + sizeof header, header.captured}};
  }
  bool has_wrapper() const { return has_wrapper_; }
  // Those of any buffer, and kTruncated if one is short without a reason.
  uint8_t buffer_flags() const { return buffer_flags_; }

  // Brings the header, the body and the start of both kArgs buffers into the cache.
  void PrefetchOutline() const {
    const size_t at = struct_offsets_[PlaceOf(Role::kArgs, true)];
    Prefetch<3 * kCacheLine>(data_);
    Prefetch<1>(data_, at);
    Prefetch<1>(data_, at + 3 * sizeof(BufferHeader));
  }
  // The same for what follows those: the end of a longer kArgs, and the start of both kParams.
  void PrefetchParams() const {
    Prefetch<1>(data_, 3 * kCacheLine);
    Prefetch<1>(data_, struct_offsets_[PlaceOf(Role::kParams, false)]);
    Prefetch<1>(data_, struct_offsets_[PlaceOf(Role::kParams, true)]);
  }

 private:
  friend class RecordBuilder;

  explicit Record(Bytes bytes) : data_(bytes.data()), size_(bytes.size()) {}
  static constexpr size_t PlaceOf(Role role, bool at_exit) {
    return 2 * (static_cast<size_t>(role) - static_cast<size_t>(Role::kArgs)) + (at_exit ? 1 : 0);
  }
  // Returns whether the record is well formed.
  bool Index();
  size_t body_size() const { return Load<uint16_t>(data_ + offsetof(RecordHeader, body_size)); }
  std::string_view NameAt(size_t offset) const {
    return UpToNul(AsText({data_ + offset, sizeof RecordHeader::comm}));
  }
  template <typename Body>
  [[gnu::noinline]] Body PartialBody() const {
    Body partial;
    std::memcpy(static_cast<void*>(&partial), data_ + sizeof(RecordHeader), body_size());
    return partial;
  }

  const uint8_t* data_;
  uint32_t size_;
  uint8_t buffer_flags_ = 0;
  bool has_wrapper_ = false;
  std::array<uint32_t, 4> struct_offsets_{};
};

// Copies as much of `text` as leaves room for a NUL.
void SetText(char (&target)[16], std::string_view text);

// Builds one record at a time in storage that it allocates once.
class RecordBuilder {
 public:
  RecordBuilder() : storage_(kMaxRecordSize) {}

  // Sets header.body_size itself.
  void Start(RecordHeader header, Bytes body);
  // Sets header.captured itself. Data that would not fit is cut and marked.
  void AddBuffer(BufferHeader header, Bytes data);
  void AddText(std::string_view text);
  // Buffers already in the record format. Left out whole if they would not fit.
  void AddEncodedBuffers(Bytes buffers);
  // Valid until the next Start.
  Record Finish() const {
    Record record(Bytes(storage_.data(), size_));
    record.Index();
    return record;
  }

 private:
  void AppendPadded(Bytes bytes);

  std::vector<uint8_t> storage_;
  size_t size_ = 0;
};

class RecordSink {
 public:
  virtual ~RecordSink() = default;
  // The record's bytes are valid only during the call.
  virtual void Write(const Record& record) = 0;
  // The source has paused: pass on what is buffered, without waiting for it to land.
  virtual void Flush() {}
  // A sink that can take no more says so here, and its source soon stops.
  virtual bool failed() const { return false; }
};

}  // namespace nvtap

#endif  // NVTAP_TRACE_RECORD_H_
