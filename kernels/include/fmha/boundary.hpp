// What a backend written in C++ needs at the C interface, which no exception may cross.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "fmha/backend.h"

namespace fmha::backends {

class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline fmha_status report(fmha_status status, const char* text, fmha_message* message) {
  if (message != nullptr) std::snprintf(message->text, sizeof message->text, "%s", text);
  return status;
}

// Runs `body`, and turns what it throws into a status and a message.
template <class Body>
fmha_status guarded(fmha_message* message, const Body& body) noexcept {
  try {
    body();
    return FMHA_OK;
  } catch (const Unsupported& reason) {
    return report(FMHA_UNSUPPORTED, reason.what(), message);
  } catch (const Unavailable& reason) {
    return report(FMHA_UNAVAILABLE, reason.what(), message);
  } catch (const std::exception& error) {
    return report(FMHA_ERROR, error.what(), message);
  } catch (...) {
    return report(FMHA_ERROR, "an exception of unknown type", message);
  }
}

// The other side's struct may be older and smaller than ours; what it lacks reads as zero.
template <class Struct>
Struct read_sized(const Struct* given) {
  Struct own{};
  if (given != nullptr) std::memcpy(&own, given, std::min(given->struct_size, sizeof own));
  return own;
}

template <class Struct>
void write_sized(Struct* given, Struct own) {
  own.struct_size = given->struct_size;
  std::memcpy(given, &own, std::min(given->struct_size, sizeof own));
}

constexpr bool is_fp8(fmha_type type) { return type == FMHA_E4M3 || type == FMHA_E5M2; }
constexpr int bytes_of(fmha_type type) { return is_fp8(type) ? 1 : 2; }
constexpr fmha_type wide_type(fmha_type input) { return is_fp8(input) ? FMHA_BF16 : input; }

// Of k and v.
constexpr fmha_type key_type(const fmha_problem& p) {
  return p.fp8_kv != 0 ? FMHA_E4M3 : p.input_type;
}

constexpr bool takes_type(fmha_type own, uint32_t feature_bits, fmha_type input,
                          bool fp8_kv = false) {
  if (fp8_kv && own == FMHA_E4M3) return (feature_bits & FMHA_FEATURE_FP8_KV) != 0;
  return own == input || (is_fp8(input) && (feature_bits & FMHA_FEATURE_WIDENS) != 0);
}

constexpr bool takes_type(const fmha_kernel_info& kernel, fmha_type input, bool fp8_kv = false) {
  return takes_type(kernel.input_type, kernel.feature_bits, input, fp8_kv);
}

// The fields that every backend fills in the same way.
constexpr fmha_backend blank_backend(const char* name, fmha_memory memory) {
  fmha_backend backend{};
  backend.struct_size = sizeof(fmha_backend);
  backend.problem_size = sizeof(fmha_problem);
  backend.interface_version = FMHA_INTERFACE_VERSION;
  backend.memory = memory;
  backend.name = name;
  return backend;
}

}  // namespace fmha::backends
