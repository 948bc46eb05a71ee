#include "tools/nvtap/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "base/text.h"
#include "capture/processes/child.h"
#include "tools/nvtap/cli/command_spec.h"
#include "tools/nvtap/cli/console.h"

namespace nvtap {
namespace {

// The command that the arguments had reached, as in "nvtap abi show".
std::string CommandSoFar(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app.get_name() : Cat(app.get_name(), " ", CommandSoFar(*chosen[0]));
}

FlagSpec SpecOf(const CLI::Option& option) {
  // The parser puts choices after the value's name, as in "WHEN:{auto,never}".
  std::string type = option.get_type_name();
  FlagSpec flag{.help = option.get_description(),
                .required = option.get_required(),
                .repeats = option.get_items_expected_max() > 1};
  if (const size_t at = type.find(":{"); at != std::string::npos) {
    const std::string list = type.substr(at + 2, type.size() - at - 3);
    for (const std::string_view choice : Split(list, ',')) flag.choices.emplace_back(choice);
    type.resize(at);
  }
  if (option.get_items_expected_max() != 0) {
    flag.value_name = option.get_positional() ? option.get_name() : type;
  }
  for (const std::string& name : option.get_snames()) flag.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) flag.names.push_back("--" + name);
  return flag;
}

CommandSpec SpecOf(const CLI::App& app, const std::string& before) {
  CommandSpec command{app.get_name(), before + app.get_name(), app.get_description(),
                      app.get_footer()};
  for (const CLI::Option* option : app.get_options()) {
    (option->get_positional() ? command.arguments : command.flags).push_back(SpecOf(*option));
  }
  for (const CLI::App* below : app.get_subcommands(std::function<bool(const CLI::App*)>())) {
    command.commands.push_back(SpecOf(*below, command.path + " "));
  }
  return command;
}

}  // namespace

Flag Flag::Required() const { return Flag(option_->required()); }

Flag Flag::NotEmpty() const {
  return Flag(
      option_->check([](const std::string& text) { return text.empty() ? "it is empty" : ""; }));
}

Flag Flag::Between(int64_t least, int64_t most) const {
  return Flag(option_->check(CLI::Range(least, most).description("")));
}

Flag Flag::OneOf(const std::vector<std::string>& choices) const {
  return Flag(option_->check(CLI::IsMember(choices)));
}

Flag Flag::InBytes() const {
  return Flag(option_->transform(CLI::Validator(CLI::AsSizeValue(false)).description("")));
}

Flag Flag::CommaSeparated() const { return Flag(option_->delimiter(',')); }
bool Flag::was_given() const { return option_->count() != 0; }

Flag Flag::Needs(Flag other) const { return Flag(option_->needs(other.option_)); }
Flag Flag::Excludes(Flag other) const { return Flag(option_->excludes(other.option_)); }

struct Command::Parse {
  size_t words_after_dashes = 0;
  Action chosen;
};

Command Command::Add(const char* name, const char* summary, const char* examples) const {
  app_->require_subcommand(0, 1);
  return {app_->add_subcommand(name, summary)->footer(examples), parse_};
}

void Command::Runs(Action action) const {
  app_->callback([parse = parse_, action = std::move(action)] { parse->chosen = action; });
}

Command Command::Under(const char* heading) const {
  Command command = *this;
  command.heading_ = heading;
  return command;
}

Flag Command::Place(CLI::Option* option) const {
  return Flag(heading_ == nullptr ? option : option->group(heading_));
}

Flag Command::Switch(const char* names, bool& value, const char* help) const {
  // CLI11 understands the "!" too, but shows "{false}" after the name.
  const bool clears = names[0] == '!';
  return Place(app_->add_flag_callback(
      clears ? names + 1 : names, [&value, clears] { value = !clears; }, help));
}

template <typename T>
Flag Command::Option(const char* names, const char* value_name, T& value, const char* help) const {
  return Place(
      app_->add_option(names, value, help)->type_name(value_name)->allow_extra_args(false));
}

template Flag Command::Option(const char*, const char*, std::string&, const char*) const;
template Flag Command::Option(const char*, const char*, int&, const char*) const;
template Flag Command::Option(const char*, const char*, uint32_t&, const char*) const;
template Flag Command::Option(const char*, const char*, uint64_t&, const char*) const;
template Flag Command::Option(const char*, const char*, double&, const char*) const;
template Flag Command::Option(const char*, const char*, std::vector<std::string>&,
                              const char*) const;
template Flag Command::Option(const char*, const char*, std::vector<uint32_t>&, const char*) const;

Flag Command::OptionCalls(const char* names, const char* value_name,
                          const std::function<void(const std::string&)>& take,
                          const char* help) const {
  return Place(app_->add_option_function<std::string>(names, take, help)->type_name(value_name));
}

Flag Command::Argument(const char* name, std::string& value, const char* help) const {
  return Flag(app_->add_option(name, value, help)->type_name(""));
}

Flag Command::Arguments(const char* name, std::vector<std::string>& values,
                        const char* help) const {
  return Flag(app_->add_option(name, values, help)->type_name(""));
}

void Command::FilesOrCommand(std::vector<std::string>& files, std::vector<std::string>& command,
                             const char* live_heading, const char* help) const {
  Arguments("FILE", files, help);
  // The parser puts the files and the command's words into one list.
  app_->parse_complete_callback([&files, &command, live_heading, app = app_,
                                 words = parse_->words_after_dashes] {
    const auto first_word = files.end() - std::min(words, files.size());
    command.assign(first_word, files.end());
    files.erase(first_word, files.end());
    if (files.empty()) return;
    if (words != 0) throw CLI::ValidationError("give either a file or a command");
    if (access(files[0].c_str(), F_OK) != 0) {
      const std::string missing = "there is no file " + Printable(files[0]);
      if (CheckRunnable(files[0]).ok())
        throw CLI::ValidationError(missing + "; to run that program, put -- before it");
      if (ParseNumber(files[0]))
        throw CLI::ValidationError(missing + "; name processes as in --pid 41,42");
    }
    for (const CLI::Option* option : app->get_options()) {
      if (option->get_group() == live_heading && option->count() != 0) {
        throw CLI::ValidationError(Cat(option->get_name(), " is for a live run, and not a file"));
      }
    }
  });
}

CommandSpec Command::Describe() const { return SpecOf(*app_, ""); }

int RunCommandLine(int argc, char** argv, const char* summary, const char* examples,
                   const std::function<void(Command)>& declare) {
  CLI::App app(summary, "nvtap");
  app.set_version_flag("--version", "nvtap " NVTAP_VERSION);
  app.footer(examples);
  const std::span arguments(argv, argc);
  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  Command::Parse parse;
  if (dashes != arguments.end()) parse.words_after_dashes = arguments.end() - dashes - 1;
  declare(Command(&app, &parse));

  std::string problem = "a command is missing";
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    problem = Printable(error.what());
    parse.chosen = nullptr;
  }
  if (parse.chosen) return parse.chosen();
  return ExitStatusOf(Error(problem, "; see `", CommandSoFar(app), " --help`"));
}

}  // namespace nvtap
