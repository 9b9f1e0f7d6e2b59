#include "library.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <backplane/error.hpp>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <utility>

namespace backplane::cuda {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

Folders split_folders(const std::string& list) {
  Folders folders;
  std::istringstream in(list);
  for (std::string folder; std::getline(in, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

/// Only absolute ones: the working directory is never searched unasked.
Folders folders_in(const char* variable, const char* suffix = "") {
  const char* value = secure_getenv(variable);
  Folders folders = split_folders(value == nullptr ? "" : value);
  std::erase_if(folders, [](const std::string& folder) { return folder[0] != '/'; });
  for (std::string& folder : folders) folder += suffix;
  return folders;
}

void add_new(Folders& to, const Folders& more) {
  for (const std::string& folder : more) {
    if (std::find(to.begin(), to.end(), folder) == to.end()) to.push_back(folder);
  }
}

Folders matches(const std::string& folder, const std::string& pattern) {
  std::string escaped;
  for (const char letter : folder) escaped += letter == '/' ? "/" : std::string{'\\', letter};
  glob_t found{};
  Folders result;
  if (glob((escaped + pattern).c_str(), 0, nullptr, &found) == 0)
    result.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return result;
}

/// Those of the Python that runs the host, of the active environment, of the first python3 on the
/// PATH, and of the user.
Folders wheel_folders() {
  Folders prefixes = folders_in("VIRTUAL_ENV");
  add_new(prefixes, folders_in("CONDA_PREFIX"));
  for (const std::string& folder : folders_in("PATH")) {
    if (access((folder + "/python3").c_str(), X_OK) != 0) continue;
    add_new(prefixes, {fs::path(folder).parent_path()});
    break;
  }
  add_new(prefixes, folders_in("HOME", "/.local"));
  Folders sites = folders_in("BACKPLANE_SITE_PACKAGES");
  add_new(sites, folders_in("PYTHONPATH"));
  for (const std::string& prefix : prefixes)
    add_new(sites, matches(prefix, "/lib/python3*/*-packages"));
  Folders folders;
  for (const std::string& site : sites) {
    for (const std::string& package : Folders{"cu" + std::to_string(CUDART_VERSION / 1000), "cudnn",
                                              "cuda_runtime", "cublas", "curand", "cuda_nvrtc"}) {
      add_new(folders, matches(site, "/nvidia/" + package + "/lib"));
    }
  }
  return folders;
}

/// cuDNN's wheels for every CUDA have the same folder and file names. One that has been loaded
/// cannot be unloaded, and takes the place of any other, so only pip's record can tell them apart.
bool is_wheel_for_another_cuda(const std::string& folder) {
  constexpr std::string_view package = "/nvidia/cudnn/lib";
  if (!folder.ends_with(package)) return false;
  const std::string site = folder.substr(0, folder.size() - package.size());
  const std::string own = std::to_string(CUDART_VERSION / 1000);
  return !matches(site, "/nvidia_cudnn_cu*.dist-info").empty() &&
         matches(site, "/nvidia_cudnn_cu" + own + "-*.dist-info").empty();
}

std::string last_loader_error() {
  const char* cause = dlerror();
  return cause == nullptr ? "it did not load" : cause;
}

}  // namespace

Library::Library(const std::string& soname, const std::vector<std::string>& companions,
                 const std::string& library_path, const Check& check) {
  std::string tried;
  const auto look = [&](const std::string& place, const std::string& file, int flags = 0) {
    if (handle_ != nullptr) return;
    const std::string fault =
        library_path.empty() && soname.starts_with("libcudnn") && is_wheel_for_another_cuda(place)
            ? "it is for another version of CUDA"
            : try_load(file, flags, companions, check);
    tried += (tried.empty() ? "" : ", ") + place + (fault.empty() ? "" : " (" + fault + ")");
  };
  const auto look_in = [&](const Folders& folders) {
    for (const std::string& folder : folders) look(folder, folder + "/" + soname);
  };
  if (!library_path.empty()) {
    for (const std::string& folder : split_folders(library_path)) {
      if (folder[0] != '/')
        throw Error(ErrorCode::unusable, "backend.cuda.library_path takes absolute paths, and \"" +
                                             folder + "\" is not one");
    }
    look_in(split_folders(library_path));
  } else {
    look("this process", soname, RTLD_NOLOAD);
    look_in(wheel_folders());
    look_in(folders_in("CONDA_PREFIX", "/lib"));
    look("the system loader's folders", soname);
    Folders toolkits = folders_in("CUDA_HOME", "/lib64");
    add_new(toolkits, {"/usr/local/cuda/lib64"});
    look_in(toolkits);
  }
  if (handle_ != nullptr) return;
  throw Error(ErrorCode::unavailable,
              "the library " + soname + " is missing; looked in " + tried +
                  ". Install it, or name its folder in backend.cuda.library_path");
}

/// Returns what was wrong with a file that is there.
std::string Library::try_load(const std::string& file, int flags,
                              const std::vector<std::string>& companions, const Check& check) {
  const auto load_companions = [&](const fs::path& beside) {
    for (const std::string& name : companions) {
      if (dlopen((beside.parent_path() / name).c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr)
        return last_loader_error();
    }
    return std::string();
  };
  const bool is_path = file.find('/') != std::string::npos;
  if (is_path && access(file.c_str(), F_OK) != 0) return {};
  if (std::string fault = is_path ? load_companions(file) : ""; !fault.empty()) return fault;
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  if (handle == nullptr) {
    const std::string fault = last_loader_error();
    return flags != 0 || fault.starts_with(file + ": cannot open shared object") ? "" : fault;
  }
  const link_map* loaded = nullptr;
  const std::string path = dlinfo(handle, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : file;
  if (std::string fault = is_path ? "" : load_companions(path); !fault.empty()) return fault;
  handle_ = handle;
  path_ = path;
  try {
    check(*this);
  } catch (const Error& error) {
    dlclose(std::exchange(handle_, nullptr));
    return error.what();
  }
  return {};
}

bool Library::is_loaded(const std::string& soname) {
  return dlopen(soname.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

void Library::load_beside(const std::string& soname) const {
  if (dlopen((fs::path(path_).parent_path() / soname).c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr)
    return;
  throw Error(ErrorCode::unsupported,
              path_ + " needs " + soname + " beside it (" + last_loader_error() + "); install it");
}

void* Library::symbol(const char* name) const {
  void* found = dlsym(handle_, name);
  if (found == nullptr)
    throw Error(ErrorCode::unusable, path_ + " has no function " + name + "; upgrade it");
  return found;
}

}  // namespace backplane::cuda
