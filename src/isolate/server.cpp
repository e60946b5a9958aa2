#include "isolate/server.hpp"

#include <omp.h>

#include <algorithm>
#include <stdexcept>

#include "jit/first_use.hpp"
#include "plugins/plugins.hpp"

namespace fmha::isolate {
namespace {

class Server {
 public:
  Server(const Channel& channel, Backends known) : channel_(channel), known_(std::move(known)) {}

  Reply operator()(const Start& start) {
    for (const std::string& entry : start.extras.plugins) {
      known_.push_back(plugins::open(entry, known_));
    }
    add_kernels(known_, start.extras.kernels);
    Survey survey{.gpu_count = gpu_count(), .gpu = std::nullopt};
    if (start.device >= survey.gpu_count) return survey;
    if (start.one_per_gpu)
      omp_set_num_threads(std::max(omp_get_max_threads() / survey.gpu_count, 1));
    select_gpu(start.device);
    survey.gpu = gpu_facts();
    return survey;
  }

  Reply operator()(const Probe& request) const { return probe(*find(request.backend)); }

  Reply operator()(const Order& order) {
    if (lineup_ != order.lineup) line_up(order.lineup);
    const kernels::jit::Listener listener([this](bool compiling) {
      channel_.send(encode_reply(Progress{compiling ? kCompilingStage : stage_}));
    });
    std::vector<Result> results = runner_->run(order.problem);
    return Outcome{std::move(results), runner_->gpu_lost()};
  }

 private:
  const fmha_backend* find(const std::string& name) const {
    if (const fmha_backend* backend = find_backend(name, known_)) return backend;
    throw std::runtime_error("the worker has no backend called " + name);
  }

  void line_up(const Lineup& lineup) {
    Backends backends;
    for (const std::string& name : lineup.backends) backends.push_back(find(name));
    RunOptions options = lineup.options;
    options.on_suspect = [this](const Suspect& suspect) { channel_.send(encode_reply(suspect)); };
    options.on_stage = [this](const std::string& stage) {
      stage_ = stage;
      channel_.send(encode_reply(Progress{stage}));
    };
    if (runner_) {
      runner_->reconfigure(backends, std::move(options));
    } else {
      runner_.emplace(backends, std::move(options));
    }
    lineup_ = lineup;
  }

  const Channel& channel_;
  Backends known_;
  std::optional<Lineup> lineup_;
  std::optional<Runner> runner_;
  std::string stage_;
};

}  // namespace

void serve(const Channel& channel, const Backends& known) {
  Server server(channel, known);
  while (const std::optional<std::string> bytes = channel.receive()) {
    try {
      channel.send(encode_reply(std::visit(server, decode_request(*bytes))));
    } catch (const std::exception& error) {
      channel.send(encode_reply(Failure{error.what()}));
    }
  }
}

}  // namespace fmha::isolate
