#include "host/sandbox/sandbox.h"

#include <fcntl.h>
#include <poll.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <optional>

#include "base/huge_pages.h"
#include "base/thread.h"
#include "host/proc/privileges.h"

namespace nvtap {
namespace {

struct Request {
  Sandbox::Job job = nullptr;
  uint64_t size = 0;
};

struct Reply {
  enum Kind : uint64_t { kAnswer, kProgress, kNotConfined, kOutOfMemory };
  Kind kind = kAnswer;
  uint64_t value = 0;  // The answer's size, the progress, or errno.
};

// A message whose first byte carries a descriptor.
class Envelope {
 public:
  Envelope(void* data, size_t size) : data_{data, size} {}
  Envelope(const Envelope&) = delete;

  bool Send(int socket, int fd) {
    if (fd < 0) {
      message_.msg_controllen = 0;
    } else {
      cmsghdr* header = CMSG_FIRSTHDR(&message_);
      header->cmsg_len = CMSG_LEN(sizeof fd);
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    }
    return IsWhole(TEMP_FAILURE_RETRY(sendmsg(socket, &message_, MSG_NOSIGNAL)));
  }

  bool Receive(int socket, UniqueFd& fd) {
    if (!IsWhole(TEMP_FAILURE_RETRY(recvmsg(socket, &message_, MSG_WAITALL)))) return false;
    const cmsghdr* header = CMSG_FIRSTHDR(&message_);
    fd.Reset(header != nullptr ? Load<int>(CMSG_DATA(header)) : -1);
    return true;
  }

 private:
  bool IsWhole(ssize_t size) const { return size == static_cast<ssize_t>(data_.iov_len); }

  iovec data_;
  alignas(cmsghdr) char control_[CMSG_SPACE(sizeof(int))] = {};
  msghdr message_{.msg_iov = &data_,
                  .msg_iovlen = 1,
                  .msg_control = control_,
                  .msg_controllen = sizeof control_};
};

bool SendAll(int socket, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t size = TEMP_FAILURE_RETRY(send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (size <= 0) return false;
    bytes = bytes.subspan(size);
  }
  return true;
}

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

Deadline DeadlineIn(uint32_t seconds) {
  return seconds != 0 ? Deadline(Clock::now() + std::chrono::seconds(seconds)) : std::nullopt;
}

// What is there already is taken even after the deadline, since nvtap may have been the late one.
// To wait in recv would double the wake-ups, as it also wakes when the other side reads.
bool IsReadableBy(int socket, Deadline deadline) {
  const auto left = [&] {
    return std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now()).count();
  };
  pollfd readable{.fd = socket, .events = POLLIN};
  return TEMP_FAILURE_RETRY(poll(&readable, 1, deadline ? std::max<int>(0, left()) : -1)) > 0;
}

bool ReceiveAll(int socket, void* data, size_t size, Deadline deadline = std::nullopt) {
  for (size_t done = 0; done < size;) {
    if (!IsReadableBy(socket, deadline)) return false;
    const ssize_t got = TEMP_FAILURE_RETRY(
        recv(socket, static_cast<char*>(data) + done, size - done, deadline ? 0 : MSG_WAITALL));
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

// Whatever is not listed fails with EPERM, which libc takes better than it would being killed.
scmp_filter_ctx MakeFilter() {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
  bool whole = filter != nullptr && seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1) == 0;
  for (const int call :
       {SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
        SCMP_SYS(pread64), SCMP_SYS(lseek), SCMP_SYS(fstat), SCMP_SYS(close), SCMP_SYS(recvmsg),
        SCMP_SYS(recvfrom), SCMP_SYS(sendto), SCMP_SYS(poll), SCMP_SYS(ppoll),
        SCMP_SYS(restart_syscall), SCMP_SYS(exit_group)}) {
    whole = whole && seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0) == 0;
  }
#ifdef __SANITIZE_ADDRESS__
  // ASan asks for the signal stack at each throw, and UBSan tests addresses by writing to a pipe.
  for (const int call : {SCMP_SYS(sigaltstack), SCMP_SYS(pipe), SCMP_SYS(pipe2), SCMP_SYS(write)}) {
    whole = whole && seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0) == 0;
  }
#endif
  const std::pair<int, scmp_arg_cmp> conditions[] = {
      {SCMP_SYS(mmap), {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}},
      {SCMP_SYS(mprotect), {2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0}},
      {SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_GETFD}},              // libelf checks descriptors so.
      {SCMP_SYS(newfstatat), {3, SCMP_CMP_EQ, AT_EMPTY_PATH}}};  // glibc's fstat.
  for (const auto& [call, condition] : conditions) {
    whole = whole && seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, call, 1, &condition) == 0;
  }
  // Of the sandbox alone.
  const scmp_arg_cmp own[] = {{0, SCMP_CMP_EQ, PRIO_PROCESS}, {1, SCMP_CMP_EQ, 0}};
  whole =
      whole && seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(setpriority), 2, own) == 0;
  return whole ? filter : nullptr;
}

bool LowerLimit(int resource, rlim_t most) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0) return false;
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_cur, most);
  return setrlimit(resource, &limit) == 0;
}

// What the sandboxes have in common. The memory limit counts from what is mapped already, which a
// sanitizer makes terabytes.
bool ConfineNursery() {
  const std::string sizes = ReadFile("/proc/self/statm").value_or("");
  const uint64_t mapped = ParseNumber(sizes.substr(0, sizes.find(' '))).value_or(0) * getpagesize();
  return LowerLimit(RLIMIT_AS, mapped + Sandbox::kMemoryBytes) && LowerLimit(RLIMIT_CORE, 0) &&
         KeepOnly(Capabilities()).ok() && prctl(PR_SET_DUMPABLE, 0) == 0;
}

void Serve(int socket) {
  const auto reply = [socket](Reply head, std::string_view rest = "") {
    if (!SendAll(socket, BytesOf(head)) || !SendAll(socket, AsBytes(rest))) _exit(0);
  };
  const auto advance = [&](uint64_t done) { reply({Reply::kProgress, done}); };
  const auto answer_early = [&] { reply({}); };
  Request request;
  for (UniqueFd file; Envelope(&request, sizeof request).Receive(socket, file);) {
    try {
      std::string bytes;
      ReserveToFill(bytes, request.size);
      bytes.resize(request.size);
      if (!ReceiveAll(socket, bytes.data(), bytes.size())) return;
      const std::string answer = request.job({bytes, file.get(), advance, answer_early});
      file.Reset();
      reply({Reply::kAnswer, answer.size()}, answer);
    } catch (const std::bad_alloc&) {
      return reply({Reply::kOutOfMemory});
    }
  }
}

// Waiting for them, unlike ignoring SIGCHLD, adds their CPU time to nvtap's. Returns whether any
// sandbox still runs.
bool Reap() {
  const int error = errno;
  pid_t ended = 0;
  do {
    ended = waitpid(-1, nullptr, WNOHANG);
  } while (ended > 0);
  errno = error;
  return ended == 0;
}

// It is noexcept, so nothing unwinds into the code of the process that it was forked from.
[[noreturn]] void RunNursery(int orders, void (*warm_up)()) noexcept {
  // Ctrl-C and a service manager's SIGTERM reach it too, while nvtap still has images to finish.
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGCHLD);
  sigprocmask(SIG_SETMASK, &all, nullptr);
  signal(SIGCHLD, [](int) { Reap(); });
  prctl(PR_SET_NAME, "nvtap-sandbox");
  orders = dup2(orders, 0);
  closefrom(1);
  warm_up();
  scmp_filter_ctx filter = MakeFilter();
  const int error = filter == nullptr ? ENOSYS : ConfineNursery() ? 0 : errno;

  Sandbox::Options options;
  for (UniqueFd socket; Envelope(&options, sizeof options).Receive(orders, socket);
       socket.Reset()) {
    if (fork() != 0) continue;
    close(orders);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (options.has_short_turns) AskForShortTurns();
    int refusal = error;
    const uint32_t cpu_seconds = options.cpu_seconds;
    if (refusal == 0 && cpu_seconds != 0 && !LowerLimit(RLIMIT_CPU, cpu_seconds)) refusal = errno;
    if (refusal == 0) refusal = -seccomp_load(filter);
    if (refusal == 0) {
      Serve(socket.get());
    } else {
      SendAll(socket.get(), BytesOf(Reply{Reply::kNotConfined, static_cast<uint64_t>(refusal)}));
    }
    _exit(0);
  }
  // One that a file system holds is left behind.
  constexpr int kTimeoutMs = 200;
  for (int waited = 0; waited < kTimeoutMs && Reap(); ++waited) usleep(1000);
  _exit(0);
}

// There is one for the process, since it can be forked only before the first thread.
struct Nursery {
  // The socket stays open, for threads that were left behind.
  ~Nursery() {
    if (owner != getpid()) return;
    shutdown(socket, SHUT_RDWR);
    waitpid(pid, nullptr, 0);
  }

  pid_t owner = 0;
  pid_t pid = 0;
  int socket = -1;
} nursery;

absl::StatusOr<UniqueFd> OrderSandbox(Sandbox::Options options) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError("cannot start a sandbox");
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  if (!Envelope(&options, sizeof options).Send(nursery.socket, theirs.get())) {
    return SystemError("cannot start a sandbox");
  }
  return ours;
}

absl::Status FailureAfter(const Reply& last) {
  if (last.kind == Reply::kNotConfined) {
    return Error("cannot confine the parser: ", std::strerror(static_cast<int>(last.value)));
  }
  if (last.kind == Reply::kOutOfMemory) return Error("the parser ran out of memory");
  return Error("the parser crashed, ran out of time or could not be started");
}

absl::StatusOr<std::string> AwaitAnswer(int socket, const Sandbox::Progress& advance,
                                        Deadline deadline) {
  Reply reply;
  while (ReceiveAll(socket, &reply, sizeof reply, deadline) && reply.kind <= Reply::kProgress) {
    if (reply.kind == Reply::kProgress) {
      if (deadline && Clock::now() > *deadline) break;
      if (advance) advance(reply.value);
      continue;
    }
    if (reply.value > Sandbox::kMaxAnswerBytes) return Error("the parser's answer is too large");
    std::string answer(reply.value, '\0');
    if (!ReceiveAll(socket, answer.data(), answer.size(), deadline)) break;
    return answer;
  }
  return FailureAfter(reply);
}

}  // namespace

absl::Status StartSandboxes(void (*warm_up)()) {
  if (nursery.owner != 0) return absl::OkStatus();
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError("cannot start a sandbox");
  }
  UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  nursery.pid = fork();
  if (nursery.pid < 0) return SystemError("cannot start a sandbox");
  if (nursery.pid == 0) RunNursery(theirs.get(), warm_up);
  nursery.owner = getpid();
  nursery.socket = ours.Release();
  return absl::OkStatus();
}

absl::Status CheckSandboxes() {
  const auto try_to_open = [](const Sandbox::Input& /*input*/) -> std::string {
    return UniqueFd(open("/", O_RDONLY | O_CLOEXEC)).valid() ? "a sandbox can open files" : "";
  };
  ASSIGN_OR_RETURN(const std::string leak, Sandbox(Sandbox::Options()).Run(try_to_open, ""));
  return leak.empty() ? absl::OkStatus() : Error(leak);
}

absl::StatusOr<std::string> Sandbox::Run(Job job, std::string_view request, int file,
                                         const Progress& advance) {
  if (!socket_.valid()) {
    ASSIGN_OR_RETURN(socket_, OrderSandbox(options_));
    const timeval timeout{.tv_sec = options_.timeout_seconds};
    setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  }
  Request head{job, request.size()};
  // A sandbox that has gone may have said why.
  if (!Envelope(&head, sizeof head).Send(socket_.get(), file) ||
      !SendAll(socket_.get(), AsBytes(request))) {
    shutdown(socket_.get(), SHUT_WR);
  }
  absl::StatusOr<std::string> answer =
      AwaitAnswer(socket_.get(), advance, DeadlineIn(options_.timeout_seconds));
  if (!answer.ok()) socket_.Reset();
  return answer;
}

absl::Status Sandbox::CheckAtWork() {
  if (!IsReadableBy(socket_.get(), Clock::now())) return absl::OkStatus();
  Reply reply;
  ReceiveAll(socket_.get(), &reply, sizeof reply, Clock::now());
  return FailureAfter(reply);
}

}  // namespace nvtap
