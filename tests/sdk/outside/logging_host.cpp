/// A host with its own spdlog, and with a function of the same name as one in the plugin.
#include <spdlog/spdlog.h>

#include <backplane/backplane.hpp>

std::string who_am_i() { return "the host"; }

int main() try {
  spdlog::set_pattern("mine: %v");
  const backplane::Device device = backplane::open("nope,outside");
  spdlog::info("{} and {}, {}", who_am_i(), device.info().name,
               spdlog::get("backplane") == nullptr);
} catch (const backplane::Error&) {
  return 1;
}
