// Counts the calls of a trace that failed, by what was asked and what the driver answered.

#include <nvtap/calls.h>

#include <iostream>
#include <map>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: failed_calls TRACE\n";
    return 2;
  }
  std::map<std::string, int> failures;
  const auto result = nvtap::v1::ReadCalls(argv[1], [&](const nvtap::v1::Call& call) {
    if (call.failed()) {
      const std::string asked(call.name().empty() ? call.request() : call.name());
      ++failures[asked + " " + std::string(call.status())];
    }
    return true;
  });
  for (const auto& [failure, count] : failures) std::cout << count << " " << failure << "\n";
  if (result.error.empty()) return 0;
  std::cerr << result.error << "\n";
  return 2;
}
