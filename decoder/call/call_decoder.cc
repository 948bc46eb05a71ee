#include "decoder/call/call_decoder.h"

#include <utility>

namespace nvtap {
namespace {

// RM forwards these commands to the firmware (deprecated/rmapi_gss_legacy_control.c).
constexpr uint32_t kLegacyControlBit = 0x8000;

Payload PayloadOf(const Buffer& in, const Buffer& out) {
  return {.present = in.data.data() != nullptr || out.data.data() != nullptr,
          .size = std::max(in.header.size, out.header.size),
          .in = in.data,
          .out = out.data};
}

Payload PayloadOf(const Record& record, Role role) {
  return PayloadOf(record.StructBuffer(role, false), record.StructBuffer(role, true));
}

uint32_t MarksOfBuffers(uint8_t flags) {
  if ((flags & (kUnreadable | kWithheld | kTruncated)) == 0) [[likely]] {
    return 0;
  }
  const auto mark = [flags](BufferFlag flag, uint32_t bit) {
    return (flags & flag) != 0 ? bit : 0;
  };
  return mark(kUnreadable, kUnreadablePayload) | mark(kWithheld, kWithheldPayload) |
         mark(kTruncated, kTruncatedPayload);
}

// Sets the size that the driver goes by, which need not be the size that the source recorded.
void Resize(Call& call, Payload& payload, uint32_t size) {
  if (payload.size == size) [[likely]] {
    return;
  }
  if (payload.present && payload.size < size) call.marks |= kTruncatedPayload;
  payload.size = size;
  payload.in = Slice(payload.in, 0, size);
  payload.out = Slice(payload.out, 0, size);
}

// For a field that the caller sets. A call that began before the capture has only its exit.
[[gnu::always_inline]] inline std::optional<uint64_t> ReadInput(const Slot& slot,
                                                                const Payload& payload) {
  return slot.Read(payload.in, payload.out);
}

// The driver opens a GPU in the background if asked to, and this call brings the open's result in
// `rc`. Its status is the adapter's, which is NV_OK if the open failed before the adapter began.
[[gnu::noinline]] void TakeResultOfOpen(Call& call) {
  const auto result =
      static_cast<int32_t>(Bind(call.args.layout, "rc").Read(call.args.out).value_or(0));
  if (result >= 0) return;
  call.body.call.ret = result;
  if (call.status == 0U) call.status.reset();
}

// A log that tells a call's control or class and its status has them stored in a struct, whose
// other bytes say nothing.
bool IsOutline(const Record& record) { return record.Has(kNoPayload) && !record.buffers().empty(); }

}  // namespace

CallDecoder::CallDecoder(const Catalog& catalog, std::function<void(const std::string&)> on_warning)
    : tables_(catalog, std::move(on_warning)) {}

const VersionTables& CallDecoder::TablesFor(const Record& record) {
  return IsOutline(record) && record.driver().empty() ? tables_.Newest() : tables_.For(record);
}

void CallDecoder::DecodeRequest(const VersionTables& version, Call& call) {
  const Device device = call.body.call.device;
  const uint32_t request = call.body.request;
  const uint32_t number = call.number = device.is_uvm() ? request : EscapeNumber(request);
  const auto find = [this, &version, node = device.node, number, request] {
    Signature found = SignatureOf(version, node, number, EscapeSize(request));
    found.kind = NewKind();
    return found;
  };
  const uint64_t key =
      uint64_t{version.marks} << 48 | static_cast<uint64_t>(device.node) << 32 | request;
  const Signature signature = call.abi != nullptr && !call.record->has_wrapper()
                                  ? signatures_.Find(call.abi, key, find)
                                  : SignatureOfRare(version, call);
  call.request = signature.request;
  call.shape = signature.shape;
  call.marks |= signature.marks;
  call.kind = signature.kind;
  if (call.shape != nullptr) call.args.layout = call.shape->layout;
  if (signature.size) Resize(call, call.args, *signature.size);
}

// A call that is wrapped, or has no tables.
[[gnu::noinline]] CallDecoder::Signature CallDecoder::SignatureOfRare(const VersionTables& version,
                                                                      Call& call) {
  uint32_t size = EscapeSize(call.body.request);
  const Payload wrapper =
      PayloadOf(call.record->FindBuffer(Role::kWrapper, false).value_or(Buffer()),
                call.record->FindBuffer(Role::kWrapper, true).value_or(Buffer()));
  const std::optional<uint64_t> command = ReadInput(version.xfer_command, wrapper);
  const std::optional<uint64_t> inner_size = ReadInput(version.xfer_size, wrapper);
  if (command && inner_size) {
    call.marks |= kWrapped;
    call.number = *command;  // The driver does not mask it.
    size = *inner_size;
  } else if (wrapper.present) {
    call.args = wrapper;
  }
  return SignatureOf(version, call.body.call.device.node, call.number, size);
}

// `size` is that of an escape. A UVM request has none, so nothing can contradict the table.
CallDecoder::Signature CallDecoder::SignatureOf(const VersionTables& version, Node node,
                                                uint32_t number, uint32_t size) {
  const bool is_uvm = Device{node}.is_uvm();
  Signature signature;
  if (!is_uvm) signature.size = size;
  if ((version.marks & kUnsupportedDriver) != 0) return signature;
  const Request* request = signature.request = version.abi != nullptr
                                                   ? version.abi->FindRequest(node, number)
                                                   : tables_.FindVersionlessRequest(node, number);
  if (request == nullptr) signature.marks = kUnknownRequest;
  if (request == nullptr || version.abi == nullptr || request->shapes.empty()) return signature;
  if (is_uvm) signature.size = size = request->shapes[0].layout->size;
  signature.shape = request->ShapeOfSize(size);
  if (signature.shape == nullptr && (version.marks & kInferredLayout) != 0) {
    signature.shape = InferShape(*version.abi, *request, node, size);
  }
  if (signature.shape == nullptr) signature.marks = kSizeMismatch;
  return signature;
}

const ArgsShape* CallDecoder::InferShape(const Abi& abi, const Request& request, Node node,
                                         uint32_t size) {
  for (const ArgsShape& expected : request.shapes) {
    const Abi* other = tables_.FindWithSize(abi, *expected.layout, size).abi;
    const Request* same = other == nullptr ? nullptr : other->FindRequest(node, request.number);
    if (const ArgsShape* shape = same != nullptr ? same->ShapeOfSize(size) : nullptr) return shape;
  }
  return nullptr;
}

[[gnu::noinline]] const Layout* CallDecoder::LayoutOfOtherSize(Call& call, const Layout& expected,
                                                               uint32_t size) {
  if ((call.marks & kInferredLayout) != 0) {
    if (const Layout* other = tables_.FindWithSize(*call.abi, expected, size).layout) return other;
  }
  call.marks |= kSizeMismatch;
  return nullptr;
}

[[gnu::noinline]] CallDecoder::Target CallDecoder::TargetOf(const VersionTables& version,
                                                            const Call& call) {
  Target target{.kind = call.kind != 0 ? NewKind() : uint16_t{0}};
  if (call.shape->params.kind == ParamsLink::Kind::kControl) {
    const Control* control = target.control = call.abi->FindControl(*call.id);
    if (control == nullptr || control->name.empty()) target.marks |= kUnknownName;
    if ((*call.id & kLegacyControlBit) != 0) target.marks |= kOpaque;
    if (control != nullptr) target.params = control->params;
  } else if (const Class* made = call.abi->FindClass(*call.id)) {
    // As unix/src/escape.c does before anything else.
    if (call.request == version.alloc &&
        std::ranges::count(version.other_root_classes, made) != 0) {
      made = version.client_class;
    }
    target.object_class = made;
    if (made != nullptr && call.shape->params.pointer.bound()) target.params = made->params;
  } else {
    target.marks |= kUnknownName;
  }
  if (target.params != nullptr) target.params_size = target.params->size;
  return target;
}

void CallDecoder::DecodeControl(const Target& target, Call& call, DecoderMemory& memory) {
  if ((call.marks & kOpaque) == 0 && memory.opaque_objects.Receives(call)) call.marks |= kOpaque;
  const std::optional<uint64_t> size = ReadInput(call.shape->params.size, call.args);
  if (!size) return;
  Resize(call, call.params, *size);
  if (target.params == nullptr || (call.marks & (kOpaque | kSerialized)) != 0) return;
  call.params.layout = target.params_size == call.params.size
                           ? target.params
                           : LayoutOfOtherSize(call, *target.params, call.params.size);
}

void CallDecoder::DecodeClass(const Target& target, Call& call) {
  if (target.params == nullptr || (call.marks & kSerialized) != 0) return;
  // The driver ignores the stated size and most callers leave it 0, but for a version with no
  // table it is the only evidence there is.
  uint32_t size = 0;
  if ((call.marks & kInferredLayout) != 0) {
    size = ReadInput(call.shape->params.size, call.args).value_or(0);
  }
  if (size == 0) size = target.params_size;
  call.params.layout =
      size == target.params_size ? target.params : LayoutOfOtherSize(call, *target.params, size);
  if (call.params.layout != nullptr) Resize(call, call.params, size);
}

void CallDecoder::DecodeArguments(const VersionTables& version, Call& call, DecoderMemory& memory) {
  if (call.has_result() && call.body.call.ret >= 0) {
    call.status = call.shape->status.Read(call.args.out);
    if (call.request == version.wait_for_open) TakeResultOfOpen(call);
  }
  const ParamsLink& link = call.shape->params;
  if (link.kind == ParamsLink::Kind::kNone) return;
  call.id = ReadInput(link.id, call.args);
  if (!call.id) return;
  if ((ReadInput(link.flags, call.args).value_or(0) & link.serialized_flag) != 0) {
    call.marks |= kSerialized;
  }
  const auto find = [this, &version, &call] { return TargetOf(version, call); };
  const Target target =
      call.kind != 0 ? targets_.Find(call.abi, uint64_t{call.kind} << 32 | *call.id, find) : find();
  call.control = target.control;
  call.object_class = target.object_class;
  call.marks |= target.marks;
  call.kind = target.kind;
  link.kind == ParamsLink::Kind::kControl ? DecodeControl(target, call, memory)
                                          : DecodeClass(target, call);
}

const Abi* CallDecoder::AbiWithoutPayloads(const Record& record) {
  if (!IsOutline(record) && !std::exchange(warned_of_no_payloads_, true)) {
    tables_.Warn(
        "payloads are absent from this log, so controls, classes and the driver's statuses are "
        "unknown; nvtap record captures them");
  }
  return TablesFor(record).abi;
}

Call CallDecoder::Decode(const Record& record) {
  AbiOf(record);
  return Decode(record, own_memory_);
}

[[gnu::flatten]] Call CallDecoder::Decode(const Record& record, DecoderMemory& memory) {
  const VersionTables& version = TablesFor(record);
  Call call{.record = &record,
            .body = record.body<IoctlBody>(),
            .marks = version.marks | MarksOfBuffers(record.buffer_flags()),
            .abi = version.abi,
            .args = PayloadOf(record, Role::kArgs),
            .params = PayloadOf(record, Role::kParams)};
  call.site = memory.sites.Find(record.trace_id(), call.body.site);
  DecodeRequest(version, call);
  if (call.shape != nullptr) DecodeArguments(version, call, memory);
  if (IsOutline(record)) [[unlikely]] {
    call.args = {.layout = call.args.layout, .size = call.args.size};
    call.params = {};
    call.marks &= call.shape != nullptr ? ~kSizeMismatch : ~0U;
  } else if (call.shape != nullptr) {
    memory.opaque_objects.Note(call);
  }
  return call;
}

}  // namespace nvtap
