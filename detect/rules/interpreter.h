#ifndef NVTAP_DETECT_RULES_INTERPRETER_H_
#define NVTAP_DETECT_RULES_INTERPRETER_H_

#include <memory>
#include <string>

#include "decoder/call/named_fields.h"
#include "decoder/call/uvm_lines.h"
#include "decoder/print/queue_lines.h"
#include "detect/rules/workloads.h"

namespace nvtap::detect {

// Keeps the books of one shard's processes and groups, and turns their records and operations into
// events. The rules judge those, and the learner learns from them.
class Interpreter : public Observer {
 public:
  Interpreter(const Catalog& catalog, std::shared_ptr<const Policy> policy)
      : policy_(std::move(policy)), uvm_lines_(catalog) {}

  void OnRecord(const Observation& seen) final;
  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& owner) final;
  void OnChange(const Observation& seen, Change change) override;

  // For all shards at once, while they are idle.
  void SetPolicy(std::shared_ptr<const Policy> policy);
  // The Inputs that its records so far have shown to be there.
  uint32_t inputs() const { return inputs_; }

 protected:
  virtual void Take(const Event& event, Process& process) = 0;

  const Policy& policy() const { return *policy_; }
  Process& StateOf(graph::Process& process) {
    Process& state = *process.attachments.Find<Process>();
    if (policy_version_ != 0 && state.group->policy_version != policy_version_) {
      ApplyPolicy(*state.group);
    }
    return state;
  }

 private:
  void Post(Process& process, Event&& event);
  void ApplyPolicy(Group& group) const;
  void Begin(const Observation& seen);
  void Rename(const Observation& seen);
  void TakeContainer(const Observation& seen);
  void TakeRestored(const Observation& seen, Process& process);
  void TakeStart(const Record& record);
  void TakeLoss(const Record& record, Process& process);
  void TakeFact(const Observation& seen, const Fact& fact, Process& process);
  void TakeCopies(Process& process, uint64_t& total, uint64_t bytes);
  void TakeUvmEvents(const Observation& seen, Process& process);
  void TakeQueueEvents(const Observation& seen, Process& process);
  bool IsRoutine(const Call& call);
  void TakeOtherRecord(const Observation& seen, Process& process);
  void TakeCall(const Observation& seen, Process& caller);
  void TakeUvmTools(const Observation& seen, Process& caller);
  void TakeMigSubscription(const Call& call, Process& caller);
  void TakeAccess(const Operation& operation, Process& actor);
  void PostAccess(Process& actor, std::string_view access, const ProcessFacts& target, uint8_t gpu);
  template <typename Item>
  void MatchCustomRules(const Item& item, Process& process);
  void MatchStoredOperation(const Observation& seen, const Record& operation, Process& process);
  uint8_t NumberGpu(Process& process, const GpuName& name) const;
  std::string_view NameOfCall(const Call& call);

  std::shared_ptr<const Policy> policy_;
  uint64_t policy_version_ = 0;
  uint32_t inputs_ = 0;
  KindMemo<bool> routine_;
  SlotCache slots_;
  UvmLines uvm_lines_;
  QueueLines queue_lines_;
  std::string made_up_name_;
  const Observation* seen_ = nullptr;  // Only while it is being taken.
};

}  // namespace nvtap::detect

#endif  // NVTAP_DETECT_RULES_INTERPRETER_H_
