#include "invariants.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <sstream>

#include "cli/arguments.hpp"
#include "problem/length_list.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "results/json.hpp"
#include "results/result_file.hpp"
#include "sweep/axes.hpp"
#include "sweep/sweep.hpp"
#include "tensors/safetensors_header.hpp"

namespace fmha::testing {
namespace {

constexpr std::uint64_t kDrawnSeed = 77;
constexpr std::uint64_t kDataBytes = 4096;

void require(bool holds, std::string_view claim) {
  if (!holds) throw Violation(fmt::format("it is not so that {}", claim));
}

void check_message(std::string_view message) {
  constexpr std::size_t kLongest = 1500;
  require(!message.empty() && message.size() <= kLongest &&
              std::ranges::none_of(message, [](unsigned char c) { return c < ' '; }),
          fmt::format("a refusal is one short line: {}", message));
}

// Nothing where `parse` throws its documented error.
template <class Error, class Parse>
auto attempt(Parse parse) -> std::optional<decltype(parse())> {
  try {
    return parse();
  } catch (const Error& error) {
    check_message(error.what());
    return std::nullopt;
  }
}

bool check_mask(std::string_view text) {
  const auto mask = attempt<BadValue>([&] { return parse_mask(text); });
  if (!mask) return false;
  for (const std::int64_t reach : {mask->left, mask->right}) {
    require(reach >= -1 && reach <= kMaxSize, "a reach is -1 or a size");
  }
  require(parse_mask(to_text(*mask)) == *mask, "a mask's text gives it again");
  return true;
}

bool check_lengths(std::string_view text) {
  const auto lengths = attempt<BadValue>([&] { return parse_lengths(text); });
  if (!lengths) return false;
  require(std::ssize(*lengths) == std::ranges::count(text, ':') + (text.ends_with(':') ? 0 : 1),
          "each piece is one length");
  require(std::ranges::min(*lengths) >= 0 && std::ranges::max(*lengths) <= kMaxSize,
          "a length is a size");
  require(parse_lengths(fmt::format("{}", fmt::join(*lengths, ":"))) == *lengths,
          "the lengths' text gives them again");
  return true;
}

void check_sequences(const Problem& problem) {
  const Extents extents = extents_of(problem);
  Sequence last{};
  for (const Sequence& one : sequences_of(problem)) {
    require(one.batch < extents.b && one.queries >= 0 && one.keys >= 0 &&
                one.first_query + one.queries <= extents.s &&
                one.first_key + one.keys <= extents.s_k,
            "a sequence lies inside the tensors");
    require(one.batch > last.batch || (one.first_query >= last.first_query + last.queries &&
                                       one.first_key >= last.first_key + last.keys),
            "sequences share no row");
    last = one;
  }
}

void check_problem(const Problem& problem) {
  if (const auto reason = why_invalid(problem)) return check_message(*reason);
  check_sequences(problem);
  const double all_scores = static_cast<double>(problem.b) *
                            static_cast<double>(extents_of(problem).s) *
                            static_cast<double>(extents_of(problem).s_k);
  require(visible_scores(problem) >= 0 && visible_scores(problem) <= all_scores * (1 + 1e-9),
          "a mask shows some of the scores");
  require(byte_count(problem) >= 0, "a count of bytes is positive");

  std::vector<std::string> words = problem_arguments(problem);
  words[0].insert(0, "-direction=");
  require(expand({}, cli::parse_arguments(words).flags, kDrawnSeed) == std::vector{problem},
          "this command gives its problem again: " + shell_command(words));
}

// A legal sweep of many cases only takes long, and -load would read whatever file it names.
bool is_passed_over(const Suite& suite, const Flags& overrides) {
  constexpr double kMany = 64;
  double cases = 0;
  for (const Flags& set : suite.sets) {
    const Flags flags = overlay(overlay(suite.shared, set), overrides);
    if (flags.contains("load")) return true;
    double product = 1;
    for (const FlagAxis& axis : read_axes(flags)) {
      product *= static_cast<double>(axis.values.size());
    }
    cases += product;
  }
  return cases > kMany && cases <= kMaxCases;
}

bool check_cases(const Suite& suite, const Flags& overrides) {
  const auto problems = attempt<UsageError>([&] {
    return is_passed_over(suite, overrides) ? std::vector<Problem>()
                                            : expand(suite, overrides, kDrawnSeed);
  });
  if (!problems || problems->empty()) return false;
  std::set<std::string> ids;
  for (const Problem& problem : *problems) {
    require(ids.insert(problem_id(problem)).second, "each case has an id of its own");
  }
  check_problem(problems->front());
  check_problem(problems->back());
  return true;
}

bool check_sweep(std::string_view text) {
  const auto words = split(text, ' ');
  const auto arguments = attempt<UsageError>([&] {
    return cli::parse_arguments({words.begin(), words.end()});
  });
  return arguments && check_cases({}, arguments->flags);
}

bool check_suite(std::string_view text) {
  const auto suite = attempt<UsageError>([&] { return parse_suite(text, "suite.json"); });
  return suite && check_cases(*suite, {});
}

void check_size(const StoredTensor& tensor) {
  static const std::map<std::string, double> kSizes = {
      {"U8", 1}, {"F16", 2}, {"BF16", 2}, {"I32", 4}, {"F32", 4}, {"I64", 8}, {"F64", 8}};
  require(tensor.shape.size() <= kMaxAxes, "a tensor has few axes");
  double elements = 1;
  for (const std::int64_t size : tensor.shape) {
    require(size >= 0, "an axis has a size");
    elements *= static_cast<double>(size);
  }
  const auto size = kSizes.find(tensor.dtype);
  require(size == kSizes.end() || static_cast<double>(tensor.bytes) == elements * size->second,
          "a tensor has the bytes of its shape");
}

bool check_tensor_file(std::string_view head, std::uint64_t file_bytes) {
  const auto header =
      attempt<BadTensorFile>([&] { return parse_safetensors_header(head, file_bytes); });
  if (!header) return false;
  require(head.size() >= 8, "a file starts with its header's size");
  std::uint64_t data_start = 8;
  for (int i = 0; i < 8; ++i) data_start += std::uint64_t{std::uint8_t(head[i])} << (8 * i);

  std::multimap<std::uint64_t, std::uint64_t> spans;
  for (const auto& [name, tensor] : header->tensors) {
    check_size(tensor);
    require(tensor.offset >= data_start && tensor.offset <= file_bytes &&
                tensor.bytes <= file_bytes - tensor.offset,
            "a tensor lies inside the file's data");
    if (tensor.bytes > 0) spans.emplace(tensor.offset, tensor.offset + tensor.bytes);
  }
  std::uint64_t last_end = 0;
  for (const auto& [start, end] : spans) {
    require(start >= last_end, "tensors share no byte");
    last_end = end;
  }
  return true;
}

void check_saved(const SavedResult& result) {
  if (result.timing) {
    const auto is_time = [](double ms) { return std::isfinite(ms) && ms >= 0; };
    require(is_time(result.timing->median) && std::ranges::all_of(result.timing->samples, is_time),
            "times are finite and not negative");
  }
  if (!result.why_inexact.empty()) return check_message(result.why_inexact);
  require(problem_id(result.problem) == result.id, "an exact problem has its result's id");
  if (!why_invalid(result.problem)) check_sequences(result.problem);
}

bool check_results(std::string_view text, decltype(parse_document) parse) {
  std::istringstream input{std::string(text)};
  const auto first = attempt<BadResultFile>([&] { return parse(input, "r.json"); });
  if (!first) return false;
  std::ranges::for_each(first->run.results, check_saved);

  std::stringstream copy;
  write_document("-", copy, inherit_keys(run_json(first->run.record), first->head), true,
                 first->texts.size(), [&](std::size_t i) { return first->texts[i].json; });
  const Document second = parse_document(copy, "copy.json");
  require(
      run_json(second.run.record) == run_json(first->run.record) &&
          second.run.command == first->run.command &&
          std::ranges::equal(second.texts, first->texts, {}, &ResultText::json, &ResultText::json),
      "a file that is written again reads the same");
  return true;
}

}  // namespace

std::string with_size_prefix(std::string_view header) {
  std::string bytes;
  for (int i = 0; i < 8; ++i) bytes += static_cast<char>(header.size() >> (8 * i));
  return bytes.append(header);
}

bool check_parser(std::string_view input) {
  const std::string_view parser = input.substr(0, input.find(' '));
  const std::string_view text = input.substr(std::min(parser.size() + 1, input.size()));
  if (parser == "mask") return check_mask(text);
  if (parser == "lengths") return check_lengths(text);
  if (parser == "sweep") return check_sweep(text);
  if (parser == "suite") return check_suite(text);
  if (parser == "results") return check_results(text, parse_document);
  if (parser == "journal") return check_results(text, parse_journal);
  if (parser == "file") return check_tensor_file(text, text.size());
  return parser == "header" &&
         check_tensor_file(with_size_prefix(text), 8 + text.size() + kDataBytes);
}

}  // namespace fmha::testing
