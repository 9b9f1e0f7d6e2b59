#include "config/selector.hpp"

#include <backplane/device_option.hpp>
#include <charconv>

#include "core/process.hpp"
#include "core/text.hpp"

namespace backplane {
namespace detail {
namespace {

std::optional<int> parse_index(std::string_view text) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || text[0] == '-') return std::nullopt;
  return value;
}

[[noreturn]] void refuse_selector(std::string_view text, std::string_view cause) {
  fail(ErrorCode::invalid_config, quote(text), " is not a device selector: ", cause,
       "; write one such as \"cpu\", \"cuda:1\", \"cuda:local_rank\", \"gpu\", \"auto\" or "
       "\"cuda,cpu\"");
}

}  // namespace

std::string to_string(const Choice& choice) {
  if (choice.by_local_rank) return choice.name + ":local_rank";
  return choice.index ? cat(choice.name, ":", *choice.index) : choice.name;
}

bool is_backend_name(std::string_view name) {
  return !name.empty() && name[0] >= 'a' && name[0] <= 'z' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string_view::npos;
}

std::vector<Choice> parse_selector(std::string_view text) {
  std::vector<Choice> choices;
  for (const std::string& entry : split(lower(text), ',')) {
    const std::size_t colon = entry.find(':');
    Choice choice{std::string(trim(std::string_view(entry).substr(0, colon)))};
    if (choice.name.empty()) refuse_selector(text, "a name is missing");
    if (!is_backend_name(choice.name)) refuse_selector(text, quote(choice.name) + " is not a name");
    if (colon != std::string::npos) {
      const std::string_view index = trim(std::string_view(entry).substr(colon + 1));
      if (choice.name == "auto") refuse_selector(text, "\"auto\" takes no index");
      if (index.empty()) refuse_selector(text, "an index is missing");
      choice.by_local_rank = index == "local_rank";
      choice.index = parse_index(index);
      if (!choice.by_local_rank && !choice.index) {
        refuse_selector(text, quote(index) + " is not an index");
      }
    }
    choices.push_back(std::move(choice));
  }
  return choices;
}

LocalRank local_rank() {
  // Slurm comes last, since each of the others may run inside one of its tasks.
  for (const char* name :
       {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
        "PALS_LOCAL_RANKID", "MVP_COMM_WORLD_LOCAL_RANK", "PMI_LOCAL_RANK",
        "JSM_NAMESPACE_LOCAL_RANK", "FLUX_TASK_LOCAL_ID", "SLURM_LOCALID"}) {
    if (const auto value = environment(name)) {
      if (const auto rank = parse_index(trim(*value))) return {*rank, name};
      fail(ErrorCode::invalid_config, name, " is ", quote(*value),
           ", but a local rank is a whole number from 0");
    }
  }
  return {};
}

}  // namespace detail

DeviceOption DeviceOption::parse(std::string_view text) {
  const std::vector<detail::Choice> choices = detail::parse_selector(text);
  const detail::Choice& choice = choices.front();
  if (choices.size() > 1 || detail::is_reserved_name(choice.name) || choice.by_local_rank) {
    detail::fail(ErrorCode::invalid_config, detail::quote(text),
                 " does not name one device, as \"cuda:1\" does; pass it to open or explain, "
                 "which choose one");
  }
  return {.backend = choice.name, .index = choice.index.value_or(0)};
}

}  // namespace backplane
