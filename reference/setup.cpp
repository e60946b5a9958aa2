#include "reference/setup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "reference/eight_bit/model.hpp"
#include "reference/format.hpp"
#include "reference/pages.hpp"
#include "reference/sizes.hpp"

namespace fmha::reference {
namespace {

void require_data(const Tensor& x, const char* name) {
  if (x.element_count() == 0 || x.input.data != nullptr) return;
  throw std::invalid_argument(fmt::format("reference: {} has elements but no data", name));
}

struct Survey {
  std::vector<double> energies;  // the squared length of each row
  double unit = 1;               // 2^-32 of the least power of 2 above all finite elements
};

Survey survey(const Tensor& x) {
  std::vector<double> energies(x.row_count());
  const Index rows = x.columns > 0 ? x.row_count() : 0;
  double largest = FLT_TRUE_MIN;
#pragma omp parallel for reduction(max : largest) if (x.element_count() > kParallelElements)
  for (Index n = 0; n < rows; ++n) {
    if (!x.uses(n)) continue;
    const std::uint16_t* const row = x.row(n);
    const double factor = x.factor(n);
    double energy = 0;
    for (Index c = 0; c < x.columns; ++c) {
      const double magnitude = factor * std::abs(decode(x.element, row[c * x.input.column_stride]));
      energy += square(magnitude);
      if (magnitude > largest && std::isfinite(magnitude)) largest = magnitude;
    }
    energies[n] = energy;
  }
  return {std::move(energies), std::ldexp(0x1p-31, std::ilogb(largest))};
}

Envelope envelope_of(const Attention& a, const Layout& layout) {
  const Format format = format_of(a.element);
  Envelope envelope;
  envelope.scale = a.scale;
  envelope.cap = a.soft_cap;
  envelope.per_cap = a.soft_cap > 0 ? at_most(1 / a.soft_cap, DBL_MAX) : 0;
  envelope.group = layout.group();
  if (a.has_bias || !a.slopes.empty()) envelope.most_score_error = 8;
  envelope.unit_roundoff = format.unit_roundoff;
  envelope.rounding = square(envelope.unit_roundoff) / 3;
  envelope.dot_error = truncation(a.d) - truncation(0);
  // bf16's subnormals are also fp32's, which a GPU's exp2 and atomic adds flush to zero.
  envelope.underflow = std::max<double>(format.underflow, FLT_MIN);
  envelope.floor = square(envelope.underflow) / 3;
  envelope.weight_floor = std::max(envelope.floor, kLeastVariance);
  envelope.grid_shift = 0x1p53 * envelope.underflow;
  envelope.least_off_grid = envelope.underflow / 4;
  envelope.last_rounding = envelope.rounding;
  envelope.last_floor = envelope.floor;
  // A kernel may round dS before or after it multiplies by the scale, and by dropout's factor. It
  // may take dbias from the rounded dS, and divide by the scale again.
  const double dropout_floor = envelope.floor * square(layout.dropout().rescale);
  envelope.ds_floor = dropout_floor * std::max(square(a.scale), 1.0);
  envelope.dbias_floor =
      a.scale == 0 ? dropout_floor : at_most(envelope.ds_floor / a.scale / a.scale, DBL_MAX);
  return envelope;
}

bool fits(const Expected& x, const Tensor& like, Index columns) {
  return x.batch == like.batch && x.heads == like.heads && x.rows == like.rows &&
         x.columns == columns && x.value && x.sigma;
}

void require_match(const Forward& forward, const Tensor& d_o) {
  if (!fits(forward.o, d_o, d_o.columns) || !fits(forward.lse, d_o, 1) || !forward.value_energy ||
      !forward.lse_rest || !forward.key_share || !forward.top_weight || !forward.row_error) {
    throw std::invalid_argument("reference: backward needs the forward result of the same problem");
  }
}

template <Element Type>
void decode_row(const std::uint16_t* row, Index stride, Index columns, double* out) {
  for (Index c = 0; c < columns; ++c) out[c] = decode(Type, row[c * stride]);
}

QueryFacts facts_of(const Setup& setup, const Forward& forward, Index n, Index keys) {
  const Tensor& d_o = setup.d_o;
  const std::uint16_t* const row = d_o.row(n);
  QueryFacts facts = {.length = setup.query_lengths[n],
                      .lse = forward.lse.value[n],
                      .lse_rest = forward.lse_rest[n],
                      .unsure = unsure_weight(setup, forward, n)};
  facts.lse_error = setup.alters_scores ? forward.row_error[n] : 0;
  if (setup.has_8_bits()) {
    eight_bit::add_delta(setup, forward, n, facts);
    return facts;
  }
  double energy = 0;
  double term_energy = 0;
  for (Index c = 0; c < d_o.columns; ++c) {
    const double x = decode(d_o.element, row[c * d_o.input.column_stride]);
    facts.delta += x * forward.o.value[n * d_o.columns + c];
    facts.delta_variance += square(x * forward.o.sigma[n * d_o.columns + c]);
    energy += square(x);
    term_energy += square(x * forward.o.value[n * d_o.columns + c]);
  }
  // A weight's rounding is the same in all of O's columns, and adds up where dO and V have a mean.
  facts.delta_variance += setup.envelope.rounding * forward.top_weight[n] * square(facts.delta);
  // D inherits the truncation of O's sum, and G has that of dP's. Under dropout, every row may also
  // round its top weight, or that key's V, in the same way.
  const double top = setup.layout.dropout().active() ? forward.top_weight[n] : 0;
  facts.delta_drift =
      (truncation(keys + d_o.columns) + setup.envelope.unit_roundoff * top) * facts.delta;
  facts.dp_variance = square(4 * kFloatRounding) * energy;
  facts.delta_variance += square(facts.delta_drift) + facts.dp_variance * forward.value_energy[n];
  // Rows that have nearly the same O round it alike. D's sign tells whether their dO agree too.
  const double reach = std::sqrt(term_energy);
  facts.delta_drift +=
      std::sqrt(setup.envelope.rounding) * std::clamp(4 * facts.delta, -reach, reach);
  return facts;
}

}  // namespace

void Tensor::read_row(Index n, Range some_columns, double* out) const {
  if (some_columns.size() == 0) return;
  const auto reader =
      element == Element::kFp16 ? decode_row<Element::kFp16> : decode_row<Element::kBf16>;
  reader(row(n) + some_columns.begin * input.column_stride, input.column_stride,
         some_columns.size(), out);
  if (input.factors.data == nullptr) return;
  const double own = factor(n);
  for (Index c = 0; c < some_columns.size(); ++c) out[c] *= own;
}

std::unique_ptr<std::uint16_t[]> Tensor::pack(Range some_heads) const {
  const Index first = some_heads.begin * rows;
  const Index count = columns > 0 ? some_heads.size() * rows : 0;
  auto packed = std::make_unique_for_overwrite<std::uint16_t[]>(count * columns);
  prefer_huge_pages(packed.get(), count * columns * sizeof(std::uint16_t));
#pragma omp parallel for if (count * columns > kParallelElements)
  for (Index n = 0; n < count; ++n) {
    if (!uses(first + n)) {
      std::fill_n(&packed[n * columns], columns, 0);
      continue;
    }
    const std::uint16_t* const from = row(first + n);
    for (Index c = 0; c < columns; ++c) packed[n * columns + c] = from[c * input.column_stride];
  }
  return packed;
}

Setup::Setup(const Attention& a, const Forward* forward)
    : layout(a),
      quantisation(a.quantisation.inputs == Narrow::kNone && !a.quantisation.narrow_keys
                       ? Quantisation{}
                       : a.quantisation),
      q{a.q, a.element, a.b, a.h, a.s, a.d, layout.used_rows(Axis::kQueries), quantisation.q},
      k{a.k, a.element, a.b, a.h_k, a.s_k, a.d, layout.used_rows(Axis::kKeys), quantisation.k},
      v{a.v, a.element, a.b, a.h_k, a.s_k, a.d_v, k.used_rows, quantisation.v},
      d_o{a.d_o, a.element, a.b, a.h, a.s, a.d_v, q.used_rows, quantisation.d_o},
      bias{a.bias, a.element, a.b, a.h, a.s, a.has_bias ? a.bias_columns : 0, q.used_rows},
      wants_dbias(a.wants_dbias),
      v_in_k(a.v_in_k),
      has_sinks(!a.sinks.empty()),
      wants_dsinks(a.wants_dsinks),
      alters_scores(a.soft_cap > 0 || a.has_bias || !a.slopes.empty()),
      plain(!alters_scores && !layout.dropout().active() && !has_8_bits() &&
            !quantisation.has_factors),
      envelope(envelope_of(a, layout)) {
  require_data(q, "q");
  require_data(k, "k");
  require_data(v, "v");
  require_data(bias, "bias");
  if (pattern_bytes(a) > 0 && a.pattern.data == nullptr) {
    throw std::invalid_argument("reference: the pattern has elements but no data");
  }
  counts = count_visible(layout, q.row_count(),
                         forward == nullptr ? Passes::kForward : Passes::kForwardAndBackward);
  if (forward != nullptr) {
    require_data(d_o, "d_o");
    require_match(*forward, d_o);
    if (quantisation.narrow_keys || quantisation.has_factors) {
      throw std::invalid_argument("reference: narrow keys and factors are for forward only");
    }
  }
  if (has_8_bits()) {
    eight_bit::adapt(*this, forward);
  } else if (quantisation.narrow_keys) {
    eight_bit::adapt_to_keys(*this);
  }

  Survey queries = survey(q);
  envelope.q_unit = queries.unit;
  query_lengths = std::move(queries.energies);
  for (double& length : query_lengths) length = std::sqrt(length);

  const Survey of_k = survey(k);
  const Survey of_v = survey(v);
  envelope.k_unit = of_k.unit;
  envelope.v_unit = of_v.unit;
  keys.resize(k.row_count());
  for (Index j = 0; j < k.row_count(); ++j)
    keys[j] = {std::sqrt(of_k.energies[j]), of_v.energies[j]};
  if (forward == nullptr) return;

  envelope.d_o_unit = survey(d_o).unit;
  const double largest_dp = static_cast<double>(a.d_v) * envelope.d_o_unit * of_v.unit * 0x1p64 *
                            layout.dropout().rescale;
  envelope.ds_unit = std::max(square(2 * envelope.scale * largest_dp), envelope.ds_floor);
  envelope.narrow_scale = envelope.scale / std::sqrt(envelope.ds_unit);
  envelope.ds_floor /= envelope.ds_unit;
  envelope.ds_underflow = std::sqrt(3 * envelope.ds_floor);
}

double unsure_weight(const Setup& setup, const Forward& forward, Index n) {
  const double error = setup.envelope.most_score_error > 1 ? forward.row_error[n] : 0;
  if (error < 0.25) return 0;
  return square(std::min(error, 1.0)) * forward.top_weight[n] * forward.key_share[n];
}

std::vector<QueryFacts> query_facts(const Setup& setup, const Forward& forward) {
  constexpr Index kRows = 64;

  const Tensor& d_o = setup.d_o;
  const std::vector<Strip> strips = setup.layout.strips(Axis::kQueries, kRows);
  std::vector<QueryFacts> facts(d_o.row_count());
#pragma omp parallel for if (d_o.element_count() > kParallelElements)
  for (Index n = 0; n < std::ssize(strips) * d_o.heads; ++n) {
    const auto [sequence, queries] = strips[n / d_o.heads];
    const Head head = setup.layout.head(Axis::kQueries, sequence, n % d_o.heads);
    for (Index row = head.query_row(queries.begin); row < head.query_row(queries.end); ++row) {
      facts[row] = facts_of(setup, forward, row, head.visibility.s_k);
    }
  }
  return facts;
}

}  // namespace fmha::reference
