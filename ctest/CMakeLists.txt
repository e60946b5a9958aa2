include(GoogleTest)

# Tests spend their time in the libraries, so their own code is compiled for a quick build.
add_compile_options("$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-Og>")

add_subdirectory(engine)
add_subdirectory(cli)
add_subdirectory(store)
add_subdirectory(compare)
add_subdirectory(report)
add_subdirectory(suites)
add_subdirectory(selftest)
add_subdirectory(parsers)
add_subdirectory(kernels)
add_subdirectory(gpu)

# These take long under the sanitizers, and reach little of the program that the others do not.
if(NOT FMHA_SANITIZE)
  add_subdirectory(reference)
  add_subdirectory(backends)
  add_subdirectory(smoke)
  add_subdirectory(build)
  add_subdirectory(layers)
  add_subdirectory(install)
  add_subdirectory(manual)
  add_subdirectory(perf)
  add_subdirectory(plugins)
  add_subdirectory(python)
endif()
