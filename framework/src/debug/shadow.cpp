#include "debug/shadow.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace backplane::detail {

Shadow::Shadow(bool is_written)
    : untouched_(std::make_shared<Page>(
          Page{{std::make_shared<State>(State{is_written, false, nullptr, {}})}, {{0, 0}}})) {}

void Shadow::look(
    std::uint64_t begin, std::uint64_t end,
    const std::function<void(std::uint64_t, std::uint64_t, const State&)>& visit) const {
  const State* current = nullptr;  // Of [begin, at).
  for (std::uint64_t at = begin; at < end;) {
    const std::uint64_t base = at - at % page_bytes;
    const Page& here = page(at / page_bytes);
    const auto next = std::ranges::upper_bound(here.runs, at - base, {}, &Page::Run::start);
    const State* state = here.states[std::prev(next)->state].get();
    if (current != nullptr && state != current && *state != *current)
      visit(std::exchange(begin, at), at, *current);
    current = state;
    at = base + (next == here.runs.end() ? page_bytes : next->start);
  }
  if (current != nullptr) visit(begin, end, *current);
}

/// `ranges` lie in the page, in rising order, and do not overlap.
Shadow::Page Shadow::changed(
    const Page& page, const Ranges& ranges,
    const std::function<const SharedState&(const SharedState&)>& successor) {
  Page result;
  // The new number of each old state: first as it is, and then as it is changed.
  std::vector<int> numbers(2 * page.states.size(), -1);
  auto run = page.runs.begin();
  auto range = ranges.begin();
  for (std::uint64_t at = 0; at < page_bytes;) {
    const bool is_inside = range != ranges.end() && range->first <= at;
    const SharedState& old = page.states[run->state];
    int& number = numbers[2 * run->state + (is_inside ? 1 : 0)];
    const SharedState& state = number >= 0 ? result.states[number]
                               : is_inside ? successor(old)
                                           : old;
    if (result.runs.empty() || result.states[result.runs.back().state] != state) {
      if (number < 0) {
        number = static_cast<int>(result.states.size());
        result.states.push_back(state);
      }
      result.runs.push_back({static_cast<std::uint16_t>(at), static_cast<std::uint16_t>(number)});
    }
    const std::uint64_t run_end = run + 1 == page.runs.end() ? page_bytes : (run + 1)->start;
    at = range == ranges.end() ? run_end
                               : std::min(run_end, is_inside ? range->second : range->first);
    if (at == run_end) ++run;
    if (is_inside && at == range->second) ++range;
  }
  result.runs.shrink_to_fit();
  return result;
}

void Shadow::update(const std::function<void(const RangeVisitor&)>& list_ranges,
                    const Change& change) {
  std::unordered_map<SharedState, SharedState> successors;
  SharedState newest;
  const auto successor = [&](const SharedState& old) -> const SharedState& {
    SharedState& known = successors[old];
    if (known) return known;
    State next = *old;
    change(next);
    if (!newest || *newest != next) newest = std::make_shared<State>(std::move(next));
    return known = newest;
  };

  // The ranges are gathered page by page. A page that is changed as the one before shares its
  // result.
  std::uint64_t index = 0;
  Ranges ranges, earlier_ranges;
  std::shared_ptr<const Page> earlier_page, earlier_result;
  const auto flush = [&] {
    if (ranges.empty()) return;
    if (index >= pages_.size()) pages_.resize(index + 1, untouched_);
    if (pages_[index] != earlier_page || ranges != earlier_ranges) {
      earlier_page = pages_[index];
      earlier_result = std::make_shared<Page>(changed(*earlier_page, ranges, successor));
      earlier_ranges = ranges;
    }
    pages_[index] = earlier_result;
    ranges.clear();
  };
  list_ranges([&](std::uint64_t begin, std::uint64_t end) {
    while (begin < end) {
      const std::uint64_t start = begin % page_bytes;
      if (begin / page_bytes != index || (!ranges.empty() && start < ranges.back().second)) flush();
      index = begin / page_bytes;
      const std::uint64_t bytes = std::min(end - begin, page_bytes - start);
      ranges.emplace_back(start, start + bytes);
      begin += bytes;
    }
  });
  flush();
}

}  // namespace backplane::detail
