// The cap, the bias, dropout and 8-bit sums on one tile of scores.
#pragma once

#include "reference/eigen/sight.hpp"

namespace fmha::reference {

class FeatureTile {
 public:
  explicit FeatureTile(const Setup& setup) : setup_(setup) {}

  // Remembers the products, alters the visible ones into scores, and remembers how.
  void apply(const Queries& queries, const Keys& keys, const Sight& sight, Matrix<double>& scores);

  // Backward adds dO V^T of the same tile.
  void note_dp(const Queries& queries, const Keys& keys, const Matrix<double>& dp);

  // Zeroes the weights in row `i` whose bias is -inf.
  void clear_hidden(Matrix<double>& weights, Index i, Range visible) const;

  // Calls visit(features), where features(j) describes the visible score (i, j).
  template <class Visit>
  void with_row(Index i, Visit visit) const {
    const double* const product = product_.row(i).data();
    if (setup_.plain) return visit([product](Index j) { return Features{product[j]}; });
    visit([product, tanh = tanh_.row(i).data(), bias = bias_.row(i).data(),
           keep = keep_.row(i).data(), error = short_error_.row(i).data(),
           dp_error = short_dp_error_.row(i).data()](Index j) {
      return Features{product[j], tanh[j], bias[j], keep[j], error[j], dp_error[j]};
    });
  }

 private:
  void draw_dropout(const Queries& queries, const Keys& keys);
  void read_bias(Index row, const Keys& keys, Range seen, double* out) const;

  const Setup& setup_;
  Matrix<double> product_, tanh_, keep_;
  Matrix<double> bias_;  // and then its error
  Matrix<float> short_error_, short_dp_error_;
  Matrix<std::uint8_t> kept_, hidden_;
};

}  // namespace fmha::reference
