/// What a version's `layouts.cpp` is written in. It is compiled without access control.
#pragma once

#include <backplane/program.h>

#include <backplane/backplane.hpp>
#include <backplane/cuda.hpp>
#include <backplane/device_context.hpp>
#include <cstddef>
#include <type_traits>

/// A type that crosses a library's boundary, and has no way to grow. Its fields follow if they are
/// public, so that none is slipped into its padding.
#define SEALED(T, size, alignment, ...)                            \
  static_assert(sizeof(T) == (size) && alignof(T) == (alignment)); \
  __VA_OPT__(inline void has_just_these_fields(const T& object) {  \
    [[maybe_unused]] const auto& [__VA_ARGS__] = object;           \
  })

/// A type that may grow at its end: one with a `struct_size`, or one that stays in its headers.
#define GROWS(T, size) static_assert(sizeof(T) >= (size));

#define FIELD(T, name, offset, ...) \
  static_assert(offsetof(T, name) == (offset) && std::is_same_v<decltype(T::name), __VA_ARGS__>);

#define VALUE(name, number) static_assert(static_cast<long long>(name) == (number));

#define FUNCTION(name, ...) static_assert(std::is_same_v<decltype(name), __VA_ARGS__>);

/// Whether a row of the op table begins with the names in `names`, which have spaces between.
template <class Row>
constexpr bool begins_with(const Row& row, std::string_view names) {
  for (std::size_t i = 0; !names.empty(); ++i) {
    const std::size_t end = std::min(names.find(' '), names.size());
    if (row[i] != names.substr(0, end)) return false;
    names.remove_prefix(std::min(end + 1, names.size()));
  }
  return true;
}

#define OP(id, number, its_outputs, its_inputs, its_scalars)                              \
  static_assert(static_cast<int>(OpId::id) == (number) && op_table[number].name == #id && \
                begins_with(op_table[number].outputs, its_outputs) &&                     \
                begins_with(op_table[number].inputs, its_inputs) &&                       \
                begins_with(op_table[number].scalars, its_scalars));

#define ATTRIBUTE(id, position, its_name, its_count, its_default)              \
  static_assert(spec_of(OpId::id).attributes[position].name == its_name &&     \
                spec_of(OpId::id).attributes[position].count == (its_count) && \
                spec_of(OpId::id).attributes[position].default_value == (its_default));
