#include "packed_product.hpp"

#include <atomic>

#include "thread_pool.hpp"

namespace backplane::cpu {

template <class T>
PackedProduct<T>::PackedProduct(const Products<T>& op, int threads)
    : op_(op),
      threads_(threads),
      bands_((op.n + band - 1) / band),
      format_("bands of " + to_string(op.b.shape) + " with strides " + to_string(op.b.strides)) {}

template <class T>
template <class Visit>
void PackedProduct<T>::for_each_block(std::int64_t band_index, const Visit& visit) const {
  const std::int64_t first = band_index * band;
  const std::int64_t width = std::min(band, op_.n - first);
  const std::int64_t in_panels = width / panel * panel;
  const std::int64_t blocks = (op_.k + block_depth - 1) / block_depth;
  for (const auto& [column, columns] :
       {std::pair{first, in_panels}, std::pair{first + in_panels, width - in_panels}}) {
    for (std::int64_t i = 0; i < blocks && columns > 0; ++i) {
      const std::int64_t row = op_.k * i / blocks;
      visit(Block{row, op_.k * (i + 1) / blocks - row, column, columns,
                  (column * op_.k + row * columns) * size_of(op_.b.dtype)});
    }
  }
}

template <class T>
void PackedProduct<T>::pack(std::byte* packed, const std::byte* b) const {
  const Layout& whole = op_.b;
  const Convert narrow = converter(whole.dtype, dtype_of<T>);
  parallel_for(threads_, bands_, band * op_.k, [&](std::int64_t begin, std::int64_t end) {
    std::vector<T> rows(band * block_depth);
    std::vector<T> panels(band * block_depth);
    for (std::int64_t i = begin; i < end; ++i) {
      for_each_block(i, [&](const Block& block) {
        const Dims shape{block.rows, block.columns};
        const std::int64_t first = block.row * whole.strides[0] + block.column * whole.strides[1];
        Copier({dtype_of<T>, shape, {block.columns, 1}}, {whole.dtype, shape, whole.strides})
            .copy_part(rows.data(), b + first * size_of(whole.dtype), 0, shape.product());
        const bool is_whole = block.columns >= panel;
        if (is_whole) {
          simd().of<T>().pack(panels.data(), whole.dtype, {rows.data(), block.columns, 1},
                              block.columns, block.rows);
        }
        narrow(packed + block.offset, 1, is_whole ? panels.data() : rows.data(), 1,
               shape.product());
      });
    }
  });
}

template <class T>
void PackedProduct<T>::multiply(const typename Products<T>::Data& data, std::int64_t index,
                                std::int64_t row, std::int64_t m, std::int64_t band_index, T alpha,
                                T beta) const {
  const Vectors<T>& vectors = simd().of<T>();
  const auto matrices = op_.at(data, index);
  for_each_block(band_index, [&](const Block& block) {
    const std::byte* b = data[2] + block.offset;
    const Matrix<T> c = matrices.c.from(row, block.column);
    const Matrix<const T> a = matrices.a.from(row, block.row);
    const T kept = block.row == 0 ? beta : T{1};
    if (block.columns >= panel) {
      return vectors.multiply_packed(c, a, b, op_.b.dtype, m, block.columns, block.rows, alpha,
                                     kept);
    }
    alignas(64) std::array<T, panel * block_depth> widened;
    const T* rows = reinterpret_cast<const T*>(b);
    if (op_.b.dtype != dtype_of<T>) {
      simd().cast_run_for(dtype_of<T>, op_.b.dtype)(widened.data(), b, block.rows * block.columns);
      rows = widened.data();
    }
    vectors.multiply(c, a, {rows, block.columns, 1}, m, block.columns, block.rows, alpha, kept);
  });
}

template <class T>
void PackedProduct<T>::operator()(
    const typename Products<T>::Data& data, T alpha, T beta,
    const std::function<void(std::int64_t, std::int64_t)>& finish) const {
  if (takes_whole_rows()) {
    const std::int64_t all = op_.batch.count * op_.m;
    // The runs get shorter towards the end, so that the threads finish together.
    const auto length_at = [&](std::int64_t first) {
      const std::int64_t share = (all - first) / (2 * threads_) / 6 * 6;
      return std::min(std::clamp<std::int64_t>(share, 12, block_rows), op_.m - first % op_.m);
    };
    std::atomic<std::int64_t> next{0};
    return parallel_for(threads_, all, op_.n * op_.k / 4, [&](std::int64_t, std::int64_t) {
      for (std::int64_t first = next; first < all; first = next) {
        const std::int64_t m = length_at(first);
        if (!next.compare_exchange_strong(first, first + m)) continue;
        for (std::int64_t j = 0; j < bands_; ++j)
          multiply(data, first / op_.m, first % op_.m, m, j, alpha, beta);
        finish(first, first + m);
      }
    });
  }
  const std::int64_t step = op_.m <= 128 ? op_.m : block_rows;
  parallel_for(threads_, op_.batch.count * bands_, (op_.m + 4) * band * op_.k / 4,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t row = 0; row < op_.m; row += step) {
                   for (std::int64_t i = begin; i < end; ++i)
                     multiply(data, i / bands_, row, std::min(step, op_.m - row), i % bands_, alpha,
                              beta);
                 }
               });
}

template class PackedProduct<float>;
template class PackedProduct<double>;

}  // namespace backplane::cpu
