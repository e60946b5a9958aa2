#include "operands/operands.hpp"

#include <algorithm>
#include <cstring>

#include "operands/input_file.hpp"
#include "operands/kv_cache.hpp"
#include "operands/length_tensors.hpp"
#include "operands/list_tensors.hpp"
#include "operands/mask_tensors.hpp"
#include "operands/rotation.hpp"
#include "operands/scales.hpp"
#include "operands/sinks.hpp"
#include "problem/cache.hpp"
#include "problem/place.hpp"
#include "problem/text.hpp"
#include "tensors/alibi.hpp"
#include "tensors/hard_inputs.hpp"

namespace fmha {
namespace {

Source plain_source(const Problem& p, Role role) {
  Source source{p.init, p.seed, static_cast<std::uint64_t>(role), style_of(p, role)};
  if (is_scaled(p) && role != Role::kBias) {
    constexpr double kRangeOfCkTile = 16;
    source.fp8_limit = static_cast<float>(given_range(p, role).value_or(kRangeOfCkTile));
  }
  return source;
}

// Empty for a tensor that -init does not fill.
std::optional<Source> source_of(const Problem& p, Role role) {
  switch (role) {
    case Role::kQ:
      return query_source(p, plain_source(p, role));
    case Role::kK:
      return key_source(p, plain_source(p, role));
    case Role::kV:
      return value_source(p, plain_source(p, role));
    case Role::kBias:
      return bias_source(p, plain_source(p, role));
    case Role::kDo:
      return gradient_source(p, plain_source(p, role));
    default:
      return std::nullopt;
  }
}

// Sequences may share a bias or a prefix, so there only the head counts.
std::function<bool(std::int64_t)> rows_of_sample(const Problem& p, Role role,
                                                 std::span<const HeadGroup> sample) {
  if (sample.empty() || (role == Role::kBias && p.bias == Bias::kMatrix)) return nullptr;
  const bool of_keys = is_one_of(role, {Role::kK, Role::kV});
  const bool shared = role == Role::kBias || (of_keys && p.shared_prefix > 0);
  const std::int64_t heads = of_keys ? p.h_k : p.h;
  const Places places(p, of_keys ? Places::Axis::kKeys : Places::Axis::kQueries, heads);
  return [=, members = heads / p.h_k](std::int64_t row) {
    const Place place = places(row);
    const std::int64_t head = place.head % heads / members;
    return std::ranges::any_of(sample, [&](HeadGroup group) {
      return group.head == head && (shared || group.sequence == place.sequence);
    });
  };
}

void generate_input(const Problem& p, Role role, const Source& source, Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const Padding padding = padding_of(p, role);
  if (is_8_bit_float(shape.element)) {
    const bool dictated = is_mixed(p.init) && p.squant && is_one_of(role, {Role::kQ, Role::kK});
    const std::optional<double> range = dictated ? std::nullopt : given_range(p, role);
    const double reach = range ? *range : largest_magnitude(shape, source, padding);
    draw_scales(p, role, scale_for(shape.element, reach), tensor);
  }
  fill(tensor, source, padding);
}

void fill_slopes(const Problem& p, Tensor& tensor) {
  std::vector<float> factors(tensor.shape().elements(), 0.5F);
  if (p.bias == Bias::kAlibiPerEntry) {
    generate({Init::kUniform, p.seed, static_cast<std::uint64_t>(Role::kSlopes)}, 0, factors);
  }
  const std::vector<float> slopes = alibi_slopes(p.h);
  for (std::size_t i = 0; i < factors.size(); ++i) {
    factors[i] = (0.5F + factors[i]) * slopes[i % slopes.size()];
  }
  tensor.write_rows(0, factors);
}

reference::Quantisation quantisation_of(const Problem& p) {
  reference::Quantisation quantisation;
  quantisation.narrow_keys = has_fp8_kv(p);
  quantisation.has_factors = p.scaling != Scaling::kTensor;
  if (!is_8_bit(p.prec)) return quantisation;
  quantisation.inputs =
      p.prec == Precision::kBf8 ? reference::Narrow::kE5m2 : reference::Narrow::kE4m3;
  quantisation.narrow_output = has_8_bit_output(p.prec);
  quantisation.weight_range = p.squant ? p.range_p : 0;
  return quantisation;
}

// Empty where the cache and RoPE leave the tensor as it is.
std::optional<Tensor> after_cache(const Operands& operands, Role role) {
  const Problem& p = operands.problem();
  if (role == Role::kQ && p.rotary_dim > 0) return rotated(operands, role);
  if (!uses_cache(p) || (role != Role::kK && role != Role::kV)) return std::nullopt;
  if (p.s_knew == 0) return keys_in_order(operands, role, nullptr);
  const Tensor appended =
      rows_to_append(operands, role == Role::kK ? Role::kKCache : Role::kVCache, Rope::kApplied);
  return keys_in_order(operands, role, &appended);
}

}  // namespace

reference::Pattern pattern_of(const Problem& p) {
  using enum reference::Pattern::Kind;
  constexpr reference::Pattern::Kind kKinds[] = {kNone, kPrefix, kAnswers, kNeighbours,
                                                 kTree, kBlocks, kElements};
  const Mask& mask = p.mask;
  reference::Pattern pattern{kKinds[static_cast<int>(mask.pattern)],
                             mask.pattern == Pattern::kTree ? 0 : mask.size, mask.inner};
  if (!has_mask_tensor(p)) return pattern;
  const Shape shape = shape_of(p, Role::kMask);
  const Strides strides = strides_of(p, Role::kMask);
  pattern.batch_stride = strides.batch;
  pattern.head_stride = strides.head;
  pattern.row_stride = strides.row;
  pattern.rows = mask.pattern == Pattern::kLoaded ? extents_of(p).s : shape.rows;
  pattern.columns = shape.columns;
  return pattern;
}

reference::Attention to_reference(const Problem& problem) {
  const Problem p = uses_cache(problem) ? with_keys_in_order(problem) : problem;
  const Extents extents = extents_of(p);
  const bool bottom_right = is_bottom_right(p);
  const bool alibi_shifts = bottom_right || !p.mask.has_limit();
  reference::Attention a;
  a.element = p.prec == Precision::kFp16 ? reference::Element::kFp16 : reference::Element::kBf16;
  a.b = extents.b;
  a.h = p.h;
  a.h_k = p.h_k;
  a.s = extents.s;
  a.s_k = extents.s_k;
  a.d = p.d;
  a.d_v = p.d_v;
  a.scale = softmax_scale(p);
  a.shift = bottom_right ? a.s_k - a.s : 0;
  a.alibi_shift = alibi_shifts ? a.s_k - a.s : 0;
  a.left = p.mask.left;
  a.right = p.mask.right;
  a.sink_keys = p.mask.sink_keys;
  a.chunk = p.chunk;
  a.pattern = pattern_of(problem);
  a.v_in_k = p.v_in_k;
  if (p.topk > 0) {
    const Strides strides = strides_of(p, Role::kIndices);
    a.lists = {p.topk, nullptr, strides.batch, strides.head, strides.row};
  }
  a.wants_dsinks = writes_dsinks(p);
  for (const Sequence& one : sequences_of(p)) {
    const std::int64_t shift = one.keys - one.queries;
    a.sequences.push_back({one.batch, one.first_query, one.queries, one.first_key, one.keys,
                           bottom_right ? shift : 0, alibi_shifts ? shift : 0});
  }
  a.soft_cap = p.logits_soft_cap;
  a.has_bias = is_elementwise(p.bias);
  a.bias_columns = a.has_bias ? extents.longest_keys : 0;
  a.wants_dbias = p.dbias && p.direction == Direction::kBackward;
  a.drop_256ths = drop_256ths(p);
  a.drop_seed = p.drop_seed;
  a.drop_offset = p.drop_offset;
  a.max_queries = p.max_s;
  a.max_keys = p.max_s_k;
  a.quantisation = quantisation_of(p);
  return a;
}

double attended_bytes(const Problem& p) {
  const bool widens = has_8_bit_keys(p) || p.fp8_latent;
  if (!widens && !uses_cache(p)) return 0;
  const Problem in_order = with_keys_in_order(p);  // a shared prefix then lies in every sequence
  double elements = 0;
  for (const Role role : inputs_of(p)) {
    if (!is_one_of(role, {Role::kQ, Role::kK, Role::kV, Role::kDo})) continue;
    elements += static_cast<double>(
        std::max(shape_of(p, role).elements(), shape_of(in_order, role).elements()));
  }
  return (widens && uses_cache(p) ? 3 : 2) * elements;
}

bool has_zero_mean_inputs(const Problem& p) {
  const auto zero_mean = [&](Role role) { return is_zero_mean(plain_source(p, role)); };
  return p.load.empty() && zero_mean(Role::kQ) && zero_mean(Role::kK) && zero_mean(values_of(p)) &&
         (p.direction == Direction::kForward || zero_mean(Role::kDo));
}

bool has_usual_inputs(const Problem& p) {
  return p.init == Init::kNormal && p.load.empty() &&
         std::ranges::all_of(inputs_of(p),
                             [&](Role role) { return style_of(p, role) == Style::kAsInit; });
}

std::optional<Role> unset_input(const Problem& p) {
  for (const Role role : inputs_of(p)) {
    if (style_of(p, role) == Style::kUnset) return role;
  }
  return std::nullopt;
}

Operands::Operands(const Problem& problem, Unfilled /*tag*/) : problem_(problem) {
  for (const Role role : roles_of(problem)) tensors_.emplace(role, shape_of(problem, role));
  for (const Role role : appended_of(problem)) tensors_.emplace(role, shape_of(problem, role));
}

Operands::Operands(const Problem& problem) : Operands(problem, Unfilled{}) { refill(problem); }

void Operands::refill(const Problem& problem, std::span<const HeadGroup> sample) {
  problem_ = problem;
  copies_.clear();
  const std::vector<Role> loaded = problem.load.empty() ? std::vector<Role>() : load();
  for (auto& [role, tensor] : tensors_) {
    if (std::ranges::count(loaded, role) > 0) continue;
    if (std::optional<Source> source = source_of(problem, role)) {
      source->wanted = rows_of_sample(problem, role, sample);
      generate_input(problem, role, *source, tensor);
    } else if (role == Role::kSlopes) {
      fill_slopes(problem, tensor);
    } else if (role == Role::kMask && has_own_pattern(problem.mask)) {
      fill_pattern(problem, tensor);
    } else if (role == Role::kIndices) {
      fill_lists(problem, tensor);
    } else if (role == Role::kDropState) {
      const std::uint64_t state[] = {problem.drop_seed, problem.drop_offset};
      std::memcpy(tensor.data(), state, sizeof state);
    }
  }
  for (const Role role : lengths_of(problem)) (*this)[role] = length_tensor(problem, role);
  if (has_8_bit_keys(problem)) share_scales(*this);
  if (problem.init_sink && std::ranges::count(loaded, Role::kSinks) == 0) fill_sinks(*this);
  if (problem.rotary_dim > 0) fill_rotary_tables(*this);
  if (uses_cache(problem)) prepare_cache(*this);
}

std::vector<Role> Operands::load() {
  try {
    InputFile file(problem_);
    file.check_shapes(problem_);
    std::vector<Role> roles = file.supplied(problem_);
    for (const Role role : roles) file.fill(problem_, role, (*this)[role]);
    return roles;
  } catch (const BadTensorFile& error) {
    throw BadTensorFile("-load=" + excerpt(problem_.load) + ": " + error.what());
  }
}

const Tensor& Operands::attended(Role role) const {
  if (copies_.contains(role)) return copies_.at(role);
  const Tensor& own = (*this)[role];
  std::optional<Tensor> copy = after_cache(*this, role);
  if (is_8_bit_float(own.shape().element) || own.shape().element == Element::kFp8Latent) {
    copy = widened(copy ? *copy : own, wide_element(problem_.prec));
  }
  return copy ? copies_.emplace(role, std::move(*copy)).first->second : own;
}

reference::Attention Operands::attention() const {
  const auto input = [&](Role role) {
    const Tensor& tensor = attended(role);
    const Strides strides =
        role == Role::kBias ? strides_of(problem_, role) : tensor.shape().strides();
    const Shape& shape = tensor.shape();
    const float* const factors = tensor.factors().empty() ? nullptr : tensor.factors().data();
    return reference::Input{reinterpret_cast<const std::uint16_t*>(tensor.data()),
                            strides.batch,
                            strides.head,
                            strides.row,
                            strides.column,
                            {factors, shape.heads * shape.rows, shape.rows}};
  };
  reference::Attention a = to_reference(problem_);
  a.q = input(Role::kQ);
  a.k = input(Role::kK);
  a.v = input(values_of(problem_));
  a.quantisation.q = (*this)[Role::kQ].scale();
  a.quantisation.k = (*this)[Role::kK].scale();
  a.quantisation.v = (*this)[values_of(problem_)].scale();
  a.quantisation.o = (*this)[Role::kO].scale();
  if (problem_.direction == Direction::kBackward) {
    a.d_o = input(Role::kDo);
    a.quantisation.d_o = (*this)[Role::kDo].scale();
  }
  if (a.has_bias) a.bias = input(Role::kBias);
  const auto floats = [&](Role role) {
    std::vector<float> values((*this)[role].shape().elements());
    (*this)[role].read_rows(0, values);
    return values;
  };
  if (has_alibi(problem_)) a.slopes = floats(Role::kSlopes);
  if (problem_.init_sink) a.sinks = floats(Role::kSinks);
  if (problem_.topk > 0) {
    a.lists.data = reinterpret_cast<const std::int32_t*>((*this)[Role::kIndices].data());
  }
  if (has_mask_tensor(problem_)) {
    a.pattern.data = reinterpret_cast<const std::uint8_t*>((*this)[Role::kMask].data());
  }
  return a;
}

}  // namespace fmha
