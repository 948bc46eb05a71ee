// usage: nvtap-empty-hooks [--copy] CMD...
//
// Runs CMD with the empty hooks attached, or with those that only copy.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "empty_hooks.skel.h"

int main(int argc, char** argv) {
  const bool copies = argc > 1 && std::string_view(argv[1]) == "--copy";
  char** command = argv + (copies ? 2 : 1);
  empty_hooks_bpf* hooks = *command != nullptr ? empty_hooks_bpf__open_and_load() : nullptr;
  if (hooks == nullptr ||
      bpf_program__attach(copies ? hooks->progs.copy_enter : hooks->progs.empty_enter) == nullptr ||
      bpf_program__attach(copies ? hooks->progs.copy_exit : hooks->progs.empty_exit) == nullptr) {
    std::fputs("usage, as root: nvtap-empty-hooks [--copy] CMD...\n", stderr);
    return 2;
  }
  const auto discard = [](void*, void*, size_t) { return 0; };
  ring_buffer* ring = ring_buffer__new(bpf_map__fd(hooks->maps.copies), discard, nullptr, nullptr);
  const pid_t child = ring != nullptr ? fork() : -1;
  if (child == 0) execvp(*command, command);
  if (child <= 0) {
    std::perror(*command);
    return 2;
  }
  constexpr useconds_t kPollUs = 20'000;
  int status = 0;
  for (; waitpid(child, &status, WNOHANG) == 0; usleep(kPollUs)) ring_buffer__consume(ring);
  return status == 0 ? 0 : 1;
}
