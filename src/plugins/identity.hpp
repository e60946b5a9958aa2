// Bytes that change when loaded code does: the linker's build ID, or else the whole file.
#pragma once

#include <string>

namespace fmha::plugins {

std::string executable_identity();

// Of the libraries that the loaded library at `path` links, at any depth, but for the executable's
// own and the GPU's driver. Empty where there is none, or no such library.
std::string dependencies_identity(const std::string& path);

// Empty for a file that cannot be read.
std::string contents_of(const std::string& path);

}  // namespace fmha::plugins
