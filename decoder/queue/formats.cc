#include "decoder/queue/formats.h"

#include <algorithm>

#include "base/embed.h"
#include "base/text.h"

namespace nvtap::queue {
namespace {

EMBED(queue_formats, "formats.txt");

constexpr uint32_t kWordBits = 32;
constexpr std::string_view kQmdPrefix = "qmd-";

uint32_t NumberIn(std::string_view text) { return ParseNumber(text).value_or(0); }

QmdLayout BindQmd(std::string_view name) {
  const Section qmd(name);
  std::string_view version = name.substr(kQmdPrefix.size());
  QmdLayout layout;
  layout.major = NumberIn(TakeUntil(version, '.'));
  layout.minor = NumberIn(version);
  layout.major_version = qmd.Bits("QMD_MAJOR_VERSION");
  layout.minor_version = qmd.Bits({"QMD_MINOR_VERSION", "QMD_VERSION"});
  layout.type = qmd.Bits("QMD_TYPE");
  layout.is_queue = qmd.Bits("IS_QUEUE");
  if (layout.type.exists()) layout.first_grid_type = qmd.Number("QMD_TYPE_GRID_CTA");
  layout.requires_scheduling = qmd.Bits("REQUIRE_SCHEDULING_PCAS");
  layout.dependence_counter = qmd.Bits("DEPENDENCE_COUNTER");
  layout.rearms = qmd.Bits("SELF_COPY_ON_COMPLETION");
  layout.decrement_action = std::min(qmd.Number("DEPENDENT_QMD_ACTION_QMD_DECREMENT_DEPENDENCE"),
                                     qmd.Number("DEPENDENT_QMD0_ACTION_QMD_DECREMENT_DEPENDENCE"));
  for (uint32_t i = 0; i < layout.dependents.size(); ++i) {
    // Before version 4, the second pointer has no name of its own.
    layout.dependents[i] = {
        qmd.Bits({"DEPENDENT_QMD#_ENABLE", "DEPENDENT_QMD_ENABLE", "DEPENDENT_QMD_SCHEDULE_ENABLE"},
                 i),
        qmd.Bits({"DEPENDENT_QMD#_ACTION", "DEPENDENT_QMD_ACTION"}, i),
        qmd.Bits({"DEPENDENT_QMD#_POINTER", "DEPENDENT_QMD_POINTER"}, i)};
    Field& pointer = layout.dependents[i].pointer;
    if (!pointer.exists()) pointer = qmd.Bits("CIRCULAR_QUEUE_ADDR_LOWER");
  }
  for (uint32_t i = 0; i < layout.releases.size(); ++i) {
    layout.releases[i] = {
        qmd.Bits({"RELEASE#_ENABLE", "RELEASE_ENABLE", "SEMAPHORE_RELEASE_ENABLE#"}, i),
        qmd.Bits({"RELEASE#_REDUCTION_ENABLE", "RELEASE_REDUCTION_ENABLE"}, i),
        qmd.Bits({"RELEASE#_ADDRESS_LOWER", "RELEASE_SEMAPHORE#_ADDR_LOWER"}, i),
        qmd.Bits({"RELEASE#_ADDRESS_UPPER", "RELEASE_SEMAPHORE#_ADDR_UPPER"}, i),
        qmd.Bits({"RELEASE#_PAYLOAD", "RELEASE#_PAYLOAD_LOWER", "RELEASE_SEMAPHORE#_PAYLOAD_LOWER"},
                 i)};
  }
  constexpr std::string_view kAxes[] = {"WIDTH", "HEIGHT", "DEPTH"};
  for (uint32_t i = 0; i < std::size(kAxes); ++i) {
    layout.grid[i] = qmd.Bits({Cat("GRID_", kAxes[i]), Cat("CTA_RASTER_", kAxes[i])});
    layout.clusters[0].shape[i] = qmd.Bits(Cat("GPC_CGA_", kAxes[i]));
    layout.clusters[1].shape[i] = qmd.Bits(Cat("LARGE_GPC_CGA_", kAxes[i], "_MINUS_ONE"));
    layout.clusters[2].shape[i] = qmd.Bits(Cat("GPU_CGA_", kAxes[i]));
    layout.block[i] = qmd.Bits({"CTA_THREAD_DIMENSION#"}, i);
  }
  if (layout.type.exists()) {
    const auto bit = [&](const char* type) {
      return 1U << qmd.Number(Cat("QMD_TYPE_GRID_", type));
    };
    layout.clusters[1].least = 1;
    layout.clusters[0].types = layout.clusters[1].types = bit("GPC_CGA") | bit("GPU_GPC_CGA");
    layout.clusters[2].types = bit("GPU_CGA") | bit("GPU_GPC_CGA");
  }
  layout.shared_size = qmd.Bits({"SHARED_MEMORY_SIZE", "SHARED_MEMORY_SIZE_SHIFTED7"});
  layout.shared_shift = qmd.Bits("SHARED_MEMORY_SIZE").exists() ? 0 : 7;
  layout.program_lower = qmd.Bits({"PROGRAM_ADDRESS_LOWER", "PROGRAM_ADDRESS_LOWER_SHIFTED4"});
  layout.program_upper = qmd.Bits({"PROGRAM_ADDRESS_UPPER", "PROGRAM_ADDRESS_UPPER_SHIFTED4"});
  layout.program_shift = qmd.Bits("PROGRAM_ADDRESS_LOWER").exists() ? 0 : 4;
  layout.prefetch_lower = qmd.Bits("PROGRAM_PREFETCH_ADDR_LOWER_SHIFTED");
  layout.prefetch_upper = qmd.Bits("PROGRAM_PREFETCH_ADDR_UPPER_SHIFTED");
  layout.prefetch_type = qmd.Bits("PROGRAM_PREFETCH_TYPE");
  layout.prefetch_at_launch = qmd.Number("PROGRAM_PREFETCH_TYPE_PREFETCH_LAUNCH");
  return layout;
}

// Oldest first, since version 5 moved its version to where version 4 has a pointer. Version 5.1,
// whose QMDs hold several grids, has no program address and is left out.
std::vector<QmdLayout> BindQmds() {
  std::vector<QmdLayout> layouts;
  std::string_view previous;
  for (std::string_view line : Split(CONTENTS(queue_formats), '\n')) {
    const std::string_view section = TakeUntil(line, ' ');
    if (!section.starts_with(kQmdPrefix) || std::exchange(previous, section) == section) continue;
    const QmdLayout layout = BindQmd(section);
    if (layout.program_lower.exists()) layouts.push_back(layout);
  }
  return layouts;
}

}  // namespace

Section::Section(std::string_view name) {
  for (std::string_view line : Split(CONTENTS(queue_formats), '\n')) {
    if (TakeUntil(line, ' ') != name) continue;
    Entry& entry = entries_.emplace_back(Entry{TakeUntil(line, ' ')});
    std::string_view value = TakeUntil(line, ' ');
    entry.high = NumberIn(TakeUntil(value, ':'));
    entry.low = NumberIn(value);
    if (line.starts_with('+')) entry.stride = NumberIn(TakeUntil(line, ' ').substr(1));
  }
}

// Later classes widen some fields.
const Section::Entry* Section::Find(std::string_view name) const {
  const Entry* widest = nullptr;
  for (const Entry& entry : entries_) {
    if (entry.name == name && (widest == nullptr || entry.high > widest->high)) widest = &entry;
  }
  return widest;
}

uint32_t Section::Number(std::string_view name, uint32_t index) const {
  const Entry* entry = Find(name);
  return entry == nullptr ? kNone : entry->high + index * entry->stride;
}

Field Section::Bits(std::initializer_list<std::string_view> names, uint32_t index) const {
  for (const std::string_view pattern : names) {
    std::string name(pattern);
    std::ranges::replace(name, '#', static_cast<char>('0' + index));
    const Entry* entry = Find(name);
    if (entry == nullptr || (index != 0 && name == pattern && entry->stride == 0)) continue;
    const uint32_t low = entry->low + index * entry->stride;
    if (low / kWordBits >= kQmdWords) continue;
    return {UINT32_MAX >> (kWordBits - 1 - (entry->high - entry->low)),
            static_cast<uint16_t>(low / kWordBits), static_cast<uint16_t>(low % kWordBits)};
  }
  return {};
}

const QmdLayout* QmdLayout::Of(const uint32_t* qmd) {
  static const std::vector<QmdLayout> layouts = BindQmds();
  for (const QmdLayout& layout : layouts) {
    if (layout.major_version.In(qmd) == layout.major &&
        layout.minor_version.In(qmd) == layout.minor) {
      return &layout;
    }
  }
  return nullptr;
}

}  // namespace nvtap::queue
