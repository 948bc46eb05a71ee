#include "decoder/call/call_sites.h"

namespace nvtap {
namespace {

constexpr size_t kMaxTextSize = 256;

}  // namespace

bool IsCallSiteFact(const Record& record) {
  return record.type() == RecordType::kFact && record.text() == "call_site";
}

CallSite ReadCallSite(const Fact& fact) {
  const auto text = [&](std::string_view name) {
    return std::string(fact.Text(name).substr(0, kMaxTextSize));
  };
  return {.is_final = fact.Number("final").value_or(0) != 0,
          .client = text("client"),
          .code_class = text("class"),
          .library = text("library"),
          .symbol = text("symbol"),
          .symbol_offset = fact.Number("symbol_offset").value_or(0),
          .address = fact.Number("address").value_or(0),
          .offset = fact.Number("offset"),
          .hides_code = fact.Text("modules") == "unobservable"};
}

void CallSites::Observe(const Record& record) {
  const std::optional<Fact> fact = IsCallSiteFact(record) ? Fact::Of(record) : std::nullopt;
  if (!fact) return;
  const uint64_t number = fact->Number("site").value_or(0);
  if (number == 0 || number > UINT32_MAX) return;
  last_key_ = {};
  sites_.Put({record.trace_id(), number}, ReadCallSite(*fact));
}

const CallSite* CallSites::Search(Key key) {
  last_key_ = key;
  return last_found_ = sites_.Find(key);
}

void AppendSiteJson(JsonValue out, uint32_t number, const CallSite* site) {
  if (number == 0) return out.Null();
  static const CallSite unknown;
  if (site == nullptr) site = &unknown;
  JsonObject members(out);
  members.Number("site", number);
  members.Text("client", site->client);
  members.Text("class", site->code_class);
  members.Text("library", site->library);
  members.Text("symbol", site->symbol);
  members.Bool("final", site->is_final);
}

void AppendSiteText(std::string& out, uint32_t number, const CallSite* site) {
  if (number == 0) return;
  AppendDecimal(out += " site=", number);
  if (site == nullptr || site->code_class.empty()) return;
  AppendPrintable(out += " from=", site->library);
  if (!site->symbol.empty()) {
    AppendPrintable(out += ':', site->symbol);
    AppendHex(out += '+', site->symbol_offset);
  } else if (site->offset) {
    AppendHex(out += '+', *site->offset);
  } else {
    AppendHex(out, site->address);
  }
  AppendPrintable(out += '(', site->code_class);
  if (!site->client.empty() && site->client != site->code_class) {
    AppendPrintable(out += ',', site->client);
  }
  out += site->is_final ? ")" : "?)";
}

}  // namespace nvtap
