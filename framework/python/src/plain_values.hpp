/// Has classes that hold only data pickle, copy and compare as Python's own values do.
#pragma once

#include "bindings.hpp"

namespace backplane::python {

// A field's state is plain Python. Text is bytes, since it need not be UTF-8.
template <class T>
nb::object state_of(const T& field) {
  if constexpr (std::is_same_v<T, std::string>) {
    return nb::bytes(field.data(), field.size());
  } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
    return state_of(field.native());
  } else if constexpr (std::is_enum_v<T>) {
    return nb::int_(static_cast<int>(field));
  } else if constexpr (requires { field.second; }) {
    return nb::make_tuple(state_of(field.first), state_of(field.second));
  } else if constexpr (std::ranges::range<T>) {
    nb::list items;
    for (const auto& item : field) items.append(state_of(item));
    return nb::tuple(items);
  } else {
    return nb::cast(field, nb::rv_policy::copy);
  }
}

template <class T>
T from_state(nb::handle state) {
  if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::filesystem::path>) {
    const auto bytes = nb::cast<nb::bytes>(state);
    return std::string(bytes.c_str(), bytes.size());
  } else if constexpr (std::is_enum_v<T>) {
    return static_cast<T>(nb::cast<int>(state));
  } else if constexpr (requires { typename T::second_type; }) {
    return {from_state<std::string>(state[0]), from_state<std::string>(state[1])};
  } else if constexpr (std::ranges::range<T>) {
    T items;
    for (const nb::handle item : state)
      items.insert(items.end(), from_state<typename T::value_type>(item));
    return items;
  } else {
    return nb::cast<T>(state);
  }
}

/// `fields` are all that Python can see of it.
template <class T, class... Fields>
void bind_plain_value(nb::class_<T>& type, Fields T::*... fields) {
  const auto state = [=](const T& self) -> nb::tuple {
    return nb::make_tuple(state_of(self.*fields)...);
  };
  type.def(
      "__reduce__",
      [=](const T& self) {
        return nb::make_tuple(nb::module_::import_("copyreg").attr("__newobj__"),
                              nb::make_tuple(nb::type<T>()), state(self));
      },
      nb::sig("def __reduce__(self) -> tuple[typing.Any, ...]"));
  type.def("__setstate__", [=](T& self, const nb::tuple& given) {
    if (given.size() != sizeof...(fields))
      throw nb::value_error("it was pickled by another version of Backplane");
    T made;
    std::size_t next = 0;
    ((made.*fields = from_state<Fields>(given[next++])), ...);
    new (&self) T(std::move(made));
  });
  type.def(
      "__eq__", [=](const T& a, const T& b) { return state(a).equal(state(b)); }, nb::is_operator(),
      nb::sig("def __eq__(self, other: object, /) -> bool"));
  type.def("__hash__", [=](const T& self) { return nb::hash(state(self)); });
}

/// What never changes is its own copy.
template <class T>
void bind_unchanging(nb::class_<T>& type) {
  type.def("__copy__", [](const T& self) { return self; });
  type.def("__deepcopy__", [](const T& self, nb::handle /*memo*/) { return self; });
}

}  // namespace backplane::python
