#include "random_programs.hpp"

#include <bitset>
#include <map>
#include <numeric>
#include <random>

#include "helpers.hpp"

namespace backplane::test {
namespace {

constexpr int stream_count = 4;
constexpr int elements = 48;
constexpr std::size_t max_steps = 256;
using Steps = std::bitset<max_steps>;

struct View {
  int at(int i) const { return start + i * step; }
  std::bitset<elements> covered() const {
    std::bitset<elements> bits;
    for (int i = 0; i < count; ++i) bits.set(at(i));
    return bits;
  }
  bool meets(const View& other) const {
    return buffer == other.buffer && (covered() & other.covered()).any();
  }

  std::size_t buffer;  ///< The step that allocates it.
  int start, count, step;
};

struct Step {
  enum Kind { allocate, fill, upload, add, negate, copy, clear, download, record, wait };

  bool conflicts_with(const Step& other) const {
    const auto hits = [](const Step& writer, const Step& user) {
      if (!writer.out) return false;
      const auto meets = [&](const View& view) { return writer.out->meets(view); };
      return (user.out && meets(*user.out)) || std::any_of(user.in.begin(), user.in.end(), meets);
    };
    return hits(*this, other) || hits(other, *this);
  }

  Kind kind;
  int stream;
  std::optional<View> out{};
  std::vector<View> in{};
  float value = 0;
  std::size_t event = 0;  ///< Of a wait: the step that records it.
};
using Program = std::vector<Step>;

/// The steps that have ended whenever step `i` starts, given those of the earlier steps.
Steps ancestors_of(const Program& program, const std::vector<Steps>& known, std::size_t i) {
  Steps result;
  for (std::size_t j = 0; j < i; ++j) {
    if (program[j].stream == program[i].stream ||
        (program[i].kind == Step::wait && program[i].event == j))
      result |= Steps(known[j]).set(j);
  }
  return result;
}

/// An earlier step that conflicts with step `i`, and that nothing orders before it.
std::optional<std::size_t> rival_of(const Program& program, const Steps& ancestors, std::size_t i) {
  for (std::size_t j = i; j-- > 0;) {
    if (!ancestors[j] && program[i].conflicts_with(program[j])) return j;
  }
  return std::nullopt;
}

class Generator {
 public:
  explicit Generator(int seed) : chance_(seed) {
    while (program.size() + 2 * stream_count + 1 < max_steps / 2) {
      const int stream = below(stream_count);
      if (!events_.empty() && below(8) == 0) {
        // A wait that nothing asked for, which may make others redundant.
        push({.kind = Step::wait, .stream = stream, .event = events_[below(std::ssize(events_))]});
      } else {
        push_in_order(work_on(stream));
      }
    }
  }

  Program program;

 private:
  int below(std::int64_t limit) { return static_cast<int>(chance_() % limit); }

  View view_of(std::size_t buffer, int count, bool may_skip) {
    const int step = may_skip ? 1 + below(3) : 1;
    return {buffer, below(elements - (count - 1) * step), count, step};
  }

  Step work_on(int stream) {
    const auto kind =
        live_.size() < 3 ? Step::allocate : static_cast<Step::Kind>(below(Step::record));
    Step step{.kind = kind, .stream = stream, .value = static_cast<float>(below(100))};
    if (kind == Step::allocate) return step.out = View{0, 0, elements, 1}, step;
    std::shuffle(live_.begin(), live_.end(), chance_);
    const int count = 1 + below(12);
    if (kind != Step::download) step.out = view_of(live_[0], count, kind != Step::clear);
    if (kind == Step::add)
      step.in.push_back(below(2) == 0 ? *step.out : view_of(live_[2], count, true));
    if (kind == Step::add || kind == Step::negate || kind == Step::copy || kind == Step::download)
      step.in.push_back(view_of(live_[1], count, true));
    if (live_.size() > 4) live_.pop_back();
    return step;
  }

  void push(const Step& step) {
    program.push_back(step);
    ancestors_.push_back(ancestors_of(program, ancestors_, program.size() - 1));
  }

  void push_in_order(Step step) {
    if (step.kind == Step::allocate) live_.push_back(step.out->buffer = program.size());
    for (push(step); const auto rival = rival_of(program, ancestors_.back(), program.size() - 1);
         push(step)) {
      program.pop_back();
      ancestors_.pop_back();
      events_.push_back(program.size());
      push({.kind = Step::record, .stream = program[*rival].stream});
      push({.kind = Step::wait, .stream = step.stream, .event = events_.back()});
    }
  }

  std::mt19937 chance_;
  std::vector<Steps> ancestors_;
  std::vector<std::size_t> live_, events_;
};

/// What each download gives, by its step.
using Results = std::map<std::size_t, std::vector<float>>;

Results run_the_model(const Program& program) {
  std::map<std::size_t, std::array<float, elements>> memory;
  Results results;
  for (std::size_t n = 0; n < program.size(); ++n) {
    const Step& step = program[n];
    const auto in = [&](int which, int i) {
      return memory[step.in[which].buffer][step.in[which].at(i)];
    };
    for (int i = 0; step.kind == Step::download && i < step.in[0].count; ++i)
      results[n].push_back(in(0, i));
    for (int i = 0; step.out && i < step.out->count; ++i) {
      memory[step.out->buffer][step.out->at(i)] = step.kind == Step::add      ? in(0, i) + in(1, i)
                                                  : step.kind == Step::negate ? -in(0, i)
                                                  : step.kind == Step::copy   ? in(0, i)
                                                  : step.kind == Step::clear  ? 0
                                                  : step.kind == Step::upload
                                                      ? step.value + static_cast<float>(i)
                                                      : step.value;
    }
  }
  return results;
}

/// Runs steps on a device, from any threads. A buffer is dropped as soon as its last use has been
/// submitted, and the host never waits for a stream before `results`.
class Runner {
 public:
  Runner(Device device, const Program& program)
      : device_(std::move(device)), program_(program), made_(program.size()) {
    for (const Step& step : program) {
      if (step.out) ++made_[step.out->buffer].uses;
      for (const View& view : step.in) ++made_[view.buffer].uses;
    }
  }
  ~Runner() { EXPECT_NO_THROW(device_.synchronize()); }

  void run(std::size_t n) {
    const Step& step = program_[n];
    const Stream stream = device_.stream(step.stream);
    Made& made = made_[n];
    if (step.kind == Step::allocate) made.tensor = stream.empty({elements});
    const Tensor out = step.out ? take(*step.out) : Tensor();
    std::vector<Tensor> in;
    in.reserve(step.in.size());
    for (const View& view : step.in) in.push_back(take(view));
    std::vector<float> rising(step.out ? step.out->count : 0);
    std::iota(rising.begin(), rising.end(), step.value);
    switch (step.kind) {
      case Step::allocate:
      case Step::fill: return ops::fill(stream, out, step.value);
      case Step::upload: return stream.upload(out, rising);
      case Step::add: return ops::add(stream, out, in[0], in[1]);
      case Step::negate: return ops::neg(stream, out, in[0]);
      case Step::copy:
        return out.is_dense() && in[0].is_dense() ? stream.copy(out.memory(), in[0].memory())
                                                  : ops::copy(stream, out, in[0]);
      case Step::clear: return stream.memset(out.memory(), 0);
      case Step::download:
        return stream.download(made.host = device_.allocate_host(4 * in[0].count()), in[0]);
      case Step::record: return made.recorded.set_value(stream.record());
      case Step::wait: return stream.wait(made_[step.event].event.get());
    }
  }

  /// So that no other thread waits for ever for a step that has failed.
  void abandon(std::size_t n) {
    if (program_[n].kind == Step::record) made_[n].recorded.set_value({});
  }

  Results results() const {
    device_.synchronize();
    Results all;
    for (std::size_t n = 0; n < made_.size(); ++n) {
      if (made_[n].host)
        all[n].assign(made_[n].host.as<float>().begin(), made_[n].host.as<float>().end());
    }
    return all;
  }

 private:
  struct Made {
    Tensor tensor;
    std::atomic<int> uses{0};
    HostBuffer host;
    std::promise<Event> recorded;
    std::shared_future<Event> event = recorded.get_future();
  };

  Tensor take(const View& view) {
    Made& made = made_[view.buffer];
    Tensor result = made.tensor.slice(0, view.start, view.at(view.count - 1) + 1, view.step);
    if (--made.uses == 0) made.tensor = {};
    return result;
  }

  Device device_;
  const Program& program_;
  std::vector<Made> made_;
};

}  // namespace

void expect_random_programs_match_the_model(const ValidatedOpener& open, int programs) {
  for (int seed = 0; seed < programs; ++seed) {
    const Program program = Generator(seed).program;
    Runner runner(open(seed % 2 == 1), program);
    run_on_threads(stream_count, [&](int stream) {
      for (std::size_t n = 0; n < program.size(); ++n) {
        try {
          if (program[n].stream == stream) runner.run(n);
        } catch (const Error& error) {
          ADD_FAILURE() << "seed " << seed << ", step " << n << ": " << error.what();
          runner.abandon(n);
        }
      }
    });
    const Results expected = run_the_model(program);
    ASSERT_FALSE(expected.empty());
    ASSERT_EQ(runner.results(), expected) << "seed " << seed;
  }
}

void expect_the_validator_finds_exactly_the_models_races(const ValidatedOpener& open,
                                                         int programs) {
  int racy = 0;
  for (int seed = 0; seed < programs; ++seed) {
    Program program = Generator(seed).program;
    std::vector<Step*> waits;
    for (Step& step : program) {
      if (step.kind == Step::wait) waits.push_back(&step);
    }
    waits.at(std::mt19937(seed)() % waits.size())->kind = Step::record;

    std::optional<std::size_t> first_race;
    std::vector<Steps> ancestors;
    for (std::size_t n = 0; n < program.size() && !first_race; ++n) {
      ancestors.push_back(ancestors_of(program, ancestors, n));
      if (rival_of(program, ancestors[n], n)) first_race = n;
    }
    Runner runner(open(true), program);
    for (std::size_t n = 0; n < first_race.value_or(program.size()); ++n)
      ASSERT_NO_THROW(runner.run(n)) << "seed " << seed << ", step " << n;
    if (first_race) {
      ++racy;
      EXPECT_ERROR(runner.run(*first_race), validation, "data race") << "seed " << seed;
    } else {
      EXPECT_EQ(runner.results(), run_the_model(program)) << "seed " << seed;
    }
  }
  EXPECT_GT(racy, programs / 10);
  EXPECT_LT(racy, programs - programs / 10);
}

}  // namespace backplane::test
