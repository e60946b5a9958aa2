add_library(fmha_interface INTERFACE)
target_include_directories(fmha_interface INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
add_library(fmha_bench::plugin ALIAS fmha_interface)
set_target_properties(fmha_interface PROPERTIES EXPORT_NAME plugin)

# For variant/features.hpp.
add_library(fmha_features INTERFACE)
target_include_directories(fmha_features INTERFACE .)
target_link_libraries(fmha_features INTERFACE fmha_interface)

add_library(fmha_kernels STATIC
  cache/prelude.cpp
  cache/remainder.cpp
  cache/shared_prefix.cpp
  decode/plan.cpp
  decode/tiling.cpp
  dispatch/architecture.cpp
  dispatch/backend.cpp
  dispatch/checks.cpp
  dispatch/choice.cpp
  dispatch/emulated.cpp
  emulator/block.cpp
  emulator/instructions.cpp
  hopper/tilings.cpp
  hopper/work_plan.cpp
  jit/cache.cpp
  jit/first_use.cpp
  jit/nvrtc.cpp
  portable/backward_plan.cpp
  portable/plans.cpp
  portable/repair_plan.cpp
  portable/setup.cpp
  portable/sink_plan.cpp
  dispatch/demands.cpp
  runtime/shapes.cpp
  schedule/bounds.cpp
  schedule/host_lengths.cpp
  schedule/scheduler.cpp
  sliced/backward_plan.cpp)
set(fibers ${CMAKE_CURRENT_SOURCE_DIR}/emulator/fiber.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND NOT FMHA_SANITIZE)
  set(fibers ${CMAKE_CURRENT_SOURCE_DIR}/emulator/fiber_x86_64.cpp)
endif()
set(FMHA_FIBER_SOURCE "${fibers}" PARENT_SCOPE)
target_sources(fmha_kernels PRIVATE "${fibers}")
target_include_directories(fmha_kernels PRIVATE .)
target_link_libraries(fmha_kernels PUBLIC fmha_interface PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# -O3 takes longer to compile, and plans have no loop that it helps.
target_compile_options(fmha_kernels PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>)
list(JOIN FMHA_KERNEL_ARCHITECTURES " " names)
set_source_files_properties(dispatch/architecture.cpp PROPERTIES
  COMPILE_DEFINITIONS "FMHA_KERNEL_ARCHITECTURES=\"${names}\"")

file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.cuh *.hpp *.h *.in)
fmha_embed(fmha_kernels HEADER jit/sources.hpp FUNCTION fmha::kernels::jit::kernel_sources
  ROOTS ${CMAKE_CURRENT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR} FILES ${headers})

set(FMHA_INSTANCES "${PROJECT_SOURCE_DIR}/configs/instances.json" CACHE FILEPATH
    "The list of kernel instances to build")
include(Instances.cmake)
include(Selection.cmake)

if(nvrtc_library)
  cmake_path(REMOVE_FILENAME nvrtc_library OUTPUT_VARIABLE nvrtc_directory)
endif()
set_source_files_properties(jit/nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
  "FMHA_NVRTC_DIRECTORY=\"${nvrtc_directory}\";$<$<BOOL:${FMHA_CUDA}>:FMHA_WITH_CUDA>")

# For device code that the host's compiler takes.
set(FMHA_EMULATED_OPTIONS -fno-strict-aliasing -Wno-unknown-pragmas)
set(FMHA_EMULATED_OPTIONS "${FMHA_EMULATED_OPTIONS}" PARENT_SCOPE)

function(fmha_add_emulated_sources target lanes optimisation)
  if(NOT ARGN)
    return()
  endif()
  add_library(${target} OBJECT ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_include_directories(${target} PRIVATE . include)
  target_compile_definitions(${target} PRIVATE FMHA_EMULATED_LANES=${lanes})
  target_compile_options(${target} PRIVATE ${optimisation} ${FMHA_EMULATED_OPTIONS})
  target_sources(fmha_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

string(REGEX REPLACE "^common$" all portable_selection "${FMHA_EMULATE}")
foreach(lanes 32 64)
  fmha_generate_instances(sources emu${lanes} cpp emu${lanes} ONLY "${portable_selection}")
  # -O2 would compile for twice as long, and the emulator spends its time elsewhere.
  fmha_add_emulated_sources(fmha_emu${lanes}_instances ${lanes} -O1 ${sources})
endforeach()

# emu90 and emu100 need the toolkit's headers, and the host code of the kernels that they run.
if(FMHA_CUDA)
  fmha_generate_instances(sources emu90 cpp emu90 ONLY "${FMHA_EMULATE}" GUEST)
  fmha_generate_instances(more_sources emu100 cpp emu100 ONLY "${FMHA_EMULATE}" GUEST)
  fmha_add_emulated_sources(fmha_emu90_instances 32 -Og
    hopper/emulated_kernels.cpp ${sources} ${more_sources})
  set_target_properties(fmha_emu90_instances PROPERTIES UNITY_BUILD_MODE BATCH)  # one file
  target_compile_definitions(fmha_emu90_instances PRIVATE FMHA_EMULATED_SM90)
  target_link_libraries(fmha_emu90_instances PRIVATE CUDA::toolkit)
  target_sources(fmha_kernels PRIVATE
    emulator/nvidia/async_proxy.cpp
    emulator/nvidia/cluster.cpp
    emulator/nvidia/completion.cpp
    emulator/nvidia/global_wait.cpp
    emulator/nvidia/mbarrier.cpp
    emulator/nvidia/mma.cpp
    emulator/nvidia/named_barrier.cpp
    emulator/nvidia/registers.cpp
    emulator/nvidia/tcgen05_mma.cpp
    emulator/nvidia/tcgen05_moves.cpp
    emulator/nvidia/tensor_core.cpp
    emulator/nvidia/tensor_map.cpp
    emulator/nvidia/tensor_memory.cpp
    emulator/nvidia/tma.cpp
    emulator/nvidia/wgmma.cpp)
else()
  fmha_generate_instances(sources emu90 cpp GUEST)
  fmha_generate_instances(sources emu100 cpp GUEST)
endif()

if(FMHA_HIP)
  target_sources(fmha_kernels PRIVATE
    dispatch/compiled.cpp dispatch/native.cpp runtime/gpu_machine.cpp)
  target_link_libraries(fmha_kernels PRIVATE fmha::hip_runtime)
  fmha_generate_instances(sources gpu hip ${FMHA_HIP_ARCHITECTURES})
  fmha_add_hip_sources(fmha_kernels ${sources})
elseif(FMHA_CUDA)
  target_sources(fmha_kernels PRIVATE
    blackwell/plan.cpp
    dispatch/compiled.cpp
    dispatch/native.cpp
    hopper/backward_plan.cpp
    hopper/empty_plan.cu
    hopper/forward_plan.cpp
    hopper/key_copy.cu
    hopper/paged_plan.cpp
    hopper/persistent_plan.cpp
    hopper/sliding/layout.cpp
    hopper/sliding/plan.cpp
    latent/plan.cpp
    sliced/wgmma/plan.cpp
    sm90/tensor_map.cpp
    portable/tma_plan.cpp
    runtime/gpu_machine.cpp
    variant/weight_range.cpp)
  target_link_libraries(fmha_kernels PRIVATE CUDA::cudart_static)
  # They give the parts of their families the same names.
  set_source_files_properties(hopper/backward_plan.cpp hopper/forward_plan.cpp
    hopper/paged_plan.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON)

  fmha_architecture_names(architectures ${FMHA_CUDA_ARCHITECTURES})
  if(FMHA_FIRST_USE)
    set(selection ONLY "${FMHA_PRECOMPILE}" DEFERRED deferred)
  endif()
  fmha_generate_instances(sources gpu cu ${architectures} ${selection})
  # For scripts/check-kernels --built.
  file(CONFIGURE OUTPUT instances/gpu/precompiled CONTENT "${sources}" @ONLY)
  if(deferred)
    set(FMHA_FIRST_USE ON PARENT_SCOPE)
    target_sources(fmha_kernels PRIVATE ${deferred})
    set_source_files_properties(${deferred} PROPERTIES COMPILE_OPTIONS -w)
  endif()
  foreach(source IN LISTS sources)
    get_source_file_property(own "${source}" FMHA_ARCHITECTURES)
    list(TRANSFORM own REPLACE "sm_(.*)" "-gencode=arch=compute_\\1,code=sm_\\1")
    if(source MATCHES schedule_table)
      list(APPEND own --use_fast_math)  # its floats are estimates, and each launch waits for it
    endif()
    set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS "${own}")
  endforeach()
  if(sources)
    add_library(fmha_cuda_instances OBJECT ${sources})
    set(launcher sh ${PROJECT_SOURCE_DIR}/cmake/keep_ptxas_log.sh ${CMAKE_CUDA_COMPILER_LAUNCHER})
    set_target_properties(fmha_cuda_instances PROPERTIES
      CUDA_ARCHITECTURES OFF CUDA_COMPILER_LAUNCHER "${launcher}")
    target_include_directories(fmha_cuda_instances PRIVATE . include)
    target_compile_options(fmha_cuda_instances PRIVATE -Xptxas=-v ${FMHA_INSTANCE_FLAGS})
    target_sources(fmha_kernels PRIVATE $<TARGET_OBJECTS:fmha_cuda_instances>)
  endif()
else()
  target_sources(fmha_kernels PRIVATE dispatch/absent.cpp)
endif()

fmha_check_selection()

if(FMHA_SANITIZE)
  return()
endif()

# What gets installed. As a shared library it carries its needs along, so that a program in C can
# link it with no CUDA toolkit, OpenMP or C++ compiler.
file(CONFIGURE OUTPUT shared.cpp CONTENT "")
add_library(fmha_shared_kernels SHARED ${CMAKE_CURRENT_BINARY_DIR}/shared.cpp)
add_library(fmha_bench::kernels ALIAS fmha_shared_kernels)
target_link_libraries(fmha_shared_kernels PRIVATE fmha_kernels)
target_include_directories(fmha_shared_kernels INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(fmha_shared_kernels PRIVATE
  LINKER:--version-script=${exports} LINKER:--no-undefined
  LINKER:--undefined=fmha_native_backend LINKER:--undefined=fmha_emu32_backend)
file(STRINGS include/fmha/backend.h interface_version REGEX "^#define FMHA_INTERFACE_VERSION ")
string(REGEX MATCH "[0-9]+" interface_version "${interface_version}")
set_target_properties(fmha_shared_kernels PROPERTIES
  OUTPUT_NAME fmha_kernels EXPORT_NAME kernels SOVERSION ${interface_version} LINK_DEPENDS ${exports})
