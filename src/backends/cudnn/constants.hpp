// Small arrays that a graph reads from the GPU's memory, and that last as long as it does.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace fmha::cudnn {

class Constants {
 public:
  // Copies to the current GPU, and returns the copy once any stream can read it.
  void* add(const void* data, std::size_t bytes);

 private:
  struct Free {
    void operator()(void* array) const;
  };

  std::vector<std::unique_ptr<void, Free>> arrays_;
};

}  // namespace fmha::cudnn
