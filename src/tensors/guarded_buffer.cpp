#include "tensors/guarded_buffer.hpp"

#include <algorithm>
#include <vector>

namespace fmha {

GuardedBuffer::GuardedBuffer(Device& device, std::size_t bytes, std::size_t guard_bytes,
                             std::size_t alignment)
    : allocation_(device, alignment % kAlignment + bytes + 2 * guard_bytes),
      guarded_(allocation_.region().subspan(alignment % kAlignment)),
      guard_bytes_(guard_bytes) {
  poison_all();
}

Region GuardedBuffer::contents() const {
  return guarded_.subspan(guard_bytes_, guarded_.size() - 2 * guard_bytes_);
}

void GuardedBuffer::poison_contents() { allocation_.device().fill(contents(), kPoison); }
void GuardedBuffer::poison_all() { allocation_.device().fill(allocation_.region(), kPoison); }

std::optional<std::string> GuardedBuffer::breach() const {
  const auto changed = [](std::byte value) { return value != kPoison; };
  std::vector<std::byte> band(guard_bytes_);

  allocation_.device().download(band.data(), guarded_.last(guard_bytes_));
  if (const auto at = std::find_if(band.begin(), band.end(), changed); at != band.end()) {
    return "at byte " + std::to_string(at - band.begin() + 1) + " past its end";
  }
  allocation_.device().download(band.data(), guarded_.first(guard_bytes_));
  if (const auto at = std::find_if(band.rbegin(), band.rend(), changed); at != band.rend()) {
    return "at byte " + std::to_string(at - band.rbegin() + 1) + " before its start";
  }
  return std::nullopt;
}

}  // namespace fmha
