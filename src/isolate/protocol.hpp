// What a supervisor and its worker say to each other.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "backends/registry.hpp"
#include "device/facts.hpp"
#include "dispatch/compiled.hpp"
#include "run/run.hpp"

namespace fmha::isolate {

using Backends = std::vector<const fmha_backend*>;

// What a worker needs beside what it is built with.
struct Extras {
  std::vector<std::string> plugins;        // entries of -backend
  std::vector<kernels::Compiled> kernels;  // for the native backend
};

// Puts a native backend that also has those kernels in the place of the plain one.
void add_kernels(Backends& known, const std::vector<kernels::Compiled>& kernels);

// A worker's first request. It makes this GPU current, if there is one, and gets a Survey.
struct Start {
  int device = 0;
  bool one_per_gpu = false;  // so it takes only its share of the host's threads
  Extras extras = {};
};

struct Survey {
  int gpu_count = 0;
  std::optional<DeviceFacts> gpu;
};

// Gets an Availability.
struct Probe {
  std::string backend;
};

struct Lineup {
  std::vector<std::string> backends;
  RunOptions options;
};

// Gets any number of Suspect and Progress, and then an Outcome.
struct Order {
  Problem problem;
  Lineup lineup;
};

// The stage while `native` compiles a kernel at its first use, which is nobody's time.
inline constexpr const char* kCompilingStage = "compiling a kernel";

struct Progress {
  std::string stage;
};

struct Outcome {
  std::vector<Result> results;
  bool gpu_lost = false;
};

// In place of any answer: the harness itself threw.
struct Failure {
  std::string message;
};

using Request = std::variant<Start, Probe, Order>;
using Reply = std::variant<Survey, Availability, Suspect, Progress, Outcome, Failure>;

std::string encode_request(Request request);
std::string encode_reply(Reply reply);
Request decode_request(std::string_view bytes);
Reply decode_reply(std::string_view bytes);

bool operator==(const Lineup& a, const Lineup& b);  // callbacks aside

}  // namespace fmha::isolate
