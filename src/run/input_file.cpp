#include "run/input_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>

#include "problem/cache.hpp"
#include "problem/text.hpp"
#include "run/scales.hpp"
#include "tensors/fill.hpp"

namespace fmha {
namespace {

using Text = std::string_view;
using Axes = std::array<std::int64_t, 4>;

struct Kind {
  Role role;
  Text spellings;
  std::array<Text, 4> flags;  // that set its axes
};

constexpr Kind kKinds[] = {{Role::kQ, "q|query", {"b", "h", "s", "d"}},
                           {Role::kK, "k|key", {"b", "h_k", "s_k", "d"}},
                           {Role::kV, "v|value", {"b", "h_k", "s_k", "d_v"}},
                           {Role::kDo, "do|dout|grad_output", {"b", "h", "s", "d_v"}},
                           {Role::kBias, "bias", {"b", "h", "s", "s_k"}},
                           {Role::kSlopes, "alibi_slopes", {"b", "h"}}};

const Kind& kind_of(Role role) { return *std::ranges::find(kKinds, role, &Kind::role); }

Axes axes_of(const Shape& shape) { return {shape.batch, shape.heads, shape.rows, shape.columns}; }

std::string axis_names(const Kind& kind) {
  const std::size_t rank = kind.role == Role::kSlopes ? 2 : 4;
  return fmt::format("{}", fmt::join(std::span(kind.flags).first(rank), ", "));
}

// Empty where no tensor has one of the spellings, in any letter case.
std::string name_among(const FileHeader& header, Text spellings) {
  const std::vector<Text> wanted = split(spellings, '|');
  std::string found;
  for (const auto& [name, tensor] : header.tensors) {
    if (std::ranges::count(wanted, lower_case(name)) == 0) continue;
    if (!found.empty()) {
      throw BadTensorFile(fmt::format("tensors '{}' and '{}' both stand for {}; save only one",
                                      found, name, wanted[0]));
    }
    found = name;
  }
  return found;
}

Shape stored_shape(const Kind& kind, const std::string& name, const StoredTensor& stored) {
  const std::optional<Element> element = float_element(stored.dtype);
  if (!element) {
    throw BadTensorFile(
        fmt::format("tensor '{}' has the dtype {}; save it as F16, BF16, F32, F8_E4M3 or F8_E5M2",
                    name, excerpt(stored.dtype)));
  }
  std::vector<std::int64_t> axes = stored.shape;
  if (kind.role == Role::kSlopes) {
    if (axes.size() == 1) axes.insert(axes.begin(), 1);
    axes.insert(axes.end(), {1, 1});
  }
  const auto too_long = [](std::int64_t extent) { return extent > kMaxSize; };
  const bool may_lack_columns = kind.role == Role::kBias;
  if (axes.size() != 4 || std::ranges::any_of(axes, too_long) || axes[0] == 0 || axes[1] == 0 ||
      (axes[3] == 0 && !may_lack_columns)) {
    throw BadTensorFile(fmt::format(
        "tensor '{}' has the shape [{}]; save it with the axes {}, each below 2^31, and empty only "
        "in s or s_k",
        name, fmt::join(stored.shape, ", "), axis_names(kind)));
  }
  return {axes[0], axes[1], axes[2], axes[3], *element};
}

[[noreturn]] void refuse_contents(const FileHeader& header) {
  std::string names;
  for (const auto& [name, tensor] : header.tensors) names += (names.empty() ? "" : ", ") + name;
  throw BadTensorFile(fmt::format("it has no tensor 'q', 'k' or 'v'{}; save them under those names",
                                  names.empty() ? "" : ", only " + excerpt(names)));
}

Problem without_pads(Problem problem) {
  problem.s_qpad.clear();
  return with_keys_in_order(std::move(problem));
}

void check_shape(const Problem& unpadded, const Kind& kind, const InputFile::Input& input) {
  const Axes has = axes_of(input.shape);
  const Axes needs = axes_of(shape_of(unpadded, kind.role));
  const bool broadcasts = kind.role == Role::kBias || kind.role == Role::kSlopes;
  for (std::size_t axis = 0; axis < has.size(); ++axis) {
    if (has[axis] == needs[axis] || (broadcasts && axis < 2 && has[axis] == 1)) continue;
    const Text flag = kind.flags[axis];
    const bool packed = unpadded.group_mode && axis == 0 && !broadcasts;
    throw BadTensorFile(fmt::format(
        "tensor '{}' has {} = {}, but the flags and the other tensors need {}{}; leave out -{}, or "
        "save it with the axes {} in sizes that agree",
        input.name, flag, has[axis], needs[axis],
        unpadded.group_mode ? ", with the sequences packed" : "",
        packed ? "mode" : (broadcasts && axis < 2 ? "bias" : flag), axis_names(kind)));
  }
}

void check_lengths(const Problem& p, const InputFile::Lengths& stored, bool of_queries) {
  if (stored.values.empty()) return;
  const std::vector<std::int64_t>& listed = of_queries ? p.seqlens_q : p.seqlens_k;
  const auto is_nominal = [&](std::int64_t rows) { return rows == (of_queries ? p.s : p.s_k); };
  if (listed.empty()
          ? std::ssize(stored.values) == p.b && std::ranges::all_of(stored.values, is_nominal)
          : stored.values == listed) {
    return;
  }
  throw BadTensorFile(
      fmt::format("tensor '{}' lists the lengths {}, and the flags give others; leave out -b, {}",
                  stored.name, excerpt(fmt::format("{}", fmt::join(stored.values, ":"))),
                  of_queries ? "-s and -q_eff_lens" : "-s_k and -kv_eff_lens"));
}

// The least magnitude that rounds to infinity. The 8-bit floats saturate.
float overflow_of(Element element) {
  if (element == Element::kFp32 || is_8_bit_float(element)) return INFINITY;
  return element == Element::kFp16 ? 65520.0F : 0x1.ffp127F;
}

struct Unfit {
  std::int64_t row, column;
  float value;
};

[[noreturn]] void refuse_value(const Problem& p, const InputFile::Input& input, Unfit unfit) {
  const std::int64_t head = unfit.row / input.shape.rows;
  const std::string way_out =
      std::isfinite(unfit.value)
          ? fmt::format("which overflows {}; {}save smaller values", to_text(p.prec),
                        p.prec == Precision::kFp16 ? "use -prec=bf16, or " : "")
          : "so no result could be judged; save finite values, or if that is padding, give the "
            "lengths that count as seqlens_q and seqlens_k";
  throw BadTensorFile(fmt::format("tensor '{}' has {} at [{}, {}, {}, {}], {}", input.name,
                                  unfit.value, head / input.shape.heads, head % input.shape.heads,
                                  unfit.row % input.shape.rows, unfit.column, way_out));
}

}  // namespace

InputFile::InputFile(const std::string& path) : file_(path) {
  for (const Kind& kind : kKinds) {
    // Where a dump has both, the other is already a result.
    std::string name = name_among(header(), fmt::format("{}_unrotated", name_of(kind.role)));
    if (name.empty()) name = name_among(header(), kind.spellings);
    if (!name.empty()) inputs_[kind.role] = read_input(kind.role, name);
  }
  if (inputs_.empty() || inputs_.begin()->first > Role::kV) refuse_contents(header());
  const auto read_lengths = [&](Text spelling) {
    const std::string name = name_among(header(), spelling);
    return name.empty() ? Lengths{} : Lengths{name, file_.read_lengths(name)};
  };
  query_lengths_ = read_lengths("seqlens_q");
  key_lengths_ = read_lengths("seqlens_k");
}

InputFile::Input InputFile::read_input(Role role, const std::string& name) {
  Input input{name, stored_shape(kind_of(role), name, header().tensors.at(name))};
  if (!is_8_bit_float(input.shape.element)) return input;
  input.scale_name = name_among(header(), fmt::format("{0}_scale|{0}_descale", name_of(role)));
  if (!input.scale_name.empty()) input.shape.scale = file_.read_scale(input.scale_name);
  return input;
}

const InputFile::Input* InputFile::find(Role role) const {
  return inputs_.contains(role) ? &inputs_.at(role) : nullptr;
}

std::vector<Role> InputFile::supplied(const Problem& problem) const {
  std::vector<Role> roles = inputs_of(problem);
  std::erase_if(roles, [&](Role role) {
    return !inputs_.contains(role) || style_of(problem, role) != Style::kAsInit;
  });
  return roles;
}

void InputFile::check_shapes(const Problem& problem) const {
  const Problem unpadded = without_pads(problem);
  for (const Role role : supplied(problem)) {
    check_shape(unpadded, kind_of(role), inputs_.at(role));
  }
  check_lengths(problem, query_lengths_, true);
  check_lengths(problem, key_lengths_, false);
}

void InputFile::check_values(const Problem& problem, Role role) {
  convert(without_pads(problem), role, nullptr);
}

void InputFile::fill(const Problem& problem, Role role, Tensor& tensor) {
  const Shape& stored = inputs_.at(role).shape;
  if (const Element element = tensor.shape().element; is_8_bit_float(element)) {
    if (const std::optional<double> range = given_range(problem, role)) {
      tensor.set_scale(scale_for(element, *range));
    } else {
      tensor.set_scale(stored.element == element
                           ? stored.scale
                           : scale_for(element, convert(problem, role, nullptr)));
    }
  }
  convert(problem, role, &tensor);
}

float InputFile::convert(const Problem& problem, Role role, Tensor* tensor) {
  const Input& input = inputs_.at(role);
  const Tensor stored = file_.read_floats(input.name, input.shape);
  const Shape shape = shape_of(problem, role);
  const Padding padding = padding_of(problem, role);
  const float overflow = overflow_of(shape.element);
  // A bias hides a score with -inf, or with a number that rounds to it.
  const auto fits = [&](float value) {
    return value < overflow && (value > -overflow || role == Role::kBias);
  };
  std::mutex mutex;
  std::optional<Unfit> first;
  std::atomic<float> largest = 0;
  for_each_row(shape, [&](std::int64_t index, std::span<float> values) {
    const auto [logical, columns] = padding.row(index);
    if (columns > 0) {
      const Shape& has = input.shape;
      const std::int64_t head = logical / has.rows;
      const std::int64_t shared = head / shape.heads % has.batch * has.heads + head % has.heads;
      const std::int64_t row = shared * has.rows + logical % has.rows;
      stored.read_rows(row, values.first(has.columns));
      const auto column = std::ranges::find_if_not(values.first(columns), fits) - values.begin();
      if (column < columns) {
        const std::scoped_lock lock(mutex);
        if (!first || row < first->row) first = {row, column, values[column]};
      }
    }
    std::ranges::fill(values.subspan(columns), NAN);
    raise_to_largest(largest, values);
    if (tensor != nullptr) tensor->write_rows(index, values);
  });
  if (first) refuse_value(problem, input, *first);
  return largest;
}

}  // namespace fmha
