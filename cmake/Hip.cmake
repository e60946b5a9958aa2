# The build for AMD GPUs. With FMHA_HIP it defines the target fmha::hip_runtime, for host code, and
# fmha_add_hip_sources. CMake's own HIP language refuses hipcc and cannot find Debian 12's ROCm.
option(FMHA_HIP "Build for AMD GPUs with hipcc, instead of CUDA" OFF)
if(NOT FMHA_HIP)
  return()
endif()
if(FMHA_CUDA AND NOT FMHA_CUDA MATCHES "^[Aa][Uu][Tt][Oo]$")
  message(FATAL_ERROR "FMHA_HIP and FMHA_CUDA are both on. One executable is for one vendor: "
    "use the preset hip or the preset default.")
endif()
set(FMHA_CUDA OFF)

set(rocm HINTS ENV ROCM_PATH PATHS /opt/rocm)
find_program(FMHA_HIPCC hipcc ${rocm} PATH_SUFFIXES bin)
find_path(FMHA_HIP_INCLUDE_DIR hip/hip_runtime_api.h ${rocm} PATH_SUFFIXES include)
find_library(FMHA_HIP_LIBRARY amdhip64 ${rocm} PATH_SUFFIXES lib)
if(NOT FMHA_HIPCC OR NOT FMHA_HIP_INCLUDE_DIR OR NOT FMHA_HIP_LIBRARY)
  message(FATAL_ERROR "FMHA_HIP is on, but hipcc, HIP's headers or libamdhip64 was not found. "
    "Install ROCm (on Debian: hipcc and libamdhip64-dev), or set ROCM_PATH.")
endif()

include("${CMAKE_CURRENT_LIST_DIR}/HipFlags.cmake")
set(FMHA_HIP_ARCHITECTURES "" CACHE STRING "Such as gfx90a;gfx942. Empty: the GPUs found")
fmha_choose_hip_architectures(FMHA_HIP_ARCHITECTURES "${FMHA_HIPCC}" "${FMHA_HIP_ARCHITECTURES}")
message(STATUS "HIP, architectures: ${FMHA_HIP_ARCHITECTURES}")

add_library(fmha::hip_runtime INTERFACE IMPORTED)
target_include_directories(fmha::hip_runtime INTERFACE "${FMHA_HIP_INCLUDE_DIR}")
target_compile_definitions(fmha::hip_runtime INTERFACE FMHA_WITH_HIP __HIP_PLATFORM_AMD__)
target_link_libraries(fmha::hip_runtime INTERFACE "${FMHA_HIP_LIBRARY}")

# Compiles the sources as HIP, whatever their extension, with the target's include directories and
# definitions, and adds the objects to it. A source's FMHA_ARCHITECTURES narrows the build's.
function(fmha_add_hip_sources target)
  # /usr/include must keep its place after the C++ library's directories.
  set(includes "$<FILTER:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,EXCLUDE,^/usr/include$>")
  set(definitions "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  set(directory "${CMAKE_CURRENT_BINARY_DIR}/${target}.hip")
  file(MAKE_DIRECTORY "${directory}")
  foreach(source IN LISTS ARGN)
    get_source_file_property(architectures "${source}" FMHA_ARCHITECTURES)
    if(NOT architectures)
      set(architectures ${FMHA_HIP_ARCHITECTURES})
    endif()
    list(TRANSFORM architectures PREPEND --offload-arch=)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source FILENAME name)
    set(object "${directory}/${name}.o")
    add_custom_command(OUTPUT "${object}"
      COMMAND ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd
              "${FMHA_HIPCC}" ${architectures} ${FMHA_HIP_FLAGS} -fPIC
              "$<$<BOOL:${includes}>:-I$<JOIN:${includes},;-I>>"
              "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},;-D>>"
              -MD -MF "${object}.d" -x hip -c "${source}" -o "${object}"
      DEPENDS "${source}"
      DEPFILE "${object}.d"
      COMMENT "Building HIP object ${name}.o"
      COMMAND_EXPAND_LISTS VERBATIM)
    target_sources(${target} PRIVATE "${object}")
  endforeach()
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX)
endfunction()
