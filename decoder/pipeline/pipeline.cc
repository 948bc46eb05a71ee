#include "decoder/pipeline/pipeline.h"

#include "base/thread.h"
#include "decoder/pipeline/dispatcher.h"

namespace nvtap {
namespace {

constexpr size_t kPrintSize = 64 * 1024;  // One pipe's worth.
constexpr size_t kMaxDefaultShards = 16;

std::vector<const graph::Process*> ProcessesIn(const std::vector<ObjectGraph*>& graphs) {
  std::vector<const graph::Process*> processes;
  for (ObjectGraph* graph : graphs) {
    graph->ledger().VisitProcesses([&](const graph::Process& process) {
      if (process.first_call != 0) processes.push_back(&process);
    });
  }
  std::ranges::sort(processes, {}, [](const graph::Process* process) {
    return std::pair(process->group->trace, process->first_call);
  });
  return processes;
}

}  // namespace

size_t DefaultShards() { return std::min(CountCpus(), kMaxDefaultShards); }

struct Pipeline::Parts {
  Parts(const Catalog& catalog, Pipeline& pipeline)
      : runner(catalog, pipeline.shards(), pipeline.text_, [&pipeline] { pipeline.PrintIfLong(); }),
        dispatcher(catalog, pipeline.options_.limits, runner,
                   [&pipeline](const std::string& warning) {
                     if (!pipeline.options_.warn) return;
                     pipeline.Sync();
                     pipeline.Print().IgnoreError();
                     pipeline.options_.warn(warning);
                   }) {}
  ~Parts() { runner.Stop(); }

  std::vector<std::unique_ptr<Observer>> observers;
  ShardRunner runner;
  Dispatcher dispatcher;
};

Pipeline::Pipeline(const Catalog& catalog, Options options)
    : options_(std::move(options)), parts_(std::make_unique<Parts>(catalog, *this)) {}

Pipeline::~Pipeline() = default;

void Pipeline::FollowObjects() {
  parts_->dispatcher.FollowObjects();
  for (size_t i = 0; i < shards(); ++i) parts_->runner.shard(i).FollowObjects();
}

void Pipeline::KeepEnded() { parts_->dispatcher.table().KeepEnded(); }
void Pipeline::StoreFacts() { parts_->dispatcher.table().StoreFacts(); }
Output& Pipeline::OutputOf(size_t shard) { return parts_->runner.output(shard); }
void Pipeline::ObserveAll(Observer& observer) { parts_->runner.shard(0).Add(observer); }

void Pipeline::Adopt(size_t shard, std::unique_ptr<Observer> observer) {
  parts_->runner.shard(shard).Add(*parts_->observers.emplace_back(std::move(observer)));
}

void Pipeline::Borrow(Bytes bytes, std::shared_ptr<const void> owner) {
  parts_->runner.Borrow(bytes, std::move(owner));
}

void Pipeline::Write(const Record& record) {
  for (const auto& tap : taps_) tap(record);
  parts_->dispatcher.Take(record);
  parts_->runner.EndRecord();
}

void Pipeline::Flush() {
  Sync();
  for (RecordSink* outlet : outlets_) outlet->Flush();
  Print().IgnoreError();
}

bool Pipeline::failed() const {
  return (must_stop_ && must_stop_()) || !print_status_.ok() ||
         std::ranges::any_of(outlets_, &RecordSink::failed);
}

void Pipeline::Sync() { parts_->runner.Sync(); }

void Pipeline::Finish() {
  parts_->dispatcher.Finish();
  Sync();
}

void Pipeline::Abandon() { parts_->runner.Stop(); }

const absl::Status& Pipeline::Print() {
  if (print_status_.ok() && !text_.empty() && options_.print) print_status_ = options_.print(text_);
  text_.clear();
  return print_status_;
}

void Pipeline::PrintIfLong() {
  if (text_.size() >= kPrintSize) Print().IgnoreError();
}

bool Pipeline::took_records() const { return !parts_->dispatcher.traces().empty(); }
double Pipeline::backlog() const { return parts_->runner.fill(); }
uint64_t Pipeline::ignored_records() const { return parts_->dispatcher.ignored_records(); }
uint64_t Pipeline::forgotten_processes() const { return parts_->dispatcher.table().forgotten(); }
size_t Pipeline::table_size() const { return parts_->dispatcher.table().size(); }

absl::Status Pipeline::CheckNoneIgnored() const {
  if (ignored_records() == 0) return absl::OkStatus();
  return Error(ignored_records(), " records were left out: at most ", kMaxTraces,
               " traces may be joined in one file");
}

uint64_t Pipeline::cuts() const {
  uint64_t count = 0;
  for (const auto& trace : parts_->dispatcher.traces()) count += trace->cuts;
  return count;
}

std::vector<const graph::Process*> Pipeline::Processes() {
  Sync();
  return ProcessesIn(parts_->dispatcher.table().Graphs());
}

std::vector<const graph::Group*> Pipeline::Groups() {
  Sync();
  std::vector<const graph::Group*> groups = parts_->dispatcher.table().Groups();
  std::erase_if(groups, [](const graph::Group* group) {
    return !group->is_named() || group->processes == 0;
  });
  std::ranges::sort(groups, {}, [](const graph::Group* group) {
    const ContainerFacts* container = group->container.get();
    return std::tuple(group->trace, container != nullptr ? std::string_view(container->id) : "",
                      group->cgroup_id, group->serial);
  });
  return groups;
}

void Pipeline::VisitTree(const graph::TreeVisitor& visitor) {
  Sync();
  const std::vector<ObjectGraph*> graphs = parts_->dispatcher.table().Graphs();
  graph::Files::KeysByOwner files;
  for (const ObjectGraph* graph : graphs) graph->files().AddKeys(files);
  for (const graph::Process* process : ProcessesIn(graphs)) {
    if (!process->holds_anything()) continue;
    if (parts_->dispatcher.traces()[process->group->trace]->is_superseded) continue;
    process->group->graph->files().Visit(
        *process, std::move(files[process]), [&](graph::TreeNode&& node) {
          graph::NameProcess(*node.owner, node.facts);
          // It was made before a restart.
          if (!node.facts.calls.empty() && node.facts.calls.front() == 0) node.facts.calls.clear();
          visitor(std::move(node));
        });
  }
}

void Pipeline::WriteSnapshot(const SnapshotOptions& options, RecordSink& sink) {
  if (parts_->dispatcher.traces().empty()) return;
  Sync();
  const TraceEntry& trace = *parts_->dispatcher.traces().back();
  graph::TraceState state{.graphs = parts_->dispatcher.table().Graphs(&trace),
                          .sequence = trace.sequence,
                          .gaps = trace.gaps,
                          .totals = trace.shared.totals};
  state.processes = ProcessesIn(state.graphs);
  graph::WriteSnapshot(state, options, sink);
}

std::vector<Bytes> Pipeline::FactsOfNode(uint64_t trace_id) const {
  std::vector<Bytes> facts;
  if (const TraceEntry* trace = parts_->dispatcher.FindTrace(trace_id)) {
    for (const auto& [subject, fact] : trace->stored_facts) facts.push_back(AsBytes(fact));
  }
  return facts;
}

std::vector<Bytes> Pipeline::FactsOfContainer(uint64_t trace_id, std::string_view id) const {
  const TraceEntry* trace = parts_->dispatcher.FindTrace(trace_id);
  const GroupEntry* group =
      trace != nullptr ? parts_->dispatcher.table().FindContainer(*trace, id) : nullptr;
  if (group == nullptr || group->stored_fact.empty()) return {};
  return {AsBytes(group->stored_fact)};
}

std::vector<Bytes> Pipeline::FactsOfProcess(const Record& record) const {
  const TraceEntry* trace = parts_->dispatcher.FindTrace(record.trace_id());
  const ProcessEntry* process =
      trace != nullptr ? parts_->dispatcher.table().Find(*trace, record) : nullptr;
  std::vector<Bytes> facts;
  if (process == nullptr) return facts;
  for (const std::string& fact : process->stored_facts) {
    if (!fact.empty()) facts.push_back(AsBytes(fact));
  }
  return facts;
}

}  // namespace nvtap
