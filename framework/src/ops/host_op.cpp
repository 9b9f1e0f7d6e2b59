#include "ops/host_op.hpp"

#include <algorithm>

#include "ops/run.hpp"

namespace backplane::detail {
namespace {

/// Another version would repeat what this one has queued, so it cannot decline after that.
void run_whole_or_not_at_all(const Stream& stream, const ops::Implementation& version,
                             const ops::Call& call) {
  const ThreadMode mode(ThreadMode::hosts_op);
  try {
    version(stream, call);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported || !mode.has_submitted()) throw;
    fail(ErrorCode::failed, call.name,
         " had queued a part of its work when it gave up: ", error.what());
  }
}

/// The outputs are copied in too, since the op may read them.
void run_on_dense_tensors(const Stream& stream, const ops::Implementation& version,
                          const ops::Call& call) {
  StreamState& on = state_of(stream);
  std::vector<Tensor> given(call.outputs.begin(), call.outputs.end());
  given.insert(given.end(), call.inputs.begin(), call.inputs.end());
  const std::size_t outputs = call.outputs.size();
  std::vector<Tensor> dense(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i]) dense[i] = stream.empty(given[i].shape(), given[i].dtype());
  }
  if (Observer* observer = on.observer()) {
    HostCall seen{std::string(call.name), {}};
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (!given[i]) continue;
      const bool is_output = i < outputs;
      seen.operands
          .emplace_back(given[i], is_output ? Use::write : Use::read,
                        is_output ? cat("output ", i) : cat("input ", i - outputs))
          .reads_in_part = true;
      seen.operands.emplace_back(dense[i], Use::write, "a dense copy");
    }
    observer->host_calls(on, seen);
  }
  const auto copy_tensor = [&](const Tensor& dst, const Tensor& src) {
    if (dst)
      run_copy(on, dst.layout(), region_of(dst, Use::write), src.layout(),
               region_of(src, Use::read));
  };
  for (std::size_t i = 0; i < given.size(); ++i) copy_tensor(dense[i], given[i]);
  run_whole_or_not_at_all(stream, version,
                          {call.name, std::span(dense).first(outputs),
                           std::span(dense).subspan(outputs), call.scalars, call.attributes});
  for (std::size_t i = 0; i < outputs; ++i) copy_tensor(given[i], dense[i]);
}

}  // namespace

void run_hosts_version(const Stream& stream, const ops::Implementation& version,
                       const ops::Call& call) {
  try {
    return run_whole_or_not_at_all(stream, version, call);
  } catch (const Error& error) {
    const auto is_dense = [](const Tensor& tensor) { return !tensor || tensor.is_dense(); };
    if (error.code() != ErrorCode::unsupported ||
        (std::ranges::all_of(call.outputs, is_dense) && std::ranges::all_of(call.inputs, is_dense)))
      throw;
  }
  run_on_dense_tensors(stream, version, call);
}

}  // namespace backplane::detail
