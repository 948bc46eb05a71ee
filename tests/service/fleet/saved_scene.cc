#include "tests/service/fleet/saved_scene.h"

#include <gtest/gtest.h>

#include "service/service.h"
#include "tests/decoder/typed_calls.h"
#include "tests/support/files.h"

namespace nvtap {

std::string Save(const detect::Scene& scene, const std::string& path, const Setting& setting) {
  const std::unique_ptr<Service> service =
      Service::Open({.rotation = setting.rotation}, path, typed::BuiltInCatalog(), {}, nullptr)
          .value();
  RecordSink& sink = service->SinkForFileAlone();
  const std::vector<Record> records = scene.records();
  RecordBuilder builder;
  const auto start = [&](RecordHeader header, Bytes body) {
    header.trace_id = std::hash<std::string>()(Cat(setting.node, setting.start_ns));
    header.time_ns += setting.start_ns - records[0].header().time_ns;
    if (!setting.driver.empty()) SetText(header.driver, setting.driver);
    builder.Start(header, body);
  };
  start({.type = RecordType::kStart, .sequence = 1, .time_ns = records[0].header().time_ns},
        BytesOf(StartBody{Source::kCapture}));
  builder.AddText(Cat("node=", setting.node, "\n"));
  sink.Write(builder.Finish());
  for (const Record& record : std::span(records).subspan(1)) {
    start(record.header(), record.bytes().subspan(sizeof(RecordHeader), record.header().body_size));
    builder.AddEncodedBuffers(record.buffers());
    sink.Write(builder.Finish());
  }
  service->Stop(true);
  EXPECT_TRUE(service->Finish().ok());
  return path;
}

Outcome RunNvtap(const Command& words) {
  return RunCommand(Command{BuildPath("bin/nvtap")} + words);
}

}  // namespace nvtap
