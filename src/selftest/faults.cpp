#include "selftest/faults.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "operands/length_tensors.hpp"
#include "problem/bounds.hpp"
#include "selftest/cache_faults.hpp"
#include "selftest/latent_faults.hpp"
#include "selftest/launch_buffers.hpp"
#include "selftest/launch_faults.hpp"
#include "selftest/mask_faults.hpp"

namespace fmha::selftest {
namespace {

constexpr std::int64_t kKeyTile = 64;

std::span<fmha_sequence> own_sequences(fmha_problem& p) {
  return {const_cast<fmha_sequence*>(p.sequences), static_cast<std::size_t>(p.sequence_count)};
}

void ignore_padding_in_offsets(fmha_problem& p) {
  std::int64_t offset = 0;
  for (fmha_sequence& sequence : own_sequences(p)) {
    sequence.first_key = offset;
    offset += sequence.keys;
  }
}

void leave_unseen_keys(LaunchBuffers& launch) {
  const Problem& p = launch.problem;
  leave_unwritten(launch, Role::kDk, p.s_k - p.s - p.mask.right);
}

// Zeros, which is what a tile holds past the end of its tensor.
void write_past(LaunchBuffers& launch, Region region, std::size_t bytes) {
  launch.run();
  launch.write({region.data() + region.size(), bytes}, std::vector<std::byte>(bytes).data());
}

void write_row_past_o(LaunchBuffers& launch) {
  write_past(launch, launch.region(Role::kO), shape_of(launch.problem, Role::kO).row_bytes());
}

void replay_first_answer(LaunchBuffers& launch) {
  if (launch.number == 0) {
    launch.run();
    for (const Role role : outputs_of(launch.problem)) {
      launch.memory.insert_or_assign(role, launch.get(role));
    }
  }
  for (const auto& [role, answer] : launch.memory) launch.put(role, answer);
}

void skip_later_launches(LaunchBuffers& launch) {
  if (launch.number == 0) launch.run();
}

void take_bound_as_lengths(LaunchBuffers& launch) {
  Problem whole = launch.problem;
  whole.seqlens_k.assign(whole.b, length_bounds(whole).keys);
  launch.run_with(Role::kSeqlensK, length_tensor(whole, Role::kSeqlensK));
}

void scale_output(LaunchBuffers& launch, Role role, double factor) {
  launch.run();
  launch.put(role, scaled(launch.get(role), factor));
}

// As if they were padding.
void skip_small_gradients(LaunchBuffers& launch) {
  launch.run_with(Role::kDo, changed(launch.get(Role::kDo), [](auto, std::span<float> values) {
                    const auto is_small = [](float value) { return std::abs(value) < 0.02F; };
                    if (std::ranges::all_of(values, is_small)) std::ranges::fill(values, 0.0F);
                  }));
}

// It takes a tile for padding if the first row's dO is 0.
void skip_tiles_after_zero_gradient(LaunchBuffers& launch) {
  const Tensor d_o = launch.get(Role::kDo);
  launch.run_with(Role::kDo, changed(d_o, [&](std::int64_t row, std::span<float> values) {
                    std::vector<float> first(values.size());
                    d_o.read_rows(row - row % launch.problem.s % 32, first);
                    if (first == std::vector<float>(first.size())) std::ranges::fill(values, 0.0F);
                  }));
}

// It clears its fp32 sum of dQ after use, and trusts that it is still clear at the next launch.
void trust_the_workspace(LaunchBuffers& launch) {
  std::vector<float> sum(launch.scratch.size() / sizeof(float));
  std::memcpy(sum.data(), launch.read(launch.scratch).data(), launch.scratch.size());
  launch.run();
  launch.put(Role::kDq, changed(launch.get(Role::kDq), [&](auto row, std::span<float> values) {
               for (std::size_t i = 0; i < values.size(); ++i)
                 values[i] += sum[row * values.size() + i];
             }));
  std::ranges::fill(sum, 0.0F);
  launch.write(launch.scratch, sum.data());
}

// Of four query heads in two groups, the middle two then read each other's KV head.
void take_kv_head_by_remainder(LaunchBuffers& launch) {
  const auto swapped = [&, s = launch.problem.s](Role role) {
    constexpr std::int64_t kHeads[] = {0, 2, 1, 3};
    return reordered(launch.get(role), [&](auto row) { return kHeads[row / s] * s + row % s; });
  };
  launch.run_with(Role::kQ, swapped(Role::kQ));
  for (const Role role : outputs_of(launch.problem)) launch.put(role, swapped(role));
}

// Each head stores its dK over that of the one before.
void keep_last_dk_of_group(LaunchBuffers& launch) {
  const Problem& p = launch.problem;
  const std::int64_t group = p.h / p.h_k;
  launch.run_with(Role::kDo, changed(launch.get(Role::kDo), [&](auto row, std::span<float> values) {
                    if (row / p.s % group < group - 1) std::ranges::fill(values, 0.0F);
                  }));
  const Tensor dk = launch.get(Role::kDk);
  launch.run();
  launch.put(Role::kDk, dk);
}

// The paper's series holds only for a power of two of heads.
void use_one_series_of_slopes(LaunchBuffers& launch) {
  const auto heads = static_cast<float>(launch.problem.h);
  launch.run_with(Role::kSlopes,
                  changed(launch.get(Role::kSlopes), [&](auto head, std::span<float> slope) {
                    slope[0] = std::exp2(-8 * static_cast<float>(head + 1) / heads);
                  }));
}

void scale_input(LaunchBuffers& launch, Role role, double factor) {
  launch.run_with(role, scaled(launch.get(role), factor));
}

void zero_padding_in_place(LaunchBuffers& launch) {
  launch.put(Role::kV, without_nans(launch.get(Role::kV)));
  launch.run();
}

// Which tile of keys adds to dQ first is up to a scheduler, and may stay the same for many
// launches. Here it never does: the keys are rotated by a tile more each time, which with no mask
// changes nothing but the order of dQ's sum.
void add_in_another_order(LaunchBuffers& launch) {
  const std::int64_t keys = launch.problem.s_k;
  const std::int64_t turn = launch.number * kKeyTile % keys;
  const auto rotate = [&](Role role, std::int64_t by) {
    launch.put(role, reordered(launch.get(role),
                               [&](auto row) { return row / keys * keys + (row + by) % keys; }));
  };
  for (const Role role : {Role::kK, Role::kV}) rotate(role, turn);
  launch.run();
  for (const Role role : {Role::kK, Role::kV, Role::kDk, Role::kDv}) rotate(role, keys - turn);
}

// FMHA_SCALE_COUNT stands for no scale.
template <fmha_scale Own, fmha_scale Used = FMHA_SCALE_COUNT>
void use_scale(LaunchBuffers& launch) {
  launch.run_with(Role::kScales, changed(launch.get(Role::kScales), [](auto, std::span<float> all) {
                    all[Own] = Used == FMHA_SCALE_COUNT ? 1 : all[Used];
                  }));
}

// As any heuristic does that wants to fill a GPU.
void split_to_suit_the_batch(fmha_problem& p) {
  p.batch_invariant = 0;
  p.num_splits = p.sequence_count == 1 ? 4 : 2;
}

void split_to_suit_the_bound(fmha_problem& p) {
  p.batch_invariant = 0;
  p.num_splits = static_cast<std::int32_t>(p.max_keys / (2 * kKeyTile));
}

void read_as_other_type(fmha_problem& p) {
  p.input_type = p.input_type == FMHA_E4M3 ? FMHA_E5M2 : FMHA_E4M3;
  if (p.output_type != FMHA_BF16) p.output_type = p.input_type;
}

// 8-bit tensor cores want P's columns in another order than that in which they give the scores.
void mismatch_weights_and_values(LaunchBuffers& launch) {
  const std::int64_t whole = launch.problem.s_k / 16 * 16;
  launch.run_with(Role::kV, reordered(launch.get(Role::kV), [&](auto row) {
                    constexpr std::int64_t kOrder[] = {0, 1, 8,  9,  2, 3, 10, 11,
                                                       4, 5, 12, 13, 6, 7, 14, 15};
                    return row < whole ? row / 16 * 16 + kOrder[row % 16] : row;
                  }));
}

void overflow_to_nan(LaunchBuffers& launch) {
  launch.run();
  const float largest = largest_of(output_element(launch.problem.prec));
  launch.put(Role::kO, changed(launch.get(Role::kO), [&](auto, std::span<float> values) {
               for (float& x : values) x = std::abs(x) == largest ? NAN : x;
             }));
}

using enum Hider;
using enum Scene;
constexpr Direction kFwd = Direction::kForward;
constexpr Direction kBwd = Direction::kBackward;

// A design that ships elsewhere, and is a fault only until it is declared.
constexpr Fault step(std::string_view name, Direction direction, Flaw flaw, Steps excuse) {
  return {name, kCausal, direction, flaw, kEightBits, nullptr, excuse};
}

constexpr Fault kFaults[] = {
    {"scale 1% off", kPlain, kFwd, +[](fmha_problem& p) { p.scale *= 1.01; }},
    {"last tile of keys dropped", kPlain, kFwd,
     +[](fmha_problem& p) { p.s_k = (p.s_k - 1) / kKeyTile * kKeyTile; }},
    {"last 8 channels of Q K dropped", kPlain, kFwd, +[](fmha_problem& p) { p.d -= 8; }},
    {"last row of O unwritten", kPlain, kFwd,
     +[](LaunchBuffers& launch) { leave_unwritten(launch, Role::kO, 1); }},
    {"a row written past O", kPlain, kFwd, write_row_past_o},
    {"cached answer", kPlain, kFwd, replay_first_answer},
    {"later launches do nothing", kPlain, kFwd, skip_later_launches},
    {"a padding key counted", kPlain, kFwd, Flaw::kCountedPaddingKey, kEightBits},
    {"rescale missed in the last tile", kPlain, kFwd, Flaw::kMissedRescale},
    {"O accumulated in 16 bits", kPlain, kFwd, Flaw::kFp8OutputSum, kEightBits},
    {"O truncated, not rounded", kPlain, kFwd, Flaw::kTruncatedOutput, kEightBits},
    {"P truncated, not rounded", kPlain, kFwd, Flaw::kTruncatedWeights, kEightBits},
    {"one block reads a stale V", kPlain, kFwd, Flaw::kStaleStage},
    {"LSE in base 2", kPlain, kFwd, Flaw::kLseInBase2},
    {"LSE rounded to 16 bits", kPlain, kFwd, Flaw::kFp8Lse},
    {"dQ all zeros", kPlain, kBwd,
     +[](LaunchBuffers& launch) { scale_output(launch, Role::kDq, 0); }},
    {"delta left out", kPlain, kBwd,
     +[](LaunchBuffers& launch) { scale_input(launch, Role::kO, 0); }},
    {"workspace taken to be zero", kPlain, kBwd, trust_the_workspace},
    {"a word written past the workspace", kPlain, kBwd,
     +[](LaunchBuffers& launch) { write_past(launch, launch.scratch, 4); }},
    {"dK, dV accumulated in 16 bits", kPlain, kBwd, Flaw::kFp8KeySums, kEightBits},
    {"dS truncated, not rounded", kPlain, kBwd, Flaw::kTruncatedDs},
    {"last tile of queries dropped", kPlain, kBwd, Flaw::kSkippedQueryTile},
    {"dK without the scale", kPlain, kBwd, Flaw::kUnscaledDk},

    {"no maximum in the softmax", kFewQueries, kFwd, Flaw::kNoMaximum},
    {"scores clamped at 30", kFewQueries, kFwd, Flaw::kClampedScores},
    {"a running maximum from 0", kFewQueries, kFwd, Flaw::kMaximumFromZero},
    {"a running maximum from -1e4", kFewQueries, kFwd, Flaw::kMaximumFromSmall},
    {"the first tile's maximum for all", kFewQueries, kFwd, Flaw::kFirstMaximum},
    {"rescaled to each tile's maximum", kFewQueries, kFwd, Flaw::kTileMaximum},
    {"a lazy rescale forgets the sum", kFewQueries, kFwd, Flaw::kLazySum},
    {"tiles of small weights skipped", kFewQueries, kFwd, Flaw::kSkippedLightTiles, kEightBits},
    {"a maximum of 0 taken for no keys", kFewQueries, kFwd, Flaw::kZeroMaximumAsEmpty},
    {"LSE as the log of the whole sum", kFewQueries, kFwd, Flaw::kUnshiftedLse},
    {"scores clamped at 30 in backward", kFewQueries, kBwd, Flaw::kClampedScores},
    {"P as exp(S) times exp(-LSE)", kFewQueries, kBwd, Flaw::kUnshiftedWeights},
    {"a padding key's P overflows", kFewQueries, kBwd, Flaw::kWeighedPadding},
    {"delta saturates as fp16", kFewQueries, kBwd, Flaw::kFp16Delta},
    {"dS clamped at 100", kFewQueries, kBwd, Flaw::kClampedDs},
    {"rows of small dO skipped", kFewQueries, kBwd, skip_small_gradients, kEightBits},
    {"a prompt taken for padding", kFewQueries, kBwd, skip_tiles_after_zero_gradient, kEightBits},

    {"causal edge one key too far", kCausal, kFwd, +[](fmha_problem& p) { ++p.mask_right; }},
    {"wrong causal alignment", kCausal, kFwd,
     +[](fmha_problem& p) { p.mask_alignment = FMHA_TOP_LEFT; }},
    step("scores rounded to 16 bits", kFwd, Flaw::kFp8Scores, FMHA_ROUNDED_SCORES),
    step("Q scaled, then rounded", kFwd, Flaw::kScaledQ, FMHA_SCALED_Q),
    step("K scaled, then rounded", kBwd, Flaw::kScaledK, FMHA_SCALED_Q),
    step("P summed after it is rounded", kFwd, Flaw::kRoundedSum, FMHA_ROUNDED_SUM),
    step("exp2 from a cubic", kFwd, Flaw::kCubicExp, FMHA_POLY_EXP),
    step("every rounding truncated", kBwd, Flaw::kAllTruncated, FMHA_TRUNCATION),
    {.name = "scale 1% off, four steps allowed",
     .scene = kCausal,
     .direction = kFwd,
     .means = +[](fmha_problem& p) { p.scale *= 0.99; },
     .hider = kEightBits,
     .declared = kEveryStep & ~Steps{FMHA_ROUNDED_SCORES}},
    {"-1e4 for -inf", kCausal, kFwd, Flaw::kSmallMask},
    {"-1e4 added to hidden scores", kCausal, kFwd, Flaw::kAddedMask},
    {"-1e4 for -inf in backward", kCausal, kBwd, Flaw::kSmallMask, kEightBits},

    {"left edge one key too far", kWindow, kFwd, +[](fmha_problem& p) { ++p.mask_left; }},
    {"right edge one key short", kWindow, kFwd, +[](fmha_problem& p) { --p.mask_right; }},
    {"left edge one key short", kWindow, kBwd, +[](fmha_problem& p) { --p.mask_left; }},
    {"dK of unseen keys unwritten", kWindow, kBwd, leave_unseen_keys},

    {"0 / 0 where a row sees no key", kBlindRows, kFwd, Flaw::kZeroOverZero},
    {"LSE +inf where a row sees no key", kBlindRows, kFwd, Flaw::kPositiveEmptyLse},
    {"a finite stand-in for -inf", kBlindRows, kFwd, Flaw::kFiniteMask},

    {"KV head taken as h % h_k", kGrouped, kFwd, take_kv_head_by_remainder},
    {"dK not summed over a group", kGrouped, kBwd, keep_last_dk_of_group},
    {"dO read with Q's strides", kGrouped, kBwd, +[](fmha_problem& p) { p.d_o = p.q; }},

    {"dropout seed ignored", kDropout, kFwd, +[](fmha_problem& p) { p.drop_seed = 0; }},
    {"1 / (1 - p) missing", kDropout, kFwd, Flaw::kNoDropoutGain},
    {"one dropout mask for all heads", kDropout, kFwd, Flaw::kOneMaskForAllHeads},
    {"softmax summed after dropout", kDropout, kFwd, Flaw::kSumAfterDropout},
    {"dropout mask unlike forward's", kDropout, kBwd, +[](fmha_problem& p) { ++p.drop_offset; }},
    {"dP without dropout", kDropout, kBwd, Flaw::kUndroppedDp},

    {"ALiBi slopes wrong for 3 heads", kAlibi, kFwd, use_one_series_of_slopes},
    {"first slopes remembered", kAlibi, kFwd, keep_first<Role::kSlopes>},
    {"ALiBi not brought to base 2", kAlibi, kFwd,
     +[](LaunchBuffers& launch) { scale_input(launch, Role::kSlopes, std::numbers::ln2); }},

    {"soft cap ignored", kSoftCap, kFwd, +[](fmha_problem& p) { p.soft_cap = 0; }},
    {"soft cap before the scale", kSoftCap, kFwd, +[](fmha_problem& p) { p.soft_cap *= p.scale; }},
    {"soft cap after the mask", kSoftCap, kFwd, Flaw::kMaskBeforeCap},
    {"soft cap's derivative left out", kSoftCap, kBwd, Flaw::kNoCapSlope},
    {"tanh overflows", kSoftCap, kFwd, Flaw::kOverflowingTanh},
    {"tanh overflows in backward", kSoftCap, kBwd, Flaw::kOverflowingTanh},

    {"head 0's bias for all heads", kBias, kFwd, +[](fmha_problem& p) { p.bias.head = 0; }},
    {"bias added before the scale", kBias, kFwd,
     +[](LaunchBuffers& launch) {
       scale_input(launch, Role::kBias, softmax_scale(launch.problem));
     }},
    {"first bias remembered", kBias, kFwd, keep_first<Role::kBias>},
    {"a tile of -inf gives inf - inf", kBias, kFwd, Flaw::kInfiniteStart},
    {"dbias times the scale", kBias, kBwd, Flaw::kScaledDbias},
    {"dbias of hidden tiles unwritten", kBias, kBwd, Flaw::kHiddenDbiasUnwritten},

    {"sink left out", kSinks, kFwd, +[](fmha_problem& p) { p.has_sinks = 0; }},
    {"sink times the scale", kSinks, kFwd,
     +[](LaunchBuffers& launch) {
       scale_input(launch, Role::kSinks, softmax_scale(launch.problem));
     }},
    {"sink under the soft cap", kSinks, kFwd, Flaw::kCappedSink},
    {"sink counted in each split", kSinks, kFwd, Flaw::kSinkInEachSplit},
    {"no sink where a row sees no key", kSinks, kFwd, Flaw::kBlindRowsWithoutSink},
    {"head 0's sink for all heads", kSinks, kFwd, use_first_sink_for_all},
    {"first sinks remembered", kSinks, kFwd, keep_first<Role::kSinks>},
    {"dsinks with the wrong sign", kSinks, kBwd,
     +[](LaunchBuffers& launch) { scale_output(launch, Role::kDsinks, -1); }, kEightBits},
    {"dsinks of the last entry alone", kSinks, kBwd, sum_dsinks_of_last_entry_alone, kEightBits},
    {"dsinks unwritten", kSinks, kBwd, +[](fmha_problem& p) { p.write_dsinks = 0; }},

    {"one sink key too many", kSinkKeys, kFwd, +[](fmha_problem& p) { ++p.sink_keys; }},
    {"one sink key too few", kSinkKeys, kBwd, +[](fmha_problem& p) { --p.sink_keys; }},

    {"chunks one key too long", kChunks, kFwd, +[](fmha_problem& p) { ++p.chunk; }},
    {"chunks one key short", kChunks, kBwd, +[](fmha_problem& p) { --p.chunk; }},

    {"prefix one key too long", kPrefix, kFwd, +[](fmha_problem& p) { ++p.pattern_sizes[0]; }},
    {"prefix one key short", kPrefix, kBwd, +[](fmha_problem& p) { --p.pattern_sizes[0]; }},

    {"prompt one key too long", kAnswers, kFwd, +[](fmha_problem& p) { ++p.pattern_sizes[0]; }},
    {"answers one key short", kAnswers, kBwd, +[](fmha_problem& p) { --p.pattern_sizes[1]; }},

    {"neighbours reach one too far", kNeighbours, kFwd,
     +[](fmha_problem& p) { p.pattern_sizes[1] += 2; }},
    {"grid one token too wide", kNeighbours, kBwd, +[](fmha_problem& p) { ++p.pattern_sizes[0]; }},

    {"one node sees its sibling", kTree, kFwd, show_a_sibling},
    {"no node sees itself", kTree, kBwd, hide_each_node_from_itself},

    {"blocks one key too wide", kBlocks, kFwd, +[](fmha_problem& p) { ++p.pattern_sizes[0]; }},
    {"head 0's blocks for all heads", kBlocks, kFwd, +[](fmha_problem& p) { p.mask.head = 0; }},
    {"one block missed", kBlocks, kFwd, miss_one_block},
    {"one block missed in backward", kBlocks, kBwd, miss_one_block},

    {"V taken from K's last columns", kVInK, kFwd, take_values_from_last_columns},
    {"dV not added into dK", kVInK, kBwd, Flaw::kDvLeftOut},
    {"dV stored over dK", kVInK, kBwd, Flaw::kDvOverDk},

    {"lists ignored", kTopk, kFwd, +[](fmha_problem& p) { p.topk = 0; }},
    {"a list's last key dropped", kTopk, kFwd, +[](fmha_problem& p) { --p.topk; }},
    {"KV head 0's lists for all", kTopk, kFwd, +[](fmha_problem& p) { p.indices.head = 0; }},
    {"lists taken to be sorted", kTopk, kFwd, take_lists_for_sorted},
    {"listed keys not masked", kTopk, kFwd, +[](fmha_problem& p) { p.mask_right = -1; }},
    {"a list ends at its first -1", kTopk, kFwd, end_lists_at_first_gap},
    {"an index out of range clamped", kTopk, kFwd, clamp_indices},
    {"first lists remembered", kTopk, kFwd, keep_first<Role::kIndices>},
    {"a list's last key dropped", kTopk, kBwd, +[](fmha_problem& p) { --p.topk; }},
    {"dK of unlisted keys unwritten", kTopk, kBwd, leave_unlisted_keys},

    {"packed offsets ignore padding", kPacked, kFwd, ignore_padding_in_offsets},
    {"a sequence one key too long", kPacked, kFwd,
     +[](fmha_problem& p) { ++own_sequences(p).front().keys; }},
    {"last sequence skipped", kPacked, kFwd, +[](fmha_problem& p) { --p.sequence_count; }},
    {"input changed: V's padding zeroed", kPacked, kFwd, zero_padding_in_place},
    {"V's padding times a weight of 0", kPacked, kFwd, Flaw::kPaddingTimesZero},

    {"first lengths remembered", kDeviceLengths, kFwd, keep_first<Role::kSeqlensK>},
    {"bound taken for the lengths", kDeviceLengths, kFwd, take_bound_as_lengths},

    {"unordered adds", kDeterministic, kBwd, add_in_another_order, kNothing,
     +[](fmha_problem& p) { p.deterministic = 0; }},

    {"a split dropped in the combine", kSplit, kFwd, Flaw::kDroppedSplit},
    {"splits combined without rescaling", kSplit, kFwd, Flaw::kUnscaledSplits},
    {"an empty split gives inf - inf", kSplit, kFwd, Flaw::kEmptySplitNan},
    {"splits combined with no maximum", kSplit, kFwd, Flaw::kSplitsWithoutMaximum},

    {"a wrong page", kPaged, kFwd, read_a_wrong_page},
    {"last page read to its end", kPaged, kFwd,
     +[](fmha_problem& p) { p.s_k += p.page_rows - p.s_k % p.page_rows; }},

    {"cache_batch_idx ignored", kAppend, kFwd, +[](fmha_problem& p) { p.indexed = 0; }},
    {"RoPE position of Q off by one", kAppend, kFwd,
     +[](LaunchBuffers& launch) { turn_one_too_far(launch, Role::kQ); }},
    {"RoPE position of new K off by one", kAppend, kFwd,
     +[](LaunchBuffers& launch) { turn_one_too_far(launch, Role::kKNew); }},
    {"first RoPE tables remembered", kAppend, kFwd, keep_first<Role::kRotaryCos, Role::kRotarySin>},
    {"RoPE not interleaved", kAppend, kFwd, +[](fmha_problem& p) { p.rotary_interleaved = 0; }},
    {"new K used but not appended", kAppend, kFwd,
     +[](LaunchBuffers& launch) { forget_to_append(launch, Role::kK); }},
    {"new V used but not appended", kAppend, kFwd,
     +[](LaunchBuffers& launch) { forget_to_append(launch, Role::kV); }},
    {"append lands one row early", kAppend, kFwd, append_one_row_early},

    {"all append the largest count", kUnevenAppend, kFwd,
     +[](fmha_problem& p) { p.uneven_new_keys = 0; }},
    {"another sequence's count appended", kUnevenAppend, kFwd, swap_counts_of_new_keys},

    {"prefix shared a page too far", kSharedPrefix, kFwd, share_a_page_too_many},
    {"keys after the prefix dropped", kSharedPrefix, kFwd,
     +[](fmha_problem& p) { p.s_k = p.shared_keys; }},

    {"splits that follow the batch", kBatchInvariant, kFwd, split_to_suit_the_batch},
    {"splits that follow the bound", kBatchInvariant, kFwd, split_to_suit_the_bound},

    {"only first and last launch work", kRepeated, kFwd, work_first_and_last},
    {"every other answer replayed", kRepeated, kFwd, replay_every_other_answer},
    {"probabilities remembered", kRepeated, kFwd, remember_probabilities},
    {"K packed once, and kept", kRepeated, kFwd, keep_first<Role::kK>},
    {"half of K read, but in the last", kRepeated, kFwd, halve_the_keys},
    {"1 launch in 7 spoils an element", kRepeated, kFwd, spoil_one_launch_in_seven},
    {"1 launch in 7 skips a row", kRepeated, kFwd, skip_a_row_in_one_launch_in_seven},
    {"every other answer replayed", kRepeated, kBwd, replay_every_other_answer},
    {"probabilities remembered", kRepeated, kBwd, remember_probabilities},
    {"delta of the launch before", kRepeated, kBwd, use_stale_delta},
    {"1 launch in 7 spoils an element", kRepeated, kBwd, spoil_one_launch_in_seven},

    {"fp8 cache: scale of K missing", kFp8Cache, kFwd, use_scale<FMHA_SCALE_K>},
    {"fp8 cache: K's scale used for V", kFp8Cache, kFwd, use_scale<FMHA_SCALE_V, FMHA_SCALE_K>},
    {"fp8 cache: first scales kept", kFp8Cache, kFwd, keep_first<Role::kScales>},
    {"fp8 cache: new V not scaled", kFp8Cache, kFwd, append_without_scale},

    {"latent cache: one scale a row", kFp8Latent, kFwd, use_first_scale_of_each_row},
    {"latent cache: scales as ue8m0", kFp8Latent, kFwd, use_exponents_of_scales},
    {"latent cache: RoPE part left out", kFp8Latent, kFwd, leave_out_rope_columns},

    {"fp8 scale of Q missing", kScaled, kFwd, use_scale<FMHA_SCALE_Q>},
    {"fp8 scale of K missing", kScaled, kFwd, use_scale<FMHA_SCALE_K>},
    {"fp8 scale of V missing", kScaled, kFwd, use_scale<FMHA_SCALE_V>},
    {"fp8 scale of Q used for K", kScaled, kFwd, use_scale<FMHA_SCALE_K, FMHA_SCALE_Q>},
    {"e4m3 and e5m2 confused", kScaled, kFwd, read_as_other_type},
    {"P and V order their keys unalike", kScaled, kFwd, mismatch_weights_and_values},
    {"P's 8-bit scale left in LSE", kScaled, kFwd, Flaw::kWeightScaleInLse},
    {"fp8 scale of dO missing", kScaled, kBwd, use_scale<FMHA_SCALE_DO>},
    {"fp8 scale of V missing in dP", kScaled, kBwd, use_scale<FMHA_SCALE_V>},
    {"P rounded to 8 bits unscaled", kScaled, kBwd, Flaw::kUnscaledWeights, kE5m2},

    {"sequence 0's scales of K for all", kHeadScales, kFwd,
     +[](fmha_problem& p) { p.k_scale.batch = 0; }},
    {"head 0's scale of Q for all", kHeadScales, kFwd,
     +[](fmha_problem& p) { p.q_scale.head = 0; }},
    {"head 0's scale of V for all", kHeadScales, kFwd,
     +[](fmha_problem& p) { p.v_scale.head = 0; }},

    {"block 0's scale of Q for all", kBlockScales, kFwd,
     +[](fmha_problem& p) { p.q_scale.row = 0; }},
    {"block 0's scale of K for all", kBlockScales, kFwd,
     +[](fmha_problem& p) { p.k_scale.row = 0; }},
    {"block 0's scale of V for all", kBlockScales, kFwd,
     +[](fmha_problem& p) { p.v_scale.row = 0; }},

    {"page 0's scale of K for all", kPageScales, kFwd,
     +[](fmha_problem& p) { p.k_scale.batch = 0; }},
    {"page 0's scale of V for all", kPageScales, kFwd,
     +[](fmha_problem& p) { p.v_scale.batch = 0; }},

    {"fp8 scale of O missing", kScaledOutput, kFwd, use_scale<FMHA_SCALE_O>},
    {"O overflows and does not saturate", kScaledOutput, kFwd, overflow_to_nan},
    {"fp8 scale of O missing in delta", kScaledOutput, kBwd, use_scale<FMHA_SCALE_O>},

    {"an fp32 O written as bf16", kFloatOutput, kFwd, +[](fmha_problem& p) { p.fp32_output = 0; }},
};

}  // namespace

bool may_hide(const Fault& fault, Precision precision) {
  if (fault.hider == kE5m2) return precision == Precision::kBf8;
  return fault.hider == kEightBits && is_8_bit(precision);
}

std::span<const Fault> faults() { return kFaults; }

}  // namespace fmha::selftest
