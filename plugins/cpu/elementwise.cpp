#include "elementwise.hpp"

#include <unistd.h>

#include "kernels.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {

template <class T>
Mapper<T>::Mapper(Function function, const Layout& out, const Layout& a, const Layout* b)
    : function_(function),
      is_binary_(b != nullptr),
      loop_(sdk::make_loop(sdk::Order::memory, out.shape, out.strides, a.strides,
                           (b != nullptr ? *b : a).strides)) {
  const auto inner = loop_.inner();
  access_ = {{{out.dtype, inner.strides[0]},
              {a.dtype, inner.strides[1]},
              {(b != nullptr ? *b : a).dtype, inner.strides[2]}}};
  const typename sdk::Loop<3>::Offsets repeats{inner.size * inner.strides[0],
                                               inner.size * inner.strides[1], 0};
  if (is_binary_ && loop_.rank == 2 && loop_.axes[0].strides == repeats &&
      inner.size <= tile_length / 2) {
    period_ = inner.size;
    loop_.axes[0] = {loop_.count, {inner.strides[0], inner.strides[1], 0}};
    loop_.rank = 1;
  } else if (is_binary_ && loop_.rank == 1 && inner.strides[2] == 0) {
    period_ = 1;
  }
  static const auto cache_bytes =
      static_cast<std::uint64_t>(std::max(sysconf(_SC_LEVEL3_CACHE_SIZE), 8L << 20));
  streams_ = access_[0].is_in_place() && inner.size >= tile_length / 4 &&
             out.extent() + a.extent() > cache_bytes;
  needs_tiles_ = period_ > 0 || !std::all_of(access_.begin(), access_.end(),
                                             std::mem_fn(&RunAccess<T>::is_in_place));
}

template <class T>
void Mapper<T>::map_part(std::byte* out, const std::byte* a, const std::byte* b, T alpha, T beta,
                         std::int64_t begin, std::int64_t end) const {
  std::array<Tile<T>, 3> tiles;
  // An output that is also an input is in the cache by the time it is written.
  const bool streams = streams_ && out != a && out != b;
  std::int64_t longest = streams ? tile_length / 4 : needs_tiles_ ? tile_length : end;
  if (period_ > 0) {
    longest = std::min(tile_length / period_ * period_, end - begin);
    T* rows = tiles[2].data();
    std::copy_n(access_[2].read(b, 0, period_, tiles[0]), period_, rows);
    for (std::int64_t at = period_; at < longest; at *= 2)
      std::copy_n(rows, std::min(at, longest - at), rows + at);
  }
  loop_.for_each_run(begin, end, longest,
                     [&](const auto& offsets, std::int64_t, std::int64_t length) {
                       const T* first = access_[1].read(a, offsets[1], length, tiles[1]);
                       const T* second = is_binary_ && period_ == 0
                                             ? access_[2].read(b, offsets[2], length, tiles[2])
                                             : tiles[2].data();
                       T* result = access_[0].target(out, offsets[0], tiles[0]);
                       vectors_.map(function_, streams ? tiles[0].data() : result, first, second,
                                    length, alpha, beta);
                       if (streams) return vectors_.stream_out(result, tiles[0].data(), length);
                       access_[0].write(out, offsets[0], length, result);
                     });
  if (streams) finish_streaming();
}

template <class T>
void Mapper<T>::operator()(int threads, std::byte* out, const std::byte* a, const std::byte* b,
                           T alpha, T beta) const {
  if (!needs_tiles_ && loop_.rank == 1 && loop_.count <= tile_length) {
    return vectors_.map(function_, reinterpret_cast<T*>(out), reinterpret_cast<const T*>(a),
                        reinterpret_cast<const T*>(b), loop_.count, alpha, beta);
  }
  const std::int64_t unit = period_ > 1 ? period_ : 16;
  const bool is_costly =
      function_ >= Function::exp && function_ <= Function::gelu_tanh && function_ != Function::relu;
  parallel_for(threads, (loop_.count + unit - 1) / unit, is_costly ? 8 * unit : unit,
               [&](std::int64_t begin, std::int64_t end) {
                 map_part(out, a, b, alpha, beta, begin * unit, std::min(end * unit, loop_.count));
               });
}

template <class T>
Epilogue<T>::Epilogue(const Layout& out, const Layout* bias, Activation activation) {
  constexpr std::array functions{Function::relu, Function::tanh, Function::sigmoid, Function::gelu,
                                 Function::gelu_tanh};
  const bool fuses = bias != nullptr && activation == Activation::relu;
  if (bias != nullptr) add_.emplace(fuses ? Function::add_relu : Function::add, out, out, bias);
  if (activation != Activation::none && !fuses) {
    activate_.emplace(functions[static_cast<std::size_t>(activation) - 1], out, out, nullptr);
  }
}

template <class T>
void Epilogue<T>::operator()(int threads, std::byte* out, const std::byte* bias) const {
  if (add_) (*add_)(threads, out, out, bias);
  if (activate_) (*activate_)(threads, out, out, nullptr);
}

template <class T>
void Epilogue<T>::apply_to_part(std::byte* out, const std::byte* bias, std::int64_t begin,
                                std::int64_t end) const {
  if (add_) add_->map_part(out, out, bias, 0, 0, begin, end);
  if (activate_) activate_->map_part(out, out, nullptr, 0, 0, begin, end);
}

template class Epilogue<float>;
template class Epilogue<double>;

namespace {

template <class T>
class ElementwiseKernel final : public Kernel {
 public:
  ElementwiseKernel(const CPUContext& context, sdk::Op& op, Function function)
      : threads_(context.threads()),
        is_binary_(!spec_of(op.id()).inputs[1].empty()),
        has_scalars_(function == Function::axpby),
        mapper_(function, op.output(), op.input(0), is_binary_ ? &op.input(1) : nullptr) {}

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const auto scalar = [&](int i) {
      return has_scalars_ ? static_cast<T>(launch.scalars[i].value.f64) : 0;
    };
    mapper_(threads_, sdk::pointer(launch.outputs[0]), sdk::pointer(launch.inputs[0]),
            is_binary_ ? sdk::pointer(launch.inputs[1]) : nullptr, scalar(0), scalar(1));
  }

 private:
  int threads_;
  bool is_binary_, has_scalars_;
  Mapper<T> mapper_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_elementwise(const CPUContext& context, sdk::Op& op,
                                            Function function) {
  return make_for<ElementwiseKernel>(op.output().dtype, context, op, function);
}

std::unique_ptr<Kernel> prepare_gelu(const CPUContext& context, sdk::Op& op) {
  return prepare_elementwise(
      context, op, op.attribute("approximate") != 0 ? Function::gelu_tanh : Function::gelu);
}

}  // namespace backplane::cpu
