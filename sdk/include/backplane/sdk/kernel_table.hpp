#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/op.hpp>
#include <memory>
#include <string_view>

namespace backplane::sdk {

/// A row of the table in which a backend lists its ops: a standard op's name or one of its own, and
/// the function that makes its kernel. `Device` is whatever those functions need.
template <class Device>
struct KernelRow {
  std::string_view op;
  std::unique_ptr<Kernel> (*prepare)(Device& device, Op& op);
};

/// The whole of `Context::prepare`, for a backend with a table. An op without a row is declined.
template <class Device, std::size_t Rows>
std::unique_ptr<Kernel> prepare_from(const KernelRow<Device> (&table)[Rows],
                                     std::type_identity_t<Device>& device, Op& op) {
  for (const KernelRow<Device>& row : table) {
    if (row.op == op.name()) return row.prepare(device, op);
  }
  return nullptr;
}

}  // namespace backplane::sdk
