// Writing files so that none is ever seen half written. Failures throw std::system_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace fmha {

// Where `path` leads, also by links to a file that is not there yet.
std::filesystem::path resolve(const std::filesystem::path& path);

// The descriptor of this process that a path such as /dev/stdout or /dev/fd/3 stands for.
std::optional<int> descriptor_of(const std::filesystem::path& path);

// Whether `path` is a device, a pipe or a descriptor, which is written to and never replaced.
bool is_stream(const std::filesystem::path& path);

// Whether it is a regular file that is not empty.
bool has_contents(const std::filesystem::path& path);

// Whether the two are one file, or would be once it is written. Devices and pipes never are.
bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b);

// The next contents of the file that `target` names or links to, which stays as it is until
// publish(). A stream gets each piece at once.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& target);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  // A file gets all of `text` or none. This also works once it is published.
  void append(std::string_view text);
  void publish();

  std::uint64_t size() const { return size_; }
  std::string read(std::uint64_t offset, std::size_t bytes) const;

 private:
  std::filesystem::path target_;  // empty for a stream
  std::filesystem::path path_;    // beside it, so that a rename is atomic
  int descriptor_ = -1;
  bool named_ = false;  // `path_` exists
  std::uint64_t size_ = 0;
};

// Keeps other processes from locking the file that `target` names or links to, and ends with this
// one. A file system with no locks only loses the protection.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& target);  // EWOULDBLOCK where another has it
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::filesystem::path path_;  // the target is replaced, so the lock is on a hidden file beside it
  int descriptor_ = -1;
};

// Throws where replace_file() would, and changes nothing.
void check_writable(const std::filesystem::path& path);

// Puts `parts`, joined, in the place of the file that `path` names or links to.
void replace_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace fmha
