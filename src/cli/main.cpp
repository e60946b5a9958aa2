#include <unistd.h>

#include <iostream>

#include "backends/registry.hpp"
#include "cli/cli.hpp"

int main(int argc, char** argv) {
  return fmha::cli::run({argv, argv + argc}, fmha::built_in_backends(),
                        {std::cout, std::cerr, isatty(STDERR_FILENO) != 0});
}
