#include "capture/modules/probes/breakpoints.h"

#include <fcntl.h>

#include "host/proc/processes.h"

namespace nvtap {
namespace {

#ifdef __aarch64__
using Opcode = uint32_t;
constexpr Opcode kBreakpoint = 0xd42000a0;  // brk #5
#else
using Opcode = uint8_t;
constexpr Opcode kBreakpoint = 0xcc;  // int3
#endif

// The process may have mapped the driver's memory there by now, and /proc/PID/mem would then reach
// code that crashes the host on some drivers.
std::optional<Opcode> OpcodeIn(uint32_t pid, std::optional<uint64_t> address) {
  const std::string bytes = address ? ReadProcessMemory(pid, *address, sizeof(Opcode)) : "";
  if (bytes.size() != sizeof(Opcode)) return std::nullopt;
  return Load<Opcode>(AsBytes(bytes).data());
}

std::optional<Opcode> OpcodeAt(int fd, uint64_t offset) {
  Opcode opcode = 0;
  if (pread(fd, &opcode, sizeof opcode, offset) != sizeof opcode) return std::nullopt;
  return opcode;
}

std::optional<uint64_t> AddressOf(const ProbeSite& site, const MappedCode& code) {
  if (site.offset - code.offset >= code.end - code.start) return std::nullopt;
  return code.start + (site.offset - code.offset);
}

}  // namespace

absl::Status LiftBreakpoints(uint32_t pid, const MappedCode& code, int file,
                             std::span<const ProbeSite> sites) {
  // Nothing else writes to code. The caller has made sure that CRIU holds the process still.
  const UniqueFd memory(open(Cat("/proc/", pid, "/mem").c_str(), O_WRONLY | O_CLOEXEC));
  if (!memory.valid()) {
    return SystemError("cannot open its memory, which takes CAP_SYS_PTRACE and CAP_DAC_OVERRIDE");
  }
  for (const ProbeSite& site : sites) {
    const std::optional<uint64_t> address = AddressOf(site, code);
    if (OpcodeIn(pid, address) != kBreakpoint) continue;
    const std::optional<Opcode> own = OpcodeAt(file, site.offset);
    if (!own || pwrite(memory.get(), &*own, sizeof *own, *address) != sizeof *own) {
      return SystemError("cannot put back its instructions");
    }
  }
  return absl::OkStatus();
}

std::vector<ProbeSite> MissingBreakpoints(uint32_t pid, const MappedCode& code, int file,
                                          std::span<const ProbeSite> sites) {
  std::vector<ProbeSite> missing;
  for (const ProbeSite& site : sites) {
    const std::optional<Opcode> found = OpcodeIn(pid, AddressOf(site, code));
    if (!found || found == kBreakpoint) continue;
    if (found == OpcodeAt(file, site.offset)) missing.push_back({site.offset});
  }
  return missing;
}

}  // namespace nvtap
