#ifndef NVTAP_DECODER_GRAPH_HANDLERS_HANDLER_H_
#define NVTAP_DECODER_GRAPH_HANDLERS_HANDLER_H_

// What each ioctl does to the graph. The handlers are found by name, so they hold in every version.

#include <span>
#include <string_view>

#include "decoder/call/call.h"
#include "decoder/call/named_fields.h"
#include "decoder/graph/files.h"

namespace nvtap::graph {

// One ioctl that was not seen to fail, and the graph that it acts on.
struct Step {
  const Call& call;
  NamedFields args;
  NamedFields params;
  Process& caller;
  File& file;
  Shared& shared;
  RmObjects& objects;
  Files& files;
  KindMemo<ObjectKind>& object_kinds;
  bool trace_has_mmaps = false;

  // These two are what most calls name, so they need no search.
  [[gnu::always_inline]] std::optional<uint32_t> client() const {
    return args.Handle(call.shape->client);
  }
  [[gnu::always_inline]] std::optional<uint32_t> changed() const {
    return args.Handle(call.shape->changed);
  }

  [[gnu::always_inline]] Client* UseClient(std::optional<uint32_t> handle) const {
    return handle ? objects.UseClient(caller, call.body.call, *handle) : nullptr;
  }
  // The call changed something, but its record does not say what.
  void GiveUp(Client* client = nullptr) const {
    caller.MarkPartial();
    if (client != nullptr) RmObjects::MarkPartial(*client);
  }
  void Emit(OperationKind kind, Operation&& operation, Cause cause = Cause::kNone) const {
    shared.reporter.Emit(kind, std::move(operation), caller, cause);
  }
};

struct CallHandler {
  std::string_view name;  // Of a request or control.
  void (*apply)(const Step&) = nullptr;
  // Without this call's outcome, a process's contexts or memory are unknown.
  bool bears_on_totals = false;
};

std::span<const CallHandler> EscapeHandlers();
std::span<const CallHandler> ControlHandlers();
std::span<const CallHandler> UvmHandlers();

// For the escape and the controls that share objects.
void ReportShare(const Step& step, std::optional<uint32_t> handle, const NamedFields& policy);

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_HANDLERS_HANDLER_H_
