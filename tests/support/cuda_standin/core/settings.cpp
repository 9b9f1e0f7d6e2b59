#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "core/machine.hpp"

namespace cuda_standin {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

[[noreturn]] void reject(const char* name) {
  std::fprintf(stderr, "CUDA stand-in: cannot understand %s=%s; see cuda_standin.hpp\n", name,
               std::getenv(name));
  std::abort();
}

std::size_t choice(const char* name, std::string_view word,
                   std::initializer_list<std::string_view> words) {
  const auto* found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) reject(name);
  return found - words.begin();
}

std::size_t number(const char* name, std::size_t fallback, std::size_t least, std::size_t most) {
  const std::string_view text = variable(name);
  if (text.empty()) return fallback;
  std::size_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc{} || stop != end || value < least || value > most) reject(name);
  return value;
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  settings.log_path = variable("CUDA_STANDIN_LOG");
  settings.device_count = number("CUDA_STANDIN_DEVICES", settings.device_count, 1, max_devices);
  settings.device_bytes = number("CUDA_STANDIN_MEMORY_MIB", settings.device_bytes >> 20, 1, 1 << 16)
                          << 20;
  settings.call_to_fail =
      number("CUDA_STANDIN_FAIL_CALL", 0, 0, std::numeric_limits<std::size_t>::max());
  if (const auto state = variable("CUDA_STANDIN_MACHINE"); !state.empty()) {
    settings.state = static_cast<MachineState>(
        choice("CUDA_STANDIN_MACHINE", state,
               {"ok", "no_driver", "stub_driver", "old_driver", "no_device"}));
  }
  for (auto rest = variable("CUDA_STANDIN_SABOTAGE"); !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    settings.sabotage.set(choice(
        "CUDA_STANDIN_SABOTAGE", word,
        {"drop_event_wait", "swap_leading_dimensions", "skip_device_guard", "leave_tf32_on"}));
    rest.remove_prefix(std::min(rest.size(), word.size() + 1));
  }
  return settings;
}

}  // namespace cuda_standin
