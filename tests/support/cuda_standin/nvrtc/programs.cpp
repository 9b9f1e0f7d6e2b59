/// NVRTC. The real one gives every status, log and image, once for each source and its options.
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <cstdio>

#include "core/call.hpp"
#include "nvrtc/host_build.hpp"

using namespace cuda_standin;

namespace {

struct Compiled {
  nvrtcResult status = NVRTC_SUCCESS;
  std::string log, ptx, cubin;
};

struct Program : Object {
  static constexpr Kind kind = Kind::program;
  std::string source, name;
  const Compiled* compiled = nullptr;
};

void* real_symbol(const char* name) {
  static void* const library = dlopen(CUDA_STANDIN_REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (symbol) return symbol;
  std::fprintf(stderr, "CUDA stand-in: no %s in %s\n", name, CUDA_STANDIN_REAL_NVRTC);
  std::abort();
}
#define REAL(name) reinterpret_cast<decltype(&name)>(real_symbol(#name))

template <class Body>
nvrtcResult nvrtc_call(const char* name, Fault fault, Body body) {
  return call(name, fault, body, [](const Failure& failure) {
    return failure.error == cudaErrorMemoryAllocation ? NVRTC_ERROR_OUT_OF_MEMORY
                                                      : NVRTC_ERROR_INVALID_INPUT;
  });
}

std::vector<int> known_architectures() {
  int count = 0;
  REAL(nvrtcGetNumSupportedArchs)(&count);
  std::vector<int> known(count);
  REAL(nvrtcGetSupportedArchs)(known.data());
  std::erase_if(known, [](int one) { return one > machine().settings.newest_nvrtc_architecture; });
  return known;
}

/// In a pip wheel, the system loader would not find them.
void require_builtins() {
  int major = 0, minor = 0;
  REAL(nvrtcVersion)(&major, &minor);
  const std::string name =
      "libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
  if (!dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) violate(name + " must be loaded first");
}

Compiled compile(const Program& given, int count, const char* const* options) {
  nvrtcProgram program = nullptr;
  REAL(nvrtcCreateProgram)(&program, given.source.c_str(), given.name.c_str(), 0, nullptr, nullptr);
  const auto read = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    if (size > 0) get(program, bytes.data());
    return bytes;
  };
  Compiled compiled{REAL(nvrtcCompileProgram)(program, count, options),
                    read(REAL(nvrtcGetProgramLogSize), REAL(nvrtcGetProgramLog)),
                    read(REAL(nvrtcGetPTXSize), REAL(nvrtcGetPTX)),
                    read(REAL(nvrtcGetCUBINSize), REAL(nvrtcGetCUBIN))};
  REAL(nvrtcDestroyProgram)(&program);
  if (compiled.status != NVRTC_SUCCESS) return compiled;
  const HostBuild build = build_for_host(given.source, {options, options + count}, compiled.ptx);
  for (const std::string& image : {compiled.ptx, compiled.cubin})
    host_builds().emplace(image, build);
  return compiled;
}

const std::string& output_of(nvrtcProgram handle, std::string Compiled::*output) {
  const Compiled* compiled = find<Program>(handle).compiled;
  static const std::string* const empty_log = new std::string(1, '\0');
  if (!compiled && output == &Compiled::log) return *empty_log;
  require(compiled != nullptr, "the program has not been compiled");
  return compiled->*output;
}

nvrtcResult give_size(const char* name, nvrtcProgram program, std::string Compiled::*output,
                      size_t* size) {
  return nvrtc_call(name, fault::plain, [&] { out(size) = output_of(program, output).size(); });
}

nvrtcResult give(const char* name, nvrtcProgram program, std::string Compiled::*output, char* to) {
  return nvrtc_call(name, fault::plain,
                    [&] { output_of(program, output).copy(&out(to), std::string::npos); });
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(nvrtcResult result) { return REAL(nvrtcGetErrorString)(result); }

nvrtcResult nvrtcVersion(int* major, int* minor) { return REAL(nvrtcVersion)(major, minor); }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  return nvrtc_call(__func__, fault::plain, [&] { out(count) = known_architectures().size(); });
}

nvrtcResult nvrtcGetSupportedArchs(int* architectures) {
  return nvrtc_call(__func__, fault::plain,
                    [&] { std::ranges::copy(known_architectures(), &out(architectures)); });
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* handle, const char* source, const char* name,
                               int header_count, const char* const*, const char* const*) {
  return nvrtc_call(__func__, fault::creating, [&] {
    require(source && name && header_count == 0,
            "only a named source with no headers is simulated");
    Program& program = create<Program>(handle);
    program.source = source;
    program.name = name;
  });
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* handle) {
  return nvrtc_call(__func__, fault::destroying, [&] { destroy(Kind::program, out(handle)); });
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count, const char* const* options) {
  static auto* const cache = new std::map<std::vector<std::string>, Compiled>;
  nvrtcResult status = NVRTC_SUCCESS;
  const nvrtcResult refusal = nvrtc_call(__func__, fault::creating, [&] {
    Program& program = find<Program>(handle);
    require_builtins();
    std::vector<std::string> key(options, options + count);
    for (const std::string& option : key) {
      if (option.starts_with("-arch=") &&
          std::strtol(option.c_str() + option.find('_') + 1, nullptr, 10) >
              machine().settings.newest_nvrtc_architecture)
        violate("this NVRTC does not know " + option);
    }
    key.insert(key.end(), {program.name, program.source});
    if (!cache->contains(key)) cache->emplace(key, compile(program, count, options));
    program.compiled = &cache->at(key);
    status = program.compiled->status;
  });
  return refusal != NVRTC_SUCCESS ? refusal : status;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return give_size(__func__, program, &Compiled::log, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return give(__func__, program, &Compiled::log, log);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return give_size(__func__, program, &Compiled::ptx, size);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  return give(__func__, program, &Compiled::ptx, ptx);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return give_size(__func__, program, &Compiled::cubin, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  return give(__func__, program, &Compiled::cubin, cubin);
}

}  // extern "C"
