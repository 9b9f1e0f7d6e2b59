#include "static_destructors.hpp"

#include <cxxabi.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <memory>
#include <span>
#include <string_view>

namespace backplane::cpu {
namespace {

void (*run_first)() = nullptr;

/// Stands in for `__cxa_atexit`.
int add_destructor(void (*destroy)(void*), void* object, void* library) {
  using Destructor = std::pair<void (*)(void*), void*>;
  const auto run = [](void* given) {
    const std::unique_ptr<Destructor> destructor(static_cast<Destructor*>(given));
    run_first();
    destructor->first(destructor->second);
  };
  auto* destructor = new (std::nothrow) Destructor(destroy, object);
  return destructor != nullptr ? abi::__cxa_atexit(run, destructor, library) : -1;
}

/// A program or a shared library, as the system loader has mapped it.
class Loaded {
 public:
  explicit Loaded(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  bool has_segment_at(std::uint32_t type, std::uintptr_t address) const {
    return std::ranges::any_of(segments_, [&](const ElfW(Phdr) & segment) {
      return segment.p_type == type && address - base_ - segment.p_vaddr < segment.p_memsz;
    });
  }

  /// Changes the entries of its global offset table for that symbol.
  void redirect(std::string_view symbol, std::uintptr_t target) const {
    std::map<std::int64_t, std::uintptr_t> tags;
    for (const ElfW(Phdr) & segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* tag = at<ElfW(Dyn)>(segment.p_vaddr); tag->d_tag != DT_NULL; ++tag)
        tags[tag->d_tag] = tag->d_un.d_val;
    }
    for (const auto& [table, bytes] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& entry :
           std::span(at<Elf64_Rela>(tags[table]), tags[bytes] / sizeof(Elf64_Rela))) {
        const Elf64_Sym& named = at<Elf64_Sym>(tags[DT_SYMTAB])[ELF64_R_SYM(entry.r_info)];
        if (at<char>(tags[DT_STRTAB]) + named.st_name == symbol)
          overwrite(base_ + entry.r_offset, target);
      }
    }
  }

 private:
  /// The loader has added the base to some addresses, and not to others.
  template <class T>
  T* at(std::uintptr_t address) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(address < base_ ? base_ + address : address);
  }

  void overwrite(std::uintptr_t slot, std::uintptr_t value) const {
    const auto page_size = static_cast<std::uintptr_t>(getpagesize());
    const std::uintptr_t page = slot / page_size * page_size;
    const bool is_read_only = has_segment_at(PT_GNU_RELRO, page + page_size - 1);
    if (is_read_only && mprotect(at<char>(page), page_size, PROT_READ | PROT_WRITE) != 0) return;
    std::atomic_ref(*at<std::uintptr_t>(slot)) = value;
    if (is_read_only) mprotect(at<char>(page), page_size, PROT_READ);
  }

  std::uintptr_t base_;
  std::span<const ElfW(Phdr)> segments_;
};

}  // namespace

void run_before_static_destructors(const void* function, void (*first)()) {
  run_first = first;
  const auto redirect_if_its = [](dl_phdr_info* info, std::size_t /*size*/, void* address) {
    const Loaded library(*info);
    if (!library.has_segment_at(PT_LOAD, reinterpret_cast<std::uintptr_t>(address))) return 0;
    library.redirect("__cxa_atexit", reinterpret_cast<std::uintptr_t>(add_destructor));
    return 1;
  };
  // 32-bit systems have other relocations.
  if constexpr (sizeof(void*) == 8) dl_iterate_phdr(redirect_if_its, const_cast<void*>(function));
  static_cast<void>(std::atexit(first));  // For the objects that the library has already made.
}

}  // namespace backplane::cpu
