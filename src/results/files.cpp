#include "results/files.hpp"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

namespace fmha {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(int code) { throw std::system_error(code, std::generic_category()); }

void write(const fs::path& path, std::ios::openmode mode,
           std::initializer_list<std::string_view> parts) {
  std::ofstream file(path, mode);
  for (const std::string_view part : parts) file << part;
  if (file) file.close();
  if (!file) fail(errno);
}

// A file beside its target, so that a rename is atomic. It is removed unless it was renamed.
class Draft {
 public:
  explicit Draft(const fs::path& target)
      : target_(fs::weakly_canonical(target)),
        path_(target_.string() + "." + std::to_string(getpid()) + ".tmp") {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }

  void fill(std::initializer_list<std::string_view> parts) { write(path_, std::ios::out, parts); }
  void publish() { fs::rename(path_, target_); }

 private:
  fs::path target_, path_;
};

}  // namespace

bool is_stream(const fs::path& path) { return fs::is_other(path); }

void check_writable(const fs::path& path) {
  if (fs::is_directory(path)) fail(EISDIR);
  if (fs::exists(path) && access(path.c_str(), W_OK) != 0) fail(errno);
  if (!is_stream(path)) Draft(path).fill({"\n"});
}

void replace_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  if (is_stream(path)) return write(path, std::ios::out, parts);
  Draft draft(path);
  draft.fill(parts);
  draft.publish();
}

void append_to_file(const fs::path& path, std::string_view text) {
  write(path, std::ios::app, {text});
}

}  // namespace fmha
