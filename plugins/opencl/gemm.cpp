#include "gemm.hpp"

#include <limits>

namespace backplane::opencl {
namespace {

/// CLBlast's kernels count elements in an `int`.
constexpr std::uint64_t blas_reach = std::numeric_limits<int>::max();
constexpr auto row_major = clblast::Layout::kRowMajor;

/// Its codes include OpenCL's.
void check_blas(clblast::StatusCode status, const char* call) {
  check(static_cast<cl_int>(status), call);
}

/// Before 1.6.3, CLBlast leaves part of a product unwritten where its tuning for the device has
/// GEMMK = 1 and a tile that is not square (its pull request 543), as for NVIDIA's Turing. This
/// makes the tile square. Returns the work-items of a group of the tiled kernel.
std::size_t fix_tuning(SharedDevice& device, DType dtype) {
  const auto precision =
      dtype == DType::f64 ? clblast::Precision::kDouble : clblast::Precision::kSingle;
  constexpr bool has_bug = std::array{CLBLAST_VERSION_MAJOR, CLBLAST_VERSION_MINOR,
                                      CLBLAST_VERSION_PATCH} < std::array{1, 6, 3};
  std::unordered_map<std::string, std::size_t> tuning;
  check_blas(clblast::RetrieveParameters(device.id, "Xgemm", precision, tuning),
             "CLBlast's RetrieveParameters");
  if (has_bug && tuning["GEMMK"] == 1 && tuning["MWG"] != tuning["NWG"]) {
    for (const auto& [m, n] :
         {std::pair{"MWG", "NWG"}, {"MDIMC", "NDIMC"}, {"MDIMA", "NDIMB"}, {"VWM", "VWN"}})
      tuning[m] = tuning[n] = std::min(tuning[m], tuning[n]);
    check_blas(clblast::OverrideParameters(device.id, "Xgemm", precision, tuning),
               "CLBlast's OverrideParameters");
    device.blas_failures.erase({"Gemm", dtype});
  }
  return tuning["MDIMC"] * tuning["NDIMC"];
}

/// CLBlast builds its programs in its first call, which must not be a launch: those do not block.
/// Returns why it could not, or nothing.
template <class T>
std::string build_programs(SharedDevice& device, bool for_vectors) {
  std::array<T, 3> numbers{};
  const auto buffer = BACKPLANE_CL_MAKE(clCreateBuffer, device.context.get(), CL_MEM_COPY_HOST_PTR,
                                        sizeof(numbers), numbers.data());
  cl_mem all = buffer.get();
  cl_command_queue queue = device.service.get();
  constexpr auto as_it_is = clblast::Transpose::kNo;
  try {
    check_blas(for_vectors ? clblast::Gemv<T>(row_major, as_it_is, 1, 1, 1, all, 0, 1, all, 1, 1, 0,
                                              all, 2, 1, &queue)
                           : clblast::Gemm<T>(row_major, as_it_is, as_it_is, 1, 1, 1, 1, all, 0, 1,
                                              all, 1, 1, 0, all, 2, 1, &queue),
               for_vectors ? "CLBlast's Gemv" : "CLBlast's Gemm");
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
    return error.what();
  }
  BACKPLANE_CL(clFinish, queue);
  return {};
}

}  // namespace

Gemm::Matrix::Matrix(const Layout& layout)
    : extent(layout.extent()), element_bytes(size_of(layout.dtype)) {
  const auto order = sdk::BlasOrder::of(layout);
  if (!order) sdk::decline("CLBlast needs a stride of 1 along the rows or the columns");
  if (extent / element_bytes > blas_reach)
    sdk::decline("CLBlast takes no operand of 2^31 elements or more");
  transpose = order->by_rows ? clblast::Transpose::kNo : clblast::Transpose::kYes;
  leading = static_cast<std::size_t>(order->leading);
}

std::size_t Gemm::Matrix::at(const Address& address, std::size_t row, std::size_t column) const {
  if ((address.offset + extent) / element_bytes > blas_reach) {
    sdk::decline(
        "CLBlast reaches only the first 2^31 elements of a buffer; give the operand its own");
  }
  return address.offset / element_bytes + row * row_step() + column * column_step();
}

/// A deep product is summed in parts, since CLBlast adds each term to one total.
Gemm::Gemm(SharedDevice& device, const sdk::Product& op, bool saves_scratch)
    : is_f64_(op.out.dtype == DType::f64),
      by_vectors_(op.m <= 8 || op.n == 1),
      a_input_(op.a_input),
      b_input_(op.b_input),
      c_(op.out),
      a_(op.a),
      b_(op.b),
      whole_{static_cast<std::size_t>(op.m), static_cast<std::size_t>(op.n),
             static_cast<std::size_t>(op.k)},
      tile_{by_vectors_ && op.n > 1 ? 1 : whole_.m, whole_.n, whole_.k > 16384 ? 4096 : whole_.k},
      batch_(sdk::make_loop(sdk::Order::memory, sdk::leading(op.out.shape, 2), op.out.strides,
                            op.a.strides, op.b.strides)) {
  is_f64_ ? plan<double>(device, saves_scratch) : plan<float>(device, saves_scratch);
}

/// The tiled kernel copies all three matrices to one buffer, so tiles shrink until that can be
/// allocated.
template <class T>
void Gemm::plan(SharedDevice& device, bool saves_scratch) {
  const std::lock_guard lock(device.blas_mutex);
  const bool can_run_tiled =
      !by_vectors_ && fix_tuning(device, dtype_of<T>) <=
                          device_info<std::size_t>(device.id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  const std::pair<std::string, DType> routine{by_vectors_ ? "Gemv" : "Gemm", dtype_of<T>};
  if (!device.blas_failures.contains(routine))
    device.blas_failures.emplace(routine, build_programs<T>(device, by_vectors_));
  if (const std::string& failure = device.blas_failures[routine]; !failure.empty())
    sdk::decline(failure);
  const std::uint64_t largest = device_info<cl_ulong>(device.id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  const std::uint64_t room =
      saves_scratch || !can_run_tiled ? 0 : std::min(largest, blas_reach * sizeof(T)) / 2;
  for (cl_command_queue queue = device.service.get(); !by_vectors_;) {
    // An offset other than 0 needs the most.
    check_blas(clblast::GemmTempBufferSize<T>(row_major, a_.transpose, b_.transpose, tile_.m,
                                              tile_.n, tile_.k, 1, a_.leading, 1, b_.leading, 1,
                                              c_.leading, &queue, scratch_bytes_),
               "CLBlast's GemmTempBufferSize");
    std::size_t& longest = *std::max({&tile_.m, &tile_.n, &tile_.k},
                                     [](const auto* a, const auto* b) { return *a < *b; });
    if (scratch_bytes_ <= room || longest <= 64) break;
    longest = (longest + 1) / 2;
  }
}

void Gemm::operator()(Queue& queue, const bp_launch& launch, double alpha, double beta) const {
  is_f64_ ? multiply(queue, launch, alpha, beta)
          : multiply(queue, launch, static_cast<float>(alpha), static_cast<float>(beta));
}

template <class T>
void Gemm::multiply(Queue& queue, const bp_launch& launch, T alpha, T beta) const {
  using clblast::Transpose;
  const Address &c = launch.outputs[0], &a = launch.inputs[a_input_], &b = launch.inputs[b_input_];
  // CLBlast takes no offset into its scratch memory. Given none, it allocates its own.
  cl_mem temporary =
      scratch_bytes_ > 0 && launch.scratch.offset == 0 ? memory_of(launch.scratch) : nullptr;
  const auto layout = [](const Matrix& matrix) {
    return matrix.transpose == Transpose::kNo ? row_major : clblast::Layout::kColMajor;
  };
  const auto multiply_tile = [&](const auto& matrix, const Sizes& first, cl_command_queue on,
                                 cl_event* event) {
    const std::size_t m = std::min(tile_.m, whole_.m - first.m);
    const std::size_t n = std::min(tile_.n, whole_.n - first.n);
    const std::size_t k = std::min(tile_.k, whole_.k - first.k);
    const std::size_t in_c = c_.at(c, first.m, first.n) + matrix[0];
    const std::size_t in_a = a_.at(a, first.m, first.k) + matrix[1];
    const std::size_t in_b = b_.at(b, first.k, first.n) + matrix[2];
    const T kept = first.k == 0 ? beta : 1;
    if (!by_vectors_) {
      return clblast::Gemm(row_major, a_.transpose, b_.transpose, m, n, k, alpha, memory_of(a),
                           in_a, a_.leading, memory_of(b), in_b, b_.leading, kept, memory_of(c),
                           in_c, c_.leading, &on, event, temporary);
    }
    if (n == 1) {
      return clblast::Gemv(layout(a_), Transpose::kNo, m, k, alpha, memory_of(a), in_a, a_.leading,
                           memory_of(b), in_b, b_.row_step(), kept, memory_of(c), in_c,
                           c_.row_step(), &on, event);
    }
    return clblast::Gemv(layout(b_), Transpose::kYes, k, n, alpha, memory_of(b), in_b, b_.leading,
                         memory_of(a), in_a, a_.column_step(), kept, memory_of(c), in_c,
                         c_.column_step(), &on, event);
  };
  for (std::int64_t i = 0; i < batch_.count; ++i) {
    for (std::size_t m = 0; m < whole_.m; m += tile_.m) {
      for (std::size_t n = 0; n < whole_.n; n += tile_.n) {
        for (std::size_t k = 0; k < whole_.k; k += tile_.k) {
          queue.submit([&](cl_command_queue on, cl_event* event) {
            check_blas(multiply_tile(batch_.offsets(i), {m, n, k}, on, event),
                       by_vectors_ ? "CLBlast's Gemv" : "CLBlast's Gemm");
          });
        }
      }
    }
  }
}

}  // namespace backplane::opencl
