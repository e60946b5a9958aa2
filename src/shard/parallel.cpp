#include "shard/parallel.hpp"

#include <exception>
#include <mutex>
#include <thread>

namespace fmha::shard {
namespace {

class SharedWork {
 public:
  explicit SharedWork(const Work& work) : work_(work), options_(work.options) {
    options_.on_stage = [this](const std::string& stage) {
      const std::lock_guard lock(mutex_);
      if (work_.options.on_stage) work_.options.on_stage(stage);
    };
  }

  void run(std::size_t gpu, isolate::Supervisor& supervisor, const Positions& positions) {
    std::unique_lock lock(mutex_);
    try {
      for (const std::size_t position : positions) {
        if (undeliverable_) return;
        const isolate::Backends backends = work_.backends_for(position);
        lock.unlock();
        std::vector<Result> results = supervisor.run(work_.sweep[position], backends, options_);
        lock.lock();
        if (undeliverable_) return;
        undeliverable_ = true;  // if the next line throws
        work_.deliver(gpu, position, std::move(results));
        undeliverable_ = false;
      }
    } catch (const std::exception&) {
      const bool while_delivering = lock.owns_lock();
      if (!while_delivering) lock.lock();
      if (!failure_ || while_delivering) failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const Work& work_;
  RunOptions options_;
  std::mutex mutex_;
  bool undeliverable_ = false;
  std::exception_ptr failure_;
};

}  // namespace

// A worker dies with the thread that started it, so the first GPU stays on this one.
void run_on_each(const std::vector<isolate::Supervisor*>& supervisors, const Work& work) {
  const std::vector<Positions> shards = split(work.sweep, work.positions, supervisors.size());
  SharedWork shared(work);
  {
    std::vector<std::jthread> threads;
    for (std::size_t gpu = 1; gpu < supervisors.size(); ++gpu) {
      threads.emplace_back([&, gpu] { shared.run(gpu, *supervisors[gpu], shards[gpu]); });
    }
    shared.run(0, *supervisors[0], shards[0]);
  }
  shared.rethrow();
}

}  // namespace fmha::shard
