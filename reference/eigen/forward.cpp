// A task is one tile of queries. It walks over the keys that they see, with a running maximum.
#include "reference/eigen/tasks.hpp"
#include "reference/eigen/tile.hpp"

namespace fmha::reference {
namespace {

struct ForwardJob {
  const Setup& setup;
  Forward& result;
};

class ForwardWorker {
 public:
  explicit ForwardWorker(const ForwardJob& job) : setup_(job.setup), result_(job.result) {}

  void run(Index head, Range mirrored) {
    // Counted from the end, so that a causal mask's long tasks start first.
    const Index s = setup_.q.rows;
    queries_ = {s - mirrored.end, s - mirrored.begin};
    first_row_ = head * s + queries_.begin;
    q_.read(setup_.q, head, queries_);
    sums_.assign(queries_.size(), {});
    output_.setZero(queries_.size(), setup_.v.columns);
    spread_.setZero(queries_.size(), setup_.v.columns);
    seen_squares_.setZero(queries_.size(), setup_.v.columns);

    const Range seen = setup_.visibility.keys_of(queries_);
    for (Index key = seen.begin; key < seen.end; key += kTile) {
      attend(head / setup_.group, seen.piece(key, kTile));
    }
    finish();
  }

 private:
  Range visible(Index i, Range keys) const {
    return setup_.visibility.keys_of(queries_.begin + i).offsets_in(keys);
  }

  void attend(Index kv_head, Range keys) {
    k_.read(setup_.k, kv_head, keys);
    v_.read_and_narrow(setup_.v, kv_head, keys, setup_.envelope.v_unit);
    dot_rows(setup_.envelope.scale, q_.exact, k_.exact, weights_);
    variances_.resize(queries_.size(), keys.size());
    const KeyFacts* const facts = &setup_.keys[kv_head * setup_.k.rows + keys.begin];
    for (Index i = 0; i < queries_.size(); ++i) weigh_row(i, visible(i, keys), facts);
    add_product(weights_, v_.exact, output_);
    add_product(variances_, v_.squares, spread_);
    add_seen_squares(keys);
  }

  void weigh_row(Index i, Range seen, const KeyFacts* keys) {
    SoftmaxSums& sums = sums_[i];
    if (seen.size() > 0) {
      const double factor =
          sums.raise_to(weights_.row(i).segment(seen.begin, seen.size()).maxCoeff());
      output_.row(i) *= factor;
      spread_.row(i) *= narrow_variance(square(factor));
    }
    exponentiate(weights_, i, seen, sums.maximum);
    zero_outside(variances_, i, seen);

    const Envelope envelope = setup_.envelope;
    const double length = setup_.query_lengths[first_row_ + i];
    const double* const weights = weights_.row(i).data();
    float* const variances = variances_.row(i).data();
    double weight = 0;
    double key_length = 0;
    double value_energy = 0;
#pragma omp simd reduction(+ : weight, key_length, value_energy)
    for (Index j = seen.begin; j < seen.end; ++j) {
      weight += weights[j];
      key_length += weights[j] * keys[j].length;
      value_energy += weights[j] * keys[j].value_energy;
      variances[j] = narrow_variance(envelope.weight_variance(weights[j], length, keys[j]));
    }
    sums.weight += weight;
    sums.key_length += key_length;
    sums.value_energy += value_energy;
  }

  // Underflow is relative to a row's final maximum, so its term is summed apart from `spread_`.
  void add_seen_squares(Range keys) {
    const Index last = queries_.size() - 1;
    if (visible(0, keys).size() == keys.size() && visible(last, keys).size() == keys.size()) {
      const Eigen::RowVectorXf total = v_.squares.colwise().sum();
      seen_squares_.rowwise() += total;
      return;
    }
    variances_.setOnes();
    for (Index i = 0; i <= last; ++i) zero_outside(variances_, i, visible(i, keys));
    add_product(variances_, v_.squares, seen_squares_);
  }

  void finish() {
    const Envelope& envelope = setup_.envelope;
    const Index columns = setup_.v.columns;
    for (Index i = 0; i < queries_.size(); ++i) {
      const Index row = first_row_ + i;
      finish_row(setup_, row, sums_[i], result_);
      for (Index c = 0; c < columns; ++c) {
        const double value = output_(i, c) * sums_[i].normaliser();
        const double spread = spread_(i, c) + envelope.weight_floor * seen_squares_(i, c);
        result_.o.value[row * columns + c] = value;
        result_.o.sigma[row * columns + c] = envelope.o_sigma(value, spread, sums_[i]);
      }
    }
  }

  const Setup& setup_;
  Forward& result_;
  Range queries_;
  Index first_row_ = 0;  // counted through all heads
  Operand q_, k_, v_;
  std::vector<SoftmaxSums> sums_;
  Matrix<double> weights_, output_;
  Matrix<float> variances_, spread_, seen_squares_;
};

}  // namespace

Forward forward(const Attention& attention) {
  const Setup setup(attention, Passes::kForward);
  Forward result = allocate_forward(setup);
  ForwardJob job{setup, result};
  for_each_tile<ForwardWorker>(job, setup.query_heads(), attention.s);
  return result;
}

}  // namespace fmha::reference
