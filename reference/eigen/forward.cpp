// A task is one tile of queries. It walks over the keys that they see, with a running maximum.
#include "reference/eigen/features.hpp"
#include "reference/eigen/tasks.hpp"
#include "reference/results.hpp"

namespace fmha::reference {
namespace {

struct ForwardJob {
  const Setup& setup;
  Forward& result;
};

class ForwardWorker {
 public:
  explicit ForwardWorker(const ForwardJob& job)
      : setup_(job.setup), result_(job.result), features_(job.setup) {}

  void run(const Queries& queries) {
    q_.read(setup_.q, queries.rows);
    sums_.assign(queries.size(), {});
    output_.setZero(queries.size(), setup_.v.columns);
    spread_.setZero(queries.size(), setup_.v.columns);
    seen_squares_.setZero(queries.size(), setup_.v.columns);

    const Head& head = queries.heads.front();
    const bool listed = setup_.layout.has_lists();
    const auto list =
        listed ? setup_.layout.list(head, queries.range.begin) : std::span<const std::int32_t>();
    const Range seen =
        listed ? Range{0, std::ssize(list)} : head.visibility.keys_around(queries.range);
    for (Index first = seen.begin; first < seen.end; first += kTile) {
      attend(queries, Keys(setup_, head, seen.piece(first, kTile), list));
    }
    finish(queries);
  }

 private:
  void attend(const Queries& queries, const Keys& keys) {
    if (!sight_.look(queries, keys)) return;
    k_.read(setup_.k, keys.rows);
    v_.read_and_narrow(setup_.v, keys.rows, setup_.envelope.v_unit);
    dot_rows(setup_.envelope.scale, q_.exact, k_.exact, weights_);
    features_.apply(queries, keys, sight_, weights_);
    variances_.resize(queries.size(), keys.size());
    for (Index i = 0; i < queries.size(); ++i) {
      weigh_row(i, setup_.query_lengths[queries.rows[i]], keys.facts.data());
    }
    add_product(weights_, v_.exact, output_);
    add_product(variances_, v_.squares, spread_);
    add_seen_squares();
  }

  void weigh_row(Index i, double length, const KeyFacts* keys) {
    SoftmaxSums& sums = sums_[i];
    double top = -HUGE_VAL;
    for (const Range seen : sight_.runs(i)) {
      top = at_least(weights_.row(i).segment(seen.begin, seen.size()).maxCoeff(), top);
    }
    if (!sight_.runs(i).empty()) {
      const double factor = sums.raise_to(top);
      output_.row(i) *= factor;
      spread_.row(i) *= narrow_variance(square(factor));
    }
    if (setup_.has_8_bits()) scores_ = weights_.row(i);
    sight_.zero_hidden(weights_, i);
    sight_.zero_hidden(variances_, i);
    for (const Range seen : sight_.runs(i)) {
      exponentiate(weights_, i, seen, sums.maximum);
      features_.clear_hidden(weights_, i, seen);
      for (Index j = seen.begin; setup_.has_8_bits() && j < seen.end; ++j) {
        setup_.envelope.add_to_waves(weights_(i, j), scores_[j], sums);
      }
      features_.with_row(i, [&](auto features) { add_row(i, seen, length, keys, features); });
    }
  }

  // Adds row i's weights to its sums, and then drops some of them.
  template <class FeaturesOf>
  void add_row(Index i, Range seen, double length, const KeyFacts* keys, FeaturesOf features_of) {
    const Envelope envelope = setup_.envelope;
    double* const weights = weights_.row(i).data();
    float* const variances = variances_.row(i).data();
    double weight = 0;
    double error = 0;
    double value_energy = 0;
#pragma omp simd reduction(+ : weight, error, value_energy)
    for (Index j = seen.begin; j < seen.end; ++j) {
      const double keep = features_of(j).keep;
      const double p = weights[j];
      const double own_error = envelope.score_error(length, keys[j], features_of(j));
      weight += p;
      error += p * own_error;
      value_energy += p * square(keep) * keys[j].value_energy;
      weights[j] = p * keep;
      variances[j] = kept_variance(envelope.weight_variance(p, own_error), keep);
    }
    sums_[i].weight += weight;
    sums_[i].error += error;
    sums_[i].value_energy += value_energy;
  }

  // Underflow is relative to a row's final maximum, so its term is summed apart from `spread_`.
  void add_seen_squares() {
    if (setup_.plain && sight_.is_full()) {
      const Eigen::RowVectorXf total = v_.squares.colwise().sum();
      seen_squares_.rowwise() += total;
      return;
    }
    // `variances_` already has zeros where the mask hides a score.
    for (Index i = 0; i < variances_.rows(); ++i) {
      for (const Range seen : sight_.runs(i)) {
        features_.with_row(i, [&](auto features) {
          for (Index j = seen.begin; j < seen.end; ++j) {
            variances_(i, j) = static_cast<float>(square(features(j).keep));
          }
        });
      }
    }
    add_product(variances_, v_.squares, seen_squares_);
  }

  void finish(const Queries& queries) {
    const Envelope& envelope = setup_.envelope;
    const Index columns = setup_.v.columns;
    for (Index i = 0; i < queries.size(); ++i) {
      const Head& head = queries.head(i);
      const Index row = queries.rows[i];
      const OutputScale scale = envelope.output_scale(head, sums_[i], setup_.counts.keys[row]);
      finish_row(head, queries.index(i), sums_[i], result_);
      for (Index c = 0; c < columns; ++c) {
        const double value = output_(i, c) * scale.factor;
        result_.o.value[row * columns + c] = value;
        result_.o.sigma[row * columns + c] =
            envelope.o_sigma(head, value, spread_(i, c), seen_squares_(i, c), scale);
      }
    }
  }

  const Setup& setup_;
  Forward& result_;
  FeatureTile features_;
  Sight sight_;
  Operand q_, k_, v_;
  std::vector<SoftmaxSums> sums_;
  Eigen::RowVectorXd scores_;  // of one row
  Matrix<double> weights_, output_;
  Matrix<float> variances_, spread_, seen_squares_;
};

}  // namespace

Forward forward(const Attention& attention) {
  const Setup setup(attention);
  Forward result = allocate_forward(setup);
  ForwardJob job{setup, result};
  for_each_group_tile<ForwardWorker>(job);
  conclude(setup, result);
  return result;
}

}  // namespace fmha::reference
