#include "nvrtc/host_build.hpp"

#include <dlfcn.h>
#include <regex.h>

#include <array>

#include "core/tool.hpp"

namespace cuda_standin {
namespace {

struct Match {
  std::size_t begin, end;
  std::array<std::string, 4> groups;
};

/// POSIX's regular expressions, since those of C++ take seconds to compile.
std::vector<Match> matches(const char* pattern, const std::string& text) {
  regex_t expression;
  if (regcomp(&expression, pattern, REG_EXTENDED) != 0) std::abort();
  std::vector<Match> result;
  std::array<regmatch_t, 4> found{};
  for (std::size_t at = 0; regexec(&expression, text.c_str() + at, 4, found.data(), 0) == 0;) {
    Match& match = result.emplace_back(Match{at + found[0].rm_so, at + found[0].rm_eo, {}});
    for (std::size_t i = 0; i < 4 && found[i].rm_so >= 0; ++i)
      match.groups[i] = text.substr(at + found[i].rm_so, found[i].rm_eo - found[i].rm_so);
    at = match.end;
  }
  regfree(&expression);
  return result;
}

std::size_t static_shared_bytes(const std::string& body) {
  std::size_t bytes = 0;
  for (const Match& variable :
       matches(R"(\.shared \.align [0-9]+ \.[a-z]([0-9]+) \w+\[?([0-9]*))", body)) {
    const std::string& count = variable.groups[2];
    bytes += std::stoul(variable.groups[1]) / 8 * (count.empty() ? 1 : std::stoul(count));
  }
  return bytes;
}

/// The entries of an array of `KernelCode`.
std::string describe_kernels(const std::string& ptx) {
  std::string entries;
  for (const Match& entry : matches(R"(\.entry (\w+))", ptx)) {
    const std::string& name = entry.groups[1];
    if (name.starts_with("_Z")) continue;
    const std::string body = ptx.substr(entry.end, ptx.find("\n}", entry.end) - entry.end);
    const auto bounds = matches(R"(\.maxntid ([0-9]+))", body);
    entries += "cuda_standin::code_of<" + name + ">(\"" + name + "\", " +
               (bounds.empty() ? std::to_string(max_block_threads) : bounds[0].groups[1]) + ", " +
               std::to_string(static_shared_bytes(body)) + "),\n";
  }
  return entries;
}

}  // namespace

HostBuild build_for_host(std::string source, const std::vector<std::string>& options,
                         const std::string& ptx) {
  const auto qualified = matches(R"((extern|static)\s+__shared__)", source);
  for (auto use = qualified.rbegin(); use != qualified.rend(); ++use)
    source.replace(use->begin, use->end - use->begin, use->groups[1]);
  std::string tail = "\n";
  for (const Match& opening : matches(R"(namespace\s+([[:alnum:]_:]+)\s*\{)", source))
    tail += "using namespace " + opening.groups[1] + ";\n";
  for (const Match& array : matches(R"(\.extern \.shared \.align [0-9]+ \.b8 (\w+))", ptx)) {
    tail += "alignas(128) char cuda_standin_shared_" + array.groups[1] +
            "[cuda_standin::max_shared_bytes] asm(\"" + array.groups[1] + "\");\n";
  }
  tail +=
      "extern \"C\" [[gnu::visibility(\"default\")]] const cuda_standin::KernelCode "
      "cuda_standin_kernels[] = {\n" +
      describe_kernels(ptx) + "{}};\n";

  const Workshop workshop("module.cpp", source + tail);
  std::vector<std::string> command{CUDA_STANDIN_COMPILER,
                                   "-std=c++20",
                                   "-O1",
                                   "-w",
                                   "-shared",
                                   "-fPIC",
                                   "-fvisibility=hidden",
                                   "-fno-strict-aliasing",
                                   "-I",
                                   CUDA_STANDIN_SOURCES,
                                   "-I",
                                   CUDA_STANDIN_HEADERS,
                                   "-include",
                                   "emulation/module.hpp",
                                   workshop.input,
                                   CUDA_STANDIN_CORE};
  for (const std::string& option : options) {
    if (option.size() > 2 && option[0] == '-' && std::string_view("DUI").find(option[1]) < 3)
      command.push_back(option);
  }
  HostBuild build{{}, workshop.run(command)};
  if (!build.failure.empty()) return build;
  void* library = dlopen(workshop.output.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) return {{}, dlerror()};
  for (auto* code = static_cast<const KernelCode*>(dlsym(library, "cuda_standin_kernels"));
       code->name; ++code)
    build.kernels.push_back(*code);
  return build;
}

}  // namespace cuda_standin
