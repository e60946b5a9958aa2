// NVRTC is opened when it is needed, so that any build can compile for NVIDIA and none needs it to
// start.
#pragma once

#include <string>

#include "fmha/boundary.hpp"

namespace fmha::kernels::jit {

class NoCompiler : public backends::Unavailable {
 public:
  using Unavailable::Unavailable;
};

// The translation unit for a compiler that is called at run time, from the filled-in template of
// the instance `name`. Its binary holds the instance's Demands.
std::string translation_unit(const std::string& name, const std::string& filled);

// Of a compiler's messages: the first error, and the line of source under it. Empty for none.
std::string first_error(const std::string& log);

// Safe to call from several threads.
class Nvrtc {
 public:
  struct Output {
    std::string log;
    std::string binary;  // empty after an error
  };

  Nvrtc();  // throws NoCompiler

  const std::string& path() const { return path_; }
  const std::string& name() const { return name_; }  // "NVRTC 13.0"

  // All that decides its output for an instance, but for the sources.
  std::string identity(const std::string& instance, const std::string& architecture) const;

  Output compile(const std::string& instance, const std::string& architecture,
                 const std::string& source) const;

 private:
  void* find(const std::string& function) const;
  template <class... Arguments>
  int call(const std::string& function, Arguments... arguments) const;
  std::string read(void* program, const std::string& function) const;

  void* library_;  // stays open
  std::string path_, name_;
};

}  // namespace fmha::kernels::jit
