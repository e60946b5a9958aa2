// A task is one tile of keys. It owns their dK and dV, and adds its share of dQ under a lock, so
// that each score is computed once. With lists a task is one query, and adds to all three so.
#include <array>
#include <mutex>
#include <optional>

#include "reference/eigen/features.hpp"
#include "reference/eigen/tasks.hpp"
#include "reference/results.hpp"

namespace fmha::reference {
namespace {

// Until the last step, `result.dq.sigma` holds dQ's spread.
struct BackwardJob {
  BackwardJob(const Setup& setup, const Forward& forward)
      : setup(setup),
        queries(query_facts(setup, forward)),
        lost(queries.size()),
        result(allocate_backward(setup)),
        mean_keys(std::make_unique_for_overwrite<float[]>(queries.size() * setup.q.columns)) {
    if (setup.layout.has_lists()) scattered.emplace(setup, result);
  }

  // The sums behind some rows of dQ.
  struct Sums {
    Eigen::Map<Matrix<double>> value;
    Eigen::Map<Matrix<float>> spread, common;
  };

  Sums dq_sums(const Head& head, Range rows) {
    const Index first = head.query_row(rows.begin);
    const Index columns = setup.q.columns;
    return {rows_of(result.dq.value.get(), first, rows.size(), columns),
            rows_of(result.dq.sigma.get(), first, rows.size(), columns),
            rows_of(mean_keys.get(), first, rows.size(), columns)};
  }

  // `rows` lie within one multiple of kTile and the next.
  std::mutex& lock_of(const Head& head, Range rows) {
    return locks[head.query_row(rows.begin / kTile * kTile) % locks.size()];
  }

  const Setup& setup;
  std::vector<QueryFacts> queries;
  std::vector<LostDs> lost;
  Backward result;
  std::unique_ptr<float[]> mean_keys;  // P K
  std::optional<ScatteredSums> scattered;
  std::array<std::mutex, 251> locks;
};

struct DqClearer {
  explicit DqClearer(BackwardJob& job) : job(job) {}

  void run(const Head& head, Range rows) {
    BackwardJob::Sums sums = job.dq_sums(head, rows);
    sums.value.setZero();
    sums.spread.setZero();
    sums.common.setZero();
  }

  BackwardJob& job;
};

struct DqFinisher {
  explicit DqFinisher(BackwardJob& job) : job(job) {}

  void run(const Head& head, Range rows) {
    BackwardJob::Sums sums = job.dq_sums(head, rows);
    for (Index i = 0; i < rows.size(); ++i) {
      const QueryFacts& query = job.queries[head.query_row(rows.begin + i)];
      for (Index c = 0; c < sums.value.cols(); ++c) {
        sums.spread(i, c) = job.setup.envelope.dq_sigma(head, sums.value(i, c), sums.spread(i, c),
                                                        sums.common(i, c), query);
      }
    }
  }

  BackwardJob& job;
};

// A tile of dK or dV, summed over the query heads of a group.
struct GroupSum {
  void reset(Index rows, Index columns) {
    share.setZero(rows, columns);
    value.setZero(rows, columns);
    shares.setZero(rows, columns);
    spread.setZero(rows, columns);
    common.setZero(rows, columns);
  }

  void close_head(const Envelope& envelope, const Head& head) {
    value += share;
    shares += share.unaryExpr([&](double x) { return envelope.share_variance(head, x); });
    share.setZero();
  }

  Matrix<double> share;  // of the current head
  Matrix<double> value, shares;
  Matrix<float> spread, common;
};

class GradientWorker {
 public:
  explicit GradientWorker(BackwardJob& job) : job_(job), setup_(job.setup), features_(job.setup) {}

  void run(const Head& first_head, Range some_keys) {
    const Keys keys(setup_, first_head, some_keys);
    start(keys);
    const Range seeing = first_head.visibility.queries_around(some_keys);
    for (Index member = 0; member < setup_.layout.group(); ++member) {
      const Head head = setup_.layout.member(first_head, member);
      for (Index first = seeing.begin; first < seeing.end;) {
        const Queries queries({head}, seeing.piece(first, kTile - first % kTile));
        differentiate(queries, keys);
        first = queries.range.end;
      }
      dk_.close_head(setup_.envelope, head);
      dv_.close_head(setup_.envelope, head);
    }
    finish(first_head, keys.rows.front());
  }

  void run(const Queries& query) {
    const auto list = setup_.layout.list(query.heads.front(), query.range.begin);
    const Range places = {0, std::ssize(list)};
    for (Index first = 0; first < places.end; first += kTile) {
      const Keys keys(setup_, query.heads.front(), places.piece(first, kTile), list);
      start(keys);
      differentiate(query, keys);
      scatter(dk_, keys, job_.result.dk, job_.scattered->dk_common);
      scatter(dv_, keys, job_.result.dv, job_.scattered->dv_common);
    }
  }

 private:
  void start(const Keys& keys) {
    k_.read_and_narrow(setup_.k, keys.rows, setup_.envelope.k_unit);
    v_.read(setup_.v, keys.rows);
    dk_.reset(keys.size(), setup_.k.columns);
    dv_.reset(keys.size(), setup_.v.columns);
  }

  void scatter(const GroupSum& sum, const Keys& keys, Expected& x, std::vector<float>& common) {
    for (Index j = 0; j < keys.size(); ++j) {
      const Index row = keys.rows[j];
      const std::scoped_lock lock(job_.locks[row % job_.locks.size()]);
      rows_of(x.value.get(), row, 1, x.columns) += sum.share.row(j);
      rows_of(x.sigma.get(), row, 1, x.columns) += sum.spread.row(j);
      rows_of(common.data(), row, 1, x.columns) += sum.common.row(j);
    }
  }

  void differentiate(const Queries& queries, const Keys& keys) {
    if (!sight_.look(queries, keys)) return;
    const Envelope& envelope = setup_.envelope;
    q_.read_and_narrow(setup_.q, queries.rows, envelope.q_unit);
    d_o_.read_and_narrow(setup_.d_o, queries.rows, envelope.d_o_unit);
    dot_rows(envelope.scale, q_.exact, k_.exact, p_);
    dot_rows(1, d_o_.exact, v_.exact, ds_);
    features_.apply(queries, keys, sight_, p_);
    features_.note_dp(queries, keys, ds_);
    for (Matrix<float>* tile : narrow_tiles()) tile->resize(queries.size(), keys.size());
    lost_.assign(queries.size(), {});
    for (Index i = 0; i < queries.size(); ++i) {
      const Index row = queries.rows[i];
      for (Matrix<double>* tile : {&p_, &ds_}) sight_.zero_hidden(*tile, i);
      for (Matrix<float>* tile : narrow_tiles()) sight_.zero_hidden(*tile, i);
      for (const Range seen : sight_.runs(i)) {
        exponentiate(p_, i, seen, job_.queries[row].lse, job_.queries[row].lse_rest);
        features_.clear_hidden(p_, i, seen);
        features_.with_row(i, [&](auto features) {
          if (setup_.wants_dbias) write_dbias(i, seen, row, keys, features);
          weigh_row(i, seen, job_.queries[row], keys.facts.data(), features);
        });
      }
    }

    add_transposed_product(p_, d_o_.exact, dv_.share);
    add_transposed_product(ds_, q_.exact, dk_.share);
    add_transposed_product(for_dv_, d_o_.squares, dv_.spread);
    add_transposed_product(for_dk_, q_.squares, dk_.spread);
    add_transposed_product(for_dk_common_, q_.narrow, dk_.common);
    add_transposed_product(for_dv_common_, d_o_.narrow, dv_.common);
    add_to_dq(queries);
  }

  template <class FeaturesOf>
  void write_dbias(Index i, Range seen, Index row, const Keys& keys, FeaturesOf features_of) {
    Expected& dbias = job_.result.dbias;
    const Index first = row * dbias.columns;
    for (Index j = seen.begin; j < seen.end; ++j) {
      const ScoreGradient gradient = setup_.envelope.score_gradient(
          p_(i, j), ds_(i, j), job_.queries[row], keys.facts[j], features_of(j));
      dbias.value[first + keys.index(j)] = gradient.dbias;
      dbias.sigma[first + keys.index(j)] = to_sigma(gradient.dbias_variance);
    }
  }

  // Turns row i of P and dO V^T into P M and c dS, and fills in the narrow tiles and `lost_`.
  template <class FeaturesOf>
  void weigh_row(Index i, Range seen, const QueryFacts query, const KeyFacts* keys,
                 FeaturesOf features_of) {
    const Envelope envelope = setup_.envelope;
    double* const p = p_.row(i).data();
    double* const ds = ds_.row(i).data();
    float* const for_dq = for_dq_.row(i).data();
    float* const for_dk = for_dk_.row(i).data();
    float* const for_dv = for_dv_.row(i).data();
    float* const for_dq_common = for_dq_common_.row(i).data();
    float* const for_dk_common = for_dk_common_.row(i).data();
    float* const for_dv_common = for_dv_common_.row(i).data();
    Eigen::Vector<float, kTile> kept, dropped;
    // A struct that is declared in the loop itself would keep it from being vectorised.
    const auto weigh = [&](Index j) {
      const ScoreGradient gradient =
          envelope.score_gradient(p[j], ds[j], query, keys[j], features_of(j));
      p[j] = gradient.dv;
      ds[j] = gradient.ds;
      for_dq[j] = gradient.dq_spread;
      for_dk[j] = gradient.dk_spread;
      for_dv[j] = gradient.dv_spread;
      for_dq_common[j] = gradient.dq_common;
      for_dk_common[j] = gradient.dk_common;
      for_dv_common[j] = gradient.dv_common;
      kept[j] = gradient.lost.kept;
      dropped[j] = gradient.lost.dropped;
    };
#pragma omp simd
    for (Index j = seen.begin; j < seen.end; ++j) weigh(j);
    lost_[i].add({kept.segment(seen.begin, seen.size()).sum(),
                  dropped.segment(seen.begin, seen.size()).sum()});
  }

  void add_to_dq(const Queries& queries) {
    dq_.setZero(queries.size(), setup_.q.columns);
    dq_spread_.setZero(queries.size(), setup_.q.columns);
    dq_common_.setZero(queries.size(), setup_.q.columns);
    add_product(ds_, k_.exact, dq_);
    add_product(for_dq_, k_.squares, dq_spread_);
    add_product(for_dq_common_, k_.narrow, dq_common_);

    const Index rows = queries.range.size();
    for (Index first = 0; first < queries.size(); first += rows) {
      BackwardJob::Sums sums = job_.dq_sums(queries.head(first), queries.range);
      const std::scoped_lock lock(job_.lock_of(queries.head(first), queries.range));
      sums.value += dq_.middleRows(first, rows);
      sums.spread += dq_spread_.middleRows(first, rows);
      sums.common += dq_common_.middleRows(first, rows);
      for (Index i = first; i < first + rows; ++i) job_.lost[queries.rows[i]].add(lost_[i]);
    }
  }

  void finish(const Head& head, Index first_row) {
    const Envelope& envelope = setup_.envelope;
    Expected& dk = job_.result.dk;
    for (Index n = 0; n < dk_.value.size(); ++n) {
      const Index at = first_row * dk.columns + n;
      dk.value[at] = dk_.value(n);
      dk.sigma[at] =
          envelope.dk_sigma(head, dk_.value(n), dk_.spread(n), dk_.common(n), dk_.shares(n));
    }
    Expected& dv = job_.result.dv;
    for (Index n = 0; n < dv_.value.size(); ++n) {
      const Index at = first_row * dv.columns + n;
      dv.value[at] = dv_.value(n);
      dv.sigma[at] =
          envelope.dv_sigma(head, dv_.value(n), dv_.spread(n), dv_.common(n), dv_.shares(n));
    }
  }

  std::array<Matrix<float>*, 6> narrow_tiles() {
    return {&for_dq_, &for_dk_, &for_dv_, &for_dq_common_, &for_dk_common_, &for_dv_common_};
  }

  BackwardJob& job_;
  const Setup& setup_;
  FeatureTile features_;
  Sight sight_;
  Operand q_, k_, v_, d_o_;
  Matrix<double> p_, ds_;
  Matrix<float> for_dq_, for_dk_, for_dv_;  // each score's variance, as it enters that gradient
  Matrix<float> for_dq_common_, for_dk_common_, for_dv_common_;
  GroupSum dk_, dv_;
  std::vector<LostDs> lost_;
  Matrix<double> dq_;
  Matrix<float> dq_spread_, dq_common_;
};

}  // namespace

Backward backward(const Attention& attention, const Forward& forward) {
  const Setup setup(attention, &forward);
  BackwardJob job(setup, forward);
  for_each_tile<DqClearer>(job, Axis::kQueries);
  if (job.scattered) {
    for_each_group_tile<GradientWorker>(job);
    job.scattered->finish(setup, job.result);
  } else {
    for_each_tile<GradientWorker>(job, Axis::kKeys);
  }
  for_each_tile<DqFinisher>(job, Axis::kQueries);
  conclude(setup, forward, job.queries, job.lost, job.result);
  return std::move(job.result);
}

}  // namespace fmha::reference
