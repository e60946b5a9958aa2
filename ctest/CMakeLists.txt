include(GoogleTest)

# Tests spend their time in the libraries, so their own code is compiled for a quick build.
add_compile_options("$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-Og>")

add_subdirectory(reference)
add_subdirectory(backends)
add_subdirectory(engine)
add_subdirectory(cli)
add_subdirectory(smoke)
add_subdirectory(kernels)
add_subdirectory(gpu)
add_subdirectory(build)
