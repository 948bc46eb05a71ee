#ifndef NVTAP_TOOLS_NVTAP_SERVICE_METRICS_SERVER_H_
#define NVTAP_TOOLS_NVTAP_SERVICE_METRICS_SERVER_H_

#include <memory>
#include <string>

#include "base/status.h"
#include "tools/nvtap/service/report_desk.h"

struct mg_connection;
struct mg_context;

namespace nvtap {

// Serves /metrics and /healthz, and nothing else, on threads of its own.
class MetricsServer {
 public:
  // `address` is PORT, for loopback, or HOST:PORT. `desk` outlives the server.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              ReportDesk& desk);
  MetricsServer(const MetricsServer&) = delete;
  ~MetricsServer();

  // With the port that was chosen for port 0.
  const std::string& url() const { return url_; }

 private:
  explicit MetricsServer(ReportDesk& desk) : desk_(desk) {}

  int Answer(mg_connection* connection);

  ReportDesk& desk_;
  mg_context* context_ = nullptr;
  std::string url_;
};

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_SERVICE_METRICS_SERVER_H_
