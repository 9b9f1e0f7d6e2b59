#include "packed_product.hpp"

#include <atomic>

#include "thread_pool.hpp"

namespace backplane::cpu {

template <class T>
PackedProduct<T>::PackedProduct(const Products<T>& op, int threads)
    : op_(op),
      threads_(threads),
      bands_((op.n + band - 1) / band),
      block_rows_(op.m <= 128                ? op.m
                  : op.m < 192 * threads * 4 ? 48
                                             : 96),
      row_blocks_((op.m + block_rows_ - 1) / block_rows_),
      format_("bands of " + to_string(op.b.shape) + " with strides " + to_string(op.b.strides)) {}

template <class T>
template <class Visit>
void PackedProduct<T>::for_each_block(std::int64_t band_index, const Visit& visit) const {
  const std::int64_t column = band_index * band;
  const std::int64_t columns = std::min(band, op_.n - column);
  const std::int64_t blocks = (op_.k + block_depth - 1) / block_depth;
  for (std::int64_t i = 0; i < blocks; ++i) {
    const std::int64_t row = op_.k * i / blocks;
    visit(Block{row, op_.k * (i + 1) / blocks - row, column, columns,
                (column * op_.k + row * columns) * size_of(op_.b.dtype)});
  }
}

template <class T>
void PackedProduct<T>::pack(std::byte* packed, const std::byte* b) const {
  const Layout& whole = op_.b;
  const Convert narrow = converter(whole.dtype, dtype_of<T>);
  parallel_for(threads_, bands_, band * op_.k, [&](std::int64_t begin, std::int64_t end) {
    std::vector<T> rows(band * block_depth);
    alignas(64) std::array<T, band * block_depth> panels;
    for (std::int64_t i = begin; i < end; ++i) {
      for_each_block(i, [&](const Block& block) {
        const Dims shape{block.rows, block.columns};
        const std::int64_t first = block.row * whole.strides[0] + block.column * whole.strides[1];
        Copier({dtype_of<T>, shape, {block.columns, 1}}, {whole.dtype, shape, whole.strides})
            .copy_part(rows.data(), b + first * size_of(whole.dtype), 0, shape.product());
        const bool is_whole = block.columns == band;
        if (is_whole)
          simd().of<T>().pack(panels.data(), whole.dtype, {rows.data(), band, 1}, band, block.rows);
        narrow(packed + block.offset, 1, is_whole ? panels.data() : rows.data(), 1,
               shape.product());
      });
    }
  });
}

template <class T>
void PackedProduct<T>::multiply(const typename Products<T>::Data& data, std::int64_t index,
                                std::int64_t row_block, std::int64_t band_index, T alpha,
                                T beta) const {
  const Vectors<T>& vectors = simd().of<T>();
  const auto matrices = op_.at(data, index);
  const std::int64_t row = row_block * block_rows_;
  const std::int64_t m = std::min(block_rows_, op_.m - row);
  for_each_block(band_index, [&](const Block& block) {
    const std::byte* b = data[2] + block.offset;
    const Matrix<T> c = matrices.c.from(row, block.column);
    const Matrix<const T> a = matrices.a.from(row, block.row);
    const T kept = block.row == 0 ? beta : T{1};
    if (block.columns == band)
      return vectors.multiply_packed(c, a, b, op_.b.dtype, m, band, block.rows, alpha, kept);
    alignas(64) std::array<T, band * block_depth> widened;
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
  const std::int64_t blocks = op_.batch.count * row_blocks_;
  if (takes_whole_rows()) {
    std::atomic<std::int64_t> next{0};
    return parallel_for(
        threads_, blocks, block_rows_ * op_.n * op_.k / 4, [&](std::int64_t, std::int64_t) {
          for (std::int64_t i = 0; (i = next++) < blocks;) {
            for (std::int64_t j = 0; j < bands_; ++j)
              multiply(data, i / row_blocks_, i % row_blocks_, j, alpha, beta);
            const std::int64_t first = i / row_blocks_ * op_.m, row = i % row_blocks_ * block_rows_;
            finish(first + row, first + std::min(row + block_rows_, op_.m));
          }
        });
  }
  parallel_for(threads_, op_.batch.count * bands_, (op_.m + 4) * band * op_.k / 4,
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t row_block = 0; row_block < row_blocks_; ++row_block) {
                   for (std::int64_t i = begin; i < end; ++i)
                     multiply(data, i / bands_, row_block, i % bands_, alpha, beta);
                 }
               });
}

template class PackedProduct<float>;
template class PackedProduct<double>;

}  // namespace backplane::cpu
