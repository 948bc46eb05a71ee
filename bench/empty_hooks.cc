// usage: nvtap-empty-hooks CMD...
//
// Runs CMD with the empty hooks attached.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <initializer_list>

#include "empty_hooks.skel.h"

int main(int argc, char** argv) {
  empty_hooks_bpf* hooks = argc > 1 ? empty_hooks_bpf__open_and_load() : nullptr;
  if (hooks == nullptr || empty_hooks_bpf__attach(hooks) != 0) {
    std::fputs("usage, as root: nvtap-empty-hooks CMD...\n", stderr);
    return 2;
  }
  // The hooks stay for as long as CMD holds their links.
  for (const bpf_link* link : {hooks->links.empty_enter, hooks->links.empty_exit}) {
    fcntl(bpf_link__fd(link), F_SETFD, 0);
  }
  execvp(argv[1], argv + 1);
  std::perror(argv[1]);
  return 2;
}
