#include "problem/flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "problem/borrowed_flags.hpp"
#include "problem/cache.hpp"
#include "problem/latent.hpp"
#include "problem/length_list.hpp"
#include "problem/lengths.hpp"
#include "problem/precision.hpp"
#include "problem/text.hpp"

namespace fmha {
namespace {

using Text = std::string_view;
using Size = std::int64_t Problem::*;
using Lengths = std::vector<std::int64_t>;

template <Size Field, std::int64_t Least>
constexpr ProblemFlag size_flag(Text name, Text fallback, Text meaning) {
  return {{name, fallback, meaning, FlagKind::kSize},
          [](Problem& p, Text text) { p.*Field = parse_integer(text, Least, kMaxSize); },
          [](const Problem& p) -> FlagValue { return p.*Field; },
          Shown::kAlways};
}

// A size that equals `Leader` unless it is given.
template <Size Field, Size Leader>
constexpr ProblemFlag following_flag(Text name, Text meaning, Text aliases = {}) {
  return {.info = {name, "-1", meaning, FlagKind::kSize, aliases},
          .set =
              [](Problem& p, Text text) {
                const std::int64_t size = parse_integer(text, -1, kMaxSize);
                p.*Field = size < 0 ? p.*Leader : size;
              },
          .get = [](const Problem& p) -> FlagValue { return p.*Field; },
          .at_default = [](const Problem& p) { return p.*Field == p.*Leader; }};
}

template <auto Field>
constexpr ProblemFlag boolean_flag(Text name, Text fallback, Text meaning) {
  return {{name, fallback, meaning, FlagKind::kBoolean},
          [](Problem& p, Text text) {
            p.*Field = static_cast<std::decay_t<decltype(p.*Field)>>(parse_boolean(text));
          },
          [](const Problem& p) -> FlagValue { return static_cast<std::int64_t>(p.*Field); }};
}

template <auto Field, auto Parse>
constexpr ProblemFlag number_flag(FlagInfo info) {
  return {info, [](Problem& p, Text text) { p.*Field = Parse(text); },
          [](const Problem& p) -> FlagValue { return p.*Field; }};
}

template <auto Field, auto Parse>
constexpr ProblemFlag text_flag(FlagInfo info) {
  return {info, [](Problem& p, Text text) { p.*Field = Parse(text); },
          [](const Problem& p) -> FlagValue { return to_text(p.*Field); }};
}

// It has no fallback, which would undo -init-style.
template <Style Problem::*Field>
constexpr ProblemFlag style_flag(Text name, Text meaning) {
  ProblemFlag flag = text_flag<Field, parse_style>({name, "", meaning});
  flag.at_default = [](const Problem& p) { return p.*Field == Style::kAsInit; };
  return flag;
}

// A size from `least` on, or a list and then its largest.
std::int64_t read_counts(Lengths& list, Text text, std::int64_t least) {
  list.clear();
  if (!is_length_list(text)) return parse_integer(text, least, kMaxSize);
  list = parse_lengths(text);
  return std::ranges::max(list);
}

// The same, where a list is one batch and implies group mode.
std::int64_t read_size_or_list(Problem& p, Lengths& list, Text text, std::int64_t least) {
  const std::int64_t size = read_counts(list, text, least);
  p.group_mode |= !list.empty();
  return size;
}

std::string spell_size_or_list(const Lengths& list, std::int64_t size) {
  if (list.empty()) return std::to_string(size);
  return spell_lengths(list) + (list.size() == 1 ? ":" : "");
}

template <Lengths GivenLengths::*Given, Lengths Problem::*Field>
constexpr ProblemFlag pad_flag(Text name, Text meaning) {
  return {.info = {name, "-1", meaning, FlagKind::kLengths},
          .set =
              [](Problem& p, Text text) {
                Lengths& pads = p.given.*Given;
                const std::int64_t pad = read_size_or_list(p, pads, text, -1);
                if (pads.empty() && pad >= 0) pads = {pad};
              },
          .get = [](const Problem& p) -> FlagValue { return p.*Field; },
          .spell =
              [](const Problem& p) {
                const Lengths& pads = p.given.*Given;
                return pads.empty() ? "-1" : spell_lengths(pads);
              }};
}

template <Lengths GivenLengths::*Given, Lengths Problem::*Field>
constexpr ProblemFlag effective_flag(Text name, Text meaning) {
  return {.info = {name, "-1", meaning, FlagKind::kBatch},
          .set = [](Problem& p,
                    Text text) { p.given.*Given = text == "-1" ? Lengths{} : parse_lengths(text); },
          .get = [](const Problem& p) -> FlagValue { return p.group_mode ? Lengths{} : p.*Field; },
          .spell =
              [](const Problem& p) {
                const Lengths& lengths = p.given.*Given;
                return lengths.empty() ? "-1" : spell_lengths(lengths, ',');
              }};
}

double parse_probability(Text text) {
  const double probability = parse_real(text);
  if (probability >= 0 && probability < 1) return probability;
  throw BadValue("is out of range; use at least 0 and less than 1");
}

double parse_cap(Text text) {
  const double cap = parse_real(text);
  if (cap < 0) throw BadValue("is negative; use a positive cap such as 30, or 0 for none");
  return cap;
}

// ck_tile's -init_sink is a number, of which only 0 is off.
bool parse_switch(Text text) {
  const bool is_number = text.find_first_of("+-.0123456789") == 0;
  return is_number ? parse_real(text) != 0 : parse_boolean(text);
}

void set_init(Problem& p, Text text) {
  constexpr Text kLow = "low:";
  constexpr double kDeepest = 1e6;
  const std::string lower = lower_case(text);
  p.first_kind = 0;
  if (lower.starts_with("mixed:") || lower.starts_with("mild:")) {
    const std::size_t colon = text.find(':');
    p.first_kind = static_cast<int>(parse_integer(text.substr(colon + 1), 0, kRowKinds - 1));
    text = text.substr(0, colon);
  }
  const bool has_depth = lower.starts_with(kLow);
  p.init = has_depth ? Init::kLow : parse_init(text);
  p.low_depth = has_depth ? parse_real(text.substr(kLow.size())) : kFarScore;
  if (p.low_depth >= 0 && p.low_depth <= kDeepest) return;
  throw BadValue(
      "is out of range; use low:X with X from 0 to 1e6, past which float32 scores lose their "
      "order");
}

FlagValue spell_init(const Problem& p) { return init_text(p); }

template <std::int64_t Least, std::int64_t Most = kMaxSize>
std::int64_t parse_count(Text text) {
  return parse_integer(text, Least, Most);
}

// ck_tile takes a negative number for none.
std::int64_t parse_rotary_dim(Text text) {
  return std::max<std::int64_t>(parse_count<-kMaxSize>(text), 0);
}

std::int64_t parse_alignment(Text text) {
  constexpr Text kAlignments[] = {"16", "256"};
  return parse_choice(text, kAlignments) == 0 ? kLeastAlignment : kUsualAlignment;
}

void set_precision(Problem& p, Text text) {
  constexpr Text kOfCkTile[] = {"fp32", "mxfp8", "mxfp8bf16", "mxfp4"};
  const std::string name = lower_case(text);
  if (std::ranges::count(kOfCkTile, name) == 0) {
    p.prec = parse_precision(text);
    return;
  }
  p.lacks.push_back(
      {"prec", name,
       fmt::format(
           "-prec={} is a precision that no backend has; use fp16, bf16, fp8, bf8, fp8bf16 or "
           "fp8fp32",
           name)});
}

// The type that Q has anyway is auto, and so stays out of the id.
void set_key_precision(Problem& p, Text text) {
  constexpr Text kChoices[] = {"fp16", "bf16",           "fp8|e4m3|fp8_e4m3",
                               "bf8",  kLatentPrecision, "auto"};
  const std::size_t choice = parse_choice(text, kChoices);
  p.fp8_latent = kChoices[choice] == kLatentPrecision;
  const auto asked = static_cast<Precision>(choice);
  const bool is_e4m3 = is_8_bit(p.prec) && p.prec != Precision::kBf8;
  const bool as_q =
      p.fp8_latent || kChoices[choice] == "auto" || asked == (is_e4m3 ? Precision::kFp8 : p.prec);
  p.kv_prec = as_q ? std::nullopt : std::optional(asked);
}

FlagValue get_key_precision(const Problem& p) {
  if (p.fp8_latent) return kLatentPrecision;
  return p.kv_prec ? to_text(*p.kv_prec) : "auto";
}

void set_squant(Problem& p, Text text) {
  if (lower_case(text) == "mx" || text == "4") {
    return p.lacks.push_back({"squant", "mx",
                              "-qscale=mx asks for microscaling, which no backend has; use pt, ph, "
                              "bs, kvbs or n"});
  }
  // The numbers are ck_tile's. From the second on they are in the order of Scaling.
  constexpr Text kChoices[] = {
      "0|n|false|no|off", "1|pt|true|yes|on", "ph|5", "bs|2", "kvbs|3", "auto"};
  const std::size_t choice = parse_choice(text, kChoices);
  p.squant = choice > 0 || !has_8_bit_keys(p);
  const bool finer = choice > 1 && kChoices[choice] != "auto";
  p.scaling = finer ? static_cast<Scaling>(choice - 1) : Scaling::kTensor;
}

FlagValue get_squant(const Problem& p) {
  if (p.scaling != Scaling::kTensor) return to_text(p.scaling);
  return std::int64_t{is_scaled(p)};
}

struct RangeLimits {
  double least, most;
};

// Within these the product of two scales and of a score stays far inside float32.
constexpr RangeLimits kTensorRanges = {1e-12, 1e12};
// The check allows for weights that underflow, so far above these it would accept any O.
constexpr RangeLimits kWeightRanges = {1, 1024};

double parse_range(Text text, RangeLimits limits) {
  const auto [least, most] = limits;
  const double range = lower_case(text) == "auto" ? 0 : parse_real(text);
  if (range == 0 || (range >= least && range <= most)) return range;
  throw BadValue(fmt::format("is out of range; use {:g} to {:g}, or auto", least, most));
}

// A range that has no effect is auto, so that ck_tile's defaults leave an id alone.
template <double Problem::*Field>
constexpr ProblemFlag range_flag(Text name, Text meaning) {
  return {{name, "auto", meaning},
          [](Problem& p, Text text) {
            const double range =
                parse_range(text, Field == &Problem::range_p ? kWeightRanges : kTensorRanges);
            const bool of_keys = Field == &Problem::range_k || Field == &Problem::range_v;
            const bool has_tensor =
                Field == &Problem::range_o ? has_8_bit_output(p.prec) : of_keys || is_8_bit(p.prec);
            const bool is_own = Field != &Problem::range_v || !p.v_in_k;
            p.*Field = is_scaled(p) && has_tensor && is_own ? range : 0;
          },
          [](const Problem& p) { return p.*Field > 0 ? FlagValue(p.*Field) : FlagValue("auto"); }};
}

constexpr Text kVLayouts[] = {"r", "c"};

// These two have no effect without a file, and then stay out of the id.
void set_load_axes(Problem& p, Text text) {
  const std::optional<Layout> axes = parse_axes(text);
  if (!p.load.empty()) p.load_axes = axes;
}

void set_load_ignore(Problem& p, Text text) {
  if (!p.load.empty()) p.load_ignore = text;
}

constexpr ProblemFlag kFlags[] = {
    size_flag<&Problem::b, 1>("b", "2", "batch size; it follows a list of lengths unless given"),
    size_flag<&Problem::h, 1>("h", "8", "query heads"),
    following_flag<&Problem::h_k, &Problem::h>("h_k", "key and value heads; -1: as -h"),
    {.info = {"s", "3328",
              "query length, or in group mode the mean; 100:0:250 lists one batch of group mode, "
              "in which 63x1 is 63 lengths of 1",
              FlagKind::kLengths},
     .set = [](Problem& p, Text text) { p.s = read_size_or_list(p, p.given.s, text, 0); },
     .get = [](const Problem& p) -> FlagValue { return p.s; },
     .shown = Shown::kAlways,
     .spell = [](const Problem& p) { return spell_size_or_list(p.given.s, p.s); }},
    {.info = {"s_k", "-1", "key length, mean or list; -1: as -s", FlagKind::kLengths},
     .set =
         [](Problem& p, Text text) {
           p.s_k = read_size_or_list(p, p.given.s_k, text, -1);
           if (p.s_k >= 0) return;
           p.s_k = p.s;
           p.given.s_k = p.given.s;
         },
     .get = [](const Problem& p) -> FlagValue { return p.s_k; },
     .spell = [](const Problem& p) { return spell_size_or_list(p.given.s_k, p.s_k); },
     .at_default = keys_follow_queries},
    size_flag<&Problem::d, 1>("d", "128", "head dim of Q and K"),
    following_flag<&Problem::d_v, &Problem::d>("d_v", "head dim of V; -1: as -d", "d_vo"),
    boolean_flag<&Problem::v_in_k>(
        "v_in_k", "0", "V is the first -d_v columns of K, as in MLA, and backward adds dV into dK"),
    {{"tokens", "", "sets -b to tokens / s, rounded down, and at least 1", FlagKind::kSize},
     [](Problem& p, Text text) {
       const std::int64_t tokens = parse_integer(text, 1, kMaxSize);
       p.b = p.s > 0 ? std::max<std::int64_t>(tokens / p.s, 1) : 1;
     },
     [](const Problem& p) -> FlagValue {
       if (p.seqlens_q.empty()) return p.b * p.s;
       return std::accumulate(p.seqlens_q.begin(), p.seqlens_q.end(), std::int64_t{0});
     },
     Shown::kNever},
    {.info = {"mode", "0",
              "1: group mode, packed sequences whose lengths are drawn with the total b s, or "
              "listed as in -s=100,200,300",
              FlagKind::kBoolean},
     .set = [](Problem& p, Text text) { p.group_mode |= parse_boolean(text); },
     .get = [](const Problem& p) -> FlagValue { return std::int64_t{p.group_mode}; },
     .at_default = [](const Problem& p) { return !p.group_mode || p.given.varlen; }},
    {{"varlen", "0", "group mode with Gaussian lengths about the mean -s", FlagKind::kBoolean},
     [](Problem& p, Text text) {
       p.given.varlen = parse_boolean(text);
       p.group_mode |= p.given.varlen;
     },
     [](const Problem& p) -> FlagValue { return std::int64_t{p.given.varlen}; }},
    pad_flag<&GivenLengths::s_qpad, &Problem::s_qpad>(
        "s_qpad", "the query rows that each sequence occupies, padding included; -1: no padding"),
    pad_flag<&GivenLengths::s_kpad, &Problem::s_kpad>("s_kpad", "the same for keys"),
    effective_flag<&GivenLengths::q_eff_lens, &Problem::seqlens_q>(
        "q_eff_lens", "batch mode: a list of the queries that count in each entry; -1: all"),
    effective_flag<&GivenLengths::kv_eff_lens, &Problem::seqlens_k>("kv_eff_lens",
                                                                    "the same for keys"),
    text_flag<&Problem::lengths, parse_lengths_in>(
        {"lengths", "auto",
         "host: a plan is made for the lengths; device: for their bounds, and each run reads them "
         "from device memory; auto: device for sequences or a cache, if the backend takes that"}),
    number_flag<&Problem::max_s, parse_count<0>>(
        {"max_s", "0", "plan for this many queries in a sequence, with device lengths; 0: tight",
         FlagKind::kSize}),
    number_flag<&Problem::max_s_k, parse_count<0>>(
        {"max_s_k", "0", "the same for its keys", FlagKind::kSize}),
    number_flag<&Problem::max_total_k, parse_count<0, kMaxSequences * kMaxSize>>(
        {"max_total_k", "0", "and for the keys of all sequences together", FlagKind::kSize}),
    {{"prec", "fp16",
      "fp16; bf16; fp8 (e4m3); bf8 (e5m2); fp8bf16, fp8fp32: fp8 with O in bf16 or fp32"},
     set_precision,
     [](const Problem& p) -> FlagValue { return lacked_or(p, "prec", to_text(p.prec)); }},
    {{"kv_prec", "auto",
      "fp8: K and V are e4m3 under a 16-bit Q and O; fp8_ds_mla: FlashMLA's latent cache of 656 "
      "bytes a key; auto: as -prec"},
     set_key_precision,
     get_key_precision},
    text_flag<&Problem::mask, parse_mask>(
        {"mask", "0",
         "0 or n none; 1 or t causal from the top left; 2 or b causal from the bottom right; "
         "windows t:L,R b:L,R xt:W xb:W g:Y,X, or with S sink keys t:L,R,S b:L,R,S; patterns "
         "prefix:N answers:P:A near:W:K tree:B blocks:B:F. After a t: or b: window, a list goes on "
         "with letters",
         FlagKind::kMask}),
    number_flag<&Problem::chunk, parse_count<0>>(
        {"chunk", "0", "a query sees only the keys of its own chunk of this many; 0: no chunks",
         FlagKind::kSize}),
    number_flag<&Problem::topk, parse_count<0>>(
        {"topk", "0",
         "a query attends to a list of this many keys, which its KV head's heads share; 0: to all",
         FlagKind::kSize}),
    boolean_flag<&Problem::iperm>("iperm", "1", "inputs as b,h,s,d (1) or b,s,h,d (0)"),
    boolean_flag<&Problem::operm>("operm", "1", "outputs as b,h,s,d (1) or b,s,h,d (0)"),
    {{"vlayout", "r", "V as s_k by d_v (r), or as d_v by s_k (c)"},
     [](Problem& p, Text text) { p.v_by_columns = parse_choice(text, kVLayouts) == 1; },
     [](const Problem& p) -> FlagValue { return std::string(kVLayouts[p.v_by_columns ? 1 : 0]); }},
    text_flag<&Problem::qkv_packed, parse_packing>(
        {"qkv_packed", "n",
         "qkv: Q, K and V are views of one tensor, b,s,(h + 2 h_k) d, and so are their gradients; "
         "kv: K and V alone; n: none"}),
    number_flag<&Problem::align, parse_alignment>(
        {"align", "256", "buffers are aligned to 256 bytes, or to 16 and no more"}),
    {.info = {"scale", "0", "multiplies q . k; 0: 1 / sqrt(d)", FlagKind::kText, "scale_s"},
     .set = [](Problem& p, Text text) { p.scale = parse_real(text); },
     .get = [](const Problem& p) -> FlagValue { return softmax_scale(p); },
     .at_default = [](const Problem& p) { return p.scale == 0; }},
    number_flag<&Problem::logits_soft_cap, parse_cap>(
        {"logits_soft_cap", "0", "c > 0: a scaled score x becomes c tanh(x / c)"}),
    text_flag<&Problem::bias, parse_bias>(
        {"bias", "n",
         "n none; e one matrix, e:1 one per head, e:2 one per batch entry and head; a ALiBi, a:1 "
         "with slopes per batch entry"}),
    boolean_flag<&Problem::dbias>("dbias", "0",
                                  "backward also writes an elementwise bias's gradient"),
    {{"init_sink", "0", "anything but 0: each query head has a logit that joins its softmax's sum",
      FlagKind::kBoolean},
     [](Problem& p, Text text) { p.init_sink = parse_switch(text); },
     [](const Problem& p) -> FlagValue { return std::int64_t{p.init_sink}; }},
    {{"sink_grad", "0", "implies that, and backward also writes their gradient",
      FlagKind::kBoolean},
     [](Problem& p, Text text) {
       p.sink_grad = parse_boolean(text);
       p.init_sink |= p.sink_grad;
     },
     [](const Problem& p) -> FlagValue { return std::int64_t{p.sink_grad}; }},
    number_flag<&Problem::p_drop, parse_probability>(
        {"p_drop", "0", "dropout's probability, below 1; it is rounded to 256ths", FlagKind::kText,
         "dropout"}),
    number_flag<&Problem::drop_seed, parse_unsigned>({"drop_seed", "1", "dropout's Philox key"}),
    number_flag<&Problem::drop_offset, parse_unsigned>(
        {"drop_offset", "0", "the high half of its counter"}),
    boolean_flag<&Problem::drop_prefs>("drop_prefs", "0", "keep those two in device memory"),
    boolean_flag<&Problem::deterministic>("deterministic", "0",
                                          "backward gives the same bits on every run"),
    boolean_flag<&Problem::batch_invariant>(
        "batch_invariant", "0",
        "forward gives a sequence the same bits whatever else is in the batch"),
    boolean_flag<&Problem::lse>("lse", "0", "the timed forward also writes the log-sum-exp"),
    number_flag<&Problem::num_splits, parse_count<0, kMaxSplits>>(
        {"num_splits", "0", "forward cuts each sequence's keys into this many parts; 0: it chooses",
         FlagKind::kSize}),
    number_flag<&Problem::page_block_size, parse_count<0>>(
        {"page_block_size", "0", "K and V lie in shuffled pages of this many keys; 0: no pages",
         FlagKind::kSize}),
    number_flag<&Problem::shared_prefix, parse_count<0>>(
        {"shared_prefix", "0",
         "all sequences start with the same this many keys, and share the pages that those fill",
         FlagKind::kSize}),
    boolean_flag<&Problem::cache_batch_idx>("cache_batch_idx", "0",
                                            "a shuffled index gives each sequence's cache slot"),
    {.info = {"s_knew", "0",
              "forward first appends this many of the -s_k keys; 40:1:3 has a count for each "
              "sequence; -1: drawn from 1 to -s",
              FlagKind::kCounts},
     .set = [](Problem& p, Text text) { p.s_knew = read_counts(p.given.s_knew, text, -1); },
     .get = [](const Problem& p) -> FlagValue { return p.s_knew; },
     .spell = [](const Problem& p) { return spell_size_or_list(p.given.s_knew, p.s_knew); }},
    number_flag<&Problem::rotary_dim, parse_rotary_dim>(
        {"rotary_dim", "0", "RoPE turns this many columns of Q and of the appended keys",
         FlagKind::kSize}),
    boolean_flag<&Problem::rotary_interleaved>("rotary_interleaved", "1",
                                               "it pairs neighbours (1) or the two halves (0)"),
    {.info = {"squant", "auto",
              "8-bit tensors have a scale each (1, pt or auto), none (0), or one for each: ph "
              "sequence and KV head; bs head and 128 rows; kvbs KV head and page",
              FlagKind::kBoolean, "qscale"},
     .set = set_squant,
     .get = get_squant,
     .at_default = [](const Problem& p) { return p.squant && p.scaling == Scaling::kTensor; }},
    range_flag<&Problem::range_q>("range_q",
                                  "the magnitude at which an 8-bit Q saturates; auto: its largest"),
    range_flag<&Problem::range_k>("range_k", "the same for K"),
    range_flag<&Problem::range_v>("range_v", "for V"),
    range_flag<&Problem::range_p>(
        "range_p", "for 8-bit weights, whose largest is 1; 1 to 1024; auto: the kernel chooses"),
    range_flag<&Problem::range_o>("range_o",
                                  "for an 8-bit O; auto: that of V over the keep probability"),
    {{"init", "nf",
      "nf N(0,1); uf or 1 U(0,1); ui or 0 integers in -2..2; ni normal integers; tf or 2 "
      "trigonometric; ufq, uf:q or 3 the range of fp8; the hard inputs sharp, outliers, low, "
      "low:X, high, ramp, edges, masked-bias and heavy, or mixed and mild with many kinds in one. "
      "Unless "
      "it is given, a case is also checked on mixed and heavy"},
     set_init,
     spell_init},
    {{"load", "", "take the inputs, their shapes and their precision from this safetensors file",
      FlagKind::kPath},
     [](Problem& p, Text text) { p.load = text; },
     [](const Problem& p) -> FlagValue { return p.load; }},
    {{"load_axes", "auto", "the order of that file's axes: bhsd or bshd; auto: by their sizes"},
     set_load_axes,
     [](const Problem& p) -> FlagValue { return to_text(p.load_axes); }},
    {{"load_ignore", "", "a list of its tensors to leave out; unknown: all that are not understood",
      FlagKind::kPath},
     set_load_ignore,
     [](const Problem& p) -> FlagValue { return p.load_ignore; }},
    {{"init-style", "",
      "fills Q, K, V and dO in place of -init: r N(0,1); 0; 1; d column % 4; s row % 4; n left "
      "unset, and so not checked"},
     [](Problem& p, Text text) {
       p.q_style = p.k_style = p.v_style = p.do_style = parse_style(text);
     },
     nullptr,
     Shown::kNever},
    style_flag<&Problem::q_style>("init-style-q", "the same for Q alone"),
    style_flag<&Problem::k_style>("init-style-k", "for K"),
    style_flag<&Problem::v_style>("init-style-v", "for V"),
    style_flag<&Problem::do_style>("init-style-do", "for dO"),
    number_flag<&Problem::seed, parse_seed>({"seed", "11939",
                                             "of inputs and lengths; 0 draws one and reports it",
                                             FlagKind::kText, "", "FMHA_SEED"}),
};

}  // namespace

std::string init_text(const Problem& p) {
  if (is_mixed(p.init) && p.first_kind != 0) {
    return fmt::format("{}:{}", to_text(p.init), p.first_kind);
  }
  if (p.init != Init::kLow || p.low_depth == kFarScore) return to_text(p.init);
  return fmt::format("low:{}", p.low_depth);
}

std::span<const ProblemFlag> problem_flags() {
  static const std::vector<ProblemFlag> all = [] {
    std::vector<ProblemFlag> flags(std::begin(kFlags), std::end(kFlags));
    std::ranges::copy(borrowed_flags(), std::back_inserter(flags));
    return flags;
  }();
  return all;
}

}  // namespace fmha
