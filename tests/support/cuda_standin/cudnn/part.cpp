/// One of cuDNN's sub-libraries, which only notes that it has been loaded.
#include "core/machine.hpp"

namespace {

[[gnu::constructor]] void note_loaded() {
  const std::lock_guard lock(cuda_standin::machine().mutex);
  cuda_standin::machine().dnn_parts_loaded.set(CUDA_STANDIN_PART);
}

}  // namespace
