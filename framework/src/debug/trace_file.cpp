#include "debug/trace_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <map>
#include <nlohmann/json.hpp>

#include "core/log.hpp"
#include "core/process.hpp"

namespace backplane::detail {
namespace {

constexpr std::size_t max_pending_bytes = 64 << 10;
constexpr std::string_view closing = "\n]\n";

std::string last_cause() { return std::generic_category().message(errno); }

bool write_all(int descriptor, std::string_view text, std::uint64_t offset) {
  while (!text.empty()) {
    const ssize_t count = pwrite(descriptor, text.data(), text.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    text.remove_prefix(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
  return true;
}

}  // namespace

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

TraceFile& TraceFile::open(const std::filesystem::path& path, const std::string& origin) {
  std::error_code ignored;
  const std::filesystem::path whole = std::filesystem::absolute(path, ignored).lexically_normal();
  std::unique_lock table(process_mutex());
  static auto* const files =
      new std::map<std::pair<std::uint32_t, std::filesystem::path>, TraceFile>;
  TraceFile& file = (*files)[{fork_generation.load(), whole}];
  table.unlock();
  const std::lock_guard lock(file.mutex_);
  if (file.descriptor_ < 0) file.create(whole, origin);
  return file;
}

void TraceFile::create(std::filesystem::path path, const std::string& origin) {
  const auto open_file = [&] {
    const int first = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    if (first < 0 || first > STDERR_FILENO) return first;
    // The host has closed a standard stream, and may still write to it.
    const int moved = fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(first);
    return moved;
  };
  int descriptor = open_file();
  if (descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(descriptor);
    path.replace_extension(cat(getpid(), path.extension().native()));
    log(LogLevel::warning, "another process is writing that trace, so this one's goes to ",
        path.native());
    descriptor = open_file();
  }
  const bool is_emptied = descriptor >= 0 && (ftruncate(descriptor, 0) == 0 || errno == EINVAL);
  if (!is_emptied || !write_all(descriptor, cat("[", closing), 0)) {
    const std::string cause = last_cause();
    if (descriptor >= 0) close(descriptor);
    fail(ErrorCode::invalid_config, origin, ": cannot write the trace to ", quote(path.native()),
         ": ", cause);
  }
  descriptor_ = descriptor;
  path_ = std::move(path);
  written_ = 1;
}

void TraceFile::add(const std::string& event) noexcept {
  const std::lock_guard lock(mutex_);
  pending_ += std::exchange(has_events_, true) ? ",\n" : "\n";
  pending_ += event;
  if (pending_.size() >= max_pending_bytes) write_pending();
}

void TraceFile::flush() noexcept {
  const std::lock_guard lock(mutex_);
  if (!pending_.empty()) write_pending();
}

void TraceFile::write_pending() noexcept {
  const std::size_t length = pending_.size();
  pending_ += closing;
  if (!has_failed_ && !write_all(descriptor_, pending_, written_)) {
    has_failed_ = true;
    log(LogLevel::warning, "the trace ", quote(path_.native()),
        " ends early, since it cannot be written: ", last_cause());
    if (write_all(descriptor_, closing, written_))
      std::ignore = ftruncate(descriptor_, static_cast<off_t>(written_ + closing.size()));
  }
  written_ += length;
  pending_.clear();
}

}  // namespace backplane::detail
