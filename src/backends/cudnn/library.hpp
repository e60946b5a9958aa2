// libcudnn, opened on first use so that the program starts without it.
#pragma once

#include <cstddef>
#include <string>

namespace fmha::cudnn {

// Such as 91900. Throws backends::Unavailable where the library cannot be opened, as does every
// call to a cuDNN function.
std::size_t library_version_number();
std::size_t header_version_number();  // of those that the backend was compiled with

std::string version_text(std::size_t version);  // such as "9.19.0"

}  // namespace fmha::cudnn
