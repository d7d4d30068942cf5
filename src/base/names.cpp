#include "base/names.hpp"

#include <tutti/init.hpp>

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "base/error.hpp"

namespace tutti {
namespace {

constexpr std::array<std::string_view, kDataTypes> kDataTypeNames = {
    "bool",        "int8",        "uint8",   "int16",    "uint16",  "int32",   "uint32",    "int64",     "uint64",
    "float8_e4m3", "float8_e5m2", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};

constexpr std::array<std::string_view, kOps> kOpNames = {"sum",        "product", "min",    "max",    "avg",
                                                         "premul_sum", "bit_and", "bit_or", "bit_xor"};

constexpr std::array<std::string_view, kCollectives> kCollectiveNames = {
    "barrier",        "broadcast",  "scatter",    "gather", "reduce", "all_reduce",
    "reduce_scatter", "all_gather", "all_to_all", "send",   "recv"};

constexpr std::array<std::string_view, kCompressions> kCompressionNames = {"by_setting", "none", "bf16", "fp8", "int8"};

// What users of NCCL and PyTorch type.
constexpr auto kAliases = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"half", "float16"},
    {"fp16", "float16"},
    {"bf16", "bfloat16"},
    {"float", "float32"},
    {"fp32", "float32"},
    {"double", "float64"},
    {"fp64", "float64"},
    {"prod", "product"},
});

// So that AllReduce, all-reduce and all_reduce are one name.
std::string letters_of(std::string_view text) {
  std::string letters = keyword(text);
  std::erase_if(letters, [](char letter) { return letter == '_' || letter == '-'; });
  return letters;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

// A binding can pass any number for an enum, and the error that refuses it wants a name.
template <class Enum>
std::string_view name_in(std::span<const std::string_view> names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index] : "unknown";
}

}  // namespace

std::string_view version() { return TUTTI_VERSION; }

std::string_view name(DataType type) { return name_in(kDataTypeNames, type); }
std::string_view name(Op op) { return name_in(kOpNames, op); }
std::string_view name(Collective collective) { return name_in(kCollectiveNames, collective); }
std::string_view name(Compression compression) { return name_in(kCompressionNames, compression); }

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpaces) - first + 1);
}

std::string keyword(std::string_view text) {
  std::string lower(trim(text));
  for (char& letter : lower)
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');  // whatever the locale
  return lower;
}

std::string join(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

std::string_view nearest(std::string_view text, std::span<const std::string_view> names) {
  const auto distance = [&](std::string_view name) { return edit_distance(letters_of(text), letters_of(name)); };
  return names.empty() ? std::string_view{} : *std::ranges::min_element(names, {}, distance);
}

std::size_t parse_keyword(std::string_view text, std::span<const std::string_view> names, std::string_view what) {
  std::string wanted = letters_of(text);
  for (const auto& [alias, name] : kAliases)
    if (wanted == alias) wanted = name;
  for (std::size_t index = 0; index < names.size(); ++index)
    if (letters_of(names[index]) == wanted || names[index] == letters_of(text)) return index;
  refuse("unknown {} \"{}\". Use one of: {}.", what, text, join(names));
}

DataType parse_data_type(std::string_view text) {
  return static_cast<DataType>(parse_keyword(text, kDataTypeNames, "type"));
}

Op parse_op(std::string_view text) { return static_cast<Op>(parse_keyword(text, kOpNames, "op")); }

Collective parse_collective(std::string_view text) {
  return static_cast<Collective>(parse_keyword(text, kCollectiveNames, "collective"));
}

Compression parse_compression(std::string_view text) {
  return static_cast<Compression>(1 + parse_keyword(text, std::span(kCompressionNames).subspan(1), "compression"));
}

}  // namespace tutti
