#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fmha {

// The largest value of any one size.
inline constexpr std::int64_t kMaxSize = 2'147'483'647;

// The most sequences that a list of lengths may have, given or drawn.
inline constexpr std::int64_t kMaxSequences = 1 << 20;

// The values of -align.
inline constexpr std::int64_t kUsualAlignment = 256, kLeastAlignment = 16;

enum class Direction { kForward, kBackward };
enum class Precision { kFp16, kBf16, kFp8, kBf8, kFp8Bf16, kFp8Fp32 };
enum class Scaling { kTensor, kHead, kBlock, kPage };  // which 8-bit values share a scale
enum class Layout { kBshd = 0, kBhsd = 1 };            // the values of -iperm and -operm
enum class Alignment { kTopLeft, kBottomRight };
enum class LengthsIn { kAuto, kHost, kDevice };  // the memory in which a backend gets the lengths
enum class Packing { kNone, kQkv, kKv };         // the tensors that are views of one

enum class Init {
  kNormal,
  kUniform,
  kUniformInteger,
  kNormalInteger,
  kTrigonometric,
  kFp8Range,
  // The hard inputs of docs/reference/inputs.md.
  kSharp,
  kOutliers,
  kLow,
  kHigh,
  kRamp,
  kEdges,
  kMaskedBias,  // valid only with an elementwise bias
  kMixed,
  kMildMixed,  // with no score in the thousands
  kHeavy,      // made as those are, but with all its rows alike
};

constexpr bool is_mixed(Init init) {
  return init == Init::kMixed || init == Init::kMildMixed || init == Init::kHeavy;
}

// The kinds of row that mixed and mild have. A prime, so that each comes to every place in a tile.
inline constexpr int kRowKinds = 13;

// How far from 0 the scaled scores of -init=low and -init=high lie.
inline constexpr double kFarScore = 120;

// How one input is filled: by -init, or by one of CUTLASS example 77's styles.
enum class Style { kAsInit, kNormal, kZeros, kOnes, kColumnMod4, kRowMod4, kUnset };

enum class Bias { kNone, kMatrix, kMatrixPerHead, kMatrixPerEntry, kAlibi, kAlibiPerEntry };

// docs/reference/features.md defines them. kLoaded is the attn_mask of a -load file.
enum class Pattern { kNone, kPrefix, kAnswers, kNear, kTree, kBlocks, kLoaded };

// Query i sees key j when i + shift - left <= j <= i + shift + right, and the pattern allows it.
// -1 is no limit.
struct Mask {
  Alignment alignment = Alignment::kTopLeft;
  std::int64_t left = -1;
  std::int64_t right = -1;
  std::int64_t sink_keys = 0;  // leading keys that `left` does not hide
  Pattern pattern = Pattern::kNone;
  std::int64_t size = 0;   // prefix's N, answers' P, near's W, tree's and blocks' B
  std::int64_t inner = 0;  // answers' A, near's K
  double share = 0;        // blocks' F
  bool by_entry = false, by_head = false, by_query = false;  // the axes that a loaded one has

  bool has_limit() const { return left >= 0 || right >= 0; }
  bool operator==(const Mask&) const = default;
};

// Whether -mask spells a pattern. The limits and the alignment are then the pattern's own.
inline bool has_own_pattern(const Mask& mask) {
  return mask.pattern != Pattern::kNone && mask.pattern != Pattern::kLoaded;
}

// What the queries of all heads and sequences see.
struct ScoreCensus {
  double scores = 0;
  double most_scores = 0;  // in one sequence
  double blind_rows = 0;   // that see no key
  double old_keys = 0;     // that are not appended, in all KV heads, each once wherever it lies
  double pages = 0;        // entries of the block table that are read or appended to

  bool operator==(const ScoreCensus&) const = default;
};

// The lengths as the flags list them, for ids and commands. `s`, `s_k` and `s_knew` are empty where
// the flag is one number; a pad that is one number is a list of one.
struct GivenLengths {
  std::vector<std::int64_t> s = {}, s_k = {};
  std::vector<std::int64_t> s_qpad = {}, s_kpad = {};
  std::vector<std::int64_t> q_eff_lens = {}, kv_eff_lens = {};
  bool varlen = false;
  std::vector<std::int64_t> s_knew = {};

  bool operator==(const GivenLengths&) const = default;
};

// A flag's value that asks for something which no backend has, such as ck_tile's -prec=fp32.
struct Lack {
  std::string flag, text, message;

  bool operator==(const Lack&) const = default;
};

// One case's problem flags under their own names, with every "-1: as ..." default resolved.
struct Problem {  // NOLINT(clang-analyzer-optin.performance.Padding): in the order of the flags
  Direction direction = Direction::kForward;
  std::int64_t b = 2;
  std::int64_t h = 8;
  std::int64_t h_k = 8;
  std::int64_t s = 3328;
  std::int64_t s_k = 3328;
  std::int64_t d = 128;
  std::int64_t d_v = 128;
  Precision prec = Precision::kFp16;
  Layout iperm = Layout::kBhsd;
  Layout operm = Layout::kBhsd;
  double scale = 0;  // 0 means 1 / sqrt(d); see softmax_scale()
  Mask mask;
  bool lse = false;
  Init init = Init::kNormal;
  std::uint64_t seed = 11939;
  bool v_by_columns = false;
  double logits_soft_cap = 0;
  Bias bias = Bias::kNone;
  bool dbias = false;
  double p_drop = 0;
  std::uint64_t drop_seed = 1;
  std::uint64_t drop_offset = 0;
  bool drop_prefs = false;
  bool deterministic = false;
  bool group_mode = false;
  // The rows of each sequence that count, and that it occupies. Each is empty or has b entries. In
  // group mode the first two are never empty, and s and s_k are only nominal.
  std::vector<std::int64_t> seqlens_q = {}, seqlens_k = {};
  std::vector<std::int64_t> s_qpad = {}, s_kpad = {};
  Style q_style = Style::kAsInit, k_style = Style::kAsInit;
  Style v_style = Style::kAsInit, do_style = Style::kAsInit;
  GivenLengths given = {};       // resolve_lengths() makes the four lists above from it
  double low_depth = kFarScore;  // the X of -init=low:X; any other init leaves it at this
  std::string load = {};  // a safetensors file whose inputs replace the generated ones, or empty
  // The flags that this file would set. A command must give them even at their default.
  std::vector<std::string> flags_of_file = {};
  std::int64_t num_splits = 0;
  std::int64_t page_block_size = 0;
  std::int64_t s_knew = 0;
  std::int64_t rotary_dim = 0;
  bool rotary_interleaved = true;
  bool cache_batch_idx = false;
  // The rest count only for 8-bit inputs. Without squant every scale is 1. A range of 0 is auto.
  bool squant = true;
  double range_q = 0, range_k = 0, range_v = 0, range_p = 0, range_o = 0;
  std::optional<Layout> load_axes = {};  // of the file's tensors; empty where their shapes decide
  std::string load_ignore = {};          // a comma list of the file's tensors
  std::vector<Lack> lacks = {};          // the fields of these flags stay at their defaults
  Packing qkv_packed = Packing::kNone;
  LengthsIn lengths = LengthsIn::kAuto;
  std::int64_t max_s = 0, max_s_k = 0, max_total_k = 0;  // 0 is tight; see length_bounds()
  std::int64_t align = kUsualAlignment;
  std::optional<Precision> kv_prec = {};  // empty where K and V have the type of Q
  Scaling scaling = Scaling::kTensor;
  // The keys that each sequence appends. Empty unless they differ, and s_knew is then the most.
  std::vector<std::int64_t> seqlens_knew = {};
  std::int64_t shared_prefix = 0;
  bool batch_invariant = false;
  int first_kind = 0;       // the N of -init=mixed:N
  bool names_init = false;  // -init=nf was given, and is not just the default
  std::int64_t chunk = 0;
  bool init_sink = false;
  bool sink_grad = false;                         // which implies init_sink
  std::optional<ScoreCensus> loaded_census = {};  // where the file of -load has a mask or a bias
  bool v_in_k = false;
  std::int64_t topk = 0;
  bool fp8_latent = false;  // -kv_prec=fp8_ds_mla, which leaves `kv_prec` empty

  bool operator==(const Problem&) const = default;
};

// Why no backend could run it, naming the flags and the way out. In a valid problem every tensor
// has fewer than 2^56 elements, so sizes in bytes and their sums fit in 64 bits.
std::optional<std::string> why_invalid(const Problem& problem);

// What a valid problem asks for that no backend has, naming the flag and the way out.
std::optional<std::string> why_unsupported(const Problem& problem);

// The value of that flag among the problem's lacks, or else `otherwise`.
std::string lacked_or(const Problem& problem, std::string_view flag, std::string otherwise);

// The sizes of the tensors, padding included. In group mode b is 1; in batch mode every entry has
// the rows of the largest pad.
struct Extents {
  std::int64_t b, s, s_k;
  std::int64_t longest_keys;  // a bias's columns: s_k in batch mode, else the longest sequence's
};

Extents extents_of(const Problem& problem);

// Where a sequence lies in the tensors.
struct Sequence {
  std::int64_t batch, first_query, queries, first_key, keys;
};

// False where each batch entry is one sequence of all its rows.
inline bool has_sequences(const Problem& p) {
  return !p.seqlens_q.empty() || !p.seqlens_k.empty() || !p.s_qpad.empty() || !p.s_kpad.empty();
}

// Empty unless it has_sequences().
std::vector<Sequence> sequences_of(const Problem& problem);

// p_drop in 256ths, to nearest: at least 1 unless p_drop is 0, and at most 255.
int drop_256ths(const Problem& problem);

// What scales the output: (256 - drop_256ths) / 256.
double keep_probability(const Problem& problem);

inline bool is_elementwise(Bias bias) {
  return bias == Bias::kMatrix || bias == Bias::kMatrixPerHead || bias == Bias::kMatrixPerEntry;
}

constexpr bool is_8_bit(Precision precision) {
  return precision != Precision::kFp16 && precision != Precision::kBf16;
}

// Pages, slots, appended keys or RoPE.
inline bool uses_cache(const Problem& p) {
  return p.page_block_size > 0 || p.cache_batch_idx || p.s_knew != 0 || p.rotary_dim > 0;
}

// Whether a chunk or a pattern hides keys, besides the mask's limits.
inline bool leaves_band(const Problem& p) {
  return p.chunk > 0 || p.mask.pattern != Pattern::kNone;
}

inline bool is_masked(const Problem& p) { return p.mask.has_limit() || leaves_band(p); }

// Whether query i is at i + s_k - s among the keys.
inline bool is_bottom_right(const Problem& p) {
  return p.mask.has_limit() ? p.mask.alignment == Alignment::kBottomRight : leaves_band(p);
}

// The same problem with no chunk and no pattern.
Problem within_limits(Problem problem);

inline Problem without_lists(Problem problem) {
  problem.topk = 0;
  return problem;
}

inline bool writes_dsinks(const Problem& p) {
  return p.sink_grad && p.direction == Direction::kBackward;
}

double softmax_scale(const Problem& problem);

// Scores that no mask, list or -inf in a bias hides: of all sequences, in the average head.
double visible_scores(const Problem& problem);

// Of all sequences: their keys, and those that lie past the reach of every query under the mask.
struct KeyCount {
  double all = 0, past_reach = 0;
};

KeyCount count_keys(const Problem& problem);

// 2 (d + d_v) per visible score forward, 2 (3 d + 2 d_v) backward.
double flop_count(const Problem& problem);

// Each input read once and each output written once, leaving out padding, keys that no row sees,
// the bias of hidden scores, a mask's tensor and 8-bit scales. A page that sequences share is one
// input, and so is a K that holds V.
double byte_count(const Problem& problem);

}  // namespace fmha
