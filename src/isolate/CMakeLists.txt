# C++20 can bind a struct's fields only to a list of names of the right length: one for each.
# Boost.PFR has such lists, but Debian 12's Boost is too old for it, and apt removes SciPy to
# install the newer one.
set(most_fields 128)
set(names "")
set(bindings "")
foreach(count RANGE 1 ${most_fields})
  list(APPEND names f${count})
  list(JOIN names ", " listed)
  string(APPEND bindings "
auto fields_of(auto& object, FieldCount<${count}>) {
  auto& [${listed}] = object;
  return std::tie(${listed});
}
")
endforeach()
configure_file(bindings.hpp.in generated/isolate/bindings.hpp @ONLY)

add_library(fmha_isolate STATIC
  channel.cpp
  interrupt.cpp
  protocol.cpp
  server.cpp
  supervisor.cpp
  watchdog.cpp
  worker.cpp)
target_include_directories(fmha_isolate PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
find_package(Threads REQUIRED)
target_link_libraries(fmha_isolate
  PUBLIC fmha_backends fmha_compile fmha_run
  PRIVATE fmha_device fmha_plugins fmha_quick_build fmt::fmt-header-only OpenMP::OpenMP_CXX Threads::Threads)
