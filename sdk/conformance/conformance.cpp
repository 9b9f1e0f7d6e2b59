#include "conformance.hpp"

#include "check.hpp"
#include "harness.hpp"

namespace backplane::conformance {

// These throw an Outcome, which is no std::exception, so that a case cannot catch it by accident.
void fail(const std::string& message) { throw Outcome{Outcome::Kind::failed, message}; }
void skip(const std::string& reason) { throw Outcome{Outcome::Kind::skipped, reason}; }

void require(bool holds, const std::string& message) {
  if (!holds) fail(message);
}

std::string require_error(ErrorCode code, const std::string& what,
                          const std::function<void()>& action) {
  const std::string wanted = what + ": expected error " + std::to_string(static_cast<int>(code));
  try {
    action();
  } catch (const Error& error) {
    require(error.code() == code, wanted + ", got error " +
                                      std::to_string(static_cast<int>(error.code())) + ": " +
                                      error.what());
    return error.what();
  }
  fail(wanted + ", but nothing was thrown");
}

void add_case(std::vector<Case>& list, const std::string& name, void (*body)(Bench&)) {
  list.push_back({name, [body](const Opener& open) {
                    Bench bench(open());
                    body(bench);
                  }});
}

void add_case(std::vector<Case>& list, const std::string& name, std::span<const DType> dtypes,
              void (*body)(Bench&, DType)) {
  for (const DType dtype : dtypes) {
    list.push_back({name + "_" + std::string(to_string(dtype)), [body, dtype](const Opener& open) {
                      Bench bench(open());
                      body(bench, dtype);
                    }});
  }
}

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> list;
    add_memory_cases(list);
    add_stream_cases(list);
    add_data_cases(list);
    add_elementwise_cases(list);
    add_reduction_cases(list);
    add_matmul_cases(list);
    add_image_cases(list);
    return list;
  }();
  return all;
}

Outcome run(const Case& test, const Opener& open) {
  try {
    test.body(open);
    return {};
  } catch (const Outcome& outcome) {
    return outcome;
  } catch (const std::exception& error) {
    return {Outcome::Kind::failed, std::string("unexpected exception: ") + error.what()};
  } catch (...) {
    return {Outcome::Kind::failed, "unexpected exception of an unknown type"};
  }
}

}  // namespace backplane::conformance
