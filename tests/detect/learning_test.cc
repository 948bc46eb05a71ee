// What a policy that was learned from made-up records allows.

#include "tests/detect/scene.h"

namespace nvtap::detect {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class LearningTest : public testing::Test, protected Scene {
 protected:
  static FactBuilder Loading() { return {RecordType::kOperation, "module.load"}; }
};

TEST_F(LearningTest, ALearnedProfileAllowsItsRunAndNoMore) {
  Start({"/opt/a [1]/py\n\xff", "image", "c1", "train.py"});
  Context();
  Context();
  Load('a', Loading().Texts("kernels", std::vector<std::string>{"k\n# x"}));
  Load('b', Loading().Text("class", "jit"));
  Load('c', Loading().Text("origin", "file").Text("file", "/usr/lib/libcublas.so.12"));
  const std::string policy = Learn();
  Wait(3600);
  Load('d', Loading().Text("class", "jit"));
  Load('b', Loading().Text("class", "other"));
  Load('e', Loading().Text("origin", "file").Text("file", "/usr/lib/libcublas.so.12"));
  EXPECT_THAT(Verdicts(policy), IsEmpty()) << policy;
  Load('f');
  Start({"/opt/a 1/py12"});
  Context();
  EXPECT_THAT(Verdicts(policy), ElementsAre("warning unknown-module", "warning unexpected-process",
                                            "warning multiple-contexts", "warning late-context",
                                            "warning blind-spot"));
}

TEST_F(LearningTest, ALearnedProfileJudgesEveryTagOfItsRepositoryAndNoOther) {
  int pods = 0;
  const auto run = [&](const char* image, char module) {
    Describe({Cat("p", ++pods), image});
    Start({"/usr/bin/train", "image", Cat("p", pods)});
    Load(module);
  };
  run("hub:5000/train:1", 'a');
  run("hub:5000/train:2@sha256:12", 'b');
  const std::string policy = Learn();
  for (const char* image : {"hub:5000/train:3", "hub:5000/train", "hub:5000/train@sha256:34",
                            "hub:5000/trainer:1", "hub:5000/other:1"}) {
    run(image, 'c');
  }
  run("hub:5000/train:1", 'b');
  EXPECT_THAT(Column(Where(Alerts(policy), "rule", "unknown-module"), "container.image"),
              ElementsAre("hub:5000/train:3", "hub:5000/train", "hub:5000/train@sha256:34"))
      << policy;
}

TEST_F(LearningTest, WithoutAnImageAProfileFollowsItsExecutableIntoTheContainer) {
  EXPECT_THAT(Learn(), HasSubstr("nothing to learn"));
  Describe({.image = ""});
  Context();
  const std::string policy = Learn();
  Start({"/usr/bin/other"});
  Context(1);
  Describe({.id = "c2"});
  Start({"/usr/bin/other", "image", "c2"});
  Context(1);
  EXPECT_THAT(Verdicts(policy),
              ElementsAre("warning unexpected-process", "notice unmatched-container"));
  EXPECT_THAT(Column(Alerts(policy), "pid"), ElementsAre("101", "102")) << policy;
}

}  // namespace
}  // namespace nvtap::detect
