#include <backplane/sdk/product.hpp>

#include "elementwise.hpp"
#include "few_row_product.hpp"
#include "kernels.hpp"
#include "onednn.hpp"
#include "packed_product.hpp"
#include "thread_pool.hpp"

namespace backplane::cpu {
namespace {

/// A small product does not repay a call to oneDNN. Below AVX-512, oneDNN also packs both factors,
/// which a product with a short side does not repay, unless writing its output is the larger cost.
bool suits_onednn(const sdk::Product& op) {
  const auto order = sdk::BlasOrder::of(op.b);
  const bool is_thin =
      std::min(op.m, op.k) <= 64 && op.m >= 6 && op.m * op.n <= 1 << 20 && order && order->by_rows;
  const double terms = static_cast<double>(op.m * op.n) * static_cast<double>(op.k);
  // With AVX-512 the plugin's own kernel matches oneDNN's on such a block, and starts sooner.
  const bool is_small_block = terms <= 8e6 && op.m >= 32 && op.n >= 64 && order && order->by_rows;
  return terms >= 200'000 && (simd().lanes > 8 ? !is_small_block : !is_thin);
}

/// oneDNN's sgemm has kernels for a vector and for few rows, which are up to five times as fast as
/// its matmul primitive.
bool suits_sgemm(const sdk::Product& op) {
  const auto order = sdk::BlasOrder::of(op.b);
  const bool streams_b = order && order->by_rows && op.k * op.n >= 1 << 20;
  return op.n == 1 || op.m <= (streams_b ? 64 : 8);
}

/// Packing `b` is a part of any large product, and a constant need be packed only once.
bool suits_packing(const sdk::Product& op) {
  for (std::size_t i = 0; i + 2 < op.b.rank(); ++i) {
    if (op.b.shape[i] > 1 && op.b.strides[i] != 0) return false;
  }
  // A narrow one would be mostly padding, and oneDNN packs nothing for a single row.
  return op.b.is_constant && op.n >= 16 && op.k > 0 && op.k < DeepProduct<float>::least_depth &&
         (op.m > 1 || op.b.dtype != DType::f32 || !suits_onednn(op));
}

/// A matrix times a vector is the vector times the transposed matrix, if that serves it better.
template <class T>
sdk::Product with_fewest_rows(const sdk::Product& op) {
  if (op.n > 1 || op.m == 1) return op;
  sdk::Product turned = op;
  std::swap(turned.a, turned.b);
  std::swap(turned.a_input, turned.b_input);
  std::swap(turned.m, turned.n);
  const std::size_t last = op.out.rank() - 1;
  for (Layout* layout : std::initializer_list<Layout*>{&turned.out, &turned.a, &turned.b,
                                                       turned.bias ? &*turned.bias : nullptr}) {
    if (layout == nullptr) continue;
    std::swap(layout->shape[last], layout->shape[last - 1]);
    std::swap(layout->strides[last], layout->strides[last - 1]);
  }
  return FewRowProduct<T>::suits(turned) && !suits_packing(turned) ? turned : op;
}

template <class T>
class MatmulKernel final : public Kernel {
 public:
  MatmulKernel(const CPUContext& context, sdk::Op& op)
      : threads_(context.threads()),
        op_(with_fewest_rows<T>(sdk::Product(op))),
        packs_(suits_packing(op_)),
        has_few_rows_(!packs_ && FewRowProduct<T>::suits(op_)),
        uses_onednn_(!packs_ && !has_few_rows_ && std::is_same_v<T, float> && suits_onednn(op_)),
        c_(stage(op_.out)),
        a_(stage(op_.a)),
        b_(packs_ || has_few_rows_ ? Staged(op_.b, op_.b, scratch_) : stage(op_.b, uses_onednn_)),
        products_{one_matrix(c_),
                  one_matrix(a_),
                  one_matrix(b_),
                  sdk::make_loop(sdk::Order::row_major, sdk::leading(op_.out.shape, 2),
                                 c_.layout().strides, a_.layout().strides, b_.layout().strides),
                  op_.m,
                  op_.n,
                  op_.k},
        epilogue_(c_.layout(), op_.bias ? &*op_.bias : nullptr, op_.activation) {
    if (packs_) {
      packed_.emplace(products_, threads_);
    } else if (has_few_rows_) {
      few_rows_.emplace(products_, threads_, scratch_);
    } else if (op_.k >= DeepProduct<T>::least_depth) {
      deep_.emplace(products_, threads_, uses_onednn_, op.saves_scratch(), scratch_);
    } else if (!uses_onednn_) {
      const bool has_layers = products_.batch.count == 1 && op_.m <= 64 && op_.n >= 64 &&
                              op_.n <= op_.k && c_.layout().strides.back() == 1;
      depth_parts_ = has_layers ? std::clamp<std::int64_t>(op_.k / 256, 1, threads_) : 1;
      partials_ = scratch_.reserve((depth_parts_ - 1) * op_.m * op_.n * sizeof(T));
    } else if constexpr (std::is_same_v<T, float>) {
      library_.emplace(products_, threads_, !suits_sgemm(op_), scratch_);
      context.settings().log(LogLevel::debug, "cpu: matmul runs on " + library_->implementation());
    }
    if (uses_onednn_) onednn::check_room_for_code();
  }

  std::uint64_t scratch_bytes() const override { return scratch_.size(); }

  std::uint64_t packed_bytes(std::size_t input) const noexcept override {
    return packed_ && input == op_.b_input ? packed_->bytes() : 0;
  }
  const char* packed_format(std::size_t /*input*/) const noexcept override {
    return packed_ ? packed_->format().c_str() : nullptr;
  }
  void pack(bp_queue /*queue*/, std::size_t /*input*/, Address dst, Address src) override {
    packed_->pack(sdk::pointer(dst), sdk::pointer(src));
  }

  void launch(bp_queue /*queue*/, const bp_launch& launch) override {
    const auto alpha = static_cast<T>(launch.scalars[0].value.f64);
    const auto beta = static_cast<T>(launch.scalars[1].value.f64);
    const Operands data{beta != 0 ? c_.read(threads_, launch.outputs[0], launch)
                                  : c_.place(launch.outputs[0], launch),
                        a_.read(threads_, launch.inputs[op_.a_input], launch),
                        b_.read(threads_, launch.inputs[op_.b_input], launch)};

    const std::byte* bias = op_.bias ? sdk::pointer(launch.inputs[2]) : nullptr;
    const bool finishes_rows =
        packs_ && alpha != 0 && packed_->takes_whole_rows() && c_.layout().is_dense();
    if (packs_ && alpha != 0) {
      (*packed_)(data, alpha, beta, [&](std::int64_t begin, std::int64_t end) {
        if (finishes_rows) epilogue_.apply_to_part(data[0], bias, begin * op_.n, end * op_.n);
      });
    } else if (few_rows_ && alpha != 0) {
      (*few_rows_)(data, sdk::pointer(launch.scratch), alpha, beta);
    } else if (deep_ && alpha != 0) {
      (*deep_)(data, sdk::pointer(launch.scratch), alpha, beta);
    } else if (library_ && alpha != 0) {
      (*library_)(data, sdk::pointer(launch.scratch), alpha, beta);
    } else if (depth_parts_ > 1 && alpha != 0) {
      multiply_in_layers(data, reinterpret_cast<T*>(sdk::pointer(launch.scratch) + partials_),
                         alpha, beta);
    } else {
      multiply_in_tiles(data, alpha, beta);
    }
    if (!finishes_rows) epilogue_(threads_, data[0], bias);
    c_.write_back(threads_, launch.outputs[0], launch);
  }

 private:
  using Operands = typename Products<T>::Data;

  /// With `keeps_order`, the copy of a matrix that lies by columns does so too.
  Staged stage(const Layout& given, bool keeps_order = false) {
    const auto order = sdk::BlasOrder::of(given);
    Layout wanted = given;
    if (given.dtype != dtype_of<T> || (uses_onednn_ && !order)) {
      // A matrix that the batch repeats is copied once.
      const auto repeats = [&](std::size_t i) {
        return i + 2 < given.rank() && given.strides[i] == 0;
      };
      Dims distinct = given.shape;
      for (std::size_t i = 0; i < given.rank(); ++i) distinct[i] = repeats(i) ? 1 : distinct[i];
      wanted = {dtype_of<T>, given.shape, dense_strides(distinct)};
      for (std::size_t i = 0; i < given.rank(); ++i) wanted.strides[i] *= repeats(i) ? 0 : 1;
      if (keeps_order && order && !order->by_rows) {
        wanted.strides[given.rank() - 2] = 1;
        wanted.strides[given.rank() - 1] = given.shape[given.rank() - 2];
      }
    } else if (order) {
      // The stride of an axis of size 1 is anything, and BLAS checks it.
      wanted.strides[given.rank() - 2] = order->by_rows ? order->leading : 1;
      wanted.strides[given.rank() - 1] = order->by_rows ? 1 : order->leading;
    }
    // An empty operand has no memory to step through.
    for (std::size_t i = 0; i < given.rank() && given.count() == 0; ++i) wanted.strides[i] = 0;
    return {given, wanted, scratch_};
  }

  static Layout one_matrix(const Staged& operand) {
    const Layout& all = operand.layout();
    const std::size_t rows = all.rank() - 2;
    return {
        all.dtype, {all.shape[rows], all.shape.back()}, {all.strides[rows], all.strides.back()}};
  }

  /// With few rows, `b` is most of the data. Each thread takes a run of its rows, as element-wise
  /// ops share it out, so that weights stay in the cache of the core that updates them.
  void multiply_in_layers(const Operands& data, T* partials, T alpha, T beta) const {
    const Vectors<T>& vectors = simd().of<T>();
    const auto matrices = products_.at(data, 0);
    const Matrix<T> c = matrices.c;
    const auto layer = [&](std::int64_t part) {
      return Matrix<T>{partials + (part - 1) * op_.m * op_.n, op_.n, 1};
    };
    parallel_for(threads_, depth_parts_, op_.m * op_.n * 64,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t part = begin; part < end; ++part) {
                     const std::int64_t start = op_.k * part / depth_parts_;
                     vectors.multiply(part == 0 ? c : layer(part), matrices.a.from(0, start),
                                      matrices.b.from(start, 0), op_.m, op_.n,
                                      op_.k * (part + 1) / depth_parts_ - start, alpha,
                                      part == 0 ? beta : 0);
                   }
                 });
    parallel_for(threads_, op_.m, op_.n * depth_parts_, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        T* sums = c.from(row, 0).data;
        for (std::int64_t part = 1; part < depth_parts_; ++part) {
          vectors.map(Function::add, sums, sums, layer(part).from(row, 0).data, op_.n, 0, 0);
        }
      }
    });
  }

  /// How the output is cut changes no element's sum.
  void multiply_in_tiles(const Operands& data, T alpha, T beta) const {
    constexpr std::int64_t edge = 128;
    const std::int64_t across = (op_.n + edge - 1) / edge;
    std::int64_t down = (op_.m + edge - 1) / edge;
    const std::int64_t cost = op_.m / down * std::min(op_.n, edge) * (op_.k + 1) / 4 + 1;
    if (products_.batch.count * across * down < threads_ && op_.m >= 12)
      down = std::min<std::int64_t>(threads_, op_.m / 6);
    parallel_for(threads_, products_.batch.count * down * across, cost,
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t i = begin; i < end; ++i) {
                     const auto [c, a, b] = products_.at(data, i / across / down);
                     const std::int64_t stripe = i / across % down;
                     const std::int64_t row = op_.m * stripe / down;
                     const std::int64_t column = i % across * edge;
                     simd().of<T>().multiply(c.from(row, column), a.from(row, 0), b.from(0, column),
                                             op_.m * (stripe + 1) / down - row,
                                             std::min(edge, op_.n - column), alpha == 0 ? 0 : op_.k,
                                             alpha, beta);
                   }
                 });
  }

  int threads_;
  sdk::Product op_;
  bool packs_, has_few_rows_;
  bool uses_onednn_;
  sdk::ScratchPlan scratch_;
  Staged c_, a_, b_;
  Products<T> products_;
  Epilogue<T> epilogue_;
  std::int64_t depth_parts_ = 1;
  std::uint64_t partials_ = 0;
  std::optional<PackedProduct<T>> packed_;
  std::optional<FewRowProduct<T>> few_rows_;
  std::optional<LibraryProduct> library_;
  std::optional<DeepProduct<T>> deep_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_matmul(const CPUContext& context, sdk::Op& op) {
  if (op.is_mixed()) return prepare_mixed_matmul(context, op);
  return make_for<MatmulKernel>(op.output().dtype, context, op);
}

}  // namespace backplane::cpu
