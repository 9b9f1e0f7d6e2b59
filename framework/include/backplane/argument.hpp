#pragma once

#include <backplane/tensor.hpp>
#include <cstddef>
#include <type_traits>
#include <vector>

namespace backplane {

/// What a host's own code does with memory.
enum class Use { read, write, read_write };

/// Memory that is handed to a host's own code. It is tracked as an op's operand is.
struct Operand {
  Operand(Tensor memory, Use how) : tensor(std::move(memory)), use(how) {}
  Operand(const Buffer& memory, Use how)
      : tensor(memory, {static_cast<std::int64_t>(memory.size())}, DType::u8), use(how) {}

  Tensor tensor;
  Use use;
};

/// Each takes a tensor or a buffer.
template <class Memory>
Operand reads(const Memory& memory) {
  return {memory, Use::read};
}
template <class Memory>
Operand writes(const Memory& memory) {
  return {memory, Use::write};
}
template <class Memory>
Operand updates(const Memory& memory) {
  return {memory, Use::read_write};
}

/// An argument of a module's function: memory, or a value of the very type that the function takes.
struct Argument {
  Argument(Operand operand) : tensor(std::move(operand.tensor)), use(operand.use) {}
  template <class T>
  requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>) Argument(const T& given)
      : value(reinterpret_cast<const std::byte*>(&given),
              reinterpret_cast<const std::byte*>(&given + 1)) {}

  Tensor tensor;
  Use use = Use::read;
  std::vector<std::byte> value;  ///< Empty for memory.
};

}  // namespace backplane
