/// Describes a kernel that was compiled for the host, from its type.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "core/kernel.hpp"

namespace cuda_standin {

template <auto kernel>
struct Signature;

template <class... Types, void (*kernel)(Types...)>
struct Signature<kernel> {
  static_assert((std::is_trivially_copyable_v<Types> && ...), "a kernel takes plain values");
  static_assert(((alignof(Types) <= alignof(KernelArgument)) && ...));

  /// The last entry marks the end.
  static constexpr auto parameters = [] {
    std::size_t end = 0;
    const auto place = [&](std::size_t bytes, std::size_t alignment) {
      end = (end + alignment - 1) / alignment * alignment + bytes;
      return Parameter{end - bytes, bytes};
    };
    return std::array{place(sizeof(Types), alignof(Types))..., place(0, 1)};
  }();
  static_assert(parameters.back().offset <= max_argument_bytes);

  static void run(const void* argument) {
    [&]<std::size_t... i>(std::index_sequence<i...>) {
      kernel(*reinterpret_cast<const Types*>(static_cast<const char*>(argument) +
                                             parameters[i].offset)...);
    }
    (std::index_sequence_for<Types...>());
  }
};

template <auto kernel>
constexpr KernelCode code_of(const char* name, unsigned max_threads, std::size_t shared_bytes = 0) {
  const auto& parameters = Signature<kernel>::parameters;
  return {name,        parameters.data(), parameters.size() - 1,
          max_threads, shared_bytes,      Signature<kernel>::run};
}

}  // namespace cuda_standin
