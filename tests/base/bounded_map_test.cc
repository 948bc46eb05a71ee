#include "base/bounded_map.h"

#include <gmock/gmock.h>

#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace nvtap {
namespace {

using testing::ElementsAre;

template <typename Value>
std::vector<int> KeysOf(const BoundedMap<int, Value>& map) {
  std::vector<int> keys;
  map.ForEach([&](int key, const Value&) { keys.push_back(key); });
  return keys;
}

TEST(BoundedMap, EvictsOnlyWhatWasUsedLongestAgo) {
  std::vector<int> evicted;
  BoundedMap<int, int> map(3, [&](int, int value) { evicted.push_back(value); });
  for (const int key : {1, 2, 3}) map[key] = key * 10;
  EXPECT_EQ(*map.Find(1), 10);
  EXPECT_EQ(*map.Peek(2), 20);
  EXPECT_TRUE(map.FindOrAdd(4).second);
  EXPECT_THAT(KeysOf(map), ElementsAre(3, 1, 4));
  map.Put(3, 31);
  EXPECT_TRUE(map.Erase(1));
  EXPECT_FALSE(map.Erase(1));
  EXPECT_THAT(KeysOf(map), ElementsAre(4, 3));
  EXPECT_THAT(evicted, ElementsAre(20));
}

TEST(BoundedMap, CountsACheapUseOnceItIsHalfFull) {
  BoundedMap<int, int> map(6);
  for (const int key : {1, 2}) map.FindCheaplyOrAdd(key) = key * 10;
  EXPECT_EQ(map.FindCheaplyOrAdd(1), 10);
  EXPECT_THAT(KeysOf(map), ElementsAre(1, 2));
  for (const int key : {3, 1, 4, 5, 6, 7}) map.FindCheaplyOrAdd(key);
  EXPECT_THAT(KeysOf(map), ElementsAre(3, 1, 4, 5, 6, 7));
  EXPECT_EQ(map.FindCheaply(2), nullptr);
}

TEST(BoundedMap, CountsWeights) {
  BoundedMap<int, int> map(10);
  for (const int key : {1, 2, 3}) map.Put(key, 0, {.weight = 3});
  map.Put(4, 0, {.weight = 5});
  EXPECT_THAT(KeysOf(map), ElementsAre(3, 4));
  EXPECT_EQ(map.Put(5, 0, {.tenant = 1, .weight = 11}), nullptr);
  EXPECT_THAT(KeysOf(map), ElementsAre(3, 4));
}

TEST(BoundedMap, ATenantWithinItsShareLosesNothing) {
  BoundedMap<int, int> map(40);
  for (int key = 0; key < 10; ++key) map.FindOrAdd(key, /*tenant=*/9);
  std::mt19937 random(1);
  for (int key = 100; key < 5000; ++key) map.Put(key, 0, {random() % 3, 1 + random() % 4});
  for (int key = 0; key < 10; ++key) EXPECT_TRUE(map.contains(key)) << key;
  EXPECT_LE(map.size(), 40);
}

TEST(BoundedMap, AmongEqualTenantsTheOldestMakesRoom) {
  BoundedMap<int, int> map(2);
  for (const int key : {5, 9, 1, 7}) map.FindOrAdd(key, key).first = key;
  EXPECT_THAT(KeysOf(map), ElementsAre(1, 7));
}

TEST(BoundedMap, ErasesByATestAcrossTenantsAndFreesTheirRoom) {
  BoundedMap<int, std::unique_ptr<int>> map(6);
  for (int key = 0; key < 6; ++key) map.Put(key, std::make_unique<int>(key), {key / 2U});
  map.EraseIf([](int, const auto& value) { return *value < 3; });
  BoundedMap<int, std::unique_ptr<int>> moved = std::move(map);
  for (int key = 6; key < 9; ++key) moved.FindOrAdd(key, 3);
  EXPECT_THAT(KeysOf(moved), ElementsAre(3, 4, 5, 6, 7, 8));
  moved.Clear();
  EXPECT_TRUE(moved.empty());
}

TEST(BoundedMap, FindsTextWithoutCopyingIt) {
  BoundedMap<std::string, int> map(1);
  map["name"] = 7;
  EXPECT_EQ(*map.Find(std::string_view("name")), 7);
  EXPECT_EQ(map.Find(std::string_view("other")), nullptr);
}

}  // namespace
}  // namespace nvtap
