#ifndef NVTAP_TESTS_DETECT_SCENE_H_
#define NVTAP_TESTS_DETECT_SCENE_H_

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "detect/detector.h"
#include "tests/decoder/graph_script.h"

namespace nvtap::detect {

struct Pod {
  std::string id = "c1";
  std::string image = "ml/train:1";
  std::string name = "train-0";
  std::string space = "ml";
  std::optional<std::vector<std::string>> gpus;
  std::optional<std::vector<std::string>> mig;
  bool complete = true;
  std::string engine = "containerd";
  std::vector<std::string> labels;
  std::optional<uint64_t> start_ns;  // Now by default, so a second description is a restart.
};

struct Program {
  std::string exe = "/usr/bin/python3";
  std::string origin = "image";
  std::string container = "c1";
  std::string script;
  std::vector<std::string> ancestors;
};

// A made-up node, with one pod running and one process in it.
class Scene : public script::Script, private RecordSink {
 public:
  Scene();

  void Describe(const Pod& pod);
  // A new process makes the following records. It has opened both GPUs.
  void Start(const Program& program = {});
  void Resume(uint32_t pid);
  void Exit(uint32_t wait_status = 0) {
    Script::Write(RecordType::kExit, BytesOf(ExitBody{.wait_status = wait_status}));
  }
  void Wait(uint64_t seconds) { header.time_ns += seconds * kSecondNs; }
  // Returns its handle.
  uint32_t Context(uint32_t gpu = 0);
  uint32_t NewHandle() { return handle_ += 0x10; }
  // A module from a buffer. Earlier fields of `fact` win.
  void Load(char digit, FactBuilder fact = {RecordType::kOperation, "module.load"});
  void Tell(const FactBuilder& fact) { Script::Write(fact); }

  std::vector<Record> records() const;
  std::vector<Json> Alerts(std::string_view policy = "",
                           const Pipeline::Options& options = {}) const;
  // "SEVERITY RULE" for each alert, with " xN" for a count of repeats.
  script::Lines Verdicts(std::string_view policy = "") const;
  std::string Learn() const;

 private:
  void Write(const Record& record) override;

  std::vector<std::vector<uint8_t>> records_;
  std::map<uint32_t, std::pair<uint64_t, uint64_t>> files_;  // By pid.
  uint32_t handle_ = 0x1000;
};

std::shared_ptr<const Policy> PolicyOf(std::string_view text);

// A pipeline with the rules.
struct Judging {
  explicit Judging(std::string_view policy = "", const Pipeline::Options& options = {},
                   const std::string& node = "");

  std::string json;  // The alerts so far.
  std::string text;
  Pipeline pipeline;
  Detector detector;
};

inline std::string Digest(char digit) { return std::string(64, digit); }

}  // namespace nvtap::detect

#endif  // NVTAP_TESTS_DETECT_SCENE_H_
