#ifndef NVTAP_DECODER_QUEUE_QMD_H_
#define NVTAP_DECODER_QUEUE_QMD_H_

#include <algorithm>
#include <optional>

#include "decoder/queue/formats.h"
#include "decoder/queue/push_parser.h"

namespace nvtap::queue {

// A view of one QMD.
struct Qmd {
  const QmdLayout& layout;
  const uint32_t* words;

  // The others only join and order kernels.
  bool is_kernel() const {
    return layout.type.In(words) >= layout.first_grid_type && layout.is_queue.In(words) == 0 &&
           layout.grid[0].In(words) != 0 && program() != 0;
  }

  // Whether only a signal runs it. A QMD that runs once and no more is taken to run when it is
  // submitted, so that lost pushes cannot hold up the rest of its stream.
  bool is_graph_node() const {
    return (layout.requires_scheduling.In(words) != 0 ||
            layout.dependence_counter.In(words) != 0) &&
           (!layout.rearms.exists() || layout.rearms.In(words) != 0);
  }

  uint64_t program() const {
    return (uint64_t{layout.program_upper.In(words)} << 32 | layout.program_lower.In(words))
           << layout.program_shift;
  }

  // On the A100 and Ada, a cooperative launch starts in libcuda's cg_entry, and only what it
  // prefetches shows the kernel.
  uint64_t kernel() const {
    constexpr int kPrefetchShift = 8;
    const uint64_t start = program();
    if (layout.prefetch_type.In(words) != layout.prefetch_at_launch) return start;
    const uint64_t prefetched =
        uint64_t{layout.prefetch_upper.In(words)} << 32 | layout.prefetch_lower.In(words);
    return prefetched == 0 || prefetched == start >> kPrefetchShift ? start
                                                                    : prefetched << kPrefetchShift;
  }

  // In blocks, also where the QMD counts clusters.
  uint32_t grid(size_t axis) const {
    uint32_t blocks = layout.grid[axis].In(words);
    for (const QmdLayout::Cluster& cluster : layout.clusters) {
      if ((cluster.types >> layout.type.In(words) & 1) != 0)
        blocks *= cluster.least + cluster.shape[axis].In(words);
    }
    return blocks;
  }

  uint16_t block(size_t axis) const { return layout.block[axis].In(words); }

  // Without the kibibyte that GPUs reserve from the A100 on.
  uint32_t shared_bytes() const {
    const uint32_t reserved = layout.rearms.exists() ? 1024 : 0;
    return std::max(layout.shared_size.In(words) << layout.shared_shift, reserved) - reserved;
  }

  std::optional<Command> release(size_t index) const {
    const QmdLayout::Release& fields = layout.releases[index];
    if (fields.enable.In(words) == 0) return std::nullopt;
    return Command{
        .kind = Command::Kind::kRelease,
        .op = fields.adds.In(words) != 0 ? Command::Op::kAdd : Command::Op::kSet,
        .address = uint64_t{fields.address_upper.In(words)} << 32 | fields.address_lower.In(words),
        .amount = fields.payload.In(words)};
  }

  bool LeadsTo(uint64_t block) const {
    return std::ranges::any_of(layout.dependents, [&](const QmdLayout::Dependent& dependent) {
      return dependent.enable.In(words) != 0 && dependent.pointer.In(words) == block;
    });
  }
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_QMD_H_
