#include "layout_check.hpp"

#include <ggml-backend-impl.h>

#include <array>
#include <backplane/error.hpp>
#include <cstddef>
#include <cstdint>
#include <string>

namespace backplane::ggml {
namespace {

/// Stands in for any struct. Each word holds its own offset, so an accessor of ggml's returns where
/// ggml has that field.
class OffsetProbe {
 public:
  OffsetProbe() {
    for (std::size_t i = 0; i < words_.size(); ++i) words_[i] = i * sizeof(words_[0]);
  }

  template <class Result, class Struct>
  std::uintptr_t offset_read_by(Result (*accessor)(Struct*)) {
    return __builtin_bit_cast(std::uintptr_t, accessor(reinterpret_cast<Struct*>(words_.data())));
  }

 private:
  std::array<std::uintptr_t, 256> words_{};
};

}  // namespace

void check_ggml_layout() {
  constexpr std::size_t object_header = 32;
  OffsetProbe probe;
  // Each of these fields follows its struct's table of functions, so it moves when that grows.
  const std::pair<const char*, bool> agreements[] = {
      {"ggml_tensor", ggml_tensor_overhead() == object_header + sizeof(ggml_tensor) &&
                          probe.offset_read_by(ggml_get_data) == offsetof(ggml_tensor, data)},
      {"ggml_backend_buffer",
       probe.offset_read_by(ggml_backend_buffer_get_size) == offsetof(ggml_backend_buffer, size)},
      {"ggml_backend_buffer_type", probe.offset_read_by(ggml_backend_buft_get_device) ==
                                       offsetof(ggml_backend_buffer_type, device)},
      {"ggml_backend",
       probe.offset_read_by(ggml_backend_get_device) == offsetof(ggml_backend, device)},
      {"ggml_backend_device",
       probe.offset_read_by(ggml_backend_dev_backend_reg) == offsetof(ggml_backend_device, reg)}};
  for (const auto& [name, agrees] : agreements) {
    if (agrees) continue;
    throw Error(
        ErrorCode::unsupported,
        std::string("it was built for ggml " BUILT_FOR_GGML ", but this program has ggml ") +
            ggml_version() + ", whose " + name +
            " differs; build it again with GGML_SOURCE_DIR set to this program's source");
  }
}

}  // namespace backplane::ggml
