/// Runs the compilers that the stand-in leans on. Needs no lock.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cuda_standin {

/// A temporary folder with one input file, and room for one output file.
class Workshop {
 public:
  Workshop(const char* input_name, std::string_view content);
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;
  ~Workshop();

  /// Returns what the program printed if it failed, else nothing. The first word is its path.
  std::string run(std::vector<std::string> command) const;

  const std::string folder, input, output;
};

}  // namespace cuda_standin
