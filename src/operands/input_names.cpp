#include "operands/input_names.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "problem/text.hpp"

namespace fmha {
namespace {

// In the order of the enumerators.
constexpr std::string_view kPartNames[] = {"q|query|query_states",
                                           "k|key|key_states",
                                           "v|value|value_states",
                                           "qkv",
                                           "kv",
                                           "k_cache|key_cache",
                                           "v_cache|value_cache",
                                           "kv_cache",
                                           "do|dout|grad_output|grad_out",
                                           "bias|attn_bias",
                                           "attn_mask|attention_mask",
                                           "alibi_slopes",
                                           "sinks|s_aux|learnable_sink",
                                           "indices|topk_indices",
                                           "q_scale|q_descale",
                                           "k_scale|k_descale",
                                           "v_scale|v_descale",
                                           "do_scale|do_descale",
                                           "cu_seqlens",
                                           "cu_seqlens_q|cu_seq_lens_q|query_start_loc",
                                           "cu_seqlens_k|cu_seq_lens_k|cu_seqlens_kv",
                                           "seqlens_q|seqused_q",
                                           "seqlens_k|seqused_k|seq_lens",
                                           "cache_seqlens",
                                           "block_table|block_tables|page_table",
                                           "cache_batch_idx",
                                           "cu_seqlens_k_new|cu_seqlens_new",
                                           "softmax_scale|scale|sm_scale|scaling",
                                           "causal",
                                           "is_causal",
                                           "window_size|sliding_window",
                                           "window_size_left",
                                           "window_size_right",
                                           "attention_chunk|attention_chunk_size",
                                           "softcap|logits_soft_cap",
                                           "dropout_p|dropout"};
static_assert(std::size(kPartNames) == static_cast<std::size_t>(Part::kDropout) + 1);

// Results, and what follows from the other tensors or only guides a kernel.
constexpr std::string_view kHarmless =
    "o|out|output|attn_output|o_scale|lse|softmax_lse|keep|dq|dk|dv|dqkv|dkv|dbias|dsinks|grad_q|"
    "grad_k|grad_v|q_grad|k_grad|v_grad|grad_query|grad_key|grad_value|max_seqlen|"
    "max_seqlen_q|max_seqlen_k|max_query_len|max_seq_len|max_length_q|max_length_k|"
    "num_actual_tokens|slot_mapping|scheduler_metadata|num_splits|deterministic|enable_gqa";

// A tensor with one of these in its name probably changes what is attended to.
constexpr std::string_view kTelling =
    "mask|bias|seq|lens|length|cache|table|page|block|sink|scale|slope|alibi|rotary|rope|"
    "window|causal|cap_|_cap|softcap|indices|indptr|index|idx|pad|position|offset|start|chunk|drop|"
    "grad";

bool is_among(std::string_view name, std::string_view list) {
  return std::ranges::count(split(list, '|'), lower_case(name)) > 0;
}

std::optional<Part> part_named(std::string_view name) {
  for (std::size_t n = 0; n < std::size(kPartNames); ++n) {
    if (is_among(name, kPartNames[n])) return static_cast<Part>(n);
  }
  return std::nullopt;
}

bool looks_like_input(const std::string& name, const StoredTensor& tensor) {
  const std::string lower = lower_case(name);
  const auto is_in_name = [&](std::string_view word) { return lower.find(word) != lower.npos; };
  return std::ranges::any_of(split(kTelling, '|'), is_in_name) || is_among(name, "qv|cos|sin") ||
         (tensor.dtype == "BOOL" && tensor.shape.size() > 1);
}

std::string listed(const std::vector<std::string>& names, std::string_view separator) {
  return excerpt(fmt::format("{}", fmt::join(names, separator)));
}

std::string flag_to_ignore(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNamed = 4;
  return "-load_ignore=" + (names.size() > kMostNamed ? "unknown" : listed(names, ","));
}

}  // namespace

bool spells(std::string_view name, Part part) {
  return is_among(name, kPartNames[static_cast<int>(part)]);
}

bool is_dump(const FileHeader& header) {
  return header.metadata.contains("problem") && header.metadata.contains("backend") &&
         header.metadata.contains("kernel");
}

InputNames::InputNames(const FileHeader& header, std::string_view ignored)
    : ignored_(lower_case(ignored)) {
  std::vector<std::string> all, strangers;
  std::map<Part, std::string> unrotated;
  for (const auto& [name, tensor] : header.tensors) {
    all.push_back(name);
    if (ignores(name) || is_among(name, kHarmless)) continue;
    if (const std::optional<Part> part = part_named(name)) {
      assign(*part, name);
    } else if (is_among(name, "q_unrotated|k_unrotated")) {
      unrotated[is_among(name, "q_unrotated") ? Part::kQ : Part::kK] = name;
    } else {
      strangers.push_back(name);
    }
  }
  // In a dump with RoPE, `q` and `k` are already results, and the tables come from its seed.
  for (const auto& [part, name] : unrotated) names_[part] = name;
  if (!unrotated.empty()) {
    std::erase_if(strangers, [](auto& name) { return is_among(name, "rotary_cos|rotary_sin"); });
  }
  if (names_.empty() || names_.begin()->first > Part::kKvCache) {
    throw BadTensorFile(
        fmt::format("it has no tensor 'q', 'k' or 'v'{}; save them under those names",
                    all.empty() ? "" : ", only " + listed(all, ", ")));
  }
  if (!ignores("unknown")) check_strangers(header, strangers);
}

void InputNames::assign(Part part, const std::string& name) {
  const auto [other, added] = names_.try_emplace(part, name);
  if (added) return;
  throw BadTensorFile(fmt::format(
      "tensors '{}' and '{}' both stand for {}; save only one, or give {}", other->second, name,
      split(kPartNames[static_cast<int>(part)], '|')[0], flag_to_ignore({name})));
}

void InputNames::check_strangers(const FileHeader& header,
                                 const std::vector<std::string>& strangers) const {
  const bool has_both = has(Part::kQkv) || has(Part::kKv) || has(Part::kKvCache);
  std::vector<std::string> missing;
  if (!has(Part::kQ) && !has(Part::kQkv)) missing.emplace_back("'q'");
  if (!has(Part::kK) && !has(Part::kKCache) && !has_both) missing.emplace_back("'k'");
  if (!has(Part::kV) && !has(Part::kVCache) && !has_both) missing.emplace_back("'v'");
  if (!missing.empty() && !strangers.empty()) {
    throw BadTensorFile(
        fmt::format("it has no tensor {}, and {} may be meant, which is not understood; save Q, K "
                    "and V as q, k "
                    "and v, or have what is missing generated with {}",
                    alternatives(missing), listed(strangers, " or "), flag_to_ignore(strangers)));
  }
  std::vector<std::string> inputs = strangers;
  std::erase_if(inputs,
                [&](auto& name) { return !looks_like_input(name, header.tensors.at(name)); });
  if (inputs.empty()) return;
  throw BadTensorFile(
      fmt::format("tensor '{}' looks like an input, and is not understood; save it in a form that "
                  "docs/guide/captures.md lists, or run without it with {}",
                  excerpt(inputs.front()), flag_to_ignore(inputs)));
}

bool InputNames::has_cache() const {
  return has(Part::kKCache) || has(Part::kVCache) || has(Part::kKvCache) ||
         has(Part::kBlockTable) || has(Part::kCacheIndex);
}

bool InputNames::has_lengths() const {
  const auto next = names_.lower_bound(Part::kStarts);
  return next != names_.end() && next->first <= Part::kCachedLengths;
}

bool InputNames::ignores(std::string_view name) const {
  return !name.empty() && std::ranges::count(split(ignored_, ','), lower_case(name)) > 0;
}

std::vector<std::string> InputNames::steering() const {
  std::vector<std::string> names;
  for (const auto& [part, name] : names_) {
    if (part >= Part::kStarts) names.push_back(name);
  }
  return names;
}

}  // namespace fmha
