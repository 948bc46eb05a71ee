#ifndef NVTAP_DECODER_QUEUE_FORMATS_H_
#define NVTAP_DECODER_QUEUE_FORMATS_H_

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace nvtap::queue {

// The hardware's formats, by NVIDIA's names, from the generated table formats.txt.

// Some bits of one word. If the format lacks the field, it reads as 0.
struct Field {
  uint32_t mask = 0;
  uint16_t word = 0;
  uint16_t shift = 0;

  bool exists() const { return mask != 0; }
  uint32_t Of(uint32_t value) const { return value >> shift & mask; }
  uint32_t In(const uint32_t* words) const { return Of(words[word]); }
};

// One section of the table: "host", "copy", "compute", or a QMD version such as "qmd-3.0". A
// method has the same number in every class that has it. For binding, not for use on each push.
class Section {
 public:
  explicit Section(std::string_view name);

  // Element `index`, if it is an array. kNone if there is no such name.
  uint32_t Number(std::string_view name, uint32_t index = 0) const;
  // The first of these that exists. "#" in a name stands for `index`, which also picks an array's
  // element.
  Field Bits(std::initializer_list<std::string_view> names, uint32_t index = 0) const;
  Field Bits(std::string_view name) const { return Bits({name}); }

  static constexpr uint32_t kNone = UINT32_MAX;

 private:
  struct Entry {
    std::string_view name;
    uint32_t high = 0;
    uint32_t low = 0;
    uint32_t stride = 0;
  };

  const Entry* Find(std::string_view name) const;

  std::vector<Entry> entries_;
};

// A QMD describes one grid to launch. It begins at a block of 256 bytes, which is all that it has
// up to Ada. Of the later ones, nvtap also reads the shape of the clusters, which comes just after.
inline constexpr int kQmdShift = 8;
inline constexpr size_t kLeastQmdWords = 64;
inline constexpr size_t kQmdWords = 72;

struct QmdLayout {
  struct Dependent {
    Field enable, action, pointer;
  };
  // Blocks that are started together. QMDs of the `types`, a bit for each, count their grid in
  // them.
  struct Cluster {
    uint32_t types = 0;
    std::array<Field, 3> shape;
    uint32_t least = 0;  // What a field of 0 stands for.
  };
  struct Release {
    Field enable, adds, address_lower, address_upper, payload;
  };

  // Null if the version that the QMD states is not in the table.
  static const QmdLayout* Of(const uint32_t* qmd);

  uint32_t major = 0, minor = 0;
  Field major_version, minor_version;
  Field type, is_queue;
  uint32_t first_grid_type = 0;
  Field requires_scheduling, dependence_counter, rearms;
  uint32_t decrement_action = 0;
  std::array<Dependent, 2> dependents;
  std::array<Release, 3> releases;
  std::array<Field, 3> grid, block;
  // A cluster, the larger one that Blackwell may prefer, and the whole of a cooperative launch.
  std::array<Cluster, 3> clusters;
  Field shared_size, program_lower, program_upper;
  Field prefetch_lower, prefetch_upper, prefetch_type;
  uint32_t prefetch_at_launch = 0;  // The other type fetches the code of a graph's next node.
  int shared_shift = 0, program_shift = 0;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_FORMATS_H_
