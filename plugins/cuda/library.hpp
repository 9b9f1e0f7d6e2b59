#pragma once

#include <functional>
#include <string>
#include <vector>

namespace backplane::cuda {

/// One of NVIDIA's libraries, loaded for the life of the process.
class Library {
 public:
  using Check = std::function<void(const Library&)>;

  /// Looks for the file `soname` in the folders of `library_path`, or if that is empty in the
  /// process, pip's wheels, conda, the system loader and the toolkit. `companions` are loaded from
  /// the same folder. A file for which `check` throws is passed over. Throws `unavailable`, with
  /// every place tried.
  Library(const std::string& soname, const std::vector<std::string>& companions,
          const std::string& library_path, const Check& check);

  /// Whether the process has that library already.
  static bool is_loaded(const std::string& soname);

  const std::string& path() const { return path_; }
  /// Throws `unusable` if it is missing.
  void* symbol(const char* name) const;
  /// Loads another library from this one's folder. Throws `unsupported` if that fails.
  void load_beside(const std::string& soname) const;

 private:
  std::string try_load(const std::string& file, int flags,
                       const std::vector<std::string>& companions, const Check& check);

  void* handle_ = nullptr;
  std::string path_;
};

}  // namespace backplane::cuda
