// At the C boundary: listing, contexts and errors.
#include <bit>
#include <charconv>
#include <future>

#include "offer.hpp"

namespace backplane::conformance {
namespace {

std::string text_of(const Listed& device) {
  const bp_device_info& raw = device.raw;
  return "{name \"" + device.name + "\", uuid \"" + device.uuid + "\", type " +
         std::to_string(raw.type) + ", kind " + std::to_string(raw.kind) + ", flags " +
         std::to_string(raw.flags) + ", queue_count " + std::to_string(raw.queue_count) +
         ", memory_total " + std::to_string(raw.memory_total) + ", alignment " +
         std::to_string(raw.alignment) + ", max_allocation " + std::to_string(raw.max_allocation) +
         "}";
}

std::string text_of(const std::vector<Listed>& devices) {
  std::string text;
  for (const Listed& device : devices) text += text_of(device);
  return text;
}

void describes_each_device(Port& port) {
  const std::vector<Listed> devices = port.list();
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const Listed& device = devices[i];
    const bp_device_info& raw = device.raw;
    const auto expect = [&](bool holds, const std::string& rule) {
      require(holds,
              "device " + std::to_string(i) + ": expected " + rule + ", got " + text_of(device));
    };
    expect(!device.name.empty(), "a name");
    expect(port.table.abi_minor > BP_ABI_MINOR ||
               (raw.kind >= BP_KIND_CPU && raw.kind <= BP_KIND_ACCELERATOR),
           "a kind that is a BP_KIND_*");
    expect(std::has_single_bit(device.alignment()), "an alignment that is a power of two");
    expect(!device.has(BP_DEVICE_HOST_ADDRESSABLE) || device.has(BP_DEVICE_HAS_POINTERS),
           "BP_DEVICE_HAS_POINTERS with BP_DEVICE_HOST_ADDRESSABLE");
    expect(raw.memory_total == 0 || raw.max_allocation <= raw.memory_total,
           "a max_allocation within memory_total");
    expect(!device.has_null_property, "a name and a value in each property");
    for (std::size_t other = 0; other < i; ++other) {
      expect(device.uuid.empty() || device.uuid != devices[other].uuid,
             "another uuid than that of device " + std::to_string(other));
    }
  }
}

void listing_is_stable(Port& port) {
  const std::string first = text_of(port.list());
  const std::string second =
      text_of(std::async(std::launch::async, [&] { return port.list(); }).get());
  require(first == second,
          "list_devices again, on another thread: expected " + first + ", got " + second);
}

void options_have_valid_defaults(Port& port) {
  if (port.table.option_count == 0) skip("the backend has no options");
  for (std::size_t i = 0; i < port.table.option_count; ++i) {
    const bp_option_spec spec = known_part(*port.table.options[i]);
    const std::string value = spec.default_value;
    const auto expect = [&](bool holds, const std::string& rule) {
      require(holds, std::string("the default of the option ") + spec.name + ": expected " + rule +
                         ", got \"" + value + "\"");
    };
    std::int64_t number = 0;
    const char* end = value.data() + value.size();
    const auto parsed = std::from_chars(value.data(), end, number);
    const bool is_number = parsed.ec == std::errc() && parsed.ptr == end;
    if (spec.type == BP_OPTION_BOOL) expect(value == "true" || value == "false", "true or false");
    if (spec.type == BP_OPTION_SIZE) expect(is_number && number >= 0, "a decimal number of bytes");
    if (spec.type != BP_OPTION_INT) continue;
    expect(is_number, "a decimal number");
    expect((spec.min == 0 && spec.max == 0) || (spec.min <= number && number <= spec.max),
           "a number from " + std::to_string(spec.min) + " to " + std::to_string(spec.max));
  }
}

void opens_several_times(Port& port) {
  const Bytes bytes = pattern(1001);
  void* kept = port.allocation_of(bytes);
  Port(port.table, port.option).expect_usable("on a second context");
  expect_bytes("an allocation, after another context closed",
               port.download({kept, 0}, bytes.size()), bytes);
  port.expect_usable("after another context closed");
}

void takes_calls_from_any_thread(Port& port) {
  const Bytes bytes = pattern(1001);
  void* memory = std::async(std::launch::async, [&] { return port.allocation_of(bytes); }).get();
  expect_bytes("an allocation that another thread made and filled",
               port.download({memory, 0}, bytes.size()), bytes);
}

void works_after_thread_idle(Port& port) {
  port.needs(port.table.thread_idle, "thread_idle");
  for (int round = 0; round < 2; ++round) {
    port.table.thread_idle(port.context);
    port.expect_usable("after thread_idle");
  }
}

void unknown_extension_is_null(Port& port) {
  port.needs(port.table.extension, "extensions");
  for (const std::string name : {"backplane.no_such_extension", ""}) {
    require(port.table.extension(port.context, name.c_str()) == nullptr,
            "extension \"" + name + "\": expected null, got a table");
  }
}

/// Calls that no backend can do, each with outputs that it must leave alone.
class Failures {
 public:
  explicit Failures(Port& port) : port_(port) {}

  /// Runs each with a copy of `blank`, and gives `check` those that return an error.
  void each(const bp_error& blank,
            const std::function<void(const std::string& call, const bp_error&)>& check) {
    const bp_backend& table = port_.table;
    bool has_failed = false;
    const auto run = [&](const std::string& call, const std::function<bp_code(bp_error*)>& body) {
      bp_error error = blank;
      memory_ = &port_;
      kernel_ = reinterpret_cast<bp_kernel>(&port_);
      scratch_bytes_ = unset;
      const bp_code code = body(&error);
      if (code == BP_OK) return;
      has_failed = true;
      check(call + ", which gave " + code_name(code), error);
    };
    void* buffer = port_.allocate(128);
    run("copy in direction 99", [&](bp_error* error) {
      return table.copy(port_.context, port_.queue, 99, {buffer, 0}, {buffer, 64}, 64, error);
    });
    run("allocate of 64 PiB", [&](bp_error* error) {
      const bp_code code = table.allocate(port_.context, std::uint64_t{1} << 56, &memory_, error);
      if (code == BP_OK && memory_ != nullptr) table.deallocate(port_.context, memory_);
      return code;
    });
    if (table.prepare != nullptr) {
      Offer offer("add");
      offer.name = "no_such_op";
      as_raw_op(port_, offer, [&](const bp_op& op) {
        run("prepare of no_such_op", [&](bp_error* error) {
          const bp_code code = table.prepare(port_.context, &op, &kernel_, &scratch_bytes_, error);
          if (code == BP_OK) table.release(port_.context, kernel_);
          return code;
        });
      });
    }
    if (!has_failed) skip("no call could be made to fail");
  }

  /// The output that the last call changed; empty if there is none.
  std::string changed_output() const {
    if (memory_ != &port_) return "memory";
    if (kernel_ != reinterpret_cast<bp_kernel>(&port_)) return "kernel";
    return scratch_bytes_ != unset ? "scratch_bytes" : "";
  }

 private:
  static constexpr std::uint64_t unset = 0xa5a5a5a5;

  Port& port_;
  void* memory_ = nullptr;
  bp_kernel kernel_ = nullptr;
  std::uint64_t scratch_bytes_ = 0;
};

bp_error unwritten_error(std::size_t struct_size) {
  bp_error error{struct_size, {}};
  std::memset(error.message, 0xff, sizeof(error.message));
  return error;
}

void errors_carry_a_message(Port& port) {
  Failures(port).each(
      unwritten_error(sizeof(bp_error)), [](const std::string& call, const bp_error& error) {
        const std::string_view text(error.message, strnlen(error.message, sizeof(error.message)));
        require(!text.empty() && text[0] != '\xff', call + ": expected a message, got none");
        require(text.find('\xff') == std::string::npos,
                call + ": expected a zero byte after the message, got none");
      });
}

void errors_respect_a_shorter_struct(Port& port) {
  for (const std::size_t room : {8, 0}) {
    const bp_error blank = unwritten_error(offsetof(bp_error, message) + room);
    Failures(port).each(blank, [&](const std::string& call, const bp_error& error) {
      const auto rest = [&](const bp_error& of) {
        return Bytes(of.message + room, std::end(of.message));
      };
      expect_bytes(call + ", wrote past an error with room for " + std::to_string(room) + " bytes",
                   rest(error), rest(blank));
    });
  }
}

void errors_change_no_output(Port& port) {
  Failures failures(port);
  failures.each(unwritten_error(sizeof(bp_error)), [&](const std::string& call, const bp_error&) {
    const std::string changed = failures.changed_output();
    require(changed.empty(), call + ": expected its outputs as they were, got a new " + changed);
  });
}

void longer_settings_and_errors(Port& port) {
  Port(port.table, port.option, true).expect_usable("with longer settings and errors");
}

}  // namespace

void add_abi_device_cases(std::vector<Case>& list) {
  add_case(list, "Listing.DescribesEachDevice", describes_each_device);
  add_case(list, "Listing.IsStable", listing_is_stable);
  add_case(list, "Listing.OptionsHaveValidDefaults", options_have_valid_defaults);
  add_case(list, "Context.OpensSeveralTimes", opens_several_times);
  add_case(list, "Context.TakesCallsFromAnyThread", takes_calls_from_any_thread);
  add_case(list, "Context.TakesLongerStructs", longer_settings_and_errors);
  add_case(list, "Context.WorksAfterThreadIdle", works_after_thread_idle);
  add_case(list, "Extension.UnknownNameGivesNull", unknown_extension_is_null);
  add_case(list, "Errors.CarryAMessage", errors_carry_a_message);
  add_case(list, "Errors.RespectAShorterStruct", errors_respect_a_shorter_struct);
  add_case(list, "Errors.ChangeNoOutput", errors_change_no_output);
}

}  // namespace backplane::conformance
