#include <elf.h>

#include <cstring>

#include "host_code.hpp"

namespace backplane::cuda {
namespace {

constexpr std::string_view fatbin_magic = "\x50\xed\x55\xba";

/// A fatbin starts with this, and so does each entry in it.
struct FatbinHeader {
  std::uint32_t tag;
  std::uint32_t header_word;  ///< An entry's header size. The file's is in the upper half.
  std::uint64_t body_bytes;
};

/// Bytes from the host, which are read only within their bounds.
struct Untrusted {
  [[noreturn]] void refuse(const std::string& fault) const {
    throw Error(ErrorCode::invalid_argument,
                std::string("the ") + kind + " is truncated or damaged: " + fault);
  }

  Untrusted part(std::uint64_t offset, std::uint64_t size) const {
    if (offset > bytes.size() || size > bytes.size() - offset) {
      refuse("it has " + std::to_string(bytes.size()) + " bytes, and refers to " +
             std::to_string(size) + " at offset " + std::to_string(offset));
    }
    return {kind, bytes.substr(offset, size)};
  }

  template <class T>
  T read(std::uint64_t offset) const {
    T value{};
    std::memcpy(&value, part(offset, sizeof(T)).bytes.data(), sizeof(T));
    return value;
  }

  template <class T>
  std::vector<T> table(std::uint64_t offset, std::uint16_t count, std::uint16_t entry_bytes) const {
    if (count > 0 && entry_bytes != sizeof(T)) refuse("a table's entries have the wrong size");
    std::vector<T> entries(count);
    for (std::size_t i = 0; i < count; ++i) entries[i] = read<T>(offset + i * sizeof(T));
    return entries;
  }

  const char* kind;
  std::string_view bytes;
};

void check_cubin(const Untrusted& cubin) {
  const auto header = cubin.read<Elf64_Ehdr>(0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA) {
    throw Error(ErrorCode::invalid_argument,
                "the code is an ELF file, but no cubin; make one with nvcc -cubin or -fatbin");
  }
  if (header.e_shstrndx >= header.e_shnum) cubin.refuse("it has no section names");
  for (const auto& segment :
       cubin.table<Elf64_Phdr>(header.e_phoff, header.e_phnum, header.e_phentsize))
    cubin.part(segment.p_offset, segment.p_filesz);
  for (const auto& section :
       cubin.table<Elf64_Shdr>(header.e_shoff, header.e_shnum, header.e_shentsize)) {
    // Some of NVIDIA's own kinds of section, too, take no room in the file.
    if (section.sh_type != SHT_NOBITS && section.sh_type <= SHT_LOPROC)
      cubin.part(section.sh_offset, section.sh_size);
  }
}

void check_fatbin(const Untrusted& fatbin) {
  const auto header = fatbin.read<FatbinHeader>(0);
  if (header.header_word >> 16 < sizeof(header) || header.body_bytes == 0)
    fatbin.refuse("its header is wrong");
  const Untrusted body = fatbin.part(header.header_word >> 16, header.body_bytes);
  for (std::uint64_t at = 0; at < body.bytes.size();) {
    const auto entry = body.read<FatbinHeader>(at);
    if (entry.header_word < sizeof(entry)) fatbin.refuse("an entry's header is wrong");
    const Untrusted code = body.part(at + entry.header_word, entry.body_bytes);
    if (code.bytes.starts_with(ELFMAG)) check_cubin(code);
    at += entry.header_word + entry.body_bytes;
  }
}

}  // namespace

void check_binary(std::string_view binary) {
  if (binary.starts_with(fatbin_magic)) return check_fatbin({"fatbin", binary});
  if (binary.starts_with(ELFMAG)) return check_cubin({"cubin", binary});
  // The driver knows further containers by their first bytes, none of which begins PTX.
  const std::size_t first = binary.find_first_not_of(" \t\r\n");
  const bool starts_as_ptx =
      first < binary.size() && (binary[first] == '.' || binary[first] == '/');
  if (!starts_as_ptx || binary.substr(0, binary.find('\0')).find(".version") == binary.npos) {
    throw Error(ErrorCode::invalid_argument,
                "the code is not a fatbin, a cubin or PTX; load CUDA C++ as cuda_source");
  }
}

}  // namespace backplane::cuda
