#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "compile/architecture.hpp"
#include "compile/spec.hpp"
#include "jit/nvrtc.hpp"

namespace fmha::compile {

using kernels::jit::NoCompiler;

// A compiler for one architecture. It runs as a process, so that its crash costs one spec.
class Compiler {
 public:
  virtual ~Compiler() = default;

  virtual std::string name() const = 0;
  // All that decides its output, but for the sources.
  virtual std::string identity(const Spec& spec) const = 0;

  // A line of sh that prints the compiler's messages and, on success, a NUL and the binary. Safe to
  // call from several threads.
  virtual std::string command(const Spec& spec, const std::string& source) = 0;
};

// All throw NoCompiler.
std::unique_ptr<Compiler> open_nvrtc(const Architecture& architecture);
std::unique_ptr<Compiler> open_nvcc(const std::string& program, const Architecture& architecture);
std::unique_ptr<Compiler> open_hipcc(const Architecture& architecture);

// Whether `command` is that of NVRTC's process, which is this executable. It must then call
// run_nvrtc(), and exit with that status.
bool is_nvrtc(const std::vector<std::string>& command);
int run_nvrtc(const std::vector<std::string>& command, std::ostream& out);

}  // namespace fmha::compile
