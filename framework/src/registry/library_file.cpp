#include "registry/library_file.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "core/text.hpp"

namespace backplane::detail {
namespace {

using Header = ElfW(Ehdr);

std::string architecture(const Header& header) {
  const char* bits = header.e_ident[EI_CLASS] == ELFCLASS32 ? "32-bit " : "64-bit ";
  switch (header.e_machine) {
    case EM_386:
    case EM_X86_64: return cat(bits, "x86");
    case EM_ARM:
    case EM_AARCH64: return cat(bits, "Arm");
    case EM_PPC64: return cat(bits, "PowerPC");
    case EM_RISCV: return cat(bits, "RISC-V");
    default: return cat(bits, "ELF machine ", header.e_machine);
  }
}

const Header& own_header() {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(&own_header), &info);
  return *static_cast<const Header*>(info.dli_fbase);
}

}  // namespace

void check_library_file(const std::filesystem::path& file) {
  std::error_code failed;
  const std::uint64_t size = std::filesystem::file_size(file, failed);
  if (failed) fail(ErrorCode::unusable, "it is not a regular file");
  std::ifstream in(file, std::ios::binary);
  Header header{};
  in.read(reinterpret_cast<char*>(&header), sizeof(header));
  if (!in || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return;  // The loader says why.
  if (architecture(header) != architecture(own_header())) {
    fail(ErrorCode::unusable, "it was built for another architecture: ", architecture(header),
         ", and this program is ", architecture(own_header()));
  }
  in.seekg(static_cast<std::streamoff>(header.e_phoff));
  for (int i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    in.read(reinterpret_cast<char*>(&segment), sizeof(segment));
    if (!in || (segment.p_type == PT_LOAD &&
                (segment.p_offset > size || segment.p_filesz > size - segment.p_offset))) {
      fail(ErrorCode::unusable, "it is truncated: it ends after ", size,
           " bytes, in the middle of its code or data; copy it again");
    }
  }
}

std::string what_to_install(const std::string& loader_message) {
  // The loader starts with the path of a file that it has found, or the name of one that it has
  // not.
  const std::string library = loader_message.substr(0, loader_message.find(':'));
  const std::size_t suffix = library.find(".so");
  if (suffix == std::string::npos || library.find_first_of("/ ") != std::string::npos) return {};
  std::string advice = cat("; install ", library, ", or put its folder in LD_LIBRARY_PATH");
  if (library.size() <= suffix + 4) return advice;
  // Debian's policy names a library's package after the library.
  std::string package = lower(library.substr(0, suffix));
  std::ranges::replace(package, '_', '-');
  return cat(advice, " (on Debian and Ubuntu, try: apt install ", package,
             package.find_last_of("0123456789") == suffix - 1 ? "-" : "",
             library.substr(suffix + 4), ")");
}

}  // namespace backplane::detail
