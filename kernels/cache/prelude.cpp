#include "cache/prelude.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>

#include "cache/params.hpp"
#include "schedule/scheduler.hpp"

namespace fmha::kernels::cache {
namespace {

constexpr int64_t kMostHeads = 1 << 21;  // so that the pieces of a chunk fit an int
constexpr int64_t kFewBlocksPerSm = 16;

// One launch of the mover, over the sequences' queries or their keys.
class MoveLaunch {
 public:
  MoveLaunch(const fmha_problem& p, const schedule::Bounds& bounds, schedule::Over over,
             const Gpu& gpu, Workspace& workspace)
      : longest_((over == schedule::Over::kQueries ? bounds.queries : bounds.keys).longest),
        few_blocks_(kFewBlocksPerSm * gpu.sm_count),
        // Up to there, blocks that find nothing to do cost less than a table.
        scheduler_(bounds, gpu,
                   int64_t{bounds.sequences} * ceil_div(longest_, kChunkRows) <= few_blocks_),
        mover_(*gpu.machine->common().mover),
        most_blocks_(gpu.limited ? gpu.sm_count : kMaxLength) {
    gpu.machine->load(mover_);
    const schedule::Planned planned = scheduler_.add({.over = over,
                                                      .size = kChunkRows,
                                                      .heads = 1,
                                                      .all_blocks = 1,
                                                      .in_order = true,
                                                      .workers = gpu.sm_count},
                                                     workspace);
    rows_ = planned.schedule;
    chunks_ = planned.positions;
    const int64_t appended =
        int64_t{bounds.sequences} * ceil_div(static_cast<int>(p.new_keys), kChunkRows);
    if (std::max<int64_t>(chunks_, appended) > kMaxLength / kMostMoves)
      throw Unsupported("the sequences have too many rows together to be moved");
    // Uneven counts leave most chunks empty, so a block passes over many. Those that are not empty
    // lie a sequence's chunks apart, and must not fall to the same few blocks.
    if (p.uneven_new_keys != 0 && appended > bounds.sequences && over == schedule::Over::kQueries) {
      most_blocks_ = std::min(most_blocks_, kResidentMovers * gpu.sm_count);
      while (std::gcd<int64_t, int64_t>(most_blocks_, appended / bounds.sequences) > 1)
        --most_blocks_;
    }
  }

  // Says whether it launched anything.
  bool run(const fmha_problem& p, const Buffers& buffers,
           std::initializer_list<std::optional<Move>> moves, void* stream) const {
    MoveParams params{};
    params.lengths = scheduler_.bounds().lengths_in(buffers);
    params.rows = rows_;
    const bool uneven = p.uneven_new_keys != 0;
    const int new_keys = static_cast<int>(p.new_keys);
    params.new_keys = {uneven ? buffers.cu_seqlens_new : nullptr,
                       uneven ? buffers.seqlens_new : nullptr, new_keys, new_keys,
                       schedule::Side::kUnlimited};
    params.scales = Scales(p, buffers);
    params.cache = Layout(p, buffers);
    params.rotary = {static_cast<const uint16_t*>(buffers.rotary_cos),
                     static_cast<const uint16_t*>(buffers.rotary_sin),
                     static_cast<Element>(backends::wide_type(p.input_type)),
                     static_cast<int>(p.rotary_dim),
                     static_cast<int>(std::min<int64_t>(p.rotary_rows, kMaxLength)) - 1,
                     p.rotary_interleaved != 0,
                     p.rotary_dim % 16 == 0,
                     has_mask(p)};
    for (const std::optional<Move>& move : moves) {
      if (!move) continue;
      const bool appends = move->route == Route::kAppend;
      const int longest = appends ? new_keys : longest_;
      const int each = ceil_div(longest, kChunkRows);
      const int chunks = appends ? params.lengths.count * each : chunks_;
      if (chunks == 0) continue;
      Move& own = params.moves[params.move_count++] = *move;
      own.chunks = Divisor(std::max(each, 1));
      // Latency bounds a small move, so there a thread takes only one piece.
      const int pieces = std::min(longest, kChunkRows) * own.heads.value() * own.pieces.value();
      own.parts = Divisor(static_cast<int>(std::max<int64_t>(
          std::min<int64_t>(ceil_div(pieces, kMoveThreads), few_blocks_ / chunks), 1)));
      params.blocks += chunks * own.parts.value();
    }
    params.blocks = std::min(params.blocks, most_blocks_);
    scheduler_.run(buffers, {&params.rows}, stream);
    scheduler_.launch(buffers, mover_, params.blocks, &params, stream);
    return params.blocks > 0;
  }

 private:
  int longest_;
  int64_t few_blocks_;
  schedule::Scheduler scheduler_;
  const Kernel& mover_;
  int most_blocks_;
  schedule::Schedule rows_{};
  int chunks_ = 0;
};

class PreludePlan final : public Plan {
 public:
  PreludePlan(std::unique_ptr<Plan> main, const fmha_problem& p, const Remainder& remainder,
              const Gpu& gpu, Workspace& workspace)
      : main_(std::move(main)), whole_(p), rest_(remainder) {
    if (p.h > kMostHeads)
      throw Unsupported("with new keys, RoPE or V by columns, -h must be at most " +
                        std::to_string(kMostHeads));
    const fmha_problem& rest = remainder.problem();
    q_ = workspace.reserve(p.rotary_dim > 0 ? p.b * rest.q.batch * backends::bytes_of(p.input_type)
                                            : 0);

    const schedule::Bounds bounds(p);
    if (p.rotary_dim > 0 || p.new_keys > 0) {
      schedule::Bounds turned = bounds;
      if (p.rotary_dim == 0) turned.queries = {};
      append_.emplace(p, turned, schedule::Over::kQueries, gpu, workspace);
    }
    if (remainder.transposes_values) {
      const int64_t entries = p.cache_entries > 0 ? p.cache_entries : p.b;
      v_ = workspace.reserve(entries * rest.v.batch * backends::bytes_of(backends::key_type(p)));
      transpose_.emplace(p, bounds, schedule::Over::kKeys, gpu, workspace);
    }
  }

  std::string report() const override { return main_->report(); }

  void run(const Buffers& given, void* stream) const override {
    const fmha_problem& p = whole_;
    const fmha_problem& to = rest_.problem();
    const bool rotates = p.rotary_dim > 0;
    Buffers rest = given;
    if (rotates) rest.q = q_.in(given);
    if (transpose_) rest.v = v_.in(given);

    const auto input = static_cast<Element>(p.input_type);
    const auto cached = static_cast<Element>(backends::key_type(p));
    const Tensor k{given.k, p.k, cached};
    const Tensor v{given.v, p.v, cached};
    const auto move = [&](bool needed, Route route, fmha_scale which, Tensor from, Tensor into) {
      const bool turns = rotates && which != FMHA_SCALE_V;
      const Divisor heads(static_cast<int>(which == FMHA_SCALE_Q ? p.h : p.h_k));
      const Divisor pieces(static_cast<int>(which == FMHA_SCALE_V ? p.d_v : p.d) / 8);
      return needed ? std::optional(Move{route, turns, from, into, heads, pieces, which})
                    : std::nullopt;
    };
    if (append_) {
      const bool appends = p.new_keys > 0;
      rest.follows_mover = append_->run(
          p, given,
          {move(rotates, Route::kQueries, FMHA_SCALE_Q, {given.q, p.q, input},
                {rest.q, to.q, input}),
           move(appends, Route::kAppend, FMHA_SCALE_K, {given.k_new, p.k_new, input}, k),
           move(appends, Route::kAppend, FMHA_SCALE_V, {given.v_new, p.v_new, input}, v)},
          stream);
    }
    if (transpose_) {
      rest.follows_mover = transpose_->run(
          p, given, {move(true, Route::kTranspose, FMHA_SCALE_V, v, {rest.v, to.v, cached})},
          stream);
    }
    main_->run(rest, stream);
  }

 private:
  std::unique_ptr<Plan> main_;
  fmha_problem whole_;
  Remainder rest_;
  Region<std::byte> q_, v_;
  std::optional<MoveLaunch> append_, transpose_;
};

}  // namespace

std::unique_ptr<Plan> plan_with_prelude(std::unique_ptr<Plan> main, const fmha_problem& problem,
                                        const Remainder& remainder, const Gpu& gpu,
                                        Workspace& workspace) {
  if (problem.new_keys == 0 && problem.rotary_dim == 0 && !remainder.transposes_values) return main;
  return std::make_unique<PreludePlan>(std::move(main), problem, remainder, gpu, workspace);
}

}  // namespace fmha::kernels::cache
