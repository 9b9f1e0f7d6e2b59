#include "module.hpp"

#include <backplane/sdk/op.hpp>
#include <limits>

// NOLINTBEGIN(hicpp-no-assembler, modernize-avoid-c-arrays)
#define BACKPLANE_EMBED(name)                                                   \
  asm(".pushsection .rodata\n.balign 16\n" #name                                \
      "_fatbin:\n"                                                              \
      ".incbin \"" BACKPLANE_FATBIN_FOLDER "/" #name ".fatbin\"\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const unsigned char name##_fatbin[]

BACKPLANE_EMBED(data);
BACKPLANE_EMBED(elementwise);
BACKPLANE_EMBED(pooling);
BACKPLANE_EMBED(reduction);
BACKPLANE_EMBED(rows);
// NOLINTEND(hicpp-no-assembler, modernize-avoid-c-arrays)

namespace backplane::cuda {

cudaKernel_t Modules::find_kernel(Module module, const std::string& name) {
  constexpr std::array images{data_fatbin, elementwise_fatbin, pooling_fatbin, reduction_fatbin,
                              rows_fatbin};
  const auto index = static_cast<std::size_t>(module);
  const std::lock_guard lock(mutex_);
  if (!libraries_[index]) {
    libraries_[index] = make_owned(cuda_.cudaLibraryUnload, cuda_.cudaLibraryLoadData,
                                   images[index], nullptr, nullptr, 0, nullptr, nullptr, 0);
  }
  cudaKernel_t kernel = nullptr;
  cuda_.cudaLibraryGetKernel(&kernel, libraries_[index].get(), name.c_str());
  return kernel;
}

unsigned Modules::blocks_for(std::int64_t items, std::int64_t per_block) {
  const std::int64_t blocks = (items + per_block - 1) / per_block;
  if (blocks > std::numeric_limits<int>::max()) sdk::decline("it would take more than 2^31 blocks");
  return static_cast<unsigned>(blocks);
}

}  // namespace backplane::cuda
