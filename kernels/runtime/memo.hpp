#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

namespace fmha::kernels {

// Answers that are found once and kept, for any number of threads.
template <class Key, class Value>
class Memo {
 public:
  // Threads that miss a key at once may each call `find`. Nothing is kept where it throws.
  template <class Find>
  const Value& get(const Key& key, const Find& find) {
    {
      const std::shared_lock lock(mutex_);
      if (const auto known = values_.find(key); known != values_.end()) return known->second;
    }
    Value value = find();
    const std::unique_lock lock(mutex_);
    return values_.emplace(key, std::move(value)).first->second;
  }

 private:
  std::shared_mutex mutex_;
  std::map<Key, Value> values_;
};

}  // namespace fmha::kernels
