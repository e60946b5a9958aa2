#include "operands/input_sequences.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace fmha {
namespace {

// The first of these parts that the file has.
StoredList read_list(TensorFile& file, const InputNames& names, std::initializer_list<Part> parts) {
  for (const Part part : parts) {
    if (names.has(part)) return {names[part], file.read_lengths(names[part])};
  }
  return {};
}

StoredSequences::Side make_side(StoredList starts, StoredList lengths) {
  if (starts.empty()) return {{}, std::move(lengths)};
  if (starts.size() < 2 || starts.values[0] != 0 || !std::ranges::is_sorted(starts.values)) {
    throw BadTensorFile(fmt::format(
        "tensor '{}' does not rise from 0; save running sums, such as 0, 28, 128, or the lengths "
        "themselves as seqlens_q and seqlens_k",
        starts.name));
  }
  if (!lengths.empty() && lengths.size() != starts.size() - 1) {
    throw BadTensorFile(fmt::format("tensor '{}' has {} sequences and '{}' has {}; save as many",
                                    starts.name, starts.size() - 1, lengths.name, lengths.size()));
  }
  if (lengths.empty()) {
    lengths.name = starts.name;
    for (std::size_t n = 1; n < starts.values.size(); ++n) {
      lengths.values.push_back(starts.values[n] - starts.values[n - 1]);
    }
  }
  return {std::move(starts), std::move(lengths)};
}

void read_block_table(TensorFile& file, const std::string& name, StoredSequences& sequences) {
  const std::vector<std::int64_t>& shape = file.header().tensors.at(name).shape;
  if (shape.size() != 2 || shape[0] == 0 || shape[1] == 0) {
    throw BadTensorFile(
        fmt::format("tensor '{}' has the shape [{}]; save it with a row of pages for each sequence",
                    name, fmt::join(shape, ", ")));
  }
  sequences.block_table = {name, file.read_integers(name)};
  sequences.table_columns = shape[1];
}

}  // namespace

StoredSequences read_sequences(TensorFile& file, const InputNames& names) {
  const auto read = [&](std::initializer_list<Part> parts) {
    return read_list(file, names, parts);
  };
  StoredSequences sequences;
  sequences.queries =
      make_side(read({Part::kQueryStarts, Part::kStarts}), read({Part::kQueryLengths}));

  // Keys that are not in a cache, and have no lengths of their own, are packed as the queries are.
  StoredList lengths = read({Part::kKeyLengths, Part::kCachedLengths});
  StoredList starts = read({Part::kKeyStarts});
  if (starts.empty() && !names.has_cache()) starts = read({Part::kStarts});
  if (starts.empty() && !names.has_cache() && lengths.empty()) starts = sequences.queries.starts;
  sequences.keys = make_side(std::move(starts), std::move(lengths));
  sequences.keys_lack_new = names.has(Part::kCachedLengths) && !names.has(Part::kKeyLengths);

  sequences.new_keys = make_side(read({Part::kNewKeyStarts}), {});
  sequences.cache_index = read({Part::kCacheIndex});
  if (names.has(Part::kBlockTable)) read_block_table(file, names[Part::kBlockTable], sequences);
  return sequences;
}

}  // namespace fmha
