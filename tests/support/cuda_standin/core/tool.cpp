#include "core/tool.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

namespace cuda_standin {
namespace {

[[noreturn]] void give_up(const std::string& on) {
  std::perror(("CUDA stand-in: " + on).c_str());
  std::abort();
}

std::string make_folder() {
  const char* parent = std::getenv("TMPDIR");
  std::string path = std::string(parent && *parent ? parent : "/tmp") + "/cuda_standin_XXXXXX";
  if (!mkdtemp(path.data())) give_up(path);
  return path;
}

}  // namespace

Workshop::Workshop(const char* input_name, std::string_view content)
    : folder(make_folder()), input(folder + "/" + input_name), output(folder + "/output") {
  std::FILE* file = std::fopen(input.c_str(), "we");
  if (!file) give_up(input);
  const bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size();
  if (std::fclose(file) != 0 || !written) give_up(input);
}

Workshop::~Workshop() {
  for (const std::string* path : {&input, &output, &folder}) std::remove(path->c_str());
}

std::string Workshop::run(std::vector<std::string> command) const {
  command.insert(command.end(), {"-o", output});
  std::vector<char*> words(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) give_up("pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int target : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, ends[1], target);
  pid_t child = 0;
  errno = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  if (errno != 0) give_up(command[0]);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string printed;
  std::array<char, 4096> chunk{};
  for (ssize_t size = 0;
       (size = TEMP_FAILURE_RETRY(read(ends[0], chunk.data(), chunk.size()))) > 0;)
    printed.append(chunk.data(), size);
  close(ends[0]);
  int status = -1;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (status == 0) return {};
  return printed.empty() ? command[0] + " failed" : printed;
}

}  // namespace cuda_standin
