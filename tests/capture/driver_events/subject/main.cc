// uvm_subject VERSION STEP...: uses the stand-in's UVM as any driver version lays it out, which no
// one libcuda can. Its managed ranges are 1 MiB each, from 0x200000000 on and 16 MiB apart.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "ioctl-defs/catalog.h"
#include "tools/standin/model/gpu.h"

namespace nvtap {
namespace {

constexpr uint64_t kFirstRange = 0x200000000;
constexpr uint64_t kRangeSize = 1 << 20;
constexpr uint64_t kRangeStep = 16 << 20;
constexpr uint32_t kGpu = 1;

class Subject {
 public:
  explicit Subject(const Abi& abi) : abi_(abi) {}

  bool Do(std::string_view step) {
    if (step == "open") return (fd_ = open("/dev/nvidia-uvm", O_RDWR)) >= 0;
    if (step == "init") return Send("UVM_INITIALIZE") && Send("UVM_REGISTER_GPU");
    if (step == "migrate") return Send("UVM_MIGRATE");
    if (step == "map") {
      range_ = range_ == 0 ? kFirstRange : range_ + kRangeStep;
      return mmap(Range(), kRangeSize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd_,
                  static_cast<off_t>(range_)) == Range();
    }
    if (step == "unmap") return munmap(Range(), kRangeSize) == 0;
    if (step == "move") return close(std::exchange(fd_, dup(fd_))) == 0;
    if (step == "close") return close(fd_) == 0;
    if (step == "wake") return kill(getppid(), SIGCONT) == 0;
    if (step == "die") return raise(SIGKILL) == 0;
    if (TakeUntil(step, ':') != "wait") return false;
    std::fprintf(stderr, "waiting for %s\n", std::string(step).c_str());
    while (access(std::string(step).c_str(), F_OK) != 0) usleep(5000);
    return true;
  }

 private:
  void* Range() const { return reinterpret_cast<void*>(range_); }

  bool Send(std::string_view name) const {
    const Request& request = *abi_.FindRequest(name);
    const Layout& layout = *request.shapes.front().layout;
    std::vector<uint8_t> args(layout.size);
    layout.Bind("gpu_uuid").WriteBytes(args, standin::GpuUuid(kGpu));
    layout.Bind("destinationUuid").WriteBytes(args, standin::GpuUuid(kGpu));
    layout.Bind("base").Write(args, range_);
    layout.Bind("length").Write(args, kRangeSize);
    return ioctl(fd_, request.number, args.data()) == 0 && layout.Bind("rmStatus").Read(args) == 0;
  }

  const Abi& abi_;
  int fd_ = -1;
  uint64_t range_ = 0;
};

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) {
  const nvtap::Catalog catalog;
  const nvtap::Abi* abi = argc > 1 ? catalog.Load(argv[1]).value_or(nullptr) : nullptr;
  if (abi == nullptr) return 2;
  nvtap::Subject subject(*abi);
  for (int i = 2; i < argc; ++i) {
    if (subject.Do(argv[i])) continue;
    std::perror(argv[i]);
    return 1;
  }
  return 0;
}
