#ifndef NVTAP_TESTS_SUPPORT_USERS_H_
#define NVTAP_TESTS_SUPPORT_USERS_H_

#include <filesystem>

#include "tests/support/files.h"
#include "tests/support/process.h"

namespace nvtap {

// The start of a command line that runs as `uid`, with only these capabilities: "bpf", "perfmon".
inline Command AsUser(int uid, const std::vector<std::string>& capabilities = {}) {
  std::string list = "-all";
  for (const std::string& name : capabilities) list += ",+" + name;
  return {"setpriv",
          Cat("--reuid=", uid),
          Cat("--regid=", uid),
          "--clear-groups",
          "--inh-caps=" + list,
          "--ambient-caps=" + list,
          "--bounding-set=" + list};
}

// A folder that every user may write, since the checkout may be closed to them.
class PublicDir : public ScratchDir {
 public:
  PublicDir() { std::filesystem::permissions(Path(), std::filesystem::perms::all); }

  // Returns the copy's path.
  std::string Copy(const std::filesystem::path& file) const {
    std::string copy = Path(file.filename().string());
    std::filesystem::copy_file(file, copy);
    std::filesystem::permissions(copy, static_cast<std::filesystem::perms>(0755));
    return copy;
  }
};

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_USERS_H_
