#include "capture/call_sites/site_report.h"

#include "bpf/loader/uprobes.h"
#include "decoder/host_code/site_code.h"

namespace nvtap {
namespace {

#ifdef __aarch64__
constexpr HostArch kThisArch = HostArch::kArm64;
#else
constexpr HostArch kThisArch = HostArch::kX86;
#endif

CodeWindow WindowOf(const CodePlace& place) {
  CodeWindow window{kThisArch, place.address};
  if (place.code_start > kCodeBefore || place.code_end < kCodeBefore) return window;
  const Bytes code = Slice(place.code, 0, place.code_end);
  window.before = code.subspan(place.code_start, kCodeBefore - place.code_start);
  window.after = code.subspan(kCodeBefore);
  return window;
}

std::string_view MemoryOf(const CodePlace& place) {
  if (place.memory == kMemoryUnmapped || place.memory == kMemoryKernel) return "";
  if (place.memory == kMemoryAnonymous) return "anonymous";
  if (place.has_no_folder == 0) return place.file.state.unlinked != 0 ? "deleted" : "file";
  // The others are the kernel's own files behind shared and huge pages.
  return NameOfPlace(place).starts_with("memfd:") ? "memfd" : "anonymous";
}

bool IsNvidia(Maker maker) { return maker == Maker::kNvidia || maker == Maker::kNvidiaOther; }

bool ConfirmsSlot(const SyscallCode& code, int32_t slot) {
  if (slot == kSlotInLinkRegister) return code.follows_syscall;
  const ReturnSlot read = slot == kSlotAboveFrame
                              ? ReturnSlot{ReturnSlot::Base::kFramePointer, 8}
                              : ReturnSlot{ReturnSlot::Base::kStackPointer, slot};
  return slot != kSlotNone && code.follows_syscall && code.return_slot == read;
}

bool IsWrapper(const SiteEvent& event, const SiteCode& code) {
  const CodePlace& place = event.syscall;
  if (place.memory != kMemoryFile || place.has_no_folder != 0) return false;
  const std::string name = NameOfPlace(place);
  if (name.starts_with("libc.") || name.starts_with("libc-") || name.starts_with("ld-musl-")) {
    return true;
  }
  // A static glibc, or Go's runtime. Any other file that looks like one is not trusted to name its
  // caller.
  const FileIdentity& own = place.file.state.identity;
  const FileIdentity& callers = event.caller.file.state.identity;
  return code.tests_for_error && code.confirms_slot && event.caller.memory == kMemoryFile &&
         own.inode == callers.inode && own.device == callers.device;
}

}  // namespace

SiteCode ReadSiteCode(const SiteEvent& event) {
  SyscallCode syscall = InspectSyscall(WindowOf(event.syscall));
  SiteCode code{.confirms_slot = ConfirmsSlot(syscall, event.slot),
                .tests_for_error = syscall.tests_for_error,
                .before_syscall = std::move(syscall.instructions)};
  if (!code.confirms_slot) return code;
  CallerCode caller = InspectCaller(WindowOf(event.caller));
  code.has_caller = caller.follows_call.has_value();
  code.follows_call = caller.follows_call == true;
  code.before_return = std::move(caller.instructions);
  return code;
}

SiteReport::SiteReport(const SiteEvent& event, const absl::StatusOr<SiteCode>& read)
    : number_(event.site), place_(event.syscall) {
  if (event.overflow != 0) {
    place_ = {};
    doubt_ = "the process has too many call sites; this one stands for the rest";
    return;
  }
  SiteCode code = read.value_or(SiteCode{.confirms_slot = event.slot != kSlotNone});
  doubt_ = Message(read.status());
  instructions_ = std::move(code.before_syscall);
  via_ = IsWrapper(event, code) ? "libc" : "syscall";
  if (via_ == "libc") {
    if (!code.confirms_slot) {
      doubt_ = "the return address of this libc's wrapper was not found";
      return;
    }
    place_ = event.caller;
    if (code.has_caller) follows_call_ = code.follows_call;
    instructions_ = std::move(code.before_return);
  }
  memory_ = MemoryOf(place_);
  if (memory_.empty()) {
    doubt_ = place_.memory == kMemoryKernel ? "the call came through the vDSO, as 32-bit ones do"
                                            : "nothing is mapped at the address";
  }
}

std::string_view SiteReport::ClientOf(Maker maker) const {
  if (memory_.empty()) return "";
  // No compiler makes a return address that follows no call. A deleted file is what an upgrade
  // leaves in a running process.
  if (follows_call_ == false || (memory_ != "file" && memory_ != "deleted")) return "direct";
  return IsNvidia(maker) ? "nvidia" : maker == Maker::kGvisor ? "proxied" : "direct";
}

FactBuilder SiteReport::ToFact(const absl::StatusOr<SiteFile>* file, bool is_final) const {
  const bool has_file = wants_file();
  const bool was_read = file != nullptr && file->ok();
  const std::string name = has_file ? NameOfPlace(place_) : "";
  const SiteFile found = was_read ? **file : SiteFile{MakerByName(name)};
  const std::string_view client = ClientOf(found.maker);
  const bool hides_code = client == "nvidia" ? found.maker != Maker::kNvidia : !client.empty();
  const auto known_if = [](bool known, auto value) {
    return known ? std::optional(value) : std::nullopt;
  };
  FactBuilder fact(RecordType::kFact, "call_site");
  fact.Number("site", number_)
      .Bool("final", is_final)
      .Text("client", client)
      .Text("class", memory_ == "file" && IsNvidia(found.maker) ? "nvidia" : memory_)
      .Text("library", name)
      .Text("path", has_file ? PathOf(place_.file) : "")
      .Text("symbol", found.symbol)
      .Wide("symbol_offset", known_if(!found.symbol.empty(), found.symbol_offset))
      .Wide("address", known_if(place_.address != 0, place_.address))
      .Wide("offset", known_if(has_file, place_.offset))
      .Text("via", via_)
      .Bool("follows_call", follows_call_)
      .Texts("instructions", instructions_)
      .Text("checked", has_file ? (was_read ? "contents" : "name") : "")
      .Bool("root_owned", known_if(has_file, place_.root_owned != 0))
      .Text("modules", hides_code ? "unobservable" : "")
      .Text("reason", file != nullptr && !was_read ? Message(file->status()) : doubt_);
  return fact;
}

}  // namespace nvtap
