// Writing files so that none is ever seen half written. Failures throw std::system_error.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

namespace fmha {

// Whether `path` is a device or a pipe, which is written to and never replaced.
bool is_stream(const std::filesystem::path& path);

// Throws where replace_file() would, and changes nothing.
void check_writable(const std::filesystem::path& path);

// Puts `parts`, joined, in the place of the file that `path` names or links to.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

// Once this returns, `text` outlives the process.
void append_to_file(const std::filesystem::path& path, std::string_view text);

}  // namespace fmha
