// One attention problem as a compiled cuDNN graph.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "fmha/backend.h"

namespace fmha::cudnn {

class Graph {
 public:
  // For the current GPU. Throws backends::Unsupported with cuDNN's reason where it has no kernel.
  explicit Graph(const fmha_problem& problem);
  ~Graph();

  std::string engine_name() const;
  std::uint64_t workspace_bytes() const;

  void enqueue(const fmha_buffers& buffers, void* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fmha::cudnn
