#include "reference/eigen/features.hpp"

namespace fmha::reference {
namespace {

// For `dots`, which are `factor` times the products of that part of the queries and the keys.
void fill_short_errors(const Setup& setup, const Queries& queries, const Keys& keys,
                       Profile RowProfiles::*part, Index columns, double factor,
                       const Matrix<double>& dots, Matrix<float>& errors) {
  if (factor == 0) return;
  const auto terms = static_cast<double>(columns);
  const double per_factor = 1 / factor;
  for (Index i = 0; i < dots.rows(); ++i) {
    for (Index j = 0; j < dots.cols(); ++j) {
      const double error = short_sum_error(dots(i, j) * per_factor, terms,
                                           setup.query_profiles[queries.rows[i]].*part,
                                           setup.key_profiles[keys.rows[j]].*part);
      errors(i, j) = static_cast<float>(at_most<double>(std::abs(factor) * error, FLT_MAX));
    }
  }
}

}  // namespace

void FeatureTile::apply(const Queries& queries, const Keys& keys, const Sight& sight,
                        Matrix<double>& scores) {
  product_ = scores;
  if (setup_.plain) return;
  for (Matrix<double>* tile : {&tanh_, &bias_, &keep_}) tile->resize(queries.size(), keys.size());
  hidden_.resize(queries.size(), keys.size());
  kept_.setOnes(queries.size(), keys.size());
  short_error_.setZero(queries.size(), keys.size());
  short_dp_error_.setZero(queries.size(), keys.size());
  if (setup_.has_8_bits()) {
    fill_short_errors(setup_, queries, keys, &RowProfiles::score, setup_.q.columns,
                      setup_.envelope.scale, scores, short_error_);
  }
  const Dropout& dropout = setup_.layout.dropout();
  if (dropout.active()) draw_dropout(queries, keys);

  for (Index i = 0; i < queries.size(); ++i) {
    const Head& head = queries.head(i);
    const Index query = queries.index(i);
    bias_.row(i).setZero();
    for (const Range seen : sight.runs(i)) {
      if (setup_.bias.columns > 0) read_bias(queries.rows[i], keys, seen, &bias_(i, 0));
      for (Index j = seen.begin; j < seen.end; ++j) {
        const Score score =
            setup_.envelope.alter(scores(i, j), bias_(i, j) + head.alibi(query, keys.index(j)),
                                  kept_(i, j) * dropout.rescale);
        scores(i, j) = score.value;
        tanh_(i, j) = score.features.tanh;
        bias_(i, j) = score.features.bias_error;
        keep_(i, j) = score.features.keep;
        hidden_(i, j) = score.hidden() ? 1 : 0;
      }
    }
  }
}

void FeatureTile::draw_dropout(const Queries& queries, const Keys& keys) {
  const Dropout& dropout = setup_.layout.dropout();
  if (!keys.are_listed()) {
    for (Index i = 0; i < queries.size(); i += queries.range.size()) {
      dropout.fill(queries.head(i), queries.range, keys.range, &kept_(i, 0), keys.size());
    }
    return;
  }
  for (Index i = 0; i < queries.size(); ++i) {
    for (Index j = 0; j < keys.size(); ++j) {
      kept_(i, j) = dropout.keeps(queries.head(i), queries.index(i), keys.index(j)) ? 1 : 0;
    }
  }
}

void FeatureTile::read_bias(Index row, const Keys& keys, Range seen, double* out) const {
  const Index step = keys.are_listed() ? 1 : seen.size();
  for (Index j = seen.begin; j < seen.end; j += step) {
    setup_.bias.read_row(row, {keys.index(j), keys.index(j) + step}, out + j);
  }
}

void FeatureTile::note_dp(const Queries& queries, const Keys& keys, const Matrix<double>& dp) {
  if (!setup_.has_8_bits()) return;
  fill_short_errors(setup_, queries, keys, &RowProfiles::value, setup_.v.columns, 1, dp,
                    short_dp_error_);
}

void FeatureTile::clear_hidden(Matrix<double>& weights, Index i, Range visible) const {
  if (setup_.bias.columns == 0) return;
  for (Index j = visible.begin; j < visible.end; ++j) {
    if (hidden_(i, j) != 0) weights(i, j) = 0;
  }
}

}  // namespace fmha::reference
