#include "ioctl-defs/generator/headers.h"

#include <functional>

namespace nvtap {
namespace {

constexpr const char* kMainFile = "/nvtap/main.c";
constexpr std::string_view kValuePrefix = "nvtap_value_of_";
// Stands in for the few standard headers that are included, so that the host has no say.
constexpr std::string_view kStandardHeader = R"(#pragma once
typedef signed char int8_t; typedef unsigned char uint8_t;
typedef short int16_t; typedef unsigned short uint16_t;
typedef int int32_t; typedef unsigned uint32_t;
typedef long int64_t; typedef unsigned long uint64_t;
typedef unsigned long size_t; typedef __builtin_va_list va_list;
)";

std::string Take(CXString text) {
  const char* characters = clang_getCString(text);
  std::string copy = characters == nullptr ? "" : characters;
  clang_disposeString(text);
  return copy;
}

void ForEachChild(CXCursor parent, std::function<void(CXCursor)> visit) {
  clang_visitChildren(
      parent,
      [](CXCursor child, CXCursor, CXClientData data) {
        (*static_cast<decltype(visit)*>(data))(child);
        return CXChildVisit_Continue;
      },
      &visit);
}

// Unlike ForEachChild, it meets members that have no name.
std::vector<CXCursor> FieldsOf(CXType record) {
  std::vector<CXCursor> fields;
  clang_Type_visitFields(
      record,
      [](CXCursor field, CXClientData data) {
        static_cast<std::vector<CXCursor>*>(data)->push_back(field);
        return CXVisit_Continue;
      },
      &fields);
  return fields;
}

void DefineEnum(const std::string& name, CXType type, Definitions& out) {
  if (out[kValues].contains(name)) return;
  const uint64_t mask = UINT64_MAX >> (64 - 8 * clang_Type_getSizeOf(type));
  Definition definition{"enum"};
  ForEachChild(clang_getTypeDeclaration(type), [&](CXCursor constant) {
    if (constant.kind != CXCursor_EnumConstantDecl) return;
    definition.body += Cat("\n  ", Take(clang_getCursorSpelling(constant)), " ",
                           Hex(clang_getEnumConstantDeclValue(constant) & mask));
  });
  out[kValues].emplace(name, std::move(definition));
}

std::string ScalarName(CXType type) {
  const long long bits = 8 * clang_Type_getSizeOf(type);
  switch (type.kind) {
    case CXType_Pointer:
      return "ptr";
    case CXType_Bool:
      return "bool";
    case CXType_Char_S:
      return "char";
    case CXType_Float:
    case CXType_Double:
      return Cat("f", bits);
    case CXType_SChar:
    case CXType_Short:
    case CXType_Int:
    case CXType_Long:
    case CXType_LongLong:
      return Cat("s", bits);
    default:
      return Cat("u", bits);
  }
}

void DefineRecord(const std::string& name, CXType type, Definitions& out);

// A struct goes by the name that its user wrote, because that outlives changes to what the name is
// an alias of. One without any gets `fallback_name`.
std::string DescribeType(CXType type, const std::string& fallback_name, Definitions& out) {
  std::string name;
  std::string dimensions;
  for (;;) {
    if (type.kind == CXType_ConstantArray) {
      dimensions += Cat("[", clang_getArraySize(type), "]");
      type = clang_getArrayElementType(type);
      name.clear();
    } else if (type.kind == CXType_Typedef) {
      const std::string alias = Take(clang_getTypedefName(type));
      if (alias == "NvHandle") return "handle" + dimensions;
      if (alias == "NvBool") return "bool" + dimensions;
      if (alias == "NvP64") return "ptr" + dimensions;
      if (name.empty()) name = alias;
      type = clang_getTypedefDeclUnderlyingType(clang_getTypeDeclaration(type));
    } else if (const CXType canonical = clang_getCanonicalType(type); canonical.kind != type.kind) {
      type = canonical;
    } else {
      break;
    }
  }
  if (type.kind != CXType_Record && type.kind != CXType_Enum) return ScalarName(type) + dimensions;
  if (name.empty()) name = Take(clang_getCursorSpelling(clang_getTypeDeclaration(type)));
  // Newer libclangs spell a missing name as "(unnamed at ...)".
  if (name.empty() || name.find('(') != std::string::npos) name = fallback_name;
  if (type.kind == CXType_Enum) {
    DefineEnum(name, type, out);
    return Cat(ScalarName(type), dimensions, " enum ", name);
  }
  DefineRecord(name, type, out);
  return name + dimensions;
}

void DefineRecord(const std::string& name, CXType type, Definitions& out) {
  if (out[kStructs].contains(name)) return;
  const bool is_union = clang_getTypeDeclaration(type).kind == CXCursor_UnionDecl;
  Definition definition{Cat(is_union ? "union " : "struct ", clang_Type_getSizeOf(type))};
  int unnamed = 0;
  for (const CXCursor field : FieldsOf(type)) {
    const CXType field_type = clang_getCursorType(field);
    const long long size = clang_Type_getSizeOf(field_type);
    const int width = clang_getFieldDeclBitWidth(field);
    if (size <= 0 || width == 0) continue;
    std::string field_name = Take(clang_getCursorSpelling(field));
    if (field_name.empty() || field_name.find('(') != std::string::npos) {
      field_name = Cat("unnamed", unnamed++);
    }
    const long long bit = clang_Cursor_getOffsetOfField(field);
    const long long offset = width > 0 ? bit / 8 / size * size : bit / 8;
    definition.body += Cat("\n  ", offset, " ", field_name, " ",
                           DescribeType(field_type, Cat(name, ".", field_name), out));
    if (width > 0) definition.body += Cat(" bits ", bit - 8 * offset, " ", width);
  }
  out[kStructs].emplace(name, std::move(definition));
}

// Errors in the main file only mean that a macro is no integer.
absl::Status FirstHeaderError(CXTranslationUnit unit) {
  absl::Status status;
  for (unsigned i = 0; i < clang_getNumDiagnostics(unit) && status.ok(); ++i) {
    CXDiagnostic diagnostic = clang_getDiagnostic(unit, i);
    CXFile file = nullptr;
    clang_getExpansionLocation(clang_getDiagnosticLocation(diagnostic), &file, nullptr, nullptr,
                               nullptr);
    const CXDiagnosticSeverity severity = clang_getDiagnosticSeverity(diagnostic);
    if (severity == CXDiagnostic_Fatal ||
        (severity == CXDiagnostic_Error && Take(clang_getFileName(file)) != kMainFile)) {
      status = Error(Take(clang_formatDiagnostic(diagnostic, CXDiagnostic_DisplaySourceLocation)));
    }
    clang_disposeDiagnostic(diagnostic);
  }
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Headers>> Headers::Parse(const Input& input) {
  std::string main;
  for (const std::string& path : input.paths) main += Cat("#include \"", path, "\"\n");
  for (const std::string& macro : input.macros) {
    main += Cat("#ifdef ", macro, "\nconst unsigned long long ", kValuePrefix, macro, " = (", macro,
                ");\n#endif\n");
  }
  std::vector<CXUnsavedFile> files = {{kMainFile, main.data(), main.size()}};
  for (const char* path : {"/nvtap/stdint.h", "/nvtap/stddef.h", "/nvtap/stdarg.h"}) {
    const std::string_view text = files.size() == 1 ? kStandardHeader : "#include <stdint.h>\n";
    files.push_back({path, text.data(), text.size()});
  }
  std::vector<const char*> arguments = {
      "--target=x86_64-linux-gnu", "-std=gnu11", "-nostdinc", "-w", "-ferror-limit=0", "-I/nvtap"};
  for (const std::string& folder : input.include_folders) {
    arguments.insert(arguments.end(), {"-I", folder.c_str()});
  }

  std::unique_ptr<Headers> headers(new Headers);
  headers->index_ = clang_createIndex(0, 0);
  headers->unit_ =
      clang_parseTranslationUnit(headers->index_, kMainFile, arguments.data(), arguments.size(),
                                 files.data(), files.size(), CXTranslationUnit_SkipFunctionBodies);
  if (headers->unit_ == nullptr) return Error("libclang could not parse the headers");
  RETURN_IF_ERROR(FirstHeaderError(headers->unit_));
  ForEachChild(clang_getTranslationUnitCursor(headers->unit_),
               [&](CXCursor cursor) { headers->Note(cursor); });
  return headers;
}

Headers::~Headers() {
  clang_disposeTranslationUnit(unit_);
  clang_disposeIndex(index_);
}

void Headers::Note(CXCursor cursor) {
  const std::string name = Take(clang_getCursorSpelling(cursor));
  if (cursor.kind == CXCursor_TypedefDecl) typedefs_.emplace(name, cursor);
  if (cursor.kind != CXCursor_VarDecl || !name.starts_with(kValuePrefix)) return;
  CXEvalResult result = clang_Cursor_Evaluate(cursor);
  if (result == nullptr) return;
  if (clang_EvalResult_getKind(result) == CXEval_Int) {
    values_.emplace(name.substr(kValuePrefix.size()), clang_EvalResult_getAsUnsigned(result));
  }
  clang_EvalResult_dispose(result);
}

std::optional<uint64_t> Headers::Value(std::string_view macro) const {
  const auto found = values_.find(macro);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

bool Headers::DefineType(const std::string& name, Definitions& out) const {
  const auto found = typedefs_.find(name);
  if (found == typedefs_.end()) return false;
  const CXType type = clang_getCursorType(found->second);
  const long long size = clang_Type_getSizeOf(type);
  if (size < 0) return false;
  const std::string described = DescribeType(type, name, out);
  if (!out[kStructs].contains(name)) {
    out[kStructs].emplace(name, Definition{Cat("struct ", size), "\n  0 value " + described});
  }
  return true;
}

void Headers::DefineAllTypes(std::string_view except_folder, Definitions& out) const {
  for (const auto& [name, cursor] : typedefs_) {
    const CXType type = clang_getCursorType(cursor);
    const CXTypeKind kind = clang_getCanonicalType(type).kind;
    CXFile file = nullptr;
    clang_getExpansionLocation(clang_getCursorLocation(cursor), &file, nullptr, nullptr, nullptr);
    const std::string path = Take(clang_getFileName(file));
    if ((kind == CXType_Record || kind == CXType_Enum) && clang_Type_getSizeOf(type) >= 0 &&
        !path.substr(0, path.rfind('/')).ends_with(Cat("/", except_folder))) {
      DescribeType(type, name, out);
    }
  }
}

}  // namespace nvtap
