#include "cli/cli.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "cli/arguments.hpp"
#include "cli/command_table.hpp"
#include "cli/help.hpp"
#include "compile/compiler.hpp"
#include "isolate/interrupt.hpp"
#include "isolate/worker.hpp"
#include "job/extras.hpp"
#include "plugins/guard.hpp"
#include "problem/text.hpp"
#include "program/errors.hpp"
#include "program/version.hpp"
#include "results/saved.hpp"

namespace fmha::cli {
namespace {

const Command& find_command(std::string_view word) {
  std::vector<std::string> words;
  for (const Command& command : commands()) {
    if (command.word == lower_case(word)) return command;
    words.emplace_back(command.word);
  }
  throw UsageError(fmt::format("'{}' is not a command; use {}, or see --help", excerpt(word),
                               alternatives(words)));
}

void check_flags_apply(const Command& command, const Flags& flags) {
  for (const auto& [name, value] : flags) {
    if (command.flags.empty() || takes(command, name)) continue;
    std::vector<std::string> names;
    for (const std::string_view taken : split(command.flags, '|')) {
      names.push_back(fmt::format("-{}", taken));
    }
    if (command.problem_flags)
      names.emplace_back(command.run == fuzz ? "a problem flag that it can pin" : "a problem flag");
    throw UsageError(fmt::format("{} does not apply to {}; use {}", value.source, command.word,
                                 alternatives(names)));
  }
}

void check_one_device(const Command& command, const Flags& flags) {
  if (command.flags.empty() || !flags.contains("device")) return;
  const Value& device = flags.at("device");
  if (lower_case(device.text) != "all") return;
  refuse(device, device.text,
         fmt::format("splits a sweep, and {} uses one GPU; give its number, from 0", command.word));
}

int dispatch(const std::vector<std::string>& words, const Backends& backends,
             const Console& console) {
  const bool has_word = words.size() > 1 && !words[1].starts_with('-');
  if (has_word && lower_case(words[1]) == "help") {
    console.out << help_text(nullptr, words.size() > 2 ? words[2] : "");
    return kExitSuccess;
  }
  const Command* const named = has_word ? &find_command(words[1]) : nullptr;
  Arguments arguments = parse_arguments({words.begin() + (has_word ? 2 : 1), words.end()},
                                        named != nullptr && !named->files.empty());
  if (arguments.help || arguments.version) {
    console.out << (arguments.help ? help_text(named, *arguments.help) : version_line() + '\n');
    return kExitSuccess;
  }
  Invocation call{{words, arguments.flags, backends}, console, arguments.files};
  if (named != nullptr) {
    check_flags_apply(*named, call.flags);
    check_one_device(*named, call.flags);
    if (named->run == bench) call.flags.try_emplace("direction", Value{words[1], "-direction"});
  }
  add_plugins(call);
  return named != nullptr ? named->run(call) : bench(call);
}

int run_and_catch(const std::vector<std::string>& command, const Backends& backends,
                  const Console& console) {
  const auto tell = [&](const char* kind, const std::exception& error, int status) {
    console.err << kind << ": " << error.what() << '\n';
    return status;
  };
  try {
    if (compile::is_nvrtc(command)) return compile::run_nvrtc(command, console.out);
    if (!isolate::is_worker(command)) return dispatch(command, backends, console);
    isolate::work(backends);
    return kExitSuccess;
  } catch (const isolate::Interrupted& stop) {
    return tell("interrupted", stop, kExitSignal + stop.signal());
  } catch (const UsageError& error) {
    return tell("error", error, kExitUsage);
  } catch (const BadResultFile& error) {
    return tell("error", error, kExitUsage);
  } catch (const compile::NoCompiler& error) {
    return tell("unavailable", error, kExitAbsent);
  } catch (const Absent& error) {
    return tell("unavailable", error, kExitAbsent);
  } catch (const std::exception& error) {
    return tell("error", error, kExitFailure);
  }
}

// Or else the next file or socket to be opened would get what is printed. A write to a stdout that
// was closed must still fail.
void fill_closed_streams() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) >= 0) continue;
    open("/dev/null", descriptor == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

int run(const std::vector<std::string>& command, const Backends& backends, const Console& console) {
  const int status = run_and_catch(command, backends, console);
  if (console.out.flush()) return status;
  console.err
      << "error: standard output could not be written; free some space, or send it elsewhere\n";
  return status == kExitSuccess || status == kExitAbsent ? kExitUsage : status;
}

int run_main(const std::vector<std::string>& command, const Backends& backends) {
  fill_closed_streams();
  const int status = run(command, backends, {std::cout, std::cerr, isatty(STDERR_FILENO) != 0});
  plugins::allow_exit();
  if (const int signal = status - kExitSignal; signal == SIGINT || signal == SIGTERM) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  return status;
}

}  // namespace fmha::cli
