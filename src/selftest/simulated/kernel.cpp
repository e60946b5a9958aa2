#include "selftest/simulated/kernel.hpp"

#include "backends/cpu/dropout.hpp"
#include "backends/cpu/mask.hpp"
#include "backends/cpu/pass.hpp"
#include "fmha/boundary.hpp"
#include "selftest/simulated/attention.hpp"
#include "variant/mask.hpp"

namespace fmha::selftest {
namespace {

using simulated::Index;
using simulated::kTile;
using simulated::Matrix;

constexpr const simulated::Format* kFormats[] = {  // by fmha_type
    &simulated::kFp16, &simulated::kBf16, &simulated::kE4m3, &simulated::kE5m2};

// As precise as a kernel can be, so that only the flaw shows.
constexpr simulated::Design kPreciseDesign = {.tensor_core = false,
                                              .rounds_p_for_ds = false,
                                              .top_code = 256,
                                              .levels_weights = false,
                                              .summed_keys = kTile,
                                              .ds_range = HUGE_VAL};

cpu::View view_of(Matrix& matrix) { return {matrix.values.data(), matrix.columns, 1}; }

Matrix read_rows(const cpu::Source& source, cpu::Head head, Index rows, double scale = 1) {
  Matrix matrix(rows, source.format.columns);
  source.read(head, {0, rows}, view_of(matrix), static_cast<float>(scale));
  return matrix;
}

// One call. It moves heads between the caller's tensors and matrices.
class SimulatedLaunch {
 public:
  SimulatedLaunch(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw)
      : problem_(problem),
        buffers_(buffers),
        sequences_(problem),
        pass_(problem_, sequences_, buffers, 1),
        setup_{.wide = kFormats[pass_.wide_type],
               .fp8 = backends::is_fp8(problem.input_type) ? kFormats[problem.input_type] : nullptr,
               .fp8_output = backends::is_fp8(problem.output_type),
               .q = pass_.scales.q,
               .k = pass_.scales.k,
               .v = pass_.scales.v,
               .o = pass_.scales.o,
               .d_o = pass_.scales.d_o,
               .scale = problem.scale,
               .soft_cap = problem.soft_cap,
               .drop_256ths = problem.drop_256ths,
               .splits = std::max(problem.num_splits, 1),
               .design = kPreciseDesign,
               .flaw = flaw} {
    problem_.direction = FMHA_BACKWARD;  // the dropout mask then has a row for each query
  }

  void forward() const {
    for (Index n = 0; n < sequences_.size() * problem_.h; ++n) {
      const cpu::Sequence sequence = pass_.sequence(n / problem_.h);
      const Index head = n % problem_.h;
      simulated::Forward result = simulated::forward(setup_, keys_of(sequence, head / pass_.group),
                                                     queries_of(sequence, head));
      const cpu::Head rows = sequence.query_head(head);
      cpu::Sink{buffers_.o, {problem_.output_type, problem_.o, problem_.d_v}}.write(
          rows, {0, sequence.queries}, view_of(result.o), static_cast<float>(1 / setup_.o));
      if (problem_.write_lse == 0) continue;
      std::ranges::copy(result.lse.values, buffers_.lse + pass_.row_index(rows, 0));
    }
  }

  void backward() const {
    if (problem_.write_dsinks != 0) std::fill_n(buffers_.dsinks, problem_.h, 0.0F);
    for (Index n = 0; n < sequences_.size() * problem_.h_k; ++n) {
      backward(pass_.sequence(n / problem_.h_k), n % problem_.h_k);
    }
  }

 private:
  simulated::Keys keys_of(const cpu::Sequence& sequence, Index head) const {
    const Index padded =
        std::min(cpu::round_up(sequence.keys, kTile), problem_.s_k - sequence.first_key);
    return {read_rows(pass_.k, sequence.key_head(head), sequence.keys),
            read_rows(pass_.v, sequence.key_head(head), padded)};
  }

  simulated::Queries queries_of(const cpu::Sequence& sequence, Index head) const {
    const cpu::Head rows = sequence.query_head(head);
    simulated::Queries queries{.q = read_rows(pass_.q, rows, sequence.queries),
                               .d_o = {},
                               .visible =
                                   [&](Index i) {
                                     return sequence.band.keys_seen_by({i, i + 1});
                                   },
                               .alibi_shift = sequence.shift,
                               .sink = static_cast<float>(pass_.sink(head))};
    if (kernels::has_pattern(problem_)) {
      queries.sees = [this, &sequence, head](Index i, Index j) {
        return cpu::sees(pass_, sequence, head, i, j);
      };
    }
    if (problem_.bias_kind == FMHA_ALIBI) {
      queries.slope = buffers_.alibi_slopes[sequence.index * problem_.alibi_stride + head];
    }
    if (problem_.bias_kind == FMHA_ELEMENTWISE_BIAS) {
      queries.bias = [this, rows](Index i, cpu::Range keys, float* bias) {
        cpu::Source{buffers_.bias, {pass_.wide_type, problem_.bias, problem_.bias_columns}}.read(
            rows, {i, i + 1}, keys, {bias + keys.begin, 0, 1});
      };
    }
    if (!pass_.drops) return queries;
    if (setup_.flaw == Flaw::kOneMaskForAllHeads) head = 0;
    queries.kept = [this, &sequence, head](Index i, cpu::Range keys, float* kept) {
      cpu::DropoutMask mask(pass_);
      for (Index first = keys.begin; first < keys.end; first += kTile) {
        const cpu::Range tile = cpu::tile_at(first, kTile, keys.end);
        mask.draw({sequence, head, {i, i + 1}, tile});
        std::copy_n(mask.row(0), tile.size(), kept + first);
      }
    };
    return queries;
  }

  simulated::Forward forward_of(cpu::Head rows, Index count) const {
    const cpu::Source o = {buffers_.o, {problem_.output_type, problem_.o, problem_.d_v}};
    simulated::Forward given{read_rows(o, rows, count, setup_.o), Matrix(count, 1)};
    std::copy_n(buffers_.lse + pass_.row_index(rows, 0), count, given.lse.values.begin());
    return given;
  }

  void backward(const cpu::Sequence& sequence, Index key_head) const {
    const cpu::Source d_o = {buffers_.d_o, {problem_.input_type, problem_.d_o, problem_.d_v}};
    const Index first = key_head * pass_.group;
    std::vector<simulated::Queries> group;
    std::vector<simulated::Forward> given;
    for (Index head = first; head < first + pass_.group; ++head) {
      group.push_back(queries_of(sequence, head));
      group.back().d_o = read_rows(d_o, sequence.query_head(head), sequence.queries);
      given.push_back(forward_of(sequence.query_head(head), sequence.queries));
    }
    simulated::Backward result =
        simulated::backward(setup_, keys_of(sequence, key_head), group, given);
    if (problem_.v_in_k == 0) {
      write(buffers_.dv, problem_.dv, sequence.key_head(key_head), result.dv);
    } else if (setup_.flaw != Flaw::kDvLeftOut) {
      add_into(result.dk, result.dv);
    }
    write(buffers_.dk, problem_.dk, sequence.key_head(key_head), result.dk);
    for (Index member = 0; member < pass_.group; ++member) {
      write(buffers_.dq, problem_.dq, sequence.query_head(first + member), result.dq[member]);
      if (problem_.write_dbias != 0) write_dbias(sequence, first + member, result.dbias[member]);
      if (problem_.write_dsinks != 0) buffers_.dsinks[first + member] += result.dsinks[member];
    }
  }

  void add_into(Matrix& dk, const Matrix& dv) const {
    for (Index j = 0; j < dv.rows; ++j) {
      for (Index c = 0; c < dv.columns; ++c) {
        dk.row(j)[c] = dv.row(j)[c] + (setup_.flaw == Flaw::kDvOverDk ? 0 : dk.row(j)[c]);
      }
    }
  }

  void write(void* data, fmha_strides strides, cpu::Head rows, Matrix& matrix) const {
    cpu::Sink{data, {pass_.wide_type, strides, matrix.columns}}.write(rows, {0, matrix.rows},
                                                                      view_of(matrix));
  }

  void write_dbias(const cpu::Sequence& sequence, Index head, Matrix& dbias) const {
    const cpu::Sink sink = {buffers_.dbias,
                            {pass_.wide_type, problem_.dbias, problem_.bias_columns}};
    const cpu::Head rows = sequence.query_head(head);
    float zero = 0;
    if (setup_.flaw != Flaw::kHiddenDbiasUnwritten)
      sink.write(rows, {0, dbias.rows}, {&zero, 0, 0});
    for (Index first = 0; first < dbias.rows; first += kTile) {
      const cpu::Range tile = cpu::tile_at(first, kTile, dbias.rows);
      const cpu::Range seen = sequence.band.keys_seen_by(tile);
      sink.write(rows, tile, seen, {dbias.row(first) + seen.begin, dbias.columns, 1});
    }
  }

  fmha_problem problem_;
  const fmha_buffers& buffers_;
  backends::Sequences sequences_;
  cpu::Pass pass_;
  simulated::Setup setup_;
};

}  // namespace

void simulate_forward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw) {
  SimulatedLaunch(problem, buffers, flaw).forward();
}

void simulate_backward(const fmha_problem& problem, const fmha_buffers& buffers, Flaw flaw) {
  SimulatedLaunch(problem, buffers, flaw).backward();
}

}  // namespace fmha::selftest
