#include "cache/prelude.hpp"

#include <algorithm>
#include <optional>
#include <string>

#include "cache/params.hpp"
#include "runtime/geometry.hpp"
#include "runtime/shapes.hpp"
#include "runtime/tables.hpp"
#include "variant/mask.hpp"

namespace fmha::kernels::cache {
namespace {

constexpr uint64_t kAlignment = 256;
constexpr int64_t kMostHeads = 1 << 21;  // so that the pieces of a chunk fit an int

class PreludePlan final : public Plan {
 public:
  PreludePlan(std::unique_ptr<Plan> main, const fmha_problem& p, const Remainder& remainder,
              Gpu gpu)
      : main_(std::move(main)), gpu_(std::move(gpu)), workspace_bytes_(main_->workspace_bytes()) {
    if (p.h > kMostHeads)
      throw Unsupported("with a cache, RoPE or V by columns, -h must be at most " +
                        std::to_string(kMostHeads));
    const fmha_problem& rest = remainder.problem();
    gpu_.machine->load(gpu_.machine->mover());
    describe(p, rest);
    gather_ = append_;
    const auto reserve = [&](const fmha_strides& strides) {
      const uint64_t offset = (workspace_bytes_ + kAlignment - 1) / kAlignment * kAlignment;
      workspace_bytes_ = offset + p.b * strides.batch * backends::bytes_of(p.input_type);
      return offset;
    };
    const bool rotates = p.rotary_dim > 0;
    if (rotates) {
      q_ = reserve(rest.q);
      add(append_, Route::kQueries, true, p.q, rest.q, p.h, p.d);
    }
    if (p.new_keys > 0) {
      add(append_, Route::kAppend, rotates, p.k_new, p.k, p.h_k, p.d);
      add(append_, Route::kAppend, false, p.v_new, p.v, p.h_k, p.d_v);
    }
    if (remainder.gathers_keys) {
      k_ = reserve(rest.k);
      add(gather_, Route::kGather, false, p.k, rest.k, p.h_k, p.d);
    }
    if (remainder.gathers_values) {
      v_ = reserve(rest.v);
      add(gather_, Route::kGather, false, p.v, rest.v, p.h_k, p.d_v);
    }
  }

  uint64_t workspace_bytes() const override { return workspace_bytes_; }
  std::string report() const override { return main_->report(); }

  void run(const fmha_buffers& given, void* stream) override {
    fmha_buffers rest = given;
    auto* const workspace = static_cast<std::byte*>(given.workspace);
    const auto point = [](Move*& move, const void* from, void* to) {
      move->from.data = const_cast<void*>(from);
      move++->to.data = to;
      return to;
    };
    Move* move = append_.moves;
    if (q_) rest.q = point(move, given.q, workspace + *q_);
    if (append_.new_keys > 0) {
      point(move, given.k_new, given.k);
      point(move, given.v_new, given.v);
    }
    move = gather_.moves;
    if (k_) rest.k = point(move, given.k, workspace + *k_);
    if (v_) rest.v = point(move, given.v, workspace + *v_);
    append_.rotary.cos = static_cast<const uint16_t*>(given.rotary_cos);
    append_.rotary.sin = static_cast<const uint16_t*>(given.rotary_sin);
    for (MoveParams* params : {&append_, &gather_}) {
      params->cache.bind(given);
      if (params->blocks > 0)
        gpu_.machine->launch(gpu_.machine->mover(), params->blocks, params, stream);
    }
    main_->run(rest, stream);
  }

 private:
  // Fills in all but the moves and the buffers.
  void describe(const fmha_problem& p, const fmha_problem& rest) {
    const std::vector<fmha_sequence> given = distinct_sequences(p);
    const std::vector<fmha_sequence> gathered = distinct_sequences(rest);
    for (size_t i = 0; i < given.size(); ++i) {
      const fmha_sequence& one = given[i];
      sequences_.push_back({static_cast<int>(one.batch), static_cast<int>(one.first_query),
                            static_cast<int>(one.queries), static_cast<int>(one.first_key),
                            static_cast<int>(one.keys), static_cast<int>(gathered[i].first_key)});
    }
    if (p.sequence_count > 0) append_.sequences = tables_.upload(*gpu_.machine, sequences_);
    append_.first = sequences_.front();
    append_.sequence_count = static_cast<int>(p.sequence_count > 0 ? p.sequence_count : p.b);
    append_.new_keys = static_cast<int>(p.new_keys);
    append_.type = static_cast<Element>(p.input_type);
    append_.cache = Layout(p);
    append_.rotary = {nullptr, nullptr, static_cast<int>(p.rotary_dim), p.rotary_interleaved != 0,
                      has_mask(p)};
  }

  void add(MoveParams& params, Route route, bool rotates, const fmha_strides& from,
           const fmha_strides& to, int64_t heads, int64_t columns) {
    std::vector<int> first_chunks;
    int64_t chunks = 0;
    for (const Sequence& one : sequences_) {
      first_chunks.push_back(static_cast<int>(chunks));
      chunks += ceil_div(rows_moved(route, one, params.new_keys), kChunkRows);
    }
    const bool uniform = params.sequences == nullptr;
    if (uniform) chunks *= params.sequence_count;
    if (chunks > kMaxLength / kMostMoves)
      throw Unsupported("the sequences have too many rows together to be moved");
    params.moves[params.move_count++] = {
        route,
        rotates,
        {nullptr, from},
        {nullptr, to},
        static_cast<int>(heads),
        static_cast<int>(columns),
        static_cast<int>(chunks),
        uniform ? nullptr : tables_.upload(*gpu_.machine, first_chunks)};
    params.blocks += static_cast<int>(chunks);
    if (gpu_.limited) params.blocks = std::min(params.blocks, gpu_.sm_count);
  }

  std::unique_ptr<Plan> main_;  // its workspace comes first
  Gpu gpu_;
  uint64_t workspace_bytes_;
  std::optional<uint64_t> q_, k_, v_;  // in the workspace
  std::vector<Sequence> sequences_;
  MoveParams append_{}, gather_{};
  Tables tables_;
};

}  // namespace

std::unique_ptr<Plan> plan_with_prelude(const Instance& instance, const fmha_problem& problem,
                                        const Gpu& gpu) {
  const Remainder remainder(instance, problem);
  std::unique_ptr<Plan> main = instance.family->plan(instance, remainder.problem(), gpu);
  if (problem.new_keys == 0 && problem.rotary_dim == 0 && !remainder.gathers_values) return main;
  return std::make_unique<PreludePlan>(std::move(main), problem, remainder, gpu);
}

}  // namespace fmha::kernels::cache
