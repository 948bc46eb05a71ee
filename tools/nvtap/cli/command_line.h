#ifndef NVTAP_TOOLS_NVTAP_CLI_COMMAND_LINE_H_
#define NVTAP_TOOLS_NVTAP_CLI_COMMAND_LINE_H_

// Lets each command declare its own flags. No file but command_line.cc includes CLI11, which is
// slow to compile.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace nvtap {

struct CommandSpec;

// A flag or a positional argument. It is a handle: the parser owns what it names.
class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag Required() const;
  Flag NotEmpty() const;
  Flag Between(int64_t least, int64_t most) const;
  Flag OneOf(const std::vector<std::string>& choices) const;
  Flag InBytes() const;  // Takes 64KiB and the like.
  Flag CommaSeparated() const;
  Flag Needs(Flag other) const;
  Flag Excludes(Flag other) const;
  bool was_given() const;

 private:
  CLI::Option* option_;
};

// The program or one of its commands, and a handle as well. The variables given to it must live
// until the command has run: hold them in a shared_ptr that Runs() captures.
class Command {
 public:
  using Action = std::function<int()>;  // Returns the exit status.

  Command Add(const char* name, const char* summary, const char* examples) const;
  void Runs(Action action) const;

  // The same command, for flags that --help lists under a heading of their own.
  Command Under(const char* heading) const;

  // A name that starts with "!" clears the variable.
  Flag Switch(const char* names, bool& value, const char* help) const;
  // T is a string, an integer or a double, or a vector of strings or uint32_t for a flag that may
  // be repeated.
  template <typename T>
  Flag Option(const char* names, const char* value_name, T& value, const char* help) const;
  Flag OptionCalls(const char* names, const char* value_name,
                   const std::function<void(const std::string&)>& take, const char* help) const;
  Flag Argument(const char* name, std::string& value, const char* help) const;
  Flag Arguments(const char* name, std::vector<std::string>& values, const char* help) const;

  // Takes either files, or a command after "--" and the flags under `live_heading`.
  void FilesOrCommand(std::vector<std::string>& files, std::vector<std::string>& command,
                      const char* live_heading, const char* help) const;

  // With the commands below it.
  CommandSpec Describe() const;

 private:
  friend int RunCommandLine(int argc, char** argv, const char* summary, const char* examples,
                            const std::function<void(Command)>& declare);
  struct Parse;

  Command(CLI::App* app, Parse* parse) : app_(app), parse_(parse) {}
  Flag Place(CLI::Option* option) const;

  CLI::App* app_;
  Parse* parse_;
  const char* heading_ = nullptr;
};

// Runs the command that the arguments choose, and returns the exit status.
int RunCommandLine(int argc, char** argv, const char* summary, const char* examples,
                   const std::function<void(Command)>& declare);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_CLI_COMMAND_LINE_H_
