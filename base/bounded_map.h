#ifndef NVTAP_BASE_BOUNDED_MAP_H_
#define NVTAP_BASE_BOUNDED_MAP_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace nvtap {

// Whom an entry of a BoundedMap counts against, and for how much of the capacity.
struct Charge {
  uint64_t tenant = 0;
  size_t weight = 1;
};

// A map that makes room by forgetting what was used longest ago.
//
// Where entries are charged to tenants, the tenant that holds the most makes the room. So each of
// N tenants keeps all that it has up to an Nth of the capacity, whatever the others add.
//
// A value stays at its address until it is erased or evicted. Looking up never allocates. For one
// thread.
template <typename Key, typename Value>
class BoundedMap {
 public:
  // Sees each entry that is evicted, and none that is erased. It must not use the map.
  using OnEvict = std::function<void(const Key&, Value&)>;

  explicit BoundedMap(size_t capacity, OnEvict on_evict = nullptr)
      : capacity_(std::max<size_t>(capacity, 1)), on_evict_(std::move(on_evict)) {}
  BoundedMap(BoundedMap&&) = default;
  BoundedMap& operator=(BoundedMap&&) = default;

  size_t size() const { return index_.size(); }
  bool empty() const { return index_.empty(); }

  // Counts as a use. Null: there is none.
  template <typename Like = Key>
  Value* Find(const Like& key) {
    const auto found = index_.find(ForIndex(key));
    return found == index_.end() ? nullptr : &Use(found->second);
  }

  // The same, but it counts only once the map is half full, which is in time to spare the entry.
  Value* FindCheaply(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    return weight_ < capacity_ / 2 ? &found->second->value : &Use(found->second);
  }

  // These two do not count as a use.
  template <typename Like = Key>
  const Value* Peek(const Like& key) const {
    const auto found = index_.find(ForIndex(key));
    return found == index_.end() ? nullptr : &found->second->value;
  }
  template <typename Like = Key>
  bool contains(const Like& key) const {
    return index_.contains(ForIndex(key));
  }

  // The key's value, and whether it was made just now. A known key keeps its tenant.
  std::pair<Value&, bool> FindOrAdd(const Key& key, uint64_t tenant = 0) {
    if (Value* known = Find(key)) return {*known, false};
    // A tie spares the newest, so an entry of weight 1 outlasts its own arrival.
    return {*Add(key, Value(), {tenant}), true};
  }
  Value& operator[](const Key& key) { return FindOrAdd(key).first; }
  Value& FindCheaplyOrAdd(const Key& key) {
    Value* known = FindCheaply(key);
    return known != nullptr ? *known : *Add(key, Value(), {});
  }

  // Replaces what the key had. Null: the entry is so heavy that it was evicted at once.
  Value* Put(const Key& key, Value value, Charge charge = {}) {
    Erase(key);
    return Add(key, std::move(value), charge);
  }

  template <typename Like = Key>
  bool Erase(const Like& key) {
    const auto found = index_.find(ForIndex(key));
    if (found == index_.end()) return false;
    Remove(found->second);
    return true;
  }

  // These two call with (key, value), by tenant and then from the least recently used.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const auto& [id, tenant] : tenants_) {
      for (const Entry& entry : tenant.entries) visit(entry.key, entry.value);
    }
  }
  template <typename Test>
  void EraseIf(Test test) {
    for (auto tenant = tenants_.begin(); tenant != tenants_.end();) {
      // The tenant goes with its last entry.
      std::list<Entry>& entries = (tenant++)->second.entries;
      auto next = entries.begin();
      for (size_t left = entries.size(); left > 0; --left) {
        const Position entry = next++;
        if (test(entry->key, entry->value)) Remove(entry);
      }
    }
  }

  void Clear() {
    index_.clear();
    ranks_.clear();
    tenants_.clear();
    weight_ = 0;
  }

 private:
  struct Tenant;
  struct Entry {
    const Key key;
    Value value;
    size_t weight;
    Tenant* tenant;
  };
  using Position = typename std::list<Entry>::iterator;
  struct Tenant {
    uint64_t id = 0;
    size_t weight = 0;
    uint64_t last_added = 0;
    std::list<Entry> entries;  // The least recently used first.
  };
  // The greatest makes room: the heaviest, and of those the one that added longest ago.
  using Rank = std::tuple<size_t, uint64_t, uint64_t>;
  static Rank RankOf(const Tenant& tenant) {
    return {tenant.weight, ~tenant.last_added, tenant.id};
  }

  // Debian's Abseil has a string_view of its own.
  static absl::string_view ForIndex(std::string_view key) { return {key.data(), key.size()}; }
  template <typename Like>
  static const Like& ForIndex(const Like& key) {
    return key;
  }

  static Value& Use(Position entry) {
    std::list<Entry>& entries = entry->tenant->entries;
    entries.splice(entries.end(), entries, entry);
    return entry->value;
  }

  Value* Add(const Key& key, Value value, Charge charge) {
    const auto [found, is_new] = tenants_.try_emplace(charge.tenant);
    Tenant& tenant = found->second;
    tenant.id = charge.tenant;
    if (is_new) ranks_.insert(RankOf(tenant));
    tenant.entries.push_back(Entry{key, std::move(value), charge.weight, &tenant});
    index_.emplace(key, std::prev(tenant.entries.end()));
    Rerank(tenant, tenant.weight + charge.weight, ++additions_);
    Value* added = &tenant.entries.back().value;
    while (weight_ > capacity_) {
      const Position oldest = tenants_.at(std::get<2>(*ranks_.rbegin())).entries.begin();
      if (&oldest->value == added) added = nullptr;
      if (on_evict_) on_evict_(oldest->key, oldest->value);
      Remove(oldest);
    }
    return added;
  }

  void Remove(Position entry) {
    Tenant& tenant = *entry->tenant;
    Rerank(tenant, tenant.weight - entry->weight, tenant.last_added);
    index_.erase(entry->key);
    tenant.entries.erase(entry);
    if (!tenant.entries.empty()) return;
    ranks_.erase(RankOf(tenant));
    tenants_.erase(uint64_t{tenant.id});
  }

  void Rerank(Tenant& tenant, size_t weight, uint64_t last_added) {
    auto rank = ranks_.extract(RankOf(tenant));
    weight_ = weight_ - tenant.weight + weight;
    tenant.weight = weight;
    tenant.last_added = last_added;
    rank.value() = RankOf(tenant);
    ranks_.insert(std::move(rank));
  }

  size_t capacity_;
  OnEvict on_evict_;
  size_t weight_ = 0;
  uint64_t additions_ = 0;
  std::map<uint64_t, Tenant> tenants_;  // Those that have an entry.
  std::set<Rank> ranks_;
  absl::flat_hash_map<Key, Position> index_;
};

}  // namespace nvtap

#endif  // NVTAP_BASE_BOUNDED_MAP_H_
