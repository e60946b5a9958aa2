// The GPU twin, compiled for the host against this directory's cuda_runtime.h.
#include "reference/gpu/twin.cu"  // NOLINT(bugprone-suspicious-include)
