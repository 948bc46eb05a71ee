// nvtap-dissector-gen OUT PART...: writes the tables as Lua, followed by the parts that use them.

#include <cstdio>

#include "base/file.h"
#include "tools/wireshark/lua_tables.h"

namespace nvtap {
namespace {

constexpr std::string_view kHeading =
    "-- The Wireshark dissector for nvtap's traces, written by nvtap-dissector-gen. MIT licence.\n"
    "-- Names and numbers are from NVIDIA's open-gpu-kernel-modules (copyright NVIDIA "
    "Corporation,\n-- MIT licence).\n\n";

absl::Status Generate(const std::vector<std::string>& arguments) {
  if (arguments.size() < 2) return Error("usage: nvtap-dissector-gen OUT PART...");
  ASSIGN_OR_RETURN(std::string source, LuaTables(Catalog()));
  for (const std::string& path : std::span(arguments).subspan(1)) {
    ASSIGN_OR_RETURN(const std::string part, ReadFile(path));
    source += Cat("\n", part);
  }
  return ReplaceFile(arguments[0], Cat(kHeading, source));
}

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) {
  const absl::Status status = nvtap::Generate({argv + 1, argv + argc});
  if (!status.ok()) std::fprintf(stderr, "%s\n", nvtap::Message(status).c_str());
  return status.ok() ? 0 : 2;
}
