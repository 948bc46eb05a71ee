// Makes a fixed series of syscalls for strace to log, on plain files named like NVIDIA's devices in
// the folder DIR/dev. They refuse every ioctl with ENOTTY. strace_log_test.cc has the series too.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <thread>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::string folder = std::string(argv[1]) + "/dev/";
  const auto open_device = [&](const char* name) {
    return open((folder + name).c_str(), O_RDWR | O_CLOEXEC);
  };
  constexpr unsigned long kArgument = 0xabc000;
  constexpr size_t kPage = 0x10000;

  const int control = open_device("nvidiactl");
  const int uvm = open_device("nvidia-uvm");
  const int gpu = open_device("nvidia0");
  open_device("nvidia3");  // Missing.
  const int other = open_device("fb0");

  fputs("ioctl(NV_ESC_RM_ALLOC) failed\nopen(a, b) failed\nno line end", stderr);
  ioctl(control, 0xc020462a, kArgument);
  ioctl(other, TCGETS, kArgument);
  ioctl(other, 0xc0406400, kArgument);
  ioctl(uvm, 0x30000001, kArgument);

  // Overlapping calls, so that strace writes unfinished and resumed lines.
  const auto storm = [&](unsigned long request) {
    for (int i = 0; i < 50; ++i) ioctl(control, request, kArgument);
  };
  std::thread thread(storm, 0xc0104629);
  storm(0xc030462b);
  thread.join();

  if (const pid_t child = fork(); child == 0) {
    ioctl(uvm, 33, kArgument);
    close(uvm);
    _exit(3);
  } else {
    waitpid(child, nullptr, 0);
  }

  const int copy = fcntl(gpu, F_DUPFD_CLOEXEC, 40);
  close(gpu);
  ioctl(copy, 0xc00446c9, kArgument);
  auto* mapped = static_cast<char*>(mmap(nullptr, 2 * kPage, PROT_READ, MAP_SHARED, copy, 0));
  close(copy);
  munmap(mapped + kPage, kPage);
  munmap(mapped, kPage);
  close(uvm);
  _exit(0);  // Without the leak check of a sanitizer, which cannot run under strace.
}
