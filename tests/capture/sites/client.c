// Makes ioctls on /dev/zero from the kind of place that its first argument names. The request
// number tells the calls apart.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef SENTRY
__attribute__((section(".gopclntab"), used)) static const char kGoFunctions[] =
    "runtime.main\0gvisor.dev/gvisor/pkg/sentry/syscalls/linux.Ioctl";
#endif

enum { kSize = 1 << 16, kAll = PROT_READ | PROT_WRITE | PROT_EXEC };
typedef int Stub(int fd, long request, long argument, void* wrapper);

static const char kRaw[8] = "\xb8\x10\0\0\0\x0f\x05\xc3";  // mov eax, 16; syscall; ret
static const char kCalling[] = "\x50\xff\xd1\x59\xc3";     // push rax; call rcx; pop rcx; ret

static int fd;

static void First(void) { ioctl(fd, 1); }
static void Second(void) { ioctl(fd, 2); }
static void ThroughSyscall(void) { syscall(SYS_ioctl, fd, 3, 0); }

static void Raw(void) {
  long result = SYS_ioctl;
  __asm__ volatile("syscall" : "+a"(result) : "D"(fd), "S"(4), "d"(0) : "rcx", "r11", "memory");
}

// Enters the wrapper by a jump, with a return address of its own making.
int Jumping(int fd, long request, long argument, void* wrapper);
__asm__(
    ".pushsection .text\n"
    "Jumping: push %rax; lea 1f(%rip), %rax; push %rax; jmp *%rcx; .fill 16, 1, 0x90\n"
    "1: pop %rcx; ret\n"
    ".popsection");

static char* Map(int flags, int file) {
  if (file >= 0 && ftruncate(file, kSize) != 0) _exit(1);
  char* memory = mmap(NULL, kSize, kAll, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  if (memory == MAP_FAILED) _exit(1);
  return memory;
}

static void Run(char* at, const char* code, size_t size) {
  ((Stub*)memcpy(at, code, size))(fd, 1, 0, ioctl);
}

static void Functions(void) {
  for (int round = 0; round < 3; ++round) {
    First();
    Second();
    ThroughSyscall();
    Raw();
  }
}

static int Library(const char* path, int replaced) {
#ifdef STATIC
  int (*init)(int) = NULL;
#else
  void* library = dlopen(path, RTLD_NOW);
  int (*init)(int) = library ? dlsym(library, "cuInit") : NULL;
#endif
  if (!init || (replaced && (unlink(path) != 0 || mkfifo(path, 0600) != 0))) return 1;
  init(fd);
  return replaced ? pause() : 0;
}

int main(int count, char** words) {
  const char* mode = count > 1 ? words[1] : "";
  fd = open("/dev/zero", O_RDONLY);
  if (strcmp(mode, "functions") == 0) Functions();
  if (strcmp(mode, "raw") == 0) Raw();
  if (strcmp(mode, "anonymous") == 0) Run(Map(MAP_PRIVATE, -1), kRaw, sizeof kRaw);
  if (strcmp(mode, "shared") == 0) Run(Map(MAP_SHARED, -1), kRaw, sizeof kRaw);
  if (strcmp(mode, "calling") == 0) Run(Map(MAP_PRIVATE, -1), kCalling, sizeof kCalling);
  if (strcmp(mode, "jumping") == 0) Jumping(fd, 1, 0, ioctl);
  if (strcmp(mode, "memfd") == 0) {
    Run(Map(MAP_SHARED, memfd_create("libcuda.so.1", 0)), kRaw, sizeof kRaw);
  }
  if (strcmp(mode, "deleted") == 0) {
    char* memory = Map(MAP_SHARED, open(words[2], O_RDWR | O_CREAT, 0600));
    unlink(words[2]);
    Run(memory, kRaw, sizeof kRaw);
  }
  if (strcmp(mode, "many") == 0) {
    char* memory = Map(MAP_PRIVATE, -1);
    for (int i = 0; i < 1500; ++i) Run(memory + i * sizeof kRaw, kRaw, sizeof kRaw);
  }
  if (strcmp(mode, "family") == 0) {
    First();
    if (fork() != 0) return wait(NULL) < 0;
    First();
    return execl(words[0], words[0], "functions", NULL);
  }
  if (strcmp(mode, "library") == 0) return Library(words[2], 0);
  if (strcmp(mode, "replaced") == 0) return Library(words[2], 1);
  return 0;
}
