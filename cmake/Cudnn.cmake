# The headers that the cudnn backend needs: cuDNN's own and NVIDIA's C++ front end. Defines the
# target fmha::cudnn_headers, or says in FMHA_CUDNN_ABSENT why there is none.
option(FMHA_CUDNN "Build the cudnn backend where cuDNN's headers are found" ON)
set(cudnn_frontend_release 1.35)
set(cudnn_frontend_version ${cudnn_frontend_release}.1)

# Where pip puts both packages; empty with no Python.
function(fmha_python_site result)
  execute_process(COMMAND python3 -c "import sysconfig; print(sysconfig.get_path('platlib'))"
    OUTPUT_VARIABLE site OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${site}" PARENT_SCOPE)
endfunction()

# A find_path validator. Older front ends lack calls that the backend makes, and newer ones may call
# cuDNN functions that it does not forward.
function(fmha_is_pinned_frontend result directory)
  set(version "")
  if(EXISTS "${directory}/cudnn_frontend_version.h")
    file(STRINGS "${directory}/cudnn_frontend_version.h" version REGEX "_M[A-Z]+_VERSION [0-9]+$")
  endif()
  list(TRANSFORM version REPLACE ".* " "")
  list(JOIN version . version)
  if(NOT version STREQUAL cudnn_frontend_release)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Not FetchContent, because a failed download must not stop the build. The headers in a wheel are
# the same for every platform.
function(fmha_download_frontend directory)
  message(STATUS "cuDNN's front end ${cudnn_frontend_release} is not installed: downloading it")
  string(CONCAT url "https://files.pythonhosted.org/packages/35/d2/"
    "6a2f688c80bc24dc94dc1c72092b926b66621cef185a7b7e2d5deff55549/nvidia_cudnn_frontend-"
    "${cudnn_frontend_version}-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl")
  set(wheel "${directory}.zip")
  file(DOWNLOAD "${url}" "${wheel}" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 15 TIMEOUT 300)
  if(NOT status MATCHES "^0;")
    list(GET status 1 reason)
    message(STATUS "The download failed: ${reason}")
    return()
  endif()
  file(SHA256 "${wheel}" hash)
  if(NOT hash STREQUAL "fde19f36d52b93a2a99f01b7d6f3226a7bb1b36a82f27e7e044d261683a263a2")
    message(WARNING "${url} is not the pinned file, and is left out")
  else()
    file(ARCHIVE_EXTRACT INPUT "${wheel}" DESTINATION "${directory}" PATTERNS "include/*")
  endif()
  file(REMOVE "${wheel}")
endfunction()

function(fmha_import_cudnn_headers why_not)
  if(NOT FMHA_CUDA)
    set(${why_not} "this build has no CUDA code" PARENT_SCOPE)
    return()
  elseif(NOT FMHA_CUDNN)
    set(${why_not} "this build was configured with FMHA_CUDNN=OFF" PARENT_SCOPE)
    return()
  endif()

  # cudnn_graph.h came with cuDNN 9.
  fmha_python_site(site)
  find_path(FMHA_CUDNN_INCLUDE_DIR cudnn_graph.h PATH_SUFFIXES include
    HINTS ENV CUDNN_PATH ${CUDAToolkit_INCLUDE_DIRS} PATHS "${site}/nvidia/cudnn")
  if(NOT FMHA_CUDNN_INCLUDE_DIR)
    set(${why_not} "this build found no headers of cuDNN 9. Install them or set CUDNN_PATH, and \
configure again" PARENT_SCOPE)
    return()
  endif()

  find_file(nvrtc nvrtc.h PATHS ${CUDAToolkit_INCLUDE_DIRS} NO_DEFAULT_PATH NO_CACHE)
  if(NOT nvrtc)
    set(${why_not} "cuDNN's front end includes nvrtc.h, which this toolkit lacks. Install \
cuda-nvrtc-dev, and configure again" PARENT_SCOPE)
    return()
  endif()

  # find_path does not validate what the cache holds.
  set(is_pinned TRUE)
  fmha_is_pinned_frontend(is_pinned "${FMHA_CUDNN_FRONTEND_INCLUDE_DIR}")
  if(FMHA_CUDNN_FRONTEND_INCLUDE_DIR AND NOT is_pinned)
    message(STATUS "${FMHA_CUDNN_FRONTEND_INCLUDE_DIR} does not hold cuDNN's front end "
      "${cudnn_frontend_release}, and is passed over")
    unset(FMHA_CUDNN_FRONTEND_INCLUDE_DIR CACHE)
  endif()
  set(download "${PROJECT_BINARY_DIR}/_deps/cudnn_frontend-${cudnn_frontend_version}")
  set(search FMHA_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend_version.h PATH_SUFFIXES include
    PATHS "${site}" "${download}" VALIDATOR fmha_is_pinned_frontend)
  find_path(${search})
  if(NOT FMHA_CUDNN_FRONTEND_INCLUDE_DIR)
    fmha_download_frontend("${download}")
    find_path(${search})
  endif()
  if(NOT FMHA_CUDNN_FRONTEND_INCLUDE_DIR)
    set(${why_not} "this build found no cuDNN front end. Run pip install \
nvidia-cudnn-frontend==${cudnn_frontend_version}, and configure again" PARENT_SCOPE)
    return()
  endif()

  fmha_import_headers(fmha::cudnn_headers
    "${FMHA_CUDNN_FRONTEND_INCLUDE_DIR};${FMHA_CUDNN_INCLUDE_DIR}")
  target_compile_definitions(fmha::cudnn_headers INTERFACE CUDNN_FRONTEND_SKIP_JSON_LIB)
endfunction()

fmha_import_cudnn_headers(FMHA_CUDNN_ABSENT)
if(FMHA_CUDNN_ABSENT)
  message(STATUS "No cudnn backend: ${FMHA_CUDNN_ABSENT}")
endif()
