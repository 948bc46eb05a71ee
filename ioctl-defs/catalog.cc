#include "ioctl-defs/catalog.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "ioctl-defs/abi_loader.h"
#include "ioctl-defs/embedded.h"

namespace nvtap {
namespace {

std::string_view Branch(std::string_view version) { return TakeUntil(version, '.'); }

std::vector<const Entry*> EntriesThatMention(const TableSet& tables, std::string_view word) {
  const std::string member = Cat(" ", word, " ");
  std::vector<const Entry*> found;
  for (uint8_t table = 0; table < kTableCount; ++table) {
    for (const Entry& entry : tables.entries(static_cast<Table>(table))) {
      if (entry.name == word || entry.body.find(member) != std::string_view::npos) {
        found.push_back(&entry);
      }
    }
  }
  return found;
}

}  // namespace

struct Catalog::State {
  struct Known {
    const TableSet* tables = nullptr;  // Null: the built-in ones.
    size_t position = 0;
    std::unique_ptr<Abi> abi;
  };

  void Add(const std::vector<std::string_view>& added, const TableSet* tables) {
    for (size_t i = 0; i < added.size(); ++i) {
      Known& entry = known[added[i]];
      if (entry.abi != nullptr) replaced.push_back(std::move(entry.abi));
      entry = {tables, i};
    }
    versions.clear();
    for (const auto& [version, entry] : known) versions.emplace_back(version);
    std::ranges::sort(versions, VersionLess);
  }

  // The built-in tables are split only when first needed. The caller holds `mutex`.
  absl::StatusOr<const TableSet*> TablesOf(const Known& entry) {
    if (entry.tables != nullptr) return entry.tables;
    if (!built_in) {
      ASSIGN_OR_RETURN(built_in, TableSet::Parse(EmbeddedTables(), "ioctl-defs/tables"));
    }
    return &*built_in;
  }

  // Without loading the version. The caller holds `mutex`.
  bool HasStruct(std::string_view version, std::string_view name, uint32_t size) {
    const Known& entry = known[version];
    const absl::StatusOr<const TableSet*> tables = TablesOf(entry);
    if (!tables.ok()) return false;
    auto [index, is_new] = structs_by_name.try_emplace(*tables);
    if (is_new) {
      for (const Entry& each : (*tables)->entries(kStructs)) {
        index->second[each.name].push_back(&each);
      }
    }
    const auto found = index->second.find(name);
    return found != index->second.end() &&
           std::ranges::any_of(found->second, [&](const Entry* each) {
             std::string_view words = each->attributes;
             TakeWord(words);
             return each->HoldsFor(entry.position) && ParseNumber(TakeWord(words)) == size;
           });
  }

  std::mutex mutex;
  std::optional<TableSet> built_in;
  std::deque<TableSet> folders;
  std::map<std::string_view, Known> known;
  std::vector<std::string> versions;
  std::vector<std::unique_ptr<Abi>> replaced;  // Callers may still point into them.
  std::map<const TableSet*, absl::flat_hash_map<std::string_view, std::vector<const Entry*>>>
      structs_by_name;
};

Catalog::Catalog() : state_(std::make_unique<State>()) {
  state_->Add(TableSet::ListVersions(EmbeddedTables().versions), nullptr);
}

Catalog::~Catalog() = default;

absl::Status Catalog::AddDirectory(const std::string& path) {
  absl::StatusOr<TableSet> tables = TableSet::ReadDirectory(path);
  if (!tables.ok() || tables->versions().empty()) {
    return Error(tables.ok() ? Cat(path, " lists no driver version") : Message(tables.status()),
                 "; --defs takes a folder written by nvtap-defs-gen");
  }
  const TableSet& stored = state_->folders.emplace_back(*std::move(tables));
  state_->Add(stored.versions(), &stored);
  return absl::OkStatus();
}

const std::vector<std::string>& Catalog::versions() const { return state_->versions; }

absl::StatusOr<const Abi*> Catalog::Load(std::string_view version) const {
  const std::lock_guard lock(state_->mutex);
  const auto found = state_->known.find(version);
  if (found == state_->known.end()) {
    return Error("there is no table for driver ", Printable(version),
                 "; \"nvtap abi list\" shows the known versions, and --defs adds more");
  }
  State::Known& entry = found->second;
  if (entry.abi == nullptr) {
    ASSIGN_OR_RETURN(const TableSet* tables, state_->TablesOf(entry));
    ASSIGN_OR_RETURN(entry.abi, LoadAbi(*tables, entry.position, Annotations::BuiltIn()));
  }
  return entry.abi.get();
}

absl::StatusOr<Resolution> Catalog::Resolve(std::string_view version) const {
  if (!IsDriverVersion(version)) {
    return Error("\"", Printable(version), "\" is not a driver version; write it like ",
                 versions().back());
  }
  // The latest earlier release of the same branch, else the branch's first, else the latest
  // earlier release of any branch.
  const auto later = std::ranges::upper_bound(versions(), version, VersionLess);
  const bool has_earlier = later != versions().begin();
  const bool starts_branch = later != versions().end() && Branch(*later) == Branch(version) &&
                             (!has_earlier || Branch(later[-1]) != Branch(version));
  const std::string& nearest = has_earlier && !starts_branch ? later[-1] : *later;
  ASSIGN_OR_RETURN(const Abi* abi, Load(nearest));
  if (nearest == version) return Resolution{abi, Match::kExact};
  return Resolution{abi, has_earlier || starts_branch ? Match::kInferred : Match::kUnsupported};
}

const Abi* Catalog::FindAbiWithSize(const Abi& abi, std::string_view layout_name,
                                    uint32_t size) const {
  const std::vector<std::string>& all = versions();
  const size_t home = std::ranges::find(all, abi.version()) - all.begin();
  std::string_view nearest;
  {
    const std::lock_guard lock(state_->mutex);
    for (size_t distance = 0; distance <= all.size() && nearest.empty(); ++distance) {
      // An unknown driver is usually newer than its table, so later versions go first.
      for (const size_t at : {home + distance, home - distance}) {
        if (nearest.empty() && at < all.size() && state_->HasStruct(all[at], layout_name, size)) {
          nearest = all[at];
        }
      }
    }
  }
  return nearest.empty() ? nullptr : Load(nearest).value_or(nullptr);
}

std::vector<std::string_view> Catalog::VersionsThatMention(std::string_view word) const {
  const std::lock_guard lock(state_->mutex);
  std::map<const TableSet*, std::vector<const Entry*>> uncovered;
  std::vector<std::string_view> chosen;
  for (auto version = versions().rbegin(); version != versions().rend(); ++version) {
    const State::Known& known = state_->known[*version];
    const absl::StatusOr<const TableSet*> tables = state_->TablesOf(known);
    if (!tables.ok()) continue;
    auto [entries, is_new] = uncovered.try_emplace(*tables);
    if (is_new) entries->second = EntriesThatMention(**tables, word);
    const auto holds = [&](const Entry* entry) { return entry->HoldsFor(known.position); };
    if (std::erase_if(entries->second, holds) != 0) chosen.emplace_back(*version);
  }
  return chosen;
}

}  // namespace nvtap
