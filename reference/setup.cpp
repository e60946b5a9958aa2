#include "reference/setup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numbers>
#include <stdexcept>

#include "reference/sizes.hpp"

namespace fmha::reference {
namespace {

// Below this many elements, waking the other threads costs more than it saves.
constexpr Index kParallelElements = 1 << 16;

Index row_count(const Tensor& x) { return x.batch * x.heads * x.rows; }
Index element_count(const Tensor& x) { return row_count(x) * x.columns; }

void require_data(const Tensor& x, const char* name) {
  if (element_count(x) == 0 || x.input.data != nullptr) return;
  throw std::invalid_argument(fmt::format("reference: {} has elements but no data", name));
}

struct Survey {
  std::vector<double> energies;  // the squared length of each row
  double unit = 1;               // 2^-32 of the largest finite element
};

Survey survey(const Tensor& x) {
  std::vector<double> energies(row_count(x));
  const Index rows = x.columns > 0 ? row_count(x) : 0;
  double largest = FLT_TRUE_MIN;
#pragma omp parallel for reduction(max : largest) if (element_count(x) > kParallelElements)
  for (Index n = 0; n < rows; ++n) {
    const std::uint16_t* const row = x.row(n / x.rows, n % x.rows);
    double energy = 0;
    for (Index c = 0; c < x.columns; ++c) {
      const double magnitude = std::abs(decode(x.element, row[c * x.input.column_stride]));
      energy += square(magnitude);
      if (magnitude > largest && std::isfinite(magnitude)) largest = magnitude;
    }
    energies[n] = energy;
  }
  return {std::move(energies), largest * 0x1p-32};
}

Visibility visibility_of(const Attention& a) {
  const auto diagonal = [&](__int128_t offset) {
    return static_cast<Index>(std::clamp<__int128_t>(a.shift + offset, -a.s, a.s_k));
  };
  return {a.s, a.s_k, a.left < 0 ? -a.s : diagonal(-a.left),
          a.right < 0 ? a.s_k : diagonal(a.right)};
}

Envelope envelope_of(const Attention& a, Index group) {
  const bool fp16 = a.element == Element::kFp16;
  Envelope envelope;
  envelope.scale = a.scale;
  envelope.rounding = square(fp16 ? 0x1p-11 : 0x1p-8) / 3;
  // bf16's subnormals are also fp32's, which a GPU's exp2 and atomic adds flush to zero.
  envelope.floor = square(fp16 ? 0x1p-25 : 0x1p-126) / 3;
  envelope.weight_floor = std::max(envelope.floor, kLeastVariance);
  // A kernel may round dS before or after it multiplies by the scale.
  envelope.ds_floor = envelope.floor * std::max(square(a.scale), 1.0);
  envelope.key_terms = a.s_k;
  envelope.query_terms = a.s * group;
  return envelope;
}

// D inherits the truncation of O's sum, and G has that of dP's.
double delta_truncation(const Setup& setup) { return truncation(setup.v.rows + setup.v.columns); }

void allocate(Expected& x, const Tensor& like, Index columns) {
  x.batch = like.batch;
  x.heads = like.heads;
  x.rows = like.rows;
  x.columns = columns;
  x.value = std::make_unique_for_overwrite<double[]>(row_count(like) * columns);
  x.sigma = std::make_unique_for_overwrite<float[]>(row_count(like) * columns);
}

bool fits(const Expected& x, const Tensor& like, Index columns) {
  return x.batch == like.batch && x.heads == like.heads && x.rows == like.rows &&
         x.columns == columns && x.value && x.sigma;
}

template <Element Type>
void decode_row(const std::uint16_t* row, Index stride, Index columns, double* out) {
  for (Index c = 0; c < columns; ++c) out[c] = decode(Type, row[c * stride]);
}

}  // namespace

void Tensor::read_row(Index head, Index i, double* out) const {
  if (columns == 0) return;
  const auto reader =
      element == Element::kFp16 ? decode_row<Element::kFp16> : decode_row<Element::kBf16>;
  reader(row(head, i), input.column_stride, columns, out);
}

std::unique_ptr<std::uint16_t[]> Tensor::pack(Range some_heads) const {
  const Index count = columns > 0 ? some_heads.size() * rows : 0;
  auto packed = std::make_unique_for_overwrite<std::uint16_t[]>(count * columns);
#pragma omp parallel for if (count * columns > kParallelElements)
  for (Index n = 0; n < count; ++n) {
    const std::uint16_t* const from = row(some_heads.begin + n / rows, n % rows);
    for (Index c = 0; c < columns; ++c) packed[n * columns + c] = from[c * input.column_stride];
  }
  return packed;
}

Setup::Setup(const Attention& a, Passes passes)
    : q{a.q, a.element, a.b, a.h, a.s, a.d},
      k{a.k, a.element, a.b, a.h_k, a.s_k, a.d},
      v{a.v, a.element, a.b, a.h_k, a.s_k, a.d_v},
      d_o{a.d_o, a.element, a.b, a.h, a.s, a.d_v} {
  check_sizes(a);
  require_data(q, "q");
  require_data(k, "k");
  require_data(v, "v");
  group = a.h_k > 0 ? a.h / a.h_k : 0;
  visibility = visibility_of(a);
  envelope = envelope_of(a, group);

  Survey queries = survey(q);
  envelope.q_unit = queries.unit;
  query_lengths = std::move(queries.energies);
  for (double& length : query_lengths) length = std::sqrt(length);

  const Survey of_k = survey(k);
  const Survey of_v = survey(v);
  envelope.k_unit = of_k.unit;
  envelope.v_unit = of_v.unit;
  keys.resize(row_count(k));
  for (Index j = 0; j < row_count(k); ++j)
    keys[j] = {std::sqrt(of_k.energies[j]), of_v.energies[j]};
  if (passes == Passes::kForward) return;

  require_data(d_o, "d_o");
  envelope.d_o_unit = survey(d_o).unit;
  const double largest_dp = static_cast<double>(a.d_v) * envelope.d_o_unit * of_v.unit * 0x1p64;
  envelope.ds_unit = std::max(square(2 * a.scale * largest_dp), envelope.ds_floor);
  envelope.per_ds_unit = 1 / envelope.ds_unit;
  envelope.delta_truncation = a.scale * delta_truncation(*this) / std::sqrt(envelope.ds_unit);
}

Forward allocate_forward(const Setup& setup) {
  Forward result;
  allocate(result.o, setup.q, setup.v.columns);
  allocate(result.lse, setup.q, 1);
  result.value_energy = std::make_unique_for_overwrite<double[]>(row_count(setup.q));
  return result;
}

Backward allocate_backward(const Setup& setup) {
  Backward result;
  allocate(result.dq, setup.q, setup.q.columns);
  allocate(result.dk, setup.k, setup.k.columns);
  allocate(result.dv, setup.v, setup.v.columns);
  return result;
}

void finish_row(const Setup& setup, Index row, const SoftmaxSums& sums, Forward& forward) {
  // How far below the row's maximum a kernel's offset may lie.
  constexpr double kStaleness = 15 * std::numbers::ln2;

  const double log_sum = std::log(sums.weight);
  const double lse = sums.maximum + log_sum;
  const double scores =
      setup.envelope.score_error(setup.query_lengths[row], sums.key_length * sums.normaliser());
  const double variance = square(scores) + square(truncation(setup.k.rows)) +
                          square(2 * kFloatRounding) * (square(lse) + square(log_sum + kStaleness));
  forward.lse.value[row] = lse;
  forward.lse.sigma[row] = to_sigma(sums.weight == 0 ? 0 : variance);
  forward.value_energy[row] = sums.value_energy * sums.normaliser();
}

std::vector<QueryFacts> query_facts(const Setup& setup, const Forward& forward) {
  const Tensor& d_o = setup.d_o;
  if (!fits(forward.o, d_o, d_o.columns) || !fits(forward.lse, d_o, 1) || !forward.value_energy) {
    throw std::invalid_argument("reference: backward needs the forward result of the same problem");
  }
  const Envelope& envelope = setup.envelope;
  const Index rows = row_count(d_o);
  std::vector<QueryFacts> facts(rows);
#pragma omp parallel for if (element_count(d_o) > kParallelElements)
  for (Index n = 0; n < rows; ++n) {
    const std::uint16_t* const row = d_o.row(n / d_o.rows, n % d_o.rows);
    double delta = 0;
    double energy = 0;
    double variance = 0;
    for (Index c = 0; c < d_o.columns; ++c) {
      const double x = decode(d_o.element, row[c * d_o.input.column_stride]);
      delta += x * forward.o.value[n * d_o.columns + c];
      variance += square(x * forward.o.sigma[n * d_o.columns + c]);
      energy += square(x);
    }
    const double dp_variance = square(4 * kFloatRounding) * energy;
    variance += square(delta_truncation(setup) * delta) + dp_variance * forward.value_energy[n];
    facts[n] = {setup.query_lengths[n], forward.lse.value[n], delta,
                square(envelope.scale) * variance * envelope.per_ds_unit, dp_variance};
  }
  return facts;
}

}  // namespace fmha::reference
