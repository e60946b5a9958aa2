# The headers that the cudnn backend needs: cuDNN's own and NVIDIA's C++ front end. Defines the
# target fmha::cudnn_headers, or says in FMHA_CUDNN_ABSENT why there is none.
option(FMHA_CUDNN "Build the cudnn backend where cuDNN's headers are found" ON)

# Where pip puts both packages; empty with no Python.
function(fmha_python_site result)
  execute_process(COMMAND python3 -c "import sysconfig; print(sysconfig.get_path('platlib'))"
    OUTPUT_VARIABLE site OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${site}" PARENT_SCOPE)
endfunction()

# A find_path validator. Older front ends lack calls that the backend makes, and newer ones may call
# cuDNN functions that it does not forward.
function(fmha_is_pinned_frontend result directory)
  file(STRINGS "${directory}/cudnn_frontend_version.h" version REGEX "_M[A-Z]+_VERSION [0-9]+$")
  if(NOT version MATCHES "MAJOR_VERSION 1;.*MINOR_VERSION 18$")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Not FetchContent, because a failed download must not stop the build. The headers in a wheel are
# the same for every platform.
function(fmha_download_frontend directory)
  message(STATUS "cuDNN's front end 1.18 is not installed: downloading it")
  string(CONCAT url "https://files.pythonhosted.org/packages/13/c7/"
    "c3624b3ed77b102618f26295e816b27f1c3ebb1143730237a9f51d403c3f/"
    "nvidia_cudnn_frontend-1.18.0-cp311-cp311-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl")
  set(wheel "${directory}.zip")
  file(DOWNLOAD "${url}" "${wheel}" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 15 TIMEOUT 120)
  if(NOT status MATCHES "^0;")
    list(GET status 1 reason)
    message(STATUS "The download failed: ${reason}")
    return()
  endif()
  file(SHA256 "${wheel}" hash)
  if(NOT hash STREQUAL "382ea063b92cbfd5b442cb75ff8422932d78276aecf139e46713ed1ad3d07af4")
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

  set(download "${PROJECT_BINARY_DIR}/_deps/cudnn_frontend")
  set(search FMHA_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend_version.h PATH_SUFFIXES include
    PATHS "${site}" "${download}" VALIDATOR fmha_is_pinned_frontend)
  find_path(${search})
  if(NOT FMHA_CUDNN_FRONTEND_INCLUDE_DIR)
    fmha_download_frontend("${download}")
    find_path(${search})
  endif()
  if(NOT FMHA_CUDNN_FRONTEND_INCLUDE_DIR)
    set(${why_not} "this build found no cuDNN front end. Run pip install \
nvidia-cudnn-frontend==1.18.0, and configure again" PARENT_SCOPE)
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
