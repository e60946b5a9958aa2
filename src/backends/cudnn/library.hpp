// libcudnn, opened on first use so that the program starts without it.
#pragma once

#include <cstddef>
#include <string>

namespace fmha::cudnn {

// Such as "9.19.0". Throws backends::Unavailable where the library cannot be opened, as does every
// call to a cuDNN function.
std::string library_version();
std::size_t library_version_number();  // such as 91900

}  // namespace fmha::cudnn
