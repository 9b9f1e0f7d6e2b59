/// Sharing memory with other libraries, in the order of both sides' streams.
#include <backplane/cuda.hpp>
#include <backplane/dlpack_device.hpp>

#include "interpreter.hpp"
#include "values.hpp"

namespace backplane::python {
namespace {

using Place = detail::DlpackDevice;
using Version = std::optional<std::pair<int, int>>;
constexpr Place host = detail::dlpack_host;

// The protocol's values of `stream` on CUDA. Any larger one is a cudaStream_t.
constexpr std::intptr_t no_order = -1, legacy_stream = 1;

/// How DLPack's `DLManagedTensorVersioned` begins. Of another major version, only `major` is sure.
struct VersionedHeader {
  static constexpr std::uint64_t is_copied = 2;

  /// Null for any other capsule.
  static VersionedHeader* in(nb::handle capsule) {
    constexpr const char* name = "dltensor_versioned";
    if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
    return static_cast<VersionedHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
  }

  std::uint32_t major, minor;
  void* manager;
  void (*deleter)(VersionedHeader*);
  std::uint64_t flags;
};

[[noreturn]] void cannot_share(const std::string& why) { throw nb::buffer_error(why.c_str()); }

bool is_cuda(const Device& device) { return device.extension(BP_CUDA_EXTENSION) != nullptr; }

std::string name_of_place(Place place) {
  return "DLPack's device (" + std::to_string(place.first) + ", " + std::to_string(place.second) +
         ")";
}

void check_host_stream(std::optional<std::intptr_t> stream) {
  if (stream) throw nb::value_error("host memory is shared with stream=None");
}

nb::object mark_copied(nb::object capsule) {
  if (VersionedHeader* header = VersionedHeader::in(capsule))
    header->flags |= VersionedHeader::is_copied;
  return capsule;
}

std::vector<Stream> users_of(const Tensor& tensor) {
  std::vector<Stream> users = tensor.buffer().streams();
  if (users.empty()) users.push_back(unlocking(&Device::stream)(tensor.device(), 0));
  return users;
}

/// The tensor's address, which work on the consumer's stream may use from now on.
void* hand_over(const View& view, std::optional<std::intptr_t> consumer) {
  const Tensor& tensor = view.tensor;
  const Device device = tensor.device();
  const Use use = view.read_only ? Use::read : Use::write;
  const std::vector<Stream> users = users_of(tensor);
  if (!is_cuda(device)) {
    for (const Stream& user : users) synchronize(user);
    void* address = unlocked([&] { return users[0].address(tensor, use); });
    synchronize(users[0]);  // The validator counts the address as work on that stream.
    return address;
  }

  const std::intptr_t handle = consumer.value_or(legacy_stream);
  if (handle == 0 || handle < no_order)
    throw nb::value_error("a CUDA stream is -1, 1, 2 or an address; 0 is ambiguous");
  auto* waiter = reinterpret_cast<CUstream_st*>(handle);  // NOLINT(performance-no-int-to-ptr)
  for (const Stream& user : users) heed_signals_behind_tasks(user);
  return unlocked([&] {
    for (const Stream& user : users) {
      if (handle != no_order) cuda::make_wait(waiter, user);
    }
    if (handle != legacy_stream) return users[0].address(tensor, use);
    // That stream is never destroyed, so the allocator can keep the memory for its work.
    const Stream carrier = cuda::wrap_stream(device, waiter);
    for (const Stream& user : users) {
      if (user != carrier) carrier.wait(user.record());
    }
    return carrier.address(tensor, use);
  });
}

template <class... Flags>
nb::object capsule_of(void* data, const Layout& layout, Place place, nb::handle owner,
                      const Version& version) {
  std::array<std::size_t, max_rank> shape{};
  std::copy(layout.shape.begin(), layout.shape.end(), shape.begin());
  const nb::ndarray<nb::array_api, Flags...> array(data, layout.rank(), shape.data(), owner,
                                                   layout.strides.data(), to_dlpack(layout.dtype),
                                                   place.first, place.second);
  return nb::cast(array).attr("__dlpack__")("max_version"_a = version);
}

nb::object export_pinned(Pinned& pinned, const Version& version) {
  pinned.wait_for_transfers();
  return capsule_of(pinned.buffer.data(), pinned.layout, host,
                    nb::cast(pinned, nb::rv_policy::copy), version);
}

nb::object export_copy_of(Pinned& pinned, const Version& version) {
  pinned.wait_for_transfers();
  const nb::bytearray copy(pinned.buffer.data(), pinned.layout.extent());
  return mark_copied(
      capsule_of(PyByteArray_AsString(copy.ptr()), pinned.layout, host, copy, version));
}

nb::object export_tensor(View view, std::optional<std::intptr_t> stream, const Version& version,
                         std::optional<Place> wanted, std::optional<bool> copy) {
  const Tensor source = view.tensor;
  const Device device = source.device();
  const Place place = detail::dlpack_device(device);
  if (wanted.value_or(place) == host) check_host_stream(stream);
  if (wanted.value_or(place) != place) {
    if (wanted != host) cannot_share("only the host can get a copy of a tensor on " + device.id());
    if (copy == false) cannot_share("a tensor on " + device.id() + " reaches the host by a copy");
    Pinned staged(device, source.shape(), source.dtype());
    const Stream on = stream_after(source);
    unlocked([&] { on.download(staged.buffer, source); });
    staged.note_transfer(on);
    return mark_copied(export_pinned(staged, version));
  }
  if (!device.info().has_pointers)
    cannot_share(device.id() + " has no pointers to share; use stream.download");
  if (copy == true) {
    const Stream on = stream_after(source);
    view = {unlocking(&Stream::empty)(on, source.shape(), source.dtype())};
    unlocked([&] { ops::copy(on, view.tensor, source); });
  }
  view.read_only |= !view.tensor.memory().is_writable();
  if (view.read_only && (!version || version->first < 1))
    cannot_share("the tensor is read-only, which DLPack before 1.0 cannot say");
  void* data = hand_over(view, stream);
  const nb::object owner = nb::cast(view, nb::rv_policy::copy);
  const nb::object capsule =
      view.read_only ? capsule_of<nb::ro>(data, view.tensor.layout(), place, owner, version)
                     : capsule_of(data, view.tensor.layout(), place, owner, version);
  return copy == true ? mark_copied(capsule) : capsule;
}

/// Asks for the producer's memory, behind its work so far. PyTorch exports only from the GPU that
/// is current.
nb::object ask_for_capsule(const Stream& stream, nb::handle array) {
  std::optional<DeviceScope> scope;
  nb::dict arguments;
  if (is_cuda(stream.device())) {
    heed_signals_behind_tasks(stream);
    const auto handle =
        reinterpret_cast<std::intptr_t>(unlocked([&] { return cuda::native_stream(stream); }));
    arguments["stream"] = handle == 0 ? legacy_stream : handle;
    scope.emplace(stream.device());
  }
  try {
    return array.attr("__dlpack__")("max_version"_a = nb::make_tuple(1, 0), **arguments);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return array.attr("__dlpack__")(**arguments);
}

View import_array(const Stream& stream, nb::handle array) {
  if (!nb::hasattr(array, "__dlpack__") || !nb::hasattr(array, "__dlpack_device__"))
    throw nb::type_error("from_dlpack takes an array that has __dlpack__ and __dlpack_device__");
  check_not_negated(array);
  const Device device = stream.device();
  const nb::object answer = array.attr("__dlpack_device__")();
  const Place from =
      detail::plain_dlpack_device({nb::cast<int>(nb::int_(answer[0])), nb::cast<int>(answer[1])});
  // Another backend's queue has no name in the protocol, so its order could not be kept.
  if (from != detail::dlpack_device(device) || (from != host && !is_cuda(device))) {
    cannot_share(device.id() + " cannot share the memory of " + name_of_place(from) +
                 "; use stream.upload for a host array");
  }

  const nb::object capsule = ask_for_capsule(stream, array);
  if (const VersionedHeader* header = VersionedHeader::in(capsule); header && header->major != 1)
    cannot_share("the capsule is of DLPack " + std::to_string(header->major) + ", and not 1");
  nb::ndarray<> writable;
  const auto taken = std::make_shared<nb::ndarray<nb::ro>>();
  const bool read_only = !nb::try_cast(capsule, writable, false);
  if (!read_only) {
    *taken = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(capsule, *taken, false)) {
    cannot_share("__dlpack__ gave no DLPack capsule, or one that has been used");
  }

  if (const Place held = detail::plain_dlpack_device({taken->device_type(), taken->device_id()});
      held != from)
    cannot_share("the array claims " + name_of_place(from) + ", but its capsule has " +
                 name_of_place(held));

  Layout layout{to_dtype(taken->dtype()), shape_of(*taken), {}};
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    const bool steps = layout.shape[i] > 1 && layout.count() > 0;
    if (steps && taken->stride(i) < 0) cannot_share("the array has a negative stride; copy it");
    layout.strides.push_back(std::max<std::int64_t>(taken->stride(i), 0));
  }
  const Buffer memory = unlocking(&Device::wrap)(device, const_cast<void*>(taken->data()),
                                                 layout.extent(), share(taken));
  return {Tensor(memory, layout), read_only};
}

/// Without it, NumPy would quietly make an array of one object.
template <class T>
void bind_numpy(nb::class_<T>& type) {
  type.def(
      "__array__",
      [](nb::pointer_and_handle<T> self, nb::handle dtype, std::optional<bool> copy) {
        if (nb::cast<Place>(self.h.attr("__dlpack_device__")()) != host)
          throw nb::type_error("the tensor is not in host memory; use stream.download");
        const nb::module_ numpy = nb::module_::import_("numpy");
        return numpy.attr("asarray")(numpy.attr("from_dlpack")(self.h), dtype, "copy"_a = copy);
      },
      "dtype"_a = nb::none(), "copy"_a = nb::none(),
      nb::sig("def __array__(self, dtype: typing.Any = None, copy: bool | None = None) -> "
              "numpy.typing.NDArray[typing.Any]"));
}

template <class T, class Export>
void bind_export(nb::class_<T>& type, Export make, const char* doc) {
  type.def("__dlpack__", make, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           nb::sig("def __dlpack__(self, *, stream: int | None = None, "
                   "max_version: tuple[int, int] | None = None, "
                   "dl_device: tuple[int, int] | None = None, copy: bool | None = None) "
                   "-> typing.Any"),
           doc);
  bind_numpy(type);
}

}  // namespace

Stream stream_after(const Tensor& tensor) {
  const std::vector<Stream> users = users_of(tensor);
  for (std::size_t i = 1; i < users.size(); ++i)
    unlocked([&] { users[0].wait(users[i].record()); });
  return users[0];
}

void bind_dlpack(nb::class_<Stream>& stream, nb::class_<View>& tensor, nb::class_<Pinned>& pinned) {
  stream.def("from_dlpack", import_array, "array"_a,
             "A view of another library's array on this device. Work that this stream gets from "
             "now on comes after that library's work so far.");

  tensor.def("__dlpack_device__",
             [](const View& self) { return detail::dlpack_device(self.tensor.device()); });
  bind_export(tensor, export_tensor, "Shares the memory, behind the work that uses it.");

  pinned.def("__dlpack_device__", [](const Pinned& /*self*/) { return host; });
  bind_export(
      pinned,
      [](Pinned& self, std::optional<std::intptr_t> consumer, const Version& version,
         std::optional<Place> wanted, std::optional<bool> copy) {
        if (wanted.value_or(host) != host) cannot_share("a HostBuffer is shared only on the host");
        check_host_stream(consumer);
        return copy == true ? export_copy_of(self, version) : export_pinned(self, version);
      },
      "Shares the memory, once the transfers that use it have ended.");
}

}  // namespace backplane::python
