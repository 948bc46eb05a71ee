#include "ioctl-defs/generator/source_tree.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/file.h"
#include "ioctl-defs/annotations.h"
#include "ioctl-defs/table_set.h"

namespace nvtap {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string_view Trim(std::string_view text, std::string_view characters = " \t\r") {
  const size_t first = text.find_first_not_of(characters);
  return first == kNone ? "" : text.substr(first, text.find_last_not_of(characters) - first + 1);
}

}  // namespace

absl::StatusOr<std::string> SourceTree::Read(std::string_view relative) const {
  return ReadFile(Path(relative));
}

absl::StatusOr<std::vector<SourceFile>> SourceTree::ReadAll(std::string_view folder,
                                                            std::string_view name_pattern) const {
  std::vector<SourceFile> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(Path(folder), error)) {
    if (!MatchesPattern(name_pattern, entry.path().filename().string())) continue;
    ASSIGN_OR_RETURN(std::string text, ReadFile(entry.path()));
    files.push_back({entry.path(), std::move(text)});
  }
  if (error) return Error("cannot list ", Path(folder), ": ", error.message());
  std::ranges::sort(files, {}, &SourceFile::path);
  return files;
}

bool IsIdentifierCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_';
}

std::vector<Define> FindDefines(std::string_view text) {
  std::vector<Define> defines;
  while (!text.empty()) {
    std::string_view line = Trim(TakeUntil(text, '\n'));
    if (!line.starts_with('#')) continue;
    line.remove_prefix(1);
    if (TakeWord(line) != "define") continue;
    const std::string_view name = TakeWord(line);
    if (!std::ranges::all_of(name, IsIdentifierCharacter)) continue;
    const size_t comment = std::min({line.find("/*"), line.find("//"), line.size()});
    defines.push_back({name, Trim(line.substr(0, comment)), line.substr(comment)});
  }
  return defines;
}

std::optional<uint64_t> ParseLiteral(std::string_view text) {
  return ParseNumber(Trim(text, "() \tuUlL"));
}

std::string WithoutComments(std::string_view text) {
  std::string code;
  while (!text.empty()) {
    const std::string_view end = text.starts_with("/*") ? "*/" : text.starts_with("//") ? "\n" : "";
    if (end.empty()) {
      code += text[0];
      text.remove_prefix(1);
      continue;
    }
    const size_t at = text.find(end, 2);
    text.remove_prefix(at == kNone ? text.size() : at + end.size());
    code += ' ';
  }
  return code;
}

std::vector<std::vector<std::string>> FindMacroUses(std::string_view text,
                                                    std::string_view prefix) {
  std::vector<std::vector<std::string>> uses;
  for (size_t at = text.find(prefix); at != kNone; at = text.find(prefix, at)) {
    while (at < text.size() && IsIdentifierCharacter(text[at])) ++at;
    if (at == text.size() || text[at] != '(') continue;
    std::vector<std::string>& arguments = uses.emplace_back(1);
    for (int depth = 1; ++at < text.size();) {
      const char c = text[at];
      depth += c == '(' ? 1 : c == ')' ? -1 : 0;
      if (depth == 0) break;
      if (c == ',' && depth == 1) {
        arguments.emplace_back();
      } else if (std::isspace(static_cast<unsigned char>(c)) == 0) {
        arguments.back() += c;
      }
    }
  }
  return uses;
}

}  // namespace nvtap
