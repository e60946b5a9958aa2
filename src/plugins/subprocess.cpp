#include "plugins/subprocess.hpp"

#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "program/errors.hpp"

namespace fmha {

Finished run_shell(const std::string& line) {
  std::FILE* const pipe = popen(("exec </dev/null; " + line).c_str(), "re");
  if (pipe == nullptr) throw std::system_error(errno, std::generic_category(), "starting a shell");
  Finished finished;
  std::array<char, BUFSIZ> block{};
  while (const std::size_t bytes = std::fread(block.data(), 1, block.size(), pipe)) {
    finished.output.append(block.data(), bytes);
  }
  const int status = pclose(pipe);
  finished.status = WIFEXITED(status) ? WEXITSTATUS(status) : kExitSignal + WTERMSIG(status);
  return finished;
}

}  // namespace fmha
