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
constexpr int kUnevenBlocksPerSm = 4;

// One launch of the mover, over the sequences' queries or their keys.
class MoveLaunch {
 public:
  // With `packs`, the keys' places when packed in order go to the workspace.
  MoveLaunch(const fmha_problem& p, const schedule::Bounds& bounds, schedule::Over over, bool packs,
             const Gpu& gpu, Workspace& workspace)
      : scheduler_(bounds, gpu, !packs && has_few_chunks(bounds, over, gpu)),
        mover_(*gpu.machine->common().mover),
        most_blocks_(gpu.limited ? gpu.sm_count : kMaxLength),
        packs_(packs),
        starts_(workspace.reserve<int32_t>(packs ? bounds.sequences : 0)),
        counts_(workspace.reserve<int32_t>(packs ? bounds.sequences : 0)) {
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
      most_blocks_ = std::min(most_blocks_, kUnevenBlocksPerSm * gpu.sm_count);
      while (std::gcd<int64_t, int64_t>(most_blocks_, appended / bounds.sequences) > 1)
        --most_blocks_;
    }
  }

  // Where it packs the keys, `rest` gets their new places.
  void run(const fmha_problem& p, const Buffers& buffers,
           std::initializer_list<std::optional<Move>> moves, Buffers& rest, void* stream) const {
    MoveParams params{};
    params.lengths = scheduler_.bounds().lengths_in(buffers);
    params.rows = rows_;
    const bool uneven = p.uneven_new_keys != 0;
    const int new_keys = static_cast<int>(p.new_keys);
    params.new_keys = {uneven ? buffers.cu_seqlens_new : nullptr,
                       uneven ? buffers.seqlens_new : nullptr, new_keys, new_keys,
                       schedule::Side::kUnlimited};
    params.scales = Scales(p, buffers, false);
    params.cache = Layout(p, buffers);
    params.rotary = {static_cast<const uint16_t*>(buffers.rotary_cos),
                     static_cast<const uint16_t*>(buffers.rotary_sin),
                     static_cast<Element>(backends::wide_type(p.input_type)),
                     static_cast<int>(p.rotary_dim),
                     static_cast<int>(std::min<int64_t>(p.rotary_rows, kMaxLength)) - 1,
                     p.rotary_interleaved != 0,
                     has_mask(p)};
    for (const std::optional<Move>& move : moves) {
      if (!move) continue;
      params.moves[params.move_count++] = *move;
      params.blocks += move->route == Route::kAppend ? params.appended_chunks() : chunks_;
    }
    params.blocks = std::min(params.blocks, most_blocks_);
    int32_t* const starts = packs_ ? starts_.in(buffers) : nullptr;
    if (packs_) {
      rest.cu_seqlens_k = params.packed_keys = starts;
      rest.seqlens_k = counts_.in(buffers);
      rest.skipped_keys = 0;
    }
    scheduler_.run(buffers, {&params.rows}, stream, starts, counts_.in(buffers));
    scheduler_.launch(buffers, mover_, params.blocks, &params, stream);
    rest.follows_mover = params.blocks > 0;
  }

 private:
  // Then blocks that find nothing to do cost less than a table.
  static bool has_few_chunks(const schedule::Bounds& bounds, schedule::Over over, const Gpu& gpu) {
    const int longest = (over == schedule::Over::kQueries ? bounds.queries : bounds.keys).longest;
    return int64_t{bounds.sequences} * ceil_div(longest, kChunkRows) <= int64_t{16} * gpu.sm_count;
  }

  schedule::Scheduler scheduler_;
  const Kernel& mover_;
  int most_blocks_;
  bool packs_;
  Region<int32_t> starts_, counts_;
  schedule::Schedule rows_{};
  int chunks_ = 0;
};

class PreludePlan final : public Plan {
 public:
  PreludePlan(std::unique_ptr<Plan> main, const fmha_problem& p, const Remainder& remainder,
              const Gpu& gpu, Workspace& workspace)
      : main_(std::move(main)), whole_(p), rest_(remainder) {
    if (p.h > kMostHeads)
      throw Unsupported("with a cache, RoPE or V by columns, -h must be at most " +
                        std::to_string(kMostHeads));
    const fmha_problem& rest = remainder.problem();
    const auto reserve = [&](bool needed, const fmha_strides& strides) {
      const int64_t entries = strides.batch == 0 ? 1 : p.b;
      return workspace.reserve(needed ? entries * p.h_k * strides.head *
                                            backends::bytes_of(backends::key_type(rest))
                                      : 0);
    };
    q_ = workspace.reserve(p.rotary_dim > 0 ? p.b * rest.q.batch * backends::bytes_of(p.input_type)
                                            : 0);
    k_ = reserve(remainder.gathers_keys, rest.k);
    v_ = reserve(remainder.gathers_values, rest.v);

    const schedule::Bounds bounds(p);
    if (p.rotary_dim > 0 || p.new_keys > 0) {
      schedule::Bounds turned = bounds;
      if (p.rotary_dim == 0) turned.queries = {};
      append_.emplace(p, turned, schedule::Over::kQueries, false, gpu, workspace);
    }
    if (remainder.gathers_values) {
      gather_.emplace(p, bounds, schedule::Over::kKeys, remainder.gathers_keys && bounds.ragged,
                      gpu, workspace);
    }
  }

  std::string report() const override { return main_->report(); }

  void run(const Buffers& given, void* stream) const override {
    const fmha_problem& p = whole_;
    const fmha_problem& to = rest_.problem();
    const bool rotates = p.rotary_dim > 0;
    Buffers rest = given;
    if (rotates) rest.q = q_.in(given);
    if (rest_.gathers_keys) rest.k = k_.in(given);
    if (rest_.gathers_values) rest.v = v_.in(given);
    rest.widened_keys = rest_.widens_keys;

    const auto input = static_cast<Element>(p.input_type);
    const auto cached = static_cast<Element>(backends::key_type(p));
    const auto gathered = static_cast<Element>(backends::key_type(to));
    const Tensor k{given.k, p.k, cached};
    const Tensor v{given.v, p.v, cached};
    const auto move = [&](bool needed, Route route, fmha_scale which, Tensor from, Tensor into) {
      const bool turns = rotates && which != FMHA_SCALE_V && route != Route::kGather;
      const auto heads = static_cast<int>(which == FMHA_SCALE_Q ? p.h : p.h_k);
      const auto columns = static_cast<int>(which == FMHA_SCALE_V ? p.d_v : p.d);
      return needed ? std::optional(Move{route, turns, from, into, heads, columns, which})
                    : std::nullopt;
    };
    if (append_) {
      const bool appends = p.new_keys > 0;
      append_->run(p, given,
                   {move(rotates, Route::kQueries, FMHA_SCALE_Q, {given.q, p.q, input},
                         {rest.q, to.q, input}),
                    move(appends, Route::kAppend, FMHA_SCALE_K, {given.k_new, p.k_new, input}, k),
                    move(appends, Route::kAppend, FMHA_SCALE_V, {given.v_new, p.v_new, input}, v)},
                   rest, stream);
    }
    if (gather_) {
      gather_->run(
          p, given,
          {move(rest_.gathers_keys, Route::kGather, FMHA_SCALE_K, k, {rest.k, to.k, gathered}),
           move(true, Route::kGather, FMHA_SCALE_V, v, {rest.v, to.v, gathered})},
          rest, stream);
    }
    main_->run(rest, stream);
  }

 private:
  std::unique_ptr<Plan> main_;
  fmha_problem whole_;
  Remainder rest_;
  Region<std::byte> q_, k_, v_;
  std::optional<MoveLaunch> append_, gather_;
};

}  // namespace

std::unique_ptr<Plan> plan_with_prelude(std::unique_ptr<Plan> main, const fmha_problem& problem,
                                        const Remainder& remainder, const Gpu& gpu,
                                        Workspace& workspace) {
  if (problem.new_keys == 0 && problem.rotary_dim == 0 && !remainder.gathers_values) return main;
  return std::make_unique<PreludePlan>(std::move(main), problem, remainder, gpu, workspace);
}

}  // namespace fmha::kernels::cache
