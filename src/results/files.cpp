#include "results/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <random>
#include <system_error>
#include <tuple>

namespace fmha {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(int code) { throw std::system_error(code, std::generic_category()); }

template <class Number>
Number checked(Number result) {
  if (result < 0) fail(errno);
  return result;
}

constexpr mode_t kMode = 0666;

bool is_descriptor(const fs::path& path) {
  std::error_code absent;
  const fs::path directory = fs::canonical(path.parent_path(), absent);
  return !absent && directory == fs::canonical("/proc/self/fd", absent);
}

// As far as a descriptor, which looks like a link to its file.
fs::path follow_links(const fs::path& start) {
  constexpr int kMostLinks = 40;  // as the kernel has it
  std::error_code no_link;
  fs::path path = fs::absolute(start, no_link);
  for (int links = 0; links < kMostLinks && !is_descriptor(path); ++links) {
    const fs::path next = fs::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

// Opened anew, a file behind a descriptor would be written from its start.
int open_stream(const fs::path& path) {
  if (fs::is_other(path)) return checked(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return checked(fcntl(descriptor_of(path).value_or(-1), F_DUPFD_CLOEXEC, 0));
}

bool is_open_as(int descriptor, const fs::path& path) {
  struct stat held {};
  struct stat named {};
  return fstat(descriptor, &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace

fs::path resolve(const fs::path& path) {
  std::error_code unreachable;
  fs::path target = fs::weakly_canonical(follow_links(path), unreachable);
  return unreachable ? path : target;
}

std::optional<int> descriptor_of(const fs::path& path) {
  const fs::path end = follow_links(path);
  if (!is_descriptor(end)) return std::nullopt;
  const std::string number = end.filename();
  int descriptor = -1;
  std::from_chars(number.data(), number.data() + number.size(), descriptor);
  return descriptor;
}

bool is_stream(const fs::path& path) {
  std::error_code unreachable;
  return fs::is_other(path, unreachable) || descriptor_of(path);
}

bool has_contents(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && !fs::is_empty(path, absent);
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  if (a.empty() || b.empty() || fs::is_other(a, absent)) return false;
  if (fs::equivalent(a, b, absent)) return true;
  const fs::path first = resolve(a);
  const fs::path second = resolve(b);
  return first.filename() == second.filename() &&
         fs::equivalent(first.parent_path(), second.parent_path(), absent);
}

// A file with no name leaves nothing behind after a kill. NFS has none.
Draft::Draft(const fs::path& target) {
  if (is_stream(target)) {
    descriptor_ = open_stream(target);
    return;
  }
  constexpr int kFlags = O_RDWR | O_APPEND | O_CLOEXEC;
  target_ = resolve(target);
  path_ = target_.string() + "." + std::to_string(std::random_device()()) + ".tmp";
  descriptor_ = open(target_.parent_path().c_str(), kFlags | O_TMPFILE, kMode);
  named_ = descriptor_ < 0;
  if (named_) descriptor_ = checked(open(path_.c_str(), kFlags | O_CREAT | O_EXCL, kMode));
  if (struct stat old{}; stat(target_.c_str(), &old) == 0) fchmod(descriptor_, old.st_mode & kMode);
}

Draft::~Draft() {
  if (named_) unlink(path_.c_str());
  close(descriptor_);
}

void Draft::append(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = TEMP_FAILURE_RETRY(write(descriptor_, rest.data(), rest.size()));
    if (written < 0) {
      const int cause = errno;
      if (!target_.empty()) std::ignore = ftruncate(descriptor_, static_cast<off_t>(size_));
      fail(cause);
    }
    rest.remove_prefix(written);
  }
  size_ += text.size();
}

void Draft::publish() {
  if (target_.empty()) return;
  checked(fsync(descriptor_));  // a network's disk may only now say that it is full
  if (!named_) {
    const std::string self = "/proc/self/fd/" + std::to_string(descriptor_);
    checked(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW));
    named_ = true;
  }
  fs::rename(path_, target_);
  named_ = false;
}

std::string Draft::read(std::uint64_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  const ssize_t got = checked(pread(descriptor_, text.data(), bytes, static_cast<off_t>(offset)));
  if (got != std::ssize(text)) fail(EIO);
  return text;
}

// The last holder removes the lock's file, so one that was opened just before that is worthless.
FileLock::FileLock(const fs::path& target) : path_(resolve(target)) {
  path_.replace_filename("." + path_.filename().string() + ".fmha-lock");
  for (;;) {
    descriptor_ = checked(open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, kMode));
    const bool taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!taken && is_open_as(descriptor_, path_)) return;
    close(descriptor_);
    if (taken) fail(EWOULDBLOCK);
  }
}

FileLock::~FileLock() {
  unlink(path_.c_str());
  close(descriptor_);
}

void check_writable(const fs::path& path) {
  if (const std::optional<int> descriptor = descriptor_of(path)) {
    if ((checked(fcntl(*descriptor, F_GETFL)) & O_ACCMODE) == O_RDONLY) fail(EBADF);
    return;
  }
  if (fs::is_directory(path)) fail(EISDIR);
  if (fs::exists(path)) checked(access(path.c_str(), W_OK));
  if (!is_stream(path)) Draft(path).append("\n");
}

void replace_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  Draft draft(path);
  for (const std::string_view part : parts) draft.append(part);
  draft.publish();
}

}  // namespace fmha
