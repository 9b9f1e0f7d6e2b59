#pragma once

#include <backplane/device_context.hpp>
#include <backplane/sdk/op.hpp>
#include <backplane/sdk/settings.hpp>
#include <memory>
#include <vector>

namespace backplane::sdk {

/// The base of a backend. Besides its public overrides, a derived class has:
///
///     static std::vector<DeviceInfo> devices(const Settings& settings);
///     AcmeContext(int index, const Settings& settings);
///
/// With no device, `devices` throws `unavailable` or `unusable`, and says why.
class Context : public DeviceContext {
 public:
  /// Hide this to declare options. It is called once, and should touch no hardware.
  static std::vector<Option> options() { return {}; }

  /// Returns a kernel, or calls `decline`. The framework caches the result.
  virtual std::unique_ptr<Kernel> prepare(Op& /*op*/) { lacks("ops"); }

  std::unique_ptr<Kernel> prepare_kernel(const bp_op& raw) final {
    Op op(raw);
    std::unique_ptr<Kernel> kernel = prepare(op);
    if (!kernel) decline("it has no kernel for " + std::string(op.name()));
    op.check_understood();
    return kernel;
  }
};

}  // namespace backplane::sdk
