include(GoogleTest)

add_subdirectory(reference)
add_subdirectory(backends)
add_subdirectory(engine)
add_subdirectory(cli)
add_subdirectory(kernels)
add_subdirectory(gpu)
