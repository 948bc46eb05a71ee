#ifndef NVTAP_SERVICE_TABLES_TABULATOR_H_
#define NVTAP_SERVICE_TABLES_TABULATOR_H_

#include <map>

#include "base/bounded_map.h"
#include "decoder/pipeline/pipeline.h"
#include "service/tables/row_printer.h"
#include "service/tables/rows.h"

namespace nvtap::tables {

// Turns what a pipeline sees into rows. All methods belong to the pipeline's thread.
class Tabulator {
 public:
  struct Options {
    bool everything = false;  // Otherwise no calls, and only the operations that are rare.
    std::string node;         // Replaces the name that the trace gives, unless it is empty.
  };

  // Before the pipeline's first record.
  Tabulator(Pipeline& pipeline, RowSink& sink, Options options);
  ~Tabulator() { pipeline_.Abandon(); }

  void Add(const Alert& alert);
  // After the pipeline has finished. Finishes the sink too.
  absl::Status Finish();

 private:
  class Printer;
  struct Trace {
    std::string_view DriverAt(uint64_t sequence) const;

    TraceFacts facts;
    std::map<std::string, std::string> models;  // By PCI address.
    std::map<uint64_t, std::string> drivers;    // By the first record that names each.
    uint64_t clock_ns = 0;
    uint64_t next_sample_ns = 0;
    // Of the last sample that was written.
    uint64_t sample_ns = 0;
    uint64_t sample_hash = 0;
  };

  void Note(const Record& record);
  void Sample(Trace& trace);
  RowHead HeadOf(const TraceFacts& trace, uint64_t sequence, uint64_t time_ns,
                 std::string_view driver) const;
  // Whether it is the first.
  bool Sight(uint64_t sight) { return sights_.FindOrAdd(sight).second; }
  void Add(const Rows& rows);

  Pipeline& pipeline_;
  RowSink& sink_;
  const Options options_;
  BoundedMap<uint64_t, bool> sights_;
  std::map<uint64_t, Trace> traces_;  // By id.
  Trace* latest_ = nullptr;
  Partition partition_;
  Rows received_;
};

}  // namespace nvtap::tables

#endif  // NVTAP_SERVICE_TABLES_TABULATOR_H_
