// Rules that count. What they find is a sign, and their sentences say so.

#include <algorithm>

#include "decoder/print/queue_lines.h"
#include "detect/rules/rule_input.h"

namespace nvtap::detect {
namespace {

using enum Severity;

// Without a context no GPU code can run. With one, only the module probes can tell.
bool LoadedNoCode(const Process& process, const Event& event) {
  return !process.blind && process.gaps == event.gaps && !process.loaded_code &&
         (!process.made_context || process.probed);
}

}  // namespace

void JudgeOddCall(const RuleInput& c) {
  constexpr Rule kRule = Rule::kDriverProbing;
  const Thresholds& limits = c.limits(kRule);
  if (c.event.clock_ns == 0) return;
  const uint64_t count = c.group().odd_calls.Add(c.event.clock_ns, *limits.window_ns);
  if (count < *limits.count) return;
  c.group().odd_calls.Clear();
  c.Raise(kRule, {c.OnceTuned(kRule, kNotice),
                  Cat(count, " malformed, unknown or refused calls came within ",
                      DurationText(*limits.window_ns), ", the last from ", c.Who(),
                      "; this is a sign of probing the driver, not proof."),
                  {{"calls", count},
                   {"window_ns", *limits.window_ns},
                   {"call", std::string(c.event.name)},
                   {"problem", std::string(c.event.note)}}});
}

void JudgeDisguisedCall(const RuleInput& c) {
  const std::string name(c.event.name);
  const std::string problem(c.event.note);
  c.Raise(Rule::kDriverProbing, {kNotice,
                                 Cat(c.Who(), " sent ", name, " as a ", problem,
                                     " request; this is a sign of evading a filter, not proof."),
                                 {{"call", name}, {"problem", problem}},
                                 problem});
}

void JudgeVideoMap(const RuleInput& c) {
  if (c.event.amount < *c.limits(Rule::kMemorySweep).min_size) return;
  c.process.mapped[c.process.mappings++ % c.process.mapped.size()] = c.event.object;
}

void JudgeVideoFree(const RuleInput& c) {
  constexpr Rule kRule = Rule::kMemorySweep;
  Process& process = c.process;
  if (process.mappings == 0 || c.event.object == 0 ||
      std::ranges::count(process.mapped, c.event.object) == 0) {
    return;
  }
  std::ranges::replace(process.mapped, c.event.object, uint64_t{0});
  if (c.event.clock_ns == 0 || !LoadedNoCode(process, c.event)) return;
  const Thresholds& limits = c.limits(kRule);
  const uint64_t count = process.sweeps.Add(c.event.clock_ns, *limits.window_ns);
  if (count < *limits.count) return;
  process.sweeps.Clear();
  c.Raise(
      kRule,
      {c.OnceTuned(kRule, kNotice),
       Cat(c.Who(), " mapped video memory to the CPU and freed it ", count, " times within ",
           DurationText(*limits.window_ns),
           " with no GPU code loaded; this is a sign of searching for leftover data, not proof."),
       {{"cycles", count}, {"window_ns", *limits.window_ns}}});
}

void JudgeReadback(const RuleInput& c) {
  constexpr Rule kRule = Rule::kBulkReadback;
  const Thresholds& limits = c.limits(kRule);
  if (c.event.clock_ns == 0) return;
  const uint64_t bytes =
      c.group().readback.Add(c.event.clock_ns, *limits.window_ns, c.event.amount);
  if (bytes <= *limits.bytes) return;
  c.group().readback.Clear();
  c.Raise(kRule, {c.OnceTuned(kRule, kNotice),
                  Cat(SizeText(bytes), " were pinned, migrated or copied to the host within ",
                      DurationText(*limits.window_ns), ", the last by ", c.Who(),
                      "; this is a sign of copying data out, not proof."),
                  {{"bytes", bytes}, {"limit", *limits.bytes}, {"window_ns", *limits.window_ns}}});
}

// A miner runs the same few kernels for ever, and reads back only the rare result. Inference and
// training run dozens of kernels, and move their inputs and outputs.
void JudgeRepetition(const RuleInput& c) {
  constexpr Rule kRule = Rule::kMiningPattern;
  constexpr uint64_t kPausesInWindow = 16;
  constexpr uint64_t kMinLaunches = 100;
  constexpr uint64_t kMostKernels = 1024;
  const Thresholds& limits = c.limits(kRule);
  Repetition& run = c.process.repetition;
  const QueueBatch& batch = *c.event.batch;
  for (size_t i = 0; i < batch.size(); ++i) {
    const QueueEvent event = batch[i];
    if (event.kind == QueueEventKind::kCopy) run.copied_bytes += event.amount;
    // A server's graphs are often older than the capture, and hold most of its kernels.
    if (event.kind == QueueEventKind::kLoss && QueueLoss{event.detail} == QueueLoss::kUnknownGraph)
      run = {};
    if (event.kind != QueueEventKind::kLaunch) continue;
    if (std::ranges::count(run.kernels, event.code) == 0) run.kernels.push_back(event.code);
    // Not the trace's clock: launches may be written late, while their modules are hashed.
    const uint64_t now_ns = std::max(run.last_ns, c.event.time_ns + event.time_offset_ns);
    if (run.launches == 0 || run.kernels.size() > std::min(*limits.count, kMostKernels) ||
        run.copied_bytes > *limits.bytes ||
        now_ns - run.last_ns > *limits.window_ns / kPausesInWindow) {
      run = {.first_ns = now_ns, .kernels = {event.code}};
    }
    run.last_ns = now_ns;
    if (++run.launches < kMinLaunches || now_ns - run.first_ns < *limits.window_ns) continue;
    const size_t kernels = run.kernels.size();
    c.Raise(kRule, {c.OnceTuned(kRule, kNotice),
                    Cat(c.Who(), " launched the same ",
                        kernels == 1 ? "kernel" : Cat(kernels, " kernels"), " ", run.launches,
                        " times in ", DurationText(now_ns - run.first_ns), " and copied only ",
                        SizeText(run.copied_bytes), "; this is a sign of mining, not proof."),
                    {{"launches", run.launches},
                     {"kernel_count", uint64_t{kernels}},
                     {"bytes", run.copied_bytes},
                     {"kernel", KernelLabel(batch, event)},
                     {"window_ns", *limits.window_ns}}});
    run = {};
  }
}

}  // namespace nvtap::detect
