#include "gemm.hpp"

#include <limits>

namespace backplane::opencl {
namespace {

/// CLBlast's kernels count elements in an `int`.
constexpr std::uint64_t blas_reach = std::numeric_limits<int>::max() * sizeof(float);
constexpr auto row_major = clblast::Layout::kRowMajor;

/// Its codes include OpenCL's.
void check_blas(clblast::StatusCode status, const char* call) {
  check(static_cast<cl_int>(status), call);
}

/// Before 1.6.3, CLBlast leaves part of a product unwritten where its tuning for the device has
/// GEMMK = 1 and a tile that is not square (its pull request 543), as for NVIDIA's Turing. This
/// makes the tile square. Returns the work-items of a group of the tiled kernel.
std::size_t fix_tuning(SharedDevice& device) {
  constexpr auto f32 = clblast::Precision::kSingle;
  constexpr bool has_bug = std::array{CLBLAST_VERSION_MAJOR, CLBLAST_VERSION_MINOR,
                                      CLBLAST_VERSION_PATCH} < std::array{1, 6, 3};
  std::unordered_map<std::string, std::size_t> tuning;
  check_blas(clblast::RetrieveParameters(device.id, "Xgemm", f32, tuning),
             "CLBlast's RetrieveParameters");
  if (has_bug && tuning["GEMMK"] == 1 && tuning["MWG"] != tuning["NWG"]) {
    for (const auto& [m, n] :
         {std::pair{"MWG", "NWG"}, {"MDIMC", "NDIMC"}, {"MDIMA", "NDIMB"}, {"VWM", "VWN"}})
      tuning[m] = tuning[n] = std::min(tuning[m], tuning[n]);
    check_blas(clblast::OverrideParameters(device.id, "Xgemm", f32, tuning),
               "CLBlast's OverrideParameters");
    device.blas_failure.reset();
  }
  return tuning["MDIMC"] * tuning["NDIMC"];
}

/// CLBlast builds its programs in its first call, which must not be a launch: those do not block.
/// Returns why it could not, or nothing.
std::string build_programs(SharedDevice& device) {
  std::array<float, 3> numbers{};
  const auto buffer = BACKPLANE_CL_MAKE(clCreateBuffer, device.context.get(), CL_MEM_COPY_HOST_PTR,
                                        sizeof(numbers), numbers.data());
  cl_command_queue queue = device.service.get();
  try {
    check_blas(
        clblast::Gemm(row_major, clblast::Transpose::kNo, clblast::Transpose::kNo, 1, 1, 1, 1.0F,
                      buffer.get(), 0, 1, buffer.get(), 1, 1, 0.0F, buffer.get(), 2, 1, &queue),
        "CLBlast's Gemm");
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
    return error.what();
  }
  BACKPLANE_CL(clFinish, queue);
  return {};
}

}  // namespace

Gemm::Matrix::Matrix(const Layout& layout) : extent(layout.extent()) {
  const auto order = sdk::BlasOrder::of(layout);
  if (!order) sdk::decline("CLBlast needs a stride of 1 along the rows or the columns");
  if (extent > blas_reach) sdk::decline("CLBlast takes no operand of 2^31 elements or more");
  transpose = order->by_rows ? clblast::Transpose::kNo : clblast::Transpose::kYes;
  leading = static_cast<std::size_t>(order->leading);
}

std::size_t Gemm::Matrix::at(const Address& address, std::size_t row, std::size_t column) const {
  if (address.offset + extent > blas_reach) {
    sdk::decline(
        "CLBlast reaches only the first 2^31 elements of a buffer; give the operand its own");
  }
  return address.offset / sizeof(float) +
         (transpose == clblast::Transpose::kNo ? row * leading + column : column * leading + row);
}

/// A deep product is summed in parts, since CLBlast adds each term to one f32 total. Its tiled
/// kernel copies all three matrices to one buffer, so tiles shrink until that can be allocated.
Gemm::Gemm(SharedDevice& device, const sdk::Product& op, bool saves_scratch)
    : c_(op.out),
      a_(op.a),
      b_(op.b),
      whole_{static_cast<std::size_t>(op.m), static_cast<std::size_t>(op.n),
             static_cast<std::size_t>(op.k)},
      tile_{whole_.m, whole_.n, whole_.k > 16384 ? 4096 : whole_.k},
      batch_(sdk::make_loop(sdk::Order::memory, sdk::leading(op.out.shape, 2), op.out.strides,
                            op.a.strides, op.b.strides)) {
  const std::lock_guard lock(device.blas_mutex);
  const bool can_run_tiled =
      fix_tuning(device) <= device_info<std::size_t>(device.id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  if (!device.blas_failure) device.blas_failure = build_programs(device);
  if (!device.blas_failure->empty()) sdk::decline(*device.blas_failure);
  const std::uint64_t largest = device_info<cl_ulong>(device.id, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  const std::uint64_t room =
      saves_scratch || !can_run_tiled ? 0 : std::min(largest, blas_reach) / 2;
  while ((scratch_bytes_ = scratch_for_tile(device)) > room) {
    std::size_t& longest = *std::max({&tile_.m, &tile_.n, &tile_.k},
                                     [](const auto* a, const auto* b) { return *a < *b; });
    if (longest <= 64) break;
    longest = (longest + 1) / 2;
  }
}

/// An offset other than 0 needs the most.
std::size_t Gemm::scratch_for_tile(SharedDevice& device) const {
  cl_command_queue queue = device.service.get();
  std::size_t bytes = 0;
  check_blas(clblast::GemmTempBufferSize<float>(row_major, a_.transpose, b_.transpose, tile_.m,
                                                tile_.n, tile_.k, 1, a_.leading, 1, b_.leading, 1,
                                                c_.leading, &queue, bytes),
             "CLBlast's GemmTempBufferSize");
  return bytes;
}

void Gemm::operator()(Queue& queue, const Address& c, const Address& a, const Address& b,
                      float alpha, float beta, const Address& scratch) const {
  // CLBlast takes no offset into its scratch memory. Given none, it allocates its own.
  cl_mem temporary = scratch_bytes_ > 0 && scratch.offset == 0 ? memory_of(scratch) : nullptr;
  const auto multiply = [&](const auto& matrix, const Sizes& first) {
    queue.submit([&](cl_command_queue on, cl_event* event) {
      check_blas(clblast::Gemm(
                     row_major, a_.transpose, b_.transpose, std::min(tile_.m, whole_.m - first.m),
                     std::min(tile_.n, whole_.n - first.n), std::min(tile_.k, whole_.k - first.k),
                     alpha, memory_of(a), a_.at(a, first.m, first.k) + matrix[1], a_.leading,
                     memory_of(b), b_.at(b, first.k, first.n) + matrix[2], b_.leading,
                     first.k == 0 ? beta : 1.0F, memory_of(c),
                     c_.at(c, first.m, first.n) + matrix[0], c_.leading, &on, event, temporary),
                 "CLBlast's Gemm");
    });
  };
  for (std::int64_t i = 0; i < batch_.count; ++i) {
    for (std::size_t m = 0; m < whole_.m; m += tile_.m) {
      for (std::size_t n = 0; n < whole_.n; n += tile_.n) {
        for (std::size_t k = 0; k < whole_.k; k += tile_.k) multiply(batch_.offsets(i), {m, n, k});
      }
    }
  }
}

}  // namespace backplane::opencl
