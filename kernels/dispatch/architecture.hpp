// Which GPUs the instances of a build run on.
#pragma once

#include <string>

#include "dispatch/instances.hpp"

namespace fmha::kernels {

bool runs_on(const Instance& instance, const std::string& gpu);

// The instance, compiled for the GPU if the build left that to its first use.
const Instance& ready_for(const Instance& instance, const std::string& gpu);

// Why a build has no instance that runs on a GPU, such as "sm_75", and the way out.
std::string why_no_code_for(const std::string& gpu);

// Throws backends::Unavailable unless one of the instances runs on the GPU.
void require_code_for(Instances instances, const std::string& gpu);

}  // namespace fmha::kernels
