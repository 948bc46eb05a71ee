// Passes things to libcuda or to another process by handle, descriptor or path.
//
//   cuda-client ipc      lends 70 MiB to a child with cuIpcGetMemHandle
//   cuda-client export   gives it 38 MiB with cuMemExportToShareableHandle
//   cuda-client link PTX links a file with cuLinkAddFile, and prints and loads the result
//   cuda-client lend FIFO, cuda-client borrow FIFO   the two halves of `ipc`, as separate commands
//
// With the first two, the child prints both pids and the pointer that it got.

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "tools/workload/cuda.h"

namespace nvtap {
namespace {

using cuda::Function;
using cuda::Handle;
using cuda::Pointer;

struct IpcHandle {
  char bytes[64];
};
// CUmemAllocationProp and CUmemAccessDesc, for the first GPU.
constexpr int kDescriptor = 1;
constexpr int kExportable[8] = {1, kDescriptor, 1, 0};
constexpr int kReadWrite[3] = {1, 0, 3};
constexpr size_t kLentSize = 70 << 20;
constexpr size_t kExportedSize = 38 << 20;

absl::Status Start() {
  Handle context = nullptr;
  RETURN_IF_ERROR(cuda::LoadLibrary());
  RETURN_IF_ERROR(cuda::kInit(0));
  return cuda::kCtxCreate(&context, 0, 0);
}

template <typename T>
absl::Status Send(int pipe, const T& value) {
  return write(pipe, &value, sizeof value) == sizeof value ? absl::OkStatus() : Error("no reader");
}

template <typename T>
absl::Status Receive(int pipe, T& value) {
  return read(pipe, &value, sizeof value) == sizeof value ? absl::OkStatus() : Error("no writer");
}

void Report(Pointer pointer) {
  std::printf("{\"owner\":%d,\"pid\":%d,\"pointer\":\"%#lx\"}\n", getppid(), getpid(), pointer);
}

absl::Status Lend(int to_child) {
  Pointer pointer = 0;
  IpcHandle handle{};
  RETURN_IF_ERROR(cuda::kMemAlloc(&pointer, kLentSize));
  RETURN_IF_ERROR((Function<IpcHandle*, Pointer>{"cuIpcGetMemHandle"}(&handle, pointer)));
  return Send(to_child, handle);
}

absl::Status Borrow(int from_parent) {
  Pointer pointer = 0;
  IpcHandle handle{};
  RETURN_IF_ERROR(Receive(from_parent, handle));
  RETURN_IF_ERROR(
      (Function<Pointer*, IpcHandle, unsigned>{"cuIpcOpenMemHandle_v2"}(&pointer, handle, 1)));
  Report(pointer);
  return Function<Pointer>{"cuIpcCloseMemHandle"}(pointer);
}

// Afterwards only the descriptor holds the memory.
absl::Status Export(int to_child) {
  uint64_t memory = 0;
  int fd = -1;
  RETURN_IF_ERROR((Function<uint64_t*, size_t, const int*, uint64_t>{"cuMemCreate"}(
      &memory, kExportedSize, kExportable, 0)));
  RETURN_IF_ERROR((Function<int*, uint64_t, int, uint64_t>{"cuMemExportToShareableHandle"}(
      &fd, memory, kDescriptor, 0)));
  RETURN_IF_ERROR(Function<uint64_t>{"cuMemRelease"}(memory));
  return Send(to_child, fd);
}

absl::Status Import(int from_parent) {
  int parents_fd = -1;
  RETURN_IF_ERROR(Receive(from_parent, parents_fd));
  const long fd = syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, getppid(), 0), parents_fd, 0);
  uint64_t memory = 0;
  Pointer pointer = 0;
  RETURN_IF_ERROR(
      (Function<uint64_t*, long, int>{"cuMemImportFromShareableHandle"}(&memory, fd, kDescriptor)));
  RETURN_IF_ERROR((Function<Pointer*, size_t, size_t, Pointer, uint64_t>{"cuMemAddressReserve"}(
      &pointer, kExportedSize, 0, 0, 0)));
  RETURN_IF_ERROR((Function<Pointer, size_t, size_t, uint64_t, uint64_t>{"cuMemMap"}(
      pointer, kExportedSize, 0, memory, 0)));
  RETURN_IF_ERROR((Function<Pointer, size_t, const int*, size_t>{"cuMemSetAccess"}(
      pointer, kExportedSize, kReadWrite, 1)));
  Report(pointer);
  return absl::OkStatus();
}

absl::Status Share(absl::Status (*give)(int), absl::Status (*take)(int)) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return SystemError("no pipe");
  const pid_t child = fork();
  close(ends[child == 0 ? 1 : 0]);
  RETURN_IF_ERROR(Start());
  if (child == 0) return take(ends[0]);
  RETURN_IF_ERROR(give(ends[1]));
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0 ? absl::OkStatus() : Error("the child failed");
}

absl::Status ShareThrough(const char* fifo, bool lends) {
  alarm(120);          // The other side may never come.
  mkfifo(fifo, 0600);  // The other side may have made it.
  pollfd end{open(fifo, (lends ? O_WRONLY : O_RDONLY) | O_CLOEXEC)};
  if (end.fd < 0) return SystemError("cannot open ", fifo);
  RETURN_IF_ERROR(Start());
  if (!lends) return Borrow(end.fd);
  RETURN_IF_ERROR(Lend(end.fd));
  return poll(&end, 1, -1) == 1 ? absl::OkStatus() : SystemError("cannot wait for the borrower");
}

absl::Status LinkFile(const char* path) {
  constexpr int kInputPtx = 1;
  Handle linker = nullptr;
  Handle module = nullptr;
  void* cubin = nullptr;
  size_t size = 0;
  RETURN_IF_ERROR(Start());
  RETURN_IF_ERROR(cuda::kLinkCreate(0, nullptr, nullptr, &linker));
  RETURN_IF_ERROR((Function<Handle, int, const char*, unsigned, int*, void**>{"cuLinkAddFile_v2"}(
      linker, kInputPtx, path, 0, nullptr, nullptr)));
  RETURN_IF_ERROR(cuda::kLinkComplete(linker, &cubin, &size));
  std::fwrite(cubin, 1, size, stdout);
  return cuda::kModuleLoadData(&module, cubin);
}

absl::Status Run(std::string_view mode, const char* path) {
  if (mode == "ipc") return Share(Lend, Borrow);
  if (mode == "export") return Share(Export, Import);
  if (mode == "link") return LinkFile(path);
  if (mode == "lend" || mode == "borrow") return ShareThrough(path, mode == "lend");
  return Error("unknown mode");
}

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) {
  using namespace nvtap;
  const absl::Status status = Run(argc > 1 ? argv[1] : "", argc > 2 ? argv[2] : "");
  if (!status.ok()) std::fprintf(stderr, "cuda-client: %s\n", Message(status).c_str());
  return status.ok() ? 0 : 1;
}
