// The subcommands. Each returns an exit status, or throws one of program/errors.hpp.
#pragma once

#include <string>
#include <vector>

#include "cli/cli.hpp"
#include "job/context.hpp"

namespace fmha::cli {

struct Invocation : Context {
  const Console& console;
  std::vector<std::string> files = {};  // the words that belong to no flag, in their order
};

int bench(const Invocation& call);
int list(const Invocation& call);
int stress(const Invocation& call);
int tune(const Invocation& call);
int self_test(const Invocation& call);
int fuzz(const Invocation& call);
int info(const Invocation& call);
int compare(const Invocation& call);
int merge(const Invocation& call);
int report(const Invocation& call);

}  // namespace fmha::cli
