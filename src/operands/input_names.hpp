// What the tensors of the file of -load are, by the names that FlashAttention, PyTorch's SDPA,
// Transformers, vLLM and -dump give them.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tensors/safetensors_header.hpp"

namespace fmha {

enum class Part {
  kQ,
  kK,
  kV,
  kQkv,
  kKv,
  kKCache,
  kVCache,
  kKvCache,
  kDo,
  kBias,
  kMask,
  kSlopes,
  kSinks,
  kIndices,
  kQScale,
  kKScale,
  kVScale,
  kDoScale,
  // Those from here on steer a problem, and are not among its operands.
  kStarts,  // running sums of the lengths
  kQueryStarts,
  kKeyStarts,
  kQueryLengths,
  kKeyLengths,
  kCachedLengths,  // without the keys that are appended
  kBlockTable,
  kCacheIndex,
  kNewKeyStarts,
  // The arguments of a call, which may be in the metadata instead.
  kSoftmaxScale,
  kCausal,
  kIsCausal,
  kWindow,
  kWindowLeft,
  kWindowRight,
  kChunk,
  kSoftCap,
  kDropout,
};

// Whether `name` is one of that part's, in any letter case.
bool spells(std::string_view name, Part part);

// In the metadata: how many rows a scale of a tensor with three axes stands for, if not 128.
inline constexpr const char* kScaleRowsKey = "rows_per_scale";

// Whether -dump wrote the file.
bool is_dump(const FileHeader& header);

class InputNames {
 public:
  // `ignored` is the list of -load_ignore. Throws BadTensorFile where the file has none of Q, K and
  // V, two tensors for one part, or a tensor that may be an input and is not understood.
  InputNames(const FileHeader& header, std::string_view ignored);

  bool has(Part part) const { return names_.contains(part); }
  std::string operator[](Part part) const { return has(part) ? names_.at(part) : ""; }

  bool has_cache() const;  // under a cache's name, or by a table or an index
  bool has_lengths() const;
  std::vector<std::string> steering() const;
  bool ignores(std::string_view name) const;

 private:
  void assign(Part part, const std::string& name);
  void check_strangers(const FileHeader& header, const std::vector<std::string>& strangers) const;

  std::map<Part, std::string> names_;
  std::string ignored_;
};

}  // namespace fmha
