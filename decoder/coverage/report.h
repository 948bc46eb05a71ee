#ifndef NVTAP_DECODER_COVERAGE_REPORT_H_
#define NVTAP_DECODER_COVERAGE_REPORT_H_

// What was watched, and what of it was not seen. docs/detection.md lists the sources and problems.

#include <memory>
#include <string>
#include <vector>

#include "base/json_writer.h"
#include "decoder/process/attribution.h"

namespace nvtap {

// The source of a blind spot that hides GPU code.
inline constexpr std::string_view kModulesSource = "modules";
// That of one that hides which GPUs a container was given.
inline constexpr std::string_view kContainersSource = "containers";

// One thing that was not seen, of one process or of the node.
struct BlindSpot {
  enum class Proof : uint8_t {
    kHealthFact,  // A source has said so.
    kOwnRecord,   // A loss, or a load without a digest.
    kCut,
    kDeduced,  // The records show that something is absent from them.
  };

  // As in a `health` fact: "modules" and "late-probe", or "calls" and "cut". Both are printable.
  std::string source;
  std::string problem;
  std::string message;  // A printable clause that can follow "because".
  Proof proof{};
  std::shared_ptr<const ProcessFacts> process;  // Never null. Its pid is 0 for the node.
  uint64_t group = 0;                           // The serial of the process's graph::Group.
  // Of the record that showed it first. The time is 0 if that has none.
  uint64_t sequence = 0;
  uint64_t time_ns = 0;
  uint64_t count = 1;  // Lost events, loads without a digest, cuts and so on.

  bool is_of_node() const { return process->pid == 0; }
  bool hides_code() const { return source == kModulesSource && !is_of_node(); }
  // "The GPU code of python[12] was not all seen, because ...."
  // `who` replaces the name of the process.
  std::string Sentence(std::string_view who = "") const;
};

struct CoverageReport {
  // All the blind spots with one source and problem, however long ago their processes ended.
  struct Cause {
    BlindSpot first;
    uint64_t count = 0;
    uint64_t containers = 0;
    uint64_t host_processes = 0;
    uint64_t running_processes = 0;
  };

  // Those that have made a call.
  uint64_t containers = 0;
  uint64_t host_processes = 0;
  std::vector<Cause> causes;  // By source and problem.
  // By process, the oldest first. Of the processes that have ended, only the latest are here.
  std::vector<BlindSpot> spots;
  // Why no GPU code at all is seen although the capture was asked to. Empty if it works.
  std::string probe_failure;

  // "3 containers and 1 host process"
  std::string Watched() const;
  // A clause for each cause: "the GPU code of 1 container was not all seen, because ...".
  std::vector<std::string> Unseen() const;
  void AddJson(JsonMembers members) const;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_COVERAGE_REPORT_H_
