#include "tests/detect/scene.h"

#include "detect/policy/learner.h"
#include "tests/decoder/typed_calls.h"

namespace nvtap::detect {
namespace {

constexpr uint32_t kFirstPid = 100;

void AddList(FactBuilder& fact, std::string_view name,
             const std::optional<std::vector<std::string>>& list) {
  list ? fact.Texts(name, *list) : fact.Unknown(name);
}

}  // namespace

std::shared_ptr<const Policy> PolicyOf(std::string_view text) {
  const auto policy = ParsePolicy(text, "p.yaml", typed::BuiltInCatalog());
  EXPECT_TRUE(policy.ok()) << policy.status() << "\n" << text;
  return policy.ok() ? *policy : PolicyOf("");
}

Scene::Scene() {
  copy = this;
  header.sequence = 0;  // So that the copy has a start too.
  Script::Write(RecordType::kStart, BytesOf(StartBody{Source::kCapture}));
  Describe({});
  Start();
}

void Scene::Write(const Record& record) {
  records_.emplace_back(record.bytes().begin(), record.bytes().end());
}

void Scene::Describe(const Pod& pod) {
  FactBuilder fact(RecordType::kFact, "container");
  fact.Text("id", pod.id).Text("image", pod.image).Text("pod", pod.name);
  fact.Text("namespace", pod.space).Number("start_ns", pod.start_ns.value_or(header.time_ns));
  fact.Bool("complete", pod.complete).Text("gpus_source", "kubelet");
  fact.Text("engine", pod.engine).Texts("labels", pod.labels);
  AddList(fact, "gpus", pod.gpus);
  AddList(fact, "mig", pod.mig);
  Tell(fact);
}

void Scene::Start(const Program& program) {
  const uint32_t pid = kFirstPid + files_.size();
  files_[pid] = {};
  Resume(pid);
  Tell(FactBuilder(RecordType::kFact, "process")
           .Text("exe", program.exe)
           .Text("exe_origin", program.origin)
           .Text("script", program.script)
           .Texts("ancestors", program.ancestors)
           .Number("start_ns", header.time_ns)
           .Text("container_id", program.container));
  SetUpGpus();
  files_[pid] = {control_file, uvm_file};
}

void Scene::Resume(uint32_t pid) {
  header.pid = pid;
  client = script::kClient + pid - kFirstPid;
  std::tie(control_file, uvm_file) = files_.at(pid);
}

uint32_t Scene::Context(uint32_t gpu) {
  MakeContext(NewHandle(), gpu);
  return handle_;
}

void Scene::Load(char digit, FactBuilder fact) {
  Tell(fact.Text("sha256", Digest(digit)).Text("digest", "verified").Text("class", "other"));
}

std::vector<Record> Scene::records() const {
  std::vector<Record> records;
  records.reserve(records_.size());
  for (const std::vector<uint8_t>& bytes : records_) records.push_back(*Record::Parse(bytes));
  return records;
}

Judging::Judging(std::string_view policy, const Pipeline::Options& options, const std::string& node)
    : pipeline(typed::BuiltInCatalog(), options),
      detector(
          pipeline, typed::BuiltInCatalog(), PolicyOf(policy),
          [this](const Alert& alert) {
            AppendJsonLine(json, alert);
            AppendTextLine(text, alert);
          },
          node) {}

std::vector<Json> Scene::Alerts(std::string_view policy, const Pipeline::Options& options) const {
  Judging judging(policy, options);
  for (const Record& record : records()) judging.pipeline.Write(record);
  judging.detector.Finish();
  return JsonLines(judging.json);
}

script::Lines Scene::Verdicts(std::string_view policy) const {
  script::Lines lines;
  for (const Json& alert : Alerts(policy)) {
    lines.push_back(Cat(alert["severity"], " ", alert["rule"],
                        alert["count"] == "1" ? "" : Cat(" x", alert["count"])));
  }
  return lines;
}

std::string Scene::Learn() const {
  Learner learner("");
  Pipeline pipeline(typed::BuiltInCatalog());
  learner.LearnFrom(pipeline, typed::BuiltInCatalog());
  for (const Record& record : records()) pipeline.Write(record);
  const absl::StatusOr<std::string> policy = learner.Write();
  return policy.ok() ? *policy : Message(policy.status());
}

}  // namespace nvtap::detect
