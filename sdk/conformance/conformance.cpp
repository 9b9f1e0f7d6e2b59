#include "conformance.hpp"

#include <dlfcn.h>

#include "check.hpp"
#include "harness.hpp"
#include "port.hpp"

namespace backplane::conformance {
namespace {

constexpr std::string_view unexpected = "unexpected exception: ";

/// The call and the backend's reason, if the case ended because an op could not run; else empty.
std::string declined_call(const Outcome& outcome) {
  std::string text = outcome.message;
  if (outcome.kind != Outcome::Kind::failed || text.find(") was declined (") == std::string::npos)
    return {};
  // What comes before these is about the case, and not the call.
  for (const std::string_view lead : {unexpected, std::string_view("got BP_UNSUPPORTED: ")}) {
    if (const std::size_t at = text.find(lead); at != std::string::npos)
      text.erase(0, at + lead.size());
  }
  return text.substr(0, text.rfind(", and op_fallback is"));
}

Outcome outcome_of(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Outcome& outcome) {
    return outcome;
  } catch (const std::exception& error) {
    return {Outcome::Kind::failed, std::string(unexpected) + error.what()};
  } catch (...) {
    return {Outcome::Kind::failed, "unexpected exception of an unknown type"};
  }
}

}  // namespace

// These throw an Outcome, which is no std::exception, so that a case cannot catch it by accident.
void fail(const std::string& message) { throw Outcome{Outcome::Kind::failed, message}; }
void skip(const std::string& reason) { throw Outcome{Outcome::Kind::skipped, reason}; }

void require(bool holds, const std::string& message) {
  if (!holds) fail(message);
}

std::string code_name(bp_code code) {
  constexpr const char* names[] = {"BP_OK",          "BP_FAILED",        "BP_INVALID_ARGUMENT",
                                   "BP_UNSUPPORTED", "BP_OUT_OF_MEMORY", "BP_UNAVAILABLE",
                                   "BP_UNUSABLE",    "BP_DEVICE_LOST"};
  return code >= 0 && code < std::ssize(names) ? names[code] : "code " + std::to_string(code);
}

std::string require_error(ErrorCode code, const std::string& what,
                          const std::function<void()>& action) {
  const std::string wanted = what + ": expected " + code_name(static_cast<bp_code>(code));
  try {
    action();
  } catch (const Error& error) {
    require(
        error.code() == code,
        wanted + ", got " + code_name(static_cast<bp_code>(error.code())) + ": " + error.what());
    return error.what();
  }
  fail(wanted + ", but nothing was thrown");
}

void add_case(std::vector<Case>& list, const std::string& name, void (*body)(Bench&)) {
  list.push_back({name, [body](const Opener& open, const bp_backend*) {
                    Bench bench(open());
                    body(bench);
                  }});
}

void add_case(std::vector<Case>& list, const std::string& name, std::span<const DType> dtypes,
              void (*body)(Bench&, DType)) {
  for (const DType dtype : dtypes) {
    list.push_back({name + "_" + std::string(to_string(dtype)),
                    [body, dtype](const Opener& open, const bp_backend*) {
                      Bench bench(open());
                      body(bench, dtype);
                    }});
  }
}

void add_case(std::vector<Case>& list, const std::string& name, void (*body)(const Opener&)) {
  list.push_back({name, [body](const Opener& open, const bp_backend*) { body(open); }});
}

void add_case(std::vector<Case>& list, const std::string& name, void (*body)(Port&)) {
  const auto on_a_port = [body](const Opener& open, const bp_backend* table) {
    if (table == nullptr) skip("the backend's table was not given");
    const DeviceOption option = open().option();
    Port port(*table, option);
    body(port);
  };
  list.push_back({name, on_a_port, true});
}

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> list;
    add_abi_device_cases(list);
    add_abi_memory_cases(list);
    add_abi_queue_cases(list);
    add_abi_op_cases(list);
    add_memory_cases(list);
    add_stream_cases(list);
    add_single_op_cases(list);
    add_data_cases(list);
    add_elementwise_cases(list);
    add_reduction_cases(list);
    add_matmul_cases(list);
    add_image_cases(list);
    add_function_cases(list);
    add_map_cases(list);
    add_primitive_cases(list);
    add_integer_cases(list);
    add_attention_cases(list);
    add_quantized_cases(list);
    add_graph_cases(list);
    add_host_code_cases(list);
    return list;
  }();
  return all;
}

Outcome run(const Case& test, const Opener& open, const bp_backend* table) {
  // Such a case must be alone in the plugin, so no device is kept open beside it.
  if (test.needs_table) return outcome_of([&] { test.body(open, table); });

  std::vector<Device> opened;
  Outcome outcome =
      outcome_of([&] { test.body([&] { return opened.emplace_back(open()); }, table); });
  for (const Device& device : opened) {
    const Outcome rest = outcome_of([&] { device.synchronize(); });
    if (outcome.kind == Outcome::Kind::passed) outcome = rest;
  }
  return outcome;
}

Outcome run_natively(const Case& test, const Opener& strict, const Opener& lenient,
                     const bp_backend& table) {
  Outcome outcome = run(test, strict, &table);
  const std::string declined = declined_call(outcome);
  if (declined.empty()) return outcome;
  outcome = run(test, lenient, &table);
  // It is declined again if there is no CPU backend to stand in.
  if (outcome.kind == Outcome::Kind::failed && declined_call(outcome).empty()) return outcome;
  return {Outcome::Kind::skipped, "a fallback is no pass: " + declined, true};
}

bool is_usable(const Opener& open) {
  const auto round_trip = [](const Opener& opener, const bp_backend*) {
    const Stream stream = opener().stream();
    expect_bytes("a round trip", stream, buffer_of(stream, pattern(256)), pattern(256));
  };
  return run({"", round_trip}, open).kind == Outcome::Kind::passed;
}

const bp_backend& load_table(const std::string& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* entry = library == nullptr ? nullptr : dlsym(library, "backplane_plugin_entry");
  if (entry == nullptr) {
    const char* cause = dlerror();
    throw Error(ErrorCode::unusable, "cannot load " + file + ": " +
                                         (cause != nullptr ? cause : "it has no entry point"));
  }
  const bp_backend* table = reinterpret_cast<bp_plugin_entry*>(entry)(BP_ABI_MAJOR, BP_ABI_MINOR);
  if (table == nullptr)
    throw Error(ErrorCode::unusable, "cannot load " + file + ": its entry point gave no table");
  return *table;
}

}  // namespace backplane::conformance
