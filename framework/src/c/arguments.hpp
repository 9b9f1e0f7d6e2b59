/// Checks what a C host passes, and turns exceptions into codes.
#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <cstring>

#include "c/handles.hpp"

namespace backplane::detail::c {

/// Writes no more than the caller's struct has room for.
inline bp_code report(bp_error* error, ErrorCode code, const char* message) noexcept {
  constexpr std::size_t start = offsetof(bp_error, message);
  if (error != nullptr && error->struct_size > start) {
    const std::size_t length =
        strnlen(message, std::min(error->struct_size, sizeof(*error)) - start - 1);
    std::memcpy(error->message, message, length);
    error->message[length] = '\0';
  }
  return static_cast<bp_code>(code);
}

template <class Work>
bp_code guarded(bp_error* error, const Work& work) {
  try {
    work();
    return BP_OK;
  } catch (const Error& thrown) {
    return report(error, thrown.code(), thrown.what());
  } catch (const std::bad_alloc&) {
    return report(error, ErrorCode::out_of_memory, "the host is out of memory");
  } catch (const std::exception& thrown) {
    return report(error, ErrorCode::failed, thrown.what());
  } catch (abi::__forced_unwind&) {
    throw;  // The thread has been cancelled, which glibc lets nobody stop.
  } catch (...) {
    return report(error, ErrorCode::failed, "an exception of an unknown type was thrown");
  }
}

/// What a pointer or a handle points to. `name` is the parameter's.
template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) refuse(name, " is null");
  return *pointer;
}

inline const Device& device_in(bp_device handle) { return given(handle, "the device").device; }
inline const Stream& stream_in(bp_stream handle) { return given(handle, "the stream").stream; }

/// Gives the host a new handle with these fields.
template <class Handle, class... Fields>
void hand_out(Handle** result, const char* name, Fields&&... fields) {
  Handle*& place = given(result, name);
  place = new Handle{std::forward<Fields>(fields)...};
}

template <class T>
std::span<T> given_list(T* items, std::size_t count, const char* name) {
  if (items == nullptr && count > 0) refuse(name, " is null, but its count is ", count);
  return {items, count};
}

/// A struct that starts with its size, of which every field that this version knows must be there.
/// When one grows, its first size takes the place of `sizeof` here.
template <class T>
T& given_struct(T* pointer, const char* name) {
  T& whole = given(pointer, name);
  if (whole.struct_size < sizeof(T))
    refuse("the struct_size of ", name, " is ", whole.struct_size, ", but must be at least ",
           sizeof(T));
  return whole;
}

/// The same, for one that is read: a field of a later version cannot be ignored.
template <class T>
const T& read_whole(const T* pointer, const char* name) {
  const T& whole = given_struct(pointer, name);
  const std::span bytes(reinterpret_cast<const unsigned char*>(pointer), whole.struct_size);
  if (std::ranges::any_of(bytes.subspan(sizeof(T)), [](unsigned char byte) { return byte != 0; }))
    fail(ErrorCode::unsupported, name,
         " sets a field that this version of Backplane does not know");
  return whole;
}

/// Fills a host's struct, and leaves its size as the host set it.
template <class T>
void write_whole(T& result, T fields) {
  fields.struct_size = result.struct_size;
  result = fields;
}

inline DType to_dtype(bp_dtype given) {
  const auto dtype = static_cast<DType>(given.code << 8 | given.bits);
  if (given.lanes != 1 || to_string(dtype).empty())
    fail(ErrorCode::unsupported, "there is no dtype of code ", given.code, ", ", given.bits,
         " bits and ", given.lanes, " lanes");
  return dtype;
}

inline bp_dtype from_dtype(DType dtype) {
  const auto value = static_cast<unsigned>(dtype);
  return {static_cast<std::uint8_t>(value >> 8), static_cast<std::uint8_t>(value), 1};
}

inline Dims to_dims(const std::int64_t* numbers, std::int32_t rank, const char* name) {
  if (rank < 0 || rank > BP_MAX_RANK)
    refuse("the rank is ", rank, ", but must be from 0 to ", BP_MAX_RANK);
  return Dims(given_list(numbers, rank, name));
}

}  // namespace backplane::detail::c
