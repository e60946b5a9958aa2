# Sets nvcc to the CUDA compiler, or to a false value.
find_program(nvcc nvcc NO_CACHE PATH_SUFFIXES bin
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda)
