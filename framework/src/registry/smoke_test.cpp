#include "registry/smoke_test.hpp"

#include <backplane/ops.hpp>
#include <backplane/stream.hpp>

#include "core/exit.hpp"
#include "core/text.hpp"

namespace backplane::detail {

void run_smoke_test(const Device& device) {
  const Stream stream = device.stream();
  const Tensor x = stream.empty({3});
  const Tensor sum = stream.empty({3});
  ops::Query query(device);
  ops::add(query, sum, x, x);
  if (query.route != ops::Route::native) fail(ErrorCode::unusable, "it cannot add: ", query.reason);
  stream.upload(x, std::vector<float>{1, 2, 3});
  ops::add(stream, sum, x, x);
  if (!stream.record().wait_for(device_patience))
    fail(ErrorCode::unusable, "it did not finish a small sum");
  if (stream.download<float>(sum) != std::vector<float>{2, 4, 6})
    fail(ErrorCode::unusable, "it got a small sum wrong");
}

}  // namespace backplane::detail
