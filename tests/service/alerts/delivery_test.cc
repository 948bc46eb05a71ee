// Formats and delivery, against servers that the tests run on loopback.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <csignal>

#include "base/thread.h"
#include "detect/outputs/formats.h"
#include "detect/outputs/spool.h"
#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/process.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;
using Texts = std::vector<std::string>;

constexpr Spool::Options kQuickRetries = {.errors_in_turn = 3,
                                          .first_pause = 1ms,
                                          .longest_pause = 2ms,
                                          .timeout = std::chrono::seconds(kTimeoutSeconds)};

Alert FullAlert() {
  return {.rule = "multiple-contexts",
          .severity = Severity::kWarning,
          .sentence = "A second context.",
          .time_ns = 1'700'000'000'123'456'789,
          .first_time_ns = 1'600'000'000'000'000'000,
          .id = "0123456789abcdef",
          .node = "gpu 7",
          .process = {{.exe = "/tmp/miner", .uid = 0}, 42, "a\"b\n\xff"},
          .container = {.id = "c0ffee", .image = "ml:1", .pod = "train-0", .pod_namespace = "ml"},
          .evidence = {{"contexts", uint64_t{2}}, {"others", Texts{"x\ny", "z"}}}};
}

Alert Named(const std::string& rule, Severity severity = Severity::kWarning) {
  return {.rule = rule, .severity = severity, .sentence = "Seen.", .id = "0000000000000001"};
}

void ExpectValues(const Json& json, std::initializer_list<std::array<const char*, 2>> values) {
  for (const auto& [path, value] : values) EXPECT_EQ(json[path], value) << path;
}

// Returns "127.0.0.1:PORT".
std::string BindToLoopback(const UniqueFd& fd) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return Cat("127.0.0.1:", ntohs(address.sin_port));
}

UniqueFd SyslogSocket(const std::string& path) {
  UniqueFd fd(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  unlink(path.c_str());
  EXPECT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  return fd;
}

std::string Receive(const UniqueFd& fd) {
  char data[1 << 16];
  ssize_t size = 0;
  EXPECT_TRUE(
      WaitUntil([&] { return (size = recv(fd.get(), data, sizeof data, MSG_DONTWAIT)) > 0; }));
  return {data, static_cast<size_t>(std::max<ssize_t>(size, 0))};
}

// Answers with each of `statuses` in turn, and then with the last for ever.
class FakeReceiver {
 public:
  explicit FakeReceiver(std::vector<int> statuses = {200},
                        const std::string& key_and_certificate = "")
      : statuses_(std::move(statuses)), address_(BindToLoopback(listener_)) {
    if (!key_and_certificate.empty()) {
      tls_.reset(SSL_CTX_new(TLS_server_method()));
      EXPECT_EQ(SSL_CTX_use_certificate_chain_file(tls_.get(), key_and_certificate.c_str()), 1);
      SSL_CTX_use_PrivateKey_file(tls_.get(), key_and_certificate.c_str(), SSL_FILETYPE_PEM);
    }
    listen(listener_.get(), 16);
    thread_ = StartWithoutSignals("server", [this] {
      while (true) {
        const UniqueFd peer(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!peer.valid()) return;
        Serve(peer.get());
      }
    });
  }
  ~FakeReceiver() {
    shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
  }

  std::string url() const { return Cat(tls_ != nullptr ? "https://" : "http://", address_); }
  Texts requests() {
    const std::lock_guard lock(mutex_);
    return requests_;
  }
  Texts Values(const std::string& path) {
    Texts values;
    for (const std::string& text : requests()) {
      values.push_back(Json(text.substr(text.find("\r\n\r\n")))[path]);
    }
    return values;
  }
  void Hold(bool held) { held_ = held; }

 private:
  static bool IsWhole(const std::string& request) {
    const size_t end = request.find("\r\n\r\n");
    const size_t length = request.find("Content-Length: ");
    return end != std::string::npos &&
           request.size() - end - 4 == std::stoul(request.substr(length + 16));
  }

  void Serve(int peer) {
    std::unique_ptr<BIO, decltype(&BIO_free_all)> stream(BIO_new_socket(peer, 0), BIO_free_all);
    if (tls_ != nullptr) stream.reset(BIO_push(BIO_new_ssl(tls_.get(), 0), stream.release()));
    std::string request;
    while (!IsWhole(request)) {
      char data[4096];
      const int size = BIO_read(stream.get(), data, sizeof data);
      if (size <= 0) return;
      request.append(data, size);
    }
    std::unique_lock lock(mutex_);
    const int status = statuses_[std::min(requests_.size(), statuses_.size() - 1)];
    requests_.push_back(request);
    lock.unlock();
    EXPECT_TRUE(WaitUntil([this] { return !held_; }));
    BIO_puts(stream.get(), Cat("HTTP/1.1 ", status, " X\r\nConnection: close\r\nLocation: /new\r\n",
                               "Content-Length: 5\r\n\r\nreply")
                               .c_str());
  }

  const std::vector<int> statuses_;
  const UniqueFd listener_{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const std::string address_;
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls_{nullptr, SSL_CTX_free};
  std::atomic<bool> held_ = false;
  std::mutex mutex_;
  Texts requests_;
  std::thread thread_;
};

TEST(Ocsf, IsADetectionFinding) {
  std::string line;
  AppendOcsfLine(line, FullAlert());
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  ExpectValues(Json(line), {{"class_uid", "2004"},
                            {"category_uid", "2"},
                            {"activity_id", "1"},
                            {"type_uid", "200401"},
                            {"time", "1700000000123"},
                            {"severity_id", "3"},
                            {"metadata.product.vendor_name", "nvtap"},
                            {"metadata.version", "1.3.0"},
                            {"finding_info.uid", "0123456789abcdef"},
                            {"finding_info.title", "multiple-contexts"},
                            {"finding_info.first_seen_time", "1600000000000"},
                            {"device.hostname", "gpu 7"},
                            {"evidences.0.process.pid", "42"},
                            {"evidences.0.process.name", "a\"b\n\uFFFD"},
                            {"evidences.0.process.file.name", "miner"},
                            {"evidences.0.process.user.uid", "0"},
                            {"evidences.0.container.uid", "c0ffee"},
                            {"evidences.0.container.name", "absent"},
                            {"evidences.0.data.evidence.contexts", "2"}});
}

TEST(Ocsf, RepeatsUpdateTheFindingAndUnknownsAreLeftOut) {
  Alert alert = Named("gpu-fault", Severity::kCritical);
  alert.count = 5;
  std::string line;
  AppendOcsfLine(line, alert);
  ExpectValues(Json(line), {{"type_uid", "200402"}, {"count", "5"}, {"severity_id", "5"}});
  EXPECT_GT(Json(line).Number("time"), 1'700'000'000'000);
  EXPECT_THAT(line, HasSubstr(R"("evidences":[{"data":{)"));
}

class Delivery : public testing::Test {
 protected:
  Delivery() { setenv("no_proxy", "*", 1); }

  std::unique_ptr<Spool> Start(absl::StatusOr<std::unique_ptr<Destination>> destination,
                               const Spool::Options& options = kQuickRetries) {
    return std::make_unique<Spool>(std::move(destination).value(), options,
                                   [this](const std::string& note) {
                                     const std::lock_guard lock(mutex);
                                     notes.push_back(note);
                                   });
  }

  // Returns the error, if there is one.
  std::string Post(const PostOptions& options, const Texts& rules = {"a"}) {
    const auto spool = Start(OpenHttp(options));
    for (const std::string& rule : rules) spool->Write(Named(rule));
    return Message(spool->Finish());
  }

  std::string MakeCertificate(const std::string& name, const std::string& subject) {
    const Outcome made =
        RunCommand({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", "-",
                    "-subj", "/CN=" + name, "-addext", "subjectAltName=" + subject});
    EXPECT_EQ(made.status, 0) << made;
    return dir.Write(name, made.out);
  }

  ScratchDir dir;
  std::mutex mutex;
  Texts notes;
};

TEST_F(Delivery, SyslogFollowsADaemonThatRestarts) {
  UniqueFd daemon = SyslogSocket(dir.Path("log"));
  const auto spool = Start(OpenSyslog(dir.Path("log")));
  spool->Write(Named("a", Severity::kCritical));
  EXPECT_EQ(Receive(daemon),
            Cat("<26>nvtap[", getpid(), "]: critical a: Seen. id=0000000000000001"));
  daemon = SyslogSocket(dir.Path("log"));
  spool->Write(Named("b", Severity::kInformational));
  EXPECT_THAT(Receive(daemon), StartsWith("<30>"));
  EXPECT_EQ(Message(spool->Finish()), "");
}

TEST_F(Delivery, SyslogOverUdpIsOneBoundedLine) {
  const UniqueFd daemon(socket(AF_INET, SOCK_DGRAM, 0));
  const auto spool = Start(OpenSyslog("udp://" + BindToLoopback(daemon)));
  Alert alert = FullAlert();
  alert.sentence = "Zu groß.";
  alert.evidence.push_back({"path", std::string(5000, '\n')});
  spool->Write(alert);
  const std::string message = Receive(daemon);
  EXPECT_THAT(message, StartsWith(Cat("<28>1 2023-11-14T22:13:20.123456Z gpu_7 nvtap ", getpid(),
                                      " multiple-contexts - ")));
  EXPECT_THAT(message, EndsWith("... id=0123456789abcdef"));
  EXPECT_EQ(message.size(), 2048);
  EXPECT_THAT(message, HasSubstr(R"(Zu gro\xc3\x9f.)"));
  EXPECT_EQ(message.find('\n'), std::string::npos);
}

TEST_F(Delivery, BadSettingsAreNamed) {
  const auto error = [](const auto& opened) { return Message(opened.status()); };
  EXPECT_THAT(error(OpenSyslog(dir.Path("none"))), HasSubstr("none: No such file"));
  EXPECT_THAT(error(OpenSyslog(dir.Path(std::string(200, 'x')))), HasSubstr("too long"));
  FakeReceiver server;
  EXPECT_THAT(error(OpenSyslog(server.url())), HasSubstr("udp://HOST:PORT"));
  for (const std::string& url :
       Texts{server.url().substr(7), "file://" + dir.Path("x"), "http://"}) {
    EXPECT_THAT(error(OpenHttp({url})), HasSubstr("--post takes a URL")) << url;
  }
  const std::string text = dir.Write("text", "A: b\n\nBearer secret: x\n");
  EXPECT_THAT(error(OpenHttp({server.url(), text})), HasSubstr("needs an https URL"));
  EXPECT_THAT(error(OpenHttp({"https" + server.url().substr(4), text})), HasSubstr("no PEM"));
  EXPECT_EQ(error(OpenHttp({server.url(), "", text})), text + ": line 3: expected NAME: VALUE");
}

TEST_F(Delivery, PostsWhatFalcosidekickTakes) {
  FakeReceiver server;
  const std::string headers = dir.Write("headers", "\uFEFFAuthorization: Bearer t\r\n\r\n");
  const auto spool = Start(OpenHttp({server.url() + "/in", "", headers}));
  spool->Write(FullAlert());
  ASSERT_EQ(Message(spool->Finish()), "");
  const std::string request = server.requests().at(0);
  EXPECT_THAT(request, StartsWith("POST /in "));
  EXPECT_THAT(request, HasSubstr("\r\nAuthorization: Bearer t\r\n"));
  EXPECT_THAT(request, HasSubstr("\r\nContent-Type: application/json\r\n"));
  ExpectValues(Json(request.substr(request.find("\r\n\r\n"))),
               {{"priority", "Warning"},
                {"rule", "multiple-contexts"},
                {"time", "2023-11-14T22:13:20.123456Z"},
                {"source", "nvtap"},
                {"hostname", "gpu 7"},
                {"tags.0", "gpu"},
                {"output_fields.proc.pid", "42"},
                {"output_fields.k8s.ns.name", "ml"},
                {"output_fields.k8s.pod.name", "train-0"},
                {"output_fields.nvtap.evidence.others.0", "x\ny"}});
}

TEST_F(Delivery, RetriesInOrder) {
  FakeReceiver server({503, 429, 200});
  EXPECT_EQ(Post({server.url()}, {"a", "b"}), "");
  EXPECT_THAT(server.Values("rule"), ElementsAre("a", "a", "a", "b"));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("HTTP 503"), EndsWith("again")));
}

TEST_F(Delivery, GivesUpWithoutShowingSecrets) {
  FakeReceiver server({400, 307, 401});
  Spool::Options options = kQuickRetries;
  options.live = false;
  const auto spool =
      Start(OpenHttp({"http://me:secret@" + server.url().substr(7) + "/secret"}), options);
  for (const char* rule : {"a", "b", "c"}) spool->Write(Named(rule));
  EXPECT_EQ(Message(spool->Finish()),
            "3 of 3 alerts did not reach " + server.url() + ": it answered HTTP 401");
  EXPECT_THAT(server.Values("rule"), ElementsAre("a", "b", "c"));
}

TEST_F(Delivery, OutlastsALongOutageAndAnExpiredToken) {
  std::vector<int> statuses(30, 503);
  statuses.insert(statuses.end(), {401, 404, 200});
  FakeReceiver server(statuses);
  const auto spool = Start(OpenHttp({server.url()}));
  spool->Write(Named("a", Severity::kCritical));
  ASSERT_TRUE(WaitUntil([&] { return server.requests().size() == statuses.size(); }));
  EXPECT_EQ(Message(spool->Finish()), "");
}

TEST_F(Delivery, AnAlertThatBreaksTheServerHoldsUpNoOther) {
  FakeReceiver server({500, 500, 500, 200});
  server.Hold(true);
  const auto spool = Start(OpenHttp({server.url()}));
  for (const char* rule : {"a", "b"}) spool->Write(Named(rule));
  server.Hold(false);
  EXPECT_EQ(Message(spool->Finish()), "");
  EXPECT_THAT(server.Values("rule"), ElementsAre("a", "a", "a", "b", "a"));
}

TEST_F(Delivery, WaitingAlertsOutlastAStopAndAKill) {
  FakeReceiver away({503});
  const auto first = Start(OpenHttp({away.url()}), {.timeout = 1ms, .stalled_after = 1ms});
  first->KeepIn(dir.Path("stopped"));
  EXPECT_FALSE(first->Measure().is_stalled);
  first->Write(FullAlert());
  first->Write(Named("b"));
  std::string saved;
  ASSERT_TRUE(WaitUntil([&] {
    saved = ReadFile(dir.Path("stopped")).value_or("");
    return Split(saved, '\n').size() == 2;
  }));
  EXPECT_TRUE(first->Measure().is_stalled);
  dir.Write("killed", "\xff\n" + saved + "critical {\"cut");
  first->Write(Named("c"));
  EXPECT_EQ(Message(first->Finish()), "");
  struct stat info;
  ASSERT_EQ(stat(dir.Path("stopped").c_str(), &info), 0);
  EXPECT_EQ(info.st_mode & ALLPERMS, 0600);

  FakeReceiver back;
  for (const char* file : {"stopped", "killed"}) {
    const auto next = Start(OpenHttp({back.url()}));
    next->KeepIn(dir.Path(file));
    next->Write(Named("d"));
    EXPECT_EQ(Message(next->Finish()), "");
    EXPECT_NE(access(dir.Path(file).c_str(), F_OK), 0);
  }
  EXPECT_THAT(back.Values("rule"),
              ElementsAre("multiple-contexts", "b", "c", "d", "multiple-contexts", "b", "d"));
  EXPECT_THAT(notes, testing::Contains(EndsWith("is damaged; lines that hold no alert: 2")));
}

TEST_F(Delivery, VerifiesTheCertificateAndItsName) {
  const std::string right = MakeCertificate("right", "IP:127.0.0.1");
  const std::string misnamed = MakeCertificate("misnamed", "DNS:other.invalid");
  FakeReceiver server({200}, right);
  FakeReceiver misnamed_server({200}, misnamed);
  EXPECT_THAT(Post({server.url()}), HasSubstr("--post-ca"));
  EXPECT_THAT(Post({server.url(), misnamed}), HasSubstr("--post-ca"));
  EXPECT_THAT(Post({misnamed_server.url(), misnamed}), HasSubstr("subject name"));
  EXPECT_THAT(server.requests(), IsEmpty());
  EXPECT_THAT(misnamed_server.requests(), IsEmpty());
  EXPECT_EQ(Post({server.url(), right}), "");
  EXPECT_THAT(server.Values("rule"), ElementsAre("a"));
}

TEST_F(Delivery, HttpsFindsEachDistributionsCertificates) {
  const std::string certificate = MakeCertificate("own", "IP:127.0.0.1");
  FakeReceiver server({200}, certificate);
  const char* script =
      R"(mount -t tmpfs tmpfs /etc && install -D "$0" "$1" && shift && exec env -u SSL_CERT_FILE "$@")";
  const auto post = [&](const char* bundle) {
    return RunCommand(
        {"unshare", "--mount", "sh", "-c", script, certificate, bundle, BuildPath("bin/nvtap"),
         "detect", SourcePath("tests/detect/cases/ctx-control.pcapng"), "--post", server.url()});
  };
  for (const char* bundle : {"/etc/ssl/certs/ca-certificates.crt",
                             "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    const size_t before = server.requests().size();
    EXPECT_EQ(post(bundle).status, 1) << bundle;
    EXPECT_GT(server.requests().size(), before) << bundle;
  }
  EXPECT_THAT(post("/etc/elsewhere").err, HasSubstr("no certificates"));
}

TEST_F(Delivery, AFullSpoolDropsTheLeastSevereAndDoesNotWait) {
  FakeReceiver server;
  server.Hold(true);
  Spool::Options options = kQuickRetries;
  options.capacity_bytes = FalcosidekickBody(Named("a")).size() * 7 / 2;
  const auto spool = Start(OpenHttp({server.url()}), options);
  spool->Write(Named("a"));
  ASSERT_TRUE(WaitUntil([&] { return !server.requests().empty(); }));
  for (const char* rule : {"b", "c", "d", "e"}) spool->Write(Named(rule, Severity::kNotice));
  spool->Write(Named("f", Severity::kCritical));
  server.Hold(false);
  EXPECT_THAT(Message(spool->Finish()), StartsWith("2 of 6 alerts"));
  EXPECT_THAT(server.Values("rule"), ElementsAre("a", "b", "c", "f", "events-lost"));
  EXPECT_EQ(server.Values("output_fields.nvtap.evidence.events").back(), "2");
  EXPECT_THAT(notes, ElementsAre(HasSubstr("least severe")));
}

TEST_F(Delivery, AFileWaitsForRoom) {
  FakeReceiver server({503, 503, 503, 200});
  Spool::Options options = kQuickRetries;
  options.live = false;
  options.capacity_bytes = 1000;
  const auto spool = Start(OpenHttp({server.url()}), options);
  for (int i = 0; i < 50; ++i) spool->Write(Named("a"));
  EXPECT_EQ(Message(spool->Finish()), "");
  EXPECT_EQ(server.requests().size(), 53);
}

TEST_F(Delivery, FinishAbandonsASilentServer) {
  FakeReceiver server;
  server.Hold(true);
  const auto spool = Start(OpenHttp({server.url()}), {.timeout = 1ms});
  spool->Write(Named("a"));
  spool->Write(Named("b"));
  ASSERT_TRUE(WaitUntil([&] { return !server.requests().empty(); }));
  EXPECT_EQ(Message(spool->Finish()),
            "2 of 2 alerts did not reach " + server.url() + ": it did not answer");
  server.Hold(false);
}

TEST_F(Delivery, DetectFeedsEveryOutput) {
  FakeReceiver server({200, 400});
  const UniqueFd daemon = SyslogSocket(dir.Path("log"));
  const Command detect = {
      BuildPath("bin/nvtap"), "detect",
      dir.Write("dmesg", "[ 12.5] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"),
      "--post", server.url()};
  const Outcome outcome = RunCommand(
      detect + Command{"--ocsf", "--syslog", dir.Path("log"), "--evidence", dir.Path("evidence")});
  ASSERT_EQ(outcome.status, 1) << outcome;
  const std::string id = Json(outcome.out)["finding_info.uid"];
  EXPECT_THAT(Receive(daemon), EndsWith(" id=" + id));
  EXPECT_THAT(server.Values("output_fields.nvtap.id"), ElementsAre(id));
  const Outcome again = RunCommand({BuildPath("bin/nvtap"), "detect", "--json",
                                    dir.Path("evidence/nvtap-gpu-fault-" + id + ".pcapng")});
  EXPECT_EQ(Json(again.out)["rule"], "gpu-fault") << again;

  const Outcome refused = RunCommand(detect);
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.out, HasSubstr("gpu-fault"));
  EXPECT_THAT(refused.err, HasSubstr("1 of 1 alerts did not reach"));
}

// Standard output and standard error are one full pipe, as when a log collector hangs.
TEST_F(Delivery, AStalledStandardOutputStopsNoOtherAndIsPrintedAfterARestart) {
  FakeReceiver server({503, 200});
  ASSERT_EQ(mkfifo(dir.Path("pipe").c_str(), 0600), 0);
  const UniqueFd pipe(open(dir.Path("pipe").c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  const std::string log = dir.Write("kernel.log", "");
  const Command detect = {BuildPath("bin/nvtap"), "detect", "--json", "--state", dir.Path("state")};
  Child nvtap(UnderLibcuda() + Command{"sh", "-c", R"(exec "$@" >"$0" 2>&1)", dir.Path("pipe")} +
              detect +
              Command{"--post", server.url(), "--metrics", "0", "--xids", log, "--", "sh", "-c",
                      R"(until [ -e "$0" ]; do sleep 0.1; done)", dir.Path("end")});
  std::string said;
  const auto read_pipe = [&] {
    char data[1 << 16];
    said.append(data, std::max<ssize_t>(0, read(pipe.get(), data, sizeof data)));
  };
  ASSERT_TRUE(WaitUntil([&] {
    read_pipe();
    return said.find("inactive") != std::string::npos;
  })) << said;
  const size_t start = said.find("serving ") + 8;
  const std::string url = said.substr(start, said.find("/metrics", start) - start);
  const auto ask = [&](const char* path) { return RunCommand({"curl", "-s", url + path}).out; };
  EXPECT_EQ(ask("/healthz"), "ok\n");
  while (write(pipe.get(), "\n", 1) == 1) {
  }

  const UniqueFd kernel(open(log.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  ASSERT_TRUE(WriteAll(kernel.get(),
                       AsBytes(std::string_view(
                           "[ 12.5] NVRM: Xid (PCI:0000:01:00): 79, GPU has fallen off the bus.\n"
                           "[ 12.6] NVRM: Xid (PCI:0000:01:00): 48, An uncorrectable error.\n"))));
  EXPECT_TRUE(
      WaitUntil([&] { return std::ranges::count(server.Values("rule"), "gpu-fault") == 3; }));
  EXPECT_TRUE(WaitUntil([&] { return ask("/healthz").ends_with("to: stdout\n"); }));
  EXPECT_EQ(ask("/livez"), "ok\n");

  dir.Write("end", "");
  ASSERT_TRUE(
      WaitUntil([&] { return access(dir.Path("state/alerts-stdout-json").c_str(), F_OK) == 0; }));
  kill(-nvtap.pid(), SIGKILL);
  nvtap.Wait();
  // That was the stand-in, and nvtap may take longer to die.
  ASSERT_EQ(RunCommand({"flock", dir.Path("state"), "true"}).status, 0);
  const Outcome next = RunCommand(UnderLibcuda() + detect + Command{"--", "true"});
  EXPECT_EQ(Where(JsonLines(next.out), "rule", "gpu-fault").size(), 2) << next;
}

}  // namespace
}  // namespace nvtap
